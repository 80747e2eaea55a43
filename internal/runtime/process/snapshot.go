package process

import (
	"context"

	"sigs.k8s.io/controller-runtime/pkg/log"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/etcd/datadir"
	"github.com/etcdplan/etcdplan/internal/etcd/etcdflags"
	"github.com/etcdplan/etcdplan/internal/snapshot"
	"github.com/etcdplan/etcdplan/internal/snapshot/local"
)

// snapshotHost returns what a snapshot needs to know of the host.
func (h *host) snapshotHost(ctx context.Context, spec v1.EtcdMemberSpec) local.Host {
	dir := snapshot.Dir{Path: h.copies().SnapshotsDir, ClusterID: h.actual.ClusterID, DBSize: datadir.DatabaseSize(h.dataDir()), NoKubelet: true}
	if config := h.actual.Config; config != nil {
		dir.Quota = etcdflags.QuotaBytes(config.Flags)
	}
	return local.Host{
		Spec: spec, Status: h.actual, Dir: dir, ClientURL: h.client.url, TLS: h.runtime.tls, Log: log.FromContext(ctx).WithValues("host", h.key.Name),
	}
}

func (h *host) Snapshot(ctx context.Context, in *v1.Instruction) (path string, err error) {
	host := h.snapshotHost(ctx, h.latestSpec())
	host.Dir.Keep = int(in.Keep)
	return h.snapshots.TakeNow(ctx, host, &h.requests)
}

// followSnapshotRequest carries out spec.snapshot, and notes its answer and the host's snapshots.
func (h *host) followSnapshotRequest(ctx context.Context, spec v1.EtcdMemberSpec) {
	host := h.snapshotHost(ctx, spec)
	h.snapshots.Follow(ctx, host, &h.requests)
	h.actual.Snapshots, h.actual.SnapshotAnswer = h.snapshots.List(host.Dir.Path), h.requests.Answer
}
