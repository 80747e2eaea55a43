// Package tour embeds the tour's plans, so that `etcdplan rehearse --tour` works outside a checkout.
package tour

import "embed"

// Plans holds one file for each stage. The names sort in the order of the stages.
//
//go:embed *.yaml
var Plans embed.FS
