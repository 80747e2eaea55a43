package reconcile

import (
	"reflect"
	"time"

	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/planner"
)

// IsAtRest reports whether a decision finds the cluster healthy and as planned, and waits for nothing.
func IsAtRest(in *Input, decision cluster.Decision) bool {
	for _, status := range in.Statuses {
		if !status.HasQuorum {
			return false
		}
	}
	wantsWork := decision.Journal.Step != nil || decision.Hashing != nil || decision.Measure != "" || decision.PollOften
	return decision.Ready() && !wantsWork && in.Hashes == nil && len(decision.Events) == 0
}

// Confirm asks the planner about an input that is partly remembered. It reports whether the planner would only
// repeat a decision that has been carried out. The new decision is good for its metrics and its highest revision,
// and must never be passed to Act: whatever is to be done needs a full observation.
func Confirm(in *Input, carriedOut cluster.Decision, now time.Time) (cluster.Decision, bool) {
	decision := planner.Next(in.Plan, in.Observation, now)
	return decision, reflect.DeepEqual(withoutTraffic(decision), withoutTraffic(carriedOut))
}

// withoutTraffic clears the fields that clients' writes change. Any other field counts as a difference.
func withoutTraffic(decision cluster.Decision) cluster.Decision {
	decision.HighestRevision, decision.Metrics, decision.Backup = nil, nil, nil
	if decision.DesiredState != nil && decision.DesiredState.Backup != nil {
		desired, work := *decision.DesiredState, *decision.DesiredState.Backup
		// The size matters only to a restore test, and a test that falls due is a difference.
		work.DBSize = 0
		desired.Backup, decision.DesiredState = &work, &desired
	}
	return decision
}
