package relay

import (
	"context"
	"slices"
	"time"

	"github.com/etcdplan/etcdplan/internal/sleep"
)

const (
	probeTargetsEvery = 500 * time.Millisecond
	// failedAfter is how many probes in a row a target must fail. It is more than one, so that a stopping target
	// can finish its calls.
	failedAfter = 2
)

// leaveFailedTargets drops the connections to a voter that hangs or has lost its quorum, if a new connection
// would reach a healthy member. The API server itself would take 40 s to notice a hang.
func (r *Relay) leaveFailedTargets(ctx context.Context) {
	failures := map[string]int{}
	for sleep.For(ctx, probeTargetsEvery) {
		for target, connections := range r.byTarget() {
			if failures[target]++; r.voters.HasQuorum(ctx, target) {
				failures[target] = 0
			}
			if failures[target] < failedAfter || !r.findOtherThan(ctx, target) {
				continue
			}
			r.log.Info("the relay's target has failed; dropping its connections", "target", target, "connections", len(connections))
			for _, c := range connections {
				c.close()
			}
		}
	}
}

// findOtherThan reports whether a new connection would reach a healthy member. It moves a healthy target to
// the front of the list.
func (r *Relay) findOtherThan(ctx context.Context, failed string) bool {
	r.mu.Lock()
	targets, memberIsBack, listening := r.targets, r.memberIsBack, !r.listeningSince.IsZero()
	r.mu.Unlock()
	if memberIsBack || !listening {
		return memberIsBack
	}
	i := slices.IndexFunc(targets, func(target string) bool { return target != failed && r.voters.HasQuorum(ctx, target) })
	if i < 0 {
		return false
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.targets = slices.Concat(targets[i:], targets[:i])
	return true
}
