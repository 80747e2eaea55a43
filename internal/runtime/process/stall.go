package process

import (
	"context"
	"strings"
	"time"

	"github.com/etcdplan/etcdplan/internal/etcd"
	"github.com/etcdplan/etcdplan/internal/runner"
)

// stalledAfter is far longer than a learner takes to answer, once it has its data.
const stalledAfter = 150 * time.Millisecond

// endStall restarts a new learner that would otherwise stay silent for 7s.
func (h *host) endStall(ctx context.Context) {
	p := h.process
	if !p.joins || p.served.Load() != nil || !HasCaughtUp(h.logPath(), p.logOffset) {
		return
	}
	if p.joins = false; Stalls(ctx, h.etcd, h.client.url) {
		p.Stop(stopGrace)
		h.process = nil
	}
}

// HasCaughtUp reads from a learner's log whether it has the leader's snapshot.
func HasCaughtUp(logPath string, offset int64) bool {
	return strings.Contains(runner.LogTail(logPath, offset), `"msg":"applied snapshot"`)
}

// Stalls is for a learner that has caught up. If its own announcement came inside that
// snapshot, it waits in vain to see it applied, and serves nobody meanwhile.
func Stalls(ctx context.Context, members *etcd.Client, clientURL string) bool {
	ctx, cancel := context.WithTimeout(ctx, stalledAfter)
	defer cancel()
	for ; ctx.Err() == nil; time.Sleep(busyInterval) {
		if members.Ask(ctx, clientURL).Silence == "" {
			return false
		}
	}
	return true
}
