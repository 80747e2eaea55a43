// Package manager embeds the controller's Deployment, so that `etcdplan doctor` knows where the controller may run before
// it is installed.
package manager

import _ "embed" // the manifest

// Deployment is the Deployment in YAML.
//
//go:embed manager.yaml
var Deployment []byte
