package planner

import (
	"time"

	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/plan"
)

// These see every decision, and its input. TestDecisionsArePinned sets them.
var (
	pinned      = func(cluster.Decision) {}
	pinnedInput = func(plan.Plan, cluster.Observation, time.Time) {}
)
