package process

import (
	"context"
	"path/filepath"

	"github.com/etcdplan/etcdplan/internal/etcd/datadir"
	"github.com/etcdplan/etcdplan/internal/etcd/logs"
	"github.com/etcdplan/etcdplan/internal/fsutil"
	"github.com/etcdplan/etcdplan/internal/runtime/runner"
)

// flushIncomingSnapshot syncs a learner's database to disk as it arrives. etcd would sync all of it at the end,
// which blocks the voters' logs for a second per GiB, since all members here share one disk.
func (h *host) flushIncomingSnapshot() {
	if !h.process.joins {
		return
	}
	incoming, _ := filepath.Glob(filepath.Join(filepath.Dir(datadir.Database(h.dataDir())), "tmp*"))
	for _, path := range incoming {
		_ = fsutil.Sync(path) // etcd may have renamed it, and syncs it anyway
	}
}

// endStall restarts a new learner that would otherwise stay silent for 7s.
func (h *host) endStall(ctx context.Context) {
	p := h.process
	if !p.joins || p.served.Load() != nil || !logs.HasCaughtUp(h.logPath(), p.logOffset) {
		return
	}
	if p.joins = false; runner.Stalls(ctx, h.etcd, h.client.url) {
		p.Stop(stopGrace)
		h.process = nil
	}
}
