package pod

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"path"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/etcd/etcdflags"
	"github.com/etcdplan/etcdplan/internal/runtime/runner"
	"github.com/etcdplan/etcdplan/internal/snapshot/job"
	"github.com/etcdplan/etcdplan/internal/snapshot/task"
)

// preparation records the task Prepare, from before its Job is created until its data is started or given up.
type preparation struct {
	runner.Attempt `json:",inline"`
	// Dir is new on the volume, and is all that the Job may write to. It holds the Job's scratch files, and the new data.
	Dir string `json:"dir"`
	// Result is set once the data is whole.
	Result *task.Prepared `json:"result,omitempty"`
}

func (p *preparation) dataDir() string { return path.Join(p.Dir, "data") }

// keptDir is the data directory of a replaced cluster, on the volume of the member that has taken its place.
type keptDir struct {
	Path string `json:"path"`
	// Bytes is the directory's size if the recovery has read the directory. Otherwise it is the size of the database that
	// took the directory's place.
	Bytes int64 `json:"bytes"`
}

// followRecovery updates the record with the fence, and gives up prepared data that nothing will use.
func (m *member) followRecovery(ctx context.Context) error {
	rec := &m.record
	// This comes first, so that it acts only on what an earlier reconcile has saved.
	if err := m.discardUnused(ctx); err != nil {
		ctrl.LoggerFrom(ctx).Error(err, "could not delete data that was prepared for a recovery")
	}
	if p := rec.Preparation; p != nil {
		if lost := p.Result != nil && !exists(m.pvc); lost || p.IsAbandoned(m.spec, m.identity(), m.now) {
			if err := m.jobs.Remove(ctx, m.jobMeta(p.Sequence)); err != nil {
				return err
			}
			rec.Preparation, rec.Unused = nil, append(rec.Unused, p.Dir)
		}
	}
	return m.followFence(ctx)
}

// discardUnused deletes one directory of prepared data at a time.
func (m *member) discardUnused(ctx context.Context) error {
	rec := &m.record
	if len(rec.Unused) == 0 {
		return nil
	}
	dir := rec.Unused[0]
	meta := m.metaOf(fmt.Sprintf("-drop-%.4x", sha256.Sum256([]byte(dir))), roleSnapshot)
	if rec.Retired || !exists(m.pvc) || m.pvc.DeletionTimestamp != nil {
		// The directory shares the volume's fate.
		rec.Unused = rec.Unused[1:]
		return m.jobs.Remove(ctx, meta)
	}
	m.requeueWithin(5 * waitInterval)
	if rec.Config == nil && rec.Preparation == nil && !runner.IsNew(m.spec.Instruction, m.identity()) {
		// The PVC was created for this data alone.
		return errors.Join(m.jobs.Remove(ctx, meta), m.remove(ctx, m.pvc))
	}
	if rec.Config == nil || m.spec.Released {
		return nil
	}

	wanted, _, err := m.volumeJob(ctx, meta, rec.Config, "discard", "--dir="+dir)
	if err != nil {
		return err
	}
	wanted.Mounts = []corev1.VolumeMount{partOfVolume(dir, false)}
	switch progress, err := m.jobs.Follow(ctx, wanted); {
	case err != nil:
		return err
	case progress.Location != "":
		rec.Unused = rec.Unused[1:]
		return m.jobs.Remove(ctx, meta)
	case progress.Failure != "":
		// The failed Job stays until Kubernetes deletes it, which paces the attempts.
		m.next = restInterval
		return errors.New(progress.Failure)
	default:
		return nil
	}
}

func (d driver) Prepare(ctx context.Context, in *v1.Instruction) error {
	return retryUnlessRejected(d.m.prepare(ctx, in))
}

func (m *member) prepare(ctx context.Context, in *v1.Instruction) error {
	rec := &m.record
	if err := runner.CheckRecoverySource(in, path.Join(volumeDir, snapshotsDir)); err != nil {
		return reject(err)
	}
	switch p, gone := rec.Preparation, !exists(m.pvc) || m.pvc.DeletionTimestamp != nil; {
	case gone && rec.Config != nil:
		return reject(errors.New("the member's PVC is gone, or is being deleted"))
	case m.pvc.DeletionTimestamp != nil:
		// The PVC of an earlier attempt must go before this attempt can have one.
		return runner.ErrPending
	case p == nil:
		// The directory is recorded before the Job exists, so that it is never forgotten.
		rec.Preparation = &preparation{Attempt: runner.NewAttempt(in, m.now), Dir: m.newDataDir(in)}
		return runner.ErrPending
	case gone:
		return runner.ErrPending
	case p.Result == nil:
		wanted, err := m.prepareJob(ctx, in)
		if err != nil {
			return err
		}
		output, err := m.follow(ctx, wanted)
		if err != nil {
			return err
		}
		var result task.Prepared
		if json.Unmarshal([]byte(output), &result) != nil || result.ID != p.ID || result.ClusterID == "" || result.MemberID == "" {
			return reject(errors.New("its Job ended with a result that cannot be read"))
		}
		p.Result = &result
	}
	rec.Preparation.Attempt = runner.NewAttempt(in, m.now)
	return nil
}

