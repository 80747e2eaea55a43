// Package crd embeds the generated CustomResourceDefinitions, so that the command line
// works outside a checkout.
package crd

import "embed"

// Bases holds one YAML file for each resource, under bases/.
//
//go:embed bases/*.yaml
var Bases embed.FS
