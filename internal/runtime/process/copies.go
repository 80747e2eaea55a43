package process

import (
	"context"
	"path/filepath"
	"slices"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/etcdplan/etcdplan/internal/etcd"
	"github.com/etcdplan/etcdplan/internal/runtime/retention"
)

func (h *host) copies() retention.Host {
	return retention.Host{
		RemovedPrefix: h.dataDir() + ".removed-", MemberDir: "member",
		SnapshotsDir: filepath.Join(h.dir, "snapshots"), MemberID: h.actual.MemberID, ClientURL: h.client.url,
	}
}

// expireCopies deletes the host's expired copies of data. It does not run during a restart, since asking a member
// that hangs takes seconds.
func (h *host) expireCopies(ctx context.Context) {
	if h.rollback != nil || time.Since(h.sweptAt) < retention.Interval {
		return
	}
	h.sweptAt = time.Now()
	copies, err := h.copies().Copies()
	// While the host has a member, spec.snapshots.keep limits its snapshots.
	if slices.ContainsFunc(copies, func(c retention.Copy) bool { return !c.Snapshot || h.actual.Config == nil }) {
		members := etcd.NewClient(h.runtime.tls)
		defer members.Close()
		_, err = h.sweeper.Sweep(members.Observe(ctx, h.runtime.Endpoints(h.cluster)), h.copies(), &h.clocks, time.Now())
	} else {
		h.clocks.LeftAt = time.Time{}
	}
	if err != nil {
		log.FromContext(ctx).Error(err, "could not expire the copies of etcd's data", "host", h.key.Name)
	}
}
