package runner

import (
	"context"
	"time"

	"github.com/etcdplan/etcdplan/internal/cluster"
)

// A new learner announces itself through the raft log, and serves once it has applied that entry. About half of
// all learners get the entry inside the leader's snapshot instead, and so never see it applied. Unless it is
// restarted, such a learner serves no client until it tries again, 7 s after its start.

const (
	// StalledAfter is how long a learner that has its data may stay silent. A healthy learner answers far sooner.
	StalledAfter = 150 * time.Millisecond
	// RestartHelpsFor is how long after a learner's start a restart still saves time, given the kubelet's delay.
	RestartHelpsFor = 3 * time.Second
)

// Prober asks one member about itself.
type Prober interface {
	Probe(ctx context.Context, clientURL string) cluster.EndpointStatus
}

// Stalls reports whether a learner that has caught up stays silent for StalledAfter.
func Stalls(ctx context.Context, members Prober, clientURL string) bool {
	ctx, cancel := context.WithTimeout(ctx, StalledAfter)
	defer cancel()
	for ; ctx.Err() == nil; time.Sleep(StalledAfter / 6) {
		if members.Probe(ctx, clientURL).Error == "" {
			return false
		}
	}
	return true
}
