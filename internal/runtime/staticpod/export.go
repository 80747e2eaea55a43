package staticpod

import (
	"context"
	"fmt"
	"path"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/runtime/runner"
	"github.com/etcdplan/etcdplan/internal/snapshot/job"
)

const (
	// exportJobName is the same for every export, so that a new controller finds the Job, also in a restored API.
	exportJobName = ownName + "-export"
	// exportAnnotation identifies the instruction that the Job works for.
	exportAnnotation = "etcdplan.dev/export"
	spoolDir         = "/spool"
)

// export is what the platform knows about the Job that brings a recovery's point from the bucket to a node.
type export struct {
	progress cluster.ExportProgress
	// noJob is true if the Job is known not to exist.
	noJob bool
}

// awaitingExport returns the EtcdMember whose agent waits for a point from a bucket, or nil. An agent gets no
// credentials for the bucket.
func awaitingExport(members []v1.EtcdMember) (latest *v1.EtcdMember) {
	for i, member := range members {
		in := member.Spec.Instruction
		if !runner.IsNew(in, member.Status) || in.Task != v1.TaskPrepare || in.Bucket == nil || runner.Fits(in, member.Status) != nil {
			continue
		}
		if latest == nil || in.Sequence > latest.Spec.Instruction.Sequence {
			latest = &members[i]
		}
	}
	return latest
}

// applyExport runs the Job for as long as an agent waits for it. Once the agent has answered, or the instruction is
// withdrawn, it deletes the Job.
func (p *Platform) applyExport(ctx context.Context, state *kubeState) error {
	member, id := state.awaitingExport, ""
	if member == nil {
		if p.export.progress = (cluster.ExportProgress{}); p.export.noJob {
			return nil
		}
	} else {
		id = fmt.Sprint(member.Name, " ", member.Spec.Instruction.Sequence, " ", member.Spec.Instruction.Recovery.ID)
	}
	jobs := job.Runner{Client: p.client, Image: p.options.Image}
	meta := metav1.ObjectMeta{
		Namespace: state.plan.Namespace, Name: exportJobName, Annotations: map[string]string{exportAnnotation: id},
		Labels: map[string]string{nameLabel: ownName, componentLabel: "snapshot", v1.ClusterLabel: state.plan.Name},
	}

	var found batchv1.Job
	err := client.IgnoreNotFound(p.client.Get(ctx, client.ObjectKey{Namespace: meta.Namespace, Name: meta.Name}, &found))
	if ran := found.Annotations[exportAnnotation]; ran != "" && ran != id && found.Labels[v1.ClusterLabel] == state.plan.Name {
		// The next reconcile starts the new Job, so that this Job's result is never taken for the new one's.
		return jobs.Remove(ctx, meta)
	}
	if p.export.noJob = err == nil && member == nil; err != nil || member == nil {
		return err
	}

	progress := job.Progress{Failure: "the agent has no directory for it; see the logs of the DaemonSet etcdplan-agent"}
	if member.Status.BackupDir != "" {
		if progress, err = jobs.Follow(ctx, exportJob(meta, member, state.podOn(member.Name, agentComponent))); err != nil {
			return fmt.Errorf("exporting the backup to %s: %w", member.Name, err)
		}
	}
	p.export.progress = cluster.ExportProgress{Sequence: member.Spec.Instruction.Sequence, Waiting: progress.Waiting, Failure: progress.Failure}
	return nil
}

// exportJob returns the Job. Of the node, it mounts only the spool, so it reaches neither etcd's data nor its keys.
func exportJob(meta metav1.ObjectMeta, member *v1.EtcdMember, agent *corev1.Pod) job.Job {
	in, pod := member.Spec.Instruction, podOnNode(member.Name, agent)
	pod.Volumes = []corev1.Volume{{Name: "spool", VolumeSource: corev1.VolumeSource{
		HostPath: &corev1.HostPathVolumeSource{Path: path.Join(member.Status.BackupDir, "spool"), Type: new(corev1.HostPathDirectory)},
	}}}
	return job.Job{
		Meta: meta, Bucket: in.Bucket, Restores: true, Pod: pod, Memory: "512Mi",
		Args:   []string{"export", "--dir=" + spoolDir, "--id=" + in.Recovery.ID, "--replaces=" + in.Recovery.Replaces},
		Mounts: []corev1.VolumeMount{{Name: "spool", MountPath: spoolDir}},
	}
}
