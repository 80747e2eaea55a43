package process

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/types"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/etcd/etcdflags"
	"github.com/etcdplan/etcdplan/internal/runtime/runner"
	"github.com/etcdplan/etcdplan/internal/snapshot/task"
)

// asideSuffix follows the data directory's path in the name of a replaced cluster's data.
const asideSuffix = ".before-restore-"

// preparation is one run of the task Prepare, in the background, and then its data.
type preparation struct {
	runner.Attempt
	dir    string
	cancel context.CancelFunc

	// done is closed once the other fields are set.
	done   chan struct{}
	result task.Prepared
	err    error
}

func (p *preparation) dataDir() string { return filepath.Join(p.dir, "data") }

// followRecovery carries out spec.fence, and deletes prepared data that nothing will use.
func (h *host) followRecovery(spec v1.EtcdMemberSpec) {
	if p := h.preparation; p != nil && p.IsAbandoned(spec, h.actual, time.Now()) {
		h.discardPrepared()
	}
	h.describeKeptData()

	// Without the journal, the fence is gone too. A replaced cluster must still never run again.
	if h.actual.Fenced = runner.MustStayStopped(spec, h.actual) || h.runtime.wasReplaced(h.cluster, h.actual.ClusterID); !h.actual.Fenced {
		h.actual.Log = nil
		return
	}
	h.kill()
	h.cancelRollback()
	switch {
	case spec.Fence == nil || !spec.Fence.ReadLog:
		h.actual.Log = nil
	case h.actual.Log == nil || (h.actual.Log.Error == "" && h.actual.Data != v1.DataPresent):
		h.actual.Log = new(task.ReadLog(h.dataDir(), h.actual.ClusterID))
	}
}

// Prepare builds the data in the background, so that the member stays supervised, and the task can be withdrawn.
func (h *host) Prepare(ctx context.Context, in *v1.Instruction) error {
	if h.preparation == nil {
		from, err := h.recoverySource(in)
		if err != nil {
			return err
		}
		h.preparation = h.startPreparation(ctx, in, from)
	}
	p := h.preparation
	select {
	case <-p.done:
	default:
		return runner.ErrPending
	}
	if p.err != nil {
		h.discardPrepared()
		return p.err
	}
	p.Attempt, h.actual.Prepared = runner.NewAttempt(in, time.Now()), &p.result.PreparedData
	return nil
}

func (h *host) recoverySource(in *v1.Instruction) (from task.Recovery, err error) {
	switch from.RecoveryTask = *in.Recovery; {
	case from.From == v1.FromSurvivor:
		from.Source.URL = h.dataDir()
	case in.Bucket == nil:
		from.Source.URL = from.Snapshot
	default:
		// The directory of backups stands in for the bucket, and has the same folder for the cluster.
		folder, _, _ := strings.Cut(in.Bucket.URL, "?")
		from.Source = task.Backup{URL: filepath.Join(h.runtime.backupDir(), path.Base(folder)), Revision: in.Bucket.Revision, Identities: h.runtime.options.Identities}
		from.Source.IdentityHint = "with the rehearsal's --identity"
		if in.Bucket.Time != "" {
			from.Source.Time, err = time.Parse(time.RFC3339, in.Bucket.Time)
		}
	}
	return from, errors.Join(err, runner.CheckRecoverySource(in, h.copies().SnapshotsDir))
}

func (h *host) startPreparation(ctx context.Context, in *v1.Instruction, from task.Recovery) *preparation {
	p := &preparation{Attempt: runner.NewAttempt(in, time.Now()), dir: filepath.Join(h.dir, fmt.Sprint("recovery-", in.Sequence)), done: make(chan struct{})}
	initial := task.InitialMember{
		DataDir: p.dataDir(), Name: h.key.Name, PeerURL: h.peer.url, Admins: h.admins(), Quota: etcdflags.QuotaBytes(in.Config.Flags),
	}
	ctx, p.cancel = context.WithCancel(ctx)
	h.runtime.running.Go(func() {
		defer h.nudge()
		defer close(p.done)
		p.result, p.err = task.Prepare(ctx, from, initial)
	})
	return p
}

// discardPrepared ends the preparation, and deletes its directory once nothing writes there.
func (h *host) discardPrepared() {
	p := h.preparation
	if h.preparation, h.actual.Prepared = nil, nil; p == nil {
		return
	}
	p.cancel()
	h.runtime.running.Go(func() {
		<-p.done
		_ = os.RemoveAll(p.dir) // it is within the rehearsal's own directory
	})
}

// Recover swaps the data directories. followRecovery has already stopped the old member.
func (h *host) Recover(ctx context.Context, in *v1.Instruction) error {
	p, aside := h.preparation, h.asidePath()
	if err := runner.CanRead(in.Config, p.result.Version); err != nil {
		return err
	}
	if err := os.Rename(h.dataDir(), aside); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := os.Rename(p.dataDir(), h.dataDir()); err != nil {
		_ = os.Rename(aside, h.dataDir()) // a host without a member had no data
		return err
	}
	h.runtime.noteReplaced(h.cluster, in.Recovery.Replaces)
	h.discardPrepared()
	h.actual = v1.EtcdMemberStatus{
		ClusterID: p.result.ClusterID, MemberID: p.result.MemberID, Data: v1.DataPresent,
		Incarnation: h.actual.Incarnation, CertificateNotAfter: h.actual.CertificateNotAfter, Pod: h.actual.Pod,
		Recovered: p.result.Report(in.Recovery, h.actual.Recovered, time.Now()),
	}
	h.membership, h.hadData = membership{}, true
	return h.switchTo(ctx, in.Config)
}

// asidePath returns the directory for the data of a replaced cluster. Retention never deletes it.
func (h *host) asidePath() string {
	return fmt.Sprintf("%s%s%s-%d", h.dataDir(), asideSuffix, h.actual.MemberID, time.Now().Unix())
}

// describeKeptData reports the data of replaced clusters. It measures that data only when a directory comes or goes.
func (h *host) describeKeptData() {
	entries, _ := os.ReadDir(h.dir) // inspectData reports a directory that cannot be read
	var dirs []string
	for _, entry := range entries {
		if dir := filepath.Join(h.dir, entry.Name()); strings.HasPrefix(dir, h.dataDir()+asideSuffix) {
			dirs = append(dirs, dir)
		}
	}
	switch where := strings.Join(dirs, ", "); {
	case where == "":
		h.actual.KeptData = nil
	case h.actual.KeptData == nil || h.actual.KeptData.Where != where:
		h.actual.KeptData = &v1.KeptData{Where: where}
		for _, dir := range dirs {
			h.actual.KeptData.Bytes += task.SizeOf(dir)
		}
	}
}

func (r *Runtime) noteReplaced(cluster types.NamespacedName, clusterID string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.clusters[cluster].replaced = append(r.clusters[cluster].replaced, clusterID)
}

func (r *Runtime) wasReplaced(cluster types.NamespacedName, clusterID string) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return clusterID != "" && slices.Contains(r.clusters[cluster].replaced, clusterID)
}
