package planner

import "time"

// These see every decision, and its input. TestDecisionsArePinned sets them.
var (
	pinned      = func(Decision) {}
	pinnedInput = func(Plan, Cluster, time.Time) {}
)
