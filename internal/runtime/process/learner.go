package process

import (
	"context"
	"path/filepath"

	"github.com/etcdplan/etcdplan/internal/runtime/runner"
	"github.com/etcdplan/etcdplan/internal/snapshot"
)

// flushIncomingSnapshot writes a learner's database out as it arrives. etcd would sync it all at
// the end, which holds up the voters' logs for a second per GiB, since here they share the disk.
func (h *host) flushIncomingSnapshot() {
	if !h.process.joins {
		return
	}
	incoming, _ := filepath.Glob(filepath.Join(filepath.Dir(runner.Database(h.dataDir())), "tmp*"))
	for _, path := range incoming {
		_ = snapshot.Sync(path) // etcd may have renamed it, and syncs it anyway
	}
}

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
