package pod

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/etcd/etcdflags"
	"github.com/etcdplan/etcdplan/internal/kube"
	"github.com/etcdplan/etcdplan/internal/runtime/runner"
	"github.com/etcdplan/etcdplan/internal/snapshot/job"
	"github.com/etcdplan/etcdplan/internal/snapshot/local"
)

const snapshotsDir = "snapshots"

func (m *member) jobMeta(sequence int64) metav1.ObjectMeta {
	return m.metaOf(fmt.Sprint("-step-", sequence), roleSnapshot)
}

// newJob returns a Job for an instruction.
func (m *member) newJob(in *v1.Instruction, config *v1.MemberConfig, args ...string) (job.Job, error) {
	wanted, err := jobFor(m.jobMeta(in.Sequence), config, append(args, fmt.Sprint("--quota=", etcdflags.QuotaBytes(config.Flags)))...)
	wanted.Bucket = in.Bucket
	return wanted, err
}

// jobFor returns a Job that is placed as a member with this configuration is. The Job lacks the template's labels,
// since a user's Service may select by them.
func jobFor(meta metav1.ObjectMeta, config *v1.MemberConfig, args ...string) (job.Job, error) {
	template, err := templateOf(config)
	meta.Annotations = template.Metadata.Annotations
	return job.Job{Meta: meta, Args: args, Pod: basePod(template), Admitted: new(resourcesOf(template))}, reject(err)
}

func (m *member) follow(ctx context.Context, wanted job.Job) (location string, err error) {
	switch progress, err := m.jobs.Follow(ctx, wanted); {
	case err != nil:
		return "", err
	case progress.Failure != "":
		return "", reject(errors.New(progress.Failure))
	case progress.Location == "":
		m.waiting = m.explainUnboundPVC(ctx, progress.Waiting)
		return "", runner.ErrPending
	default:
		return progress.Location, nil
	}
}

func (m *member) snapshot(ctx context.Context, in *v1.Instruction) (location string, err error) {
	wanted, err := m.snapshotJob(in)
	if err != nil {
		return "", err
	}
	result, err := m.follow(ctx, wanted)
	if err != nil {
		return "", err
	}
	if location, err = m.readReport(result); err == nil && in.Bucket == nil {
		m.record.SnapshotAnswer = runner.AnswerBySnapshot(m.spec.Snapshot, m.record.SnapshotAnswer)
	}
	return location, reject(err)
}

// readReport returns the outcome in a snapshot Job's result, and records which snapshots the Job saw. A result that
// is no report is a location.
func (m *member) readReport(result string) (location string, err error) {
	report, is := local.ParseReport(result)
	if !is {
		return result, nil
	}
	m.record.Snapshots = report.Snapshots(path.Join(volumeDir, snapshotsDir))
	if report.Error != "" {
		return "", errors.New(report.Error)
	}
	return report.Location, nil
}

func (m *member) snapshotJob(in *v1.Instruction) (job.Job, error) {
	wanted, err := m.newJob(in, m.record.Config,
		"save", "--endpoint="+m.clientURL(), "--tls-dir="+tlsDir, "--cluster-id="+m.record.ClusterID, fmt.Sprint("--keep=", in.Keep))
	// A second pod can mount the volume only on the member's node. Under SELinux, the container runtime relabels
	// everything that a pod mounts for that pod alone, so the Job must not mount what etcd has open.
	dir := path.Join(volumeDir, snapshotsDir)
	wanted.Pod.NodeName = cmp.Or(m.pod.Spec.NodeName, m.reported.Pod.Node)
	wanted.Pod.Volumes = []corev1.Volume{kube.SecretVolume("tls", m.clientName()), m.dataVolume()}
	wanted.Mounts = []corev1.VolumeMount{{Name: "tls", MountPath: tlsDir, ReadOnly: true}, {Name: dataMount.Name, MountPath: dir, SubPath: snapshotsDir}}
	if in.Bucket == nil {
		wanted.Args = append(wanted.Args, "--dir="+dir, "--report")
	} else {
		wanted.Args = append(wanted.Args, "--spool-dir="+dir)
	}
	return wanted, err
}

// restore runs the Job that restores a snapshot. The Job fills a new directory, so it cannot overwrite any data.
func (m *member) restore(ctx context.Context, in *v1.Instruction, dataDir string) error {
	if m.record.Config != nil {
		// An initial member that never served must release the volume first.
		m.record.Config = nil
		return runner.ErrPending
	}
	if err := errors.Join(m.remove(ctx, m.set), m.ensurePVC(ctx)); err != nil {
		return err
	}
	wanted, err := m.newJob(in, in.Config,
		"restore", "--data-dir="+dataDir, "--name="+m.name(), "--peer-url="+m.peerURL(), "--version="+in.Config.Version, "--admin="+m.clientName())
	if err != nil {
		return err
	}
	wanted.Pod.Volumes, wanted.Mounts, wanted.Memory = []corev1.Volume{m.dataVolume()}, []corev1.VolumeMount{dataMount}, "512Mi"
	wanted.Restores = true
	_, err = m.follow(ctx, wanted)
	return err
}
