package forecast

import (
	"cmp"
	"time"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
)

const (
	// quickStep is the time for a call to etcd, and the least time for any step with its gates.
	quickStep = time.Second
	// catchUp is the least time that a learner needs before its promotion.
	catchUp = 3 * time.Second
	// copyPerGiB and comparePerGiB are the times to save or send a database, and to compare the members' data.
	copyPerGiB, comparePerGiB = 4 * time.Second, 12 * time.Second
)

// typical is how long an action takes on a small cluster. It serves until the cluster has timed that action itself.
var typical = map[v1.Action]time.Duration{
	v1.ActionCreateCluster:    10 * time.Second,
	v1.ActionAddLearner:       5 * time.Second,
	v1.ActionRestart:          8 * time.Second,
	v1.ActionDefragment:       10 * time.Second,
	v1.ActionRestartAPIServer: 30 * time.Second,
	v1.ActionRotateCA:         5 * time.Second,
	v1.ActionDrain:            30 * time.Second,
	v1.ActionRecover:          time.Minute,
}

// timeLeft estimates how long the run would take on the cluster that the decision is about.
func (r Run) timeLeft(decision cluster.Decision, now time.Time) time.Duration {
	var gib float64
	if decision.Metrics != nil {
		for _, member := range decision.Metrics.Members {
			gib = max(gib, float64(member.DBSize)/(1<<30))
		}
	}
	copying, comparing := time.Duration(gib*float64(copyPerGiB)), time.Duration(gib*float64(comparePerGiB))

	left := r.Soaked + r.Balanced + time.Duration(len(r.Hashings))*comparing
	for _, claim := range r.Steps {
		takes := cmp.Or(decision.Journal.StepDurations[claim.Action].Duration, typical[claim.Action])
		switch {
		case claim.Action == v1.ActionSnapshot:
			takes = max(takes, copying)
		case claim.Action == v1.ActionPromote && claim != decision.Journal.Step:
			// The learner catches up before the step is claimed, so no step's duration has that time.
			takes += catchUp + copying
		}
		if claim == decision.Journal.Step {
			takes -= now.Sub(claim.StartedAt.Time)
		}
		left += max(takes, quickStep)
	}
	return left.Round(time.Second)
}