func (m *member) prepareJob(ctx context.Context, in *v1.Instruction) (job.Job, error) {
	p, order, quota := m.record.Preparation, in.Recovery, etcdflags.QuotaBytes(in.Config.Flags)
	wanted, _, err := m.volumeJob(ctx, m.jobMeta(in.Sequence), in.Config,
		"prepare", "--id="+order.ID, "--replaces="+order.Replaces, fmt.Sprint("--highest-revision=", order.HighestRevision), fmt.Sprint("--quota=", quota),
		"--data-dir="+p.dataDir(), "--name="+m.name(), "--peer-url="+m.peerURL(), "--admin="+m.clientName())
	// Replaying a log indexes every key, as etcd itself does.
	wanted.Mounts, wanted.Memory = []corev1.VolumeMount{partOfVolume(p.Dir, false)}, fmt.Sprint(512+quota>>20, "Mi")
	switch {
	case order.From == v1.FromSurvivor:
		wanted.Args, wanted.Mounts = append(wanted.Args, "--survivor="+m.record.DataDir), append(wanted.Mounts, partOfVolume(m.record.DataDir, true))
	case in.Bucket != nil:
		wanted.Bucket, wanted.Restores = in.Bucket, true
	default:
		wanted.Args, wanted.Mounts = append(wanted.Args, "--snapshot="+order.Snapshot), append(wanted.Mounts, partOfVolume(path.Dir(order.Snapshot), true))
	}
	return wanted, err
}

// Recover makes the prepared directory the member's data directory. The old directory stays where it is, so one write
// of the record is the whole switch.
func (d driver) Recover(ctx context.Context, in *v1.Instruction) error {
	m, rec := d.m, &d.m.record
	switch {
	case m.pvc.DeletionTimestamp != nil:
		return errors.New("the PVC that holds the prepared data is being deleted")
	case rec.Config != nil && rec.ClusterID == "":
		return errors.New("another cluster is being bootstrapped here")
	case rec.Config != nil && !m.isFenced():
		return runner.ErrPending
	}
	if err := runner.CanRead(in.Config, rec.Preparation.Result.Version); err != nil {
		return err
	}
	if err := m.dropFence(ctx); err != nil {
		return retryUnlessRejected(err)
	}

	p, kept := rec.Preparation, rec.Kept
	if m.identity().Data == v1.DataPresent {
		kept = append(kept, keptDir{Path: rec.DataDir, Bytes: p.Result.SourceBytes})
	}
	*rec = record{
		Incarnation: rec.Incarnation, ClusterID: p.Result.ClusterID, MemberID: p.Result.MemberID, Config: in.Config,
		// A member that has served is never bootstrapped again, and never gets an empty PVC in place of its own.
		DataDir: p.dataDir(), Served: true, ServedFrom: m.now.UTC(), Resuming: true,
		Snapshots: rec.Snapshots, SnapshotAnswer: rec.SnapshotAnswer, SnapshotJob: rec.SnapshotJob,
		Unused: rec.Unused, Kept: kept, Recovered: p.Result.Report(in.Recovery, rec.Recovered, m.now),
	}
	return nil
}

// volumeJob returns a Job that has the member's volume, and mounts nothing yet. If the member's node is up, the Job runs
// there, since the volume may still be attached to that node, and a cordon must not keep the Job out.
func (m *member) volumeJob(ctx context.Context, meta metav1.ObjectMeta, config *v1.MemberConfig, args ...string) (_ job.Job, nodeIsUp bool, err error) {
	wanted, err := jobFor(meta, config, args...)
	if err != nil {
		return wanted, false, err
	}
	node := cmp.Or(m.pod.Spec.NodeName, m.reported.Pod.Node)
	if nodeIsUp, err = m.isNodeReady(ctx, node); nodeIsUp {
		wanted.Pod.NodeName = node
	}
	wanted.Pod.Volumes = []corev1.Volume{m.dataVolume()}
	return wanted, nodeIsUp, err
}

// partOfVolume mounts one directory of the volume at the path that it has in the member's pod. Under SELinux, a running
// etcd loses access to whatever a Job mounts.
func partOfVolume(dir string, readOnly bool) corev1.VolumeMount {
	return corev1.VolumeMount{Name: dataMount.Name, MountPath: dir, SubPath: onVolume(dir), ReadOnly: readOnly}
}

func onVolume(dir string) string { return strings.TrimPrefix(dir, volumeDir+"/") }
