package agent

import (
	"context"
	"os"
	"path/filepath"
	"time"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/etcd/datadir"
	"github.com/etcdplan/etcdplan/internal/etcd/etcdflags"
	"github.com/etcdplan/etcdplan/internal/fsutil"
	"github.com/etcdplan/etcdplan/internal/runtime/runner"
	"github.com/etcdplan/etcdplan/internal/snapshot"
	"github.com/etcdplan/etcdplan/internal/snapshot/local"
)

// retriedWithin is longer than any pause between two tries of a snapshot.
const retriedWithin = time.Hour

func (a *agent) snapshotsDir() string { return filepath.Join(a.StateDir, "snapshots") }

// snapshotHost returns what a snapshot needs to know of the node.
func (a *agent) snapshotHost(observed *observation) local.Host {
	dir := snapshot.Dir{
		Path: a.snapshotsDir(), ClusterID: a.journal.Member.ClusterID,
		DBSize: datadir.DatabaseSize(a.DataDir), EtcdElsewhere: !fsutil.SameDisk(a.StateDir, a.DataDir),
	}
	if observed.etcd != nil {
		dir.Quota = etcdflags.QuotaBytes(observed.etcd.Flags)
	}
	return local.Host{
		Spec: v1.EtcdMemberSpec{Snapshot: a.snapshotRequest}, Dir: dir, ClientURL: observed.clientURL, TLS: a.credentials, Store: a.journal.save, Log: a.Log,
	}
}

// snapshot takes the snapshot before a version change.
func (a *agent) snapshot(ctx context.Context, observed *observation, keep int) (path string, err error) {
	host := a.snapshotHost(observed)
	host.Dir.Keep, host.Dir.Replace = keep, a.lastTry(time.Now())
	return a.snapshots.TakeNow(ctx, host, &a.journal.Snapshots)
}

// lastTry returns the snapshot that a retry replaces, as after a failed upload, or "". The retries would otherwise
// push out every older snapshot.
func (a *agent) lastTry(now time.Time) string {
	path := a.journal.Detail
	if file, err := os.Stat(path); err != nil || filepath.Dir(path) != a.snapshotsDir() || now.Sub(file.ModTime()) > retriedWithin {
		return ""
	}
	return path
}

func (a *agent) isInstructed(spec *v1.EtcdMemberSpec) bool {
	return runner.IsNew(spec.Instruction, v1.EtcdMemberStatus{Sequence: a.journal.Sequence})
}

// followSnapshotRequest carries out spec.snapshot in the background.
func (a *agent) followSnapshotRequest(ctx context.Context, observed *observation, spec *v1.EtcdMemberSpec) {
	host := a.snapshotHost(observed)
	// A node stays released after its EtcdMember is deleted.
	host.Spec.Instruction, host.Spec.Released, host.Status = spec.Instruction, !a.journal.Managed, a.status(observed)
	a.snapshots.Follow(ctx, host, &a.journal.Snapshots)
}

// stopSnapshots cancels a snapshot in progress, so that the next agent takes it.
func (a *agent) stopSnapshots() {
	a.snapshots.Close(a.Log, &a.journal.Snapshots)
	if err := a.journal.save(); err != nil {
		a.Log.Error(err, "the agent cannot write its journal")
	}
}
