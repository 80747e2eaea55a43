package runner

import (
	"context"
	"time"

	"github.com/etcdplan/etcdplan/internal/cluster"
)

// A new learner announces itself through the raft log, and serves once it has applied that entry.
// About half get the entry inside the leader's snapshot instead, and so never see it applied. Such
// a learner serves nobody until it tries again, 7 s after its start, unless it is restarted.

const (
	// StalledAfter is far longer than a learner takes to answer, once it has its data.
	StalledAfter = 150 * time.Millisecond
	// RestartHelpsFor is the time from a learner's start that leaves the kubelet enough to restart it before the 7 s are over.
	RestartHelpsFor = 3 * time.Second
)

// Asker asks one member about itself.
type Asker interface {
	Ask(ctx context.Context, clientURL string) cluster.EndpointStatus
}

// Stalls reports whether a learner that has caught up stays silent.
func Stalls(ctx context.Context, members Asker, clientURL string) bool {
	ctx, cancel := context.WithTimeout(ctx, StalledAfter)
	defer cancel()
	for ; ctx.Err() == nil; time.Sleep(StalledAfter / 6) {
		if members.Ask(ctx, clientURL).Error == "" {
			return false
		}
	}
	return true
}
