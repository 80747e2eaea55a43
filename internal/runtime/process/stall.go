package process

import (
	"context"

	"github.com/etcdplan/etcdplan/internal/runner"
)

// endStall restarts a new learner that would otherwise stay silent for 7s.
func (h *host) endStall(ctx context.Context) {
	p := h.process
	if !p.joins || p.served.Load() != nil || !runner.HasCaughtUp(h.logPath(), p.logOffset) {
		return
	}
	if p.joins = false; runner.Stalls(ctx, h.etcd, h.client.url) {
		p.Stop(stopGrace)
		h.process = nil
	}
}
