package planner

import (
	"time"

	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/plan"
)

// Pin passes every decision to see.
func Pin(see func(cluster.Decision)) { pinned = see }

// PinInputs passes every input of Next to see.
func PinInputs(see func(plan.Plan, cluster.Observation, time.Time)) { pinnedInput = see }
