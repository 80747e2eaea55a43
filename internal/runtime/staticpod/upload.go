package staticpod

import (
	"context"
	"fmt"
	"path"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/kube"
	"github.com/etcdplan/etcdplan/internal/snapshot"
	"github.com/etcdplan/etcdplan/internal/snapshot/job"
)

// upload is the latest snapshot upload, with its progress.
type upload struct {
	plan     types.NamespacedName
	meta     metav1.ObjectMeta
	progress cluster.UploadProgress
}

// +kubebuilder:rbac:groups=batch,resources=jobs,verbs=get;create;delete,namespace=etcdplan-system

// applyUpload runs the Job for the requested upload, and deletes the Job of an earlier upload.
func (p *Platform) applyUpload(ctx context.Context, key types.NamespacedName, request *cluster.Upload) error {
	jobs := job.Runner{Client: p.client, Image: p.options.Image}
	if earlier := p.upload; earlier.plan == key && (request == nil || request.Sequence != earlier.progress.Sequence) {
		if err := jobs.Remove(ctx, earlier.meta); err != nil {
			return err
		}
		p.upload = upload{}
	}
	if request == nil {
		return nil
	}

	meta := metav1.ObjectMeta{
		Namespace: key.Namespace, Name: fmt.Sprintf("%s-upload-%s-%d", ownName, request.ClusterID, request.Sequence),
		Labels: map[string]string{nameLabel: ownName, componentLabel: "snapshot", v1.ClusterLabel: key.Name},
	}
	var agents corev1.PodList
	if err := p.client.List(ctx, &agents, client.InNamespace(key.Namespace), client.MatchingLabels{nameLabel: ownName, componentLabel: agentComponent}); err != nil {
		return fmt.Errorf("uploading the snapshot: %w", err)
	}
	progress, err := jobs.Follow(ctx, uploadJob(meta, request, snapshot.Owner(p.credentials.authority), (&kubeState{pods: agents.Items}).podOn(request.Host, agentComponent)))
	if err != nil {
		return fmt.Errorf("uploading the snapshot: %w", err)
	}
	p.upload = upload{key, meta, cluster.UploadProgress{
		Sequence: request.Sequence, Location: progress.Location, Waiting: progress.Waiting, Failure: progress.Failure,
	}}
	return nil
}

// hostFilesPod returns a pod that can use the agent's files. It runs as root only because root owns them.
func hostFilesPod() corev1.PodSpec {
	security := kube.RestrictedPod()
	security.RunAsUser, security.RunAsNonRoot = new(int64(0)), nil
	// No container runtime relabels a hostPath file, so SELinux would deny an ordinary container access to it.
	security.SELinuxOptions = &corev1.SELinuxOptions{Type: "spc_t"}
	return corev1.PodSpec{SecurityContext: security}
}

// podOnNode returns a pod that runs beside a node's agent, whatever the node's taints. agent may be nil.
func podOnNode(node string, agent *corev1.Pod) corev1.PodSpec {
	pod := hostFilesPod()
	pod.NodeName, pod.Tolerations = node, []corev1.Toleration{{Operator: corev1.TolerationOpExists}}
	if agent != nil {
		pod.ImagePullSecrets = agent.Spec.ImagePullSecrets
	}
	return pod
}

// uploadJob returns the Job that uploads a snapshot from a node. It mounts nothing else from the node.
func uploadJob(meta metav1.ObjectMeta, request *cluster.Upload, owner string, agent *corev1.Pod) job.Job {
	pod := podOnNode(request.Host, agent)
	pod.Volumes = []corev1.Volume{{Name: "snapshot", VolumeSource: corev1.VolumeSource{
		HostPath: &corev1.HostPathVolumeSource{Path: request.File, Type: new(corev1.HostPathFile)},
	}}}
	// The file keeps its name, so the object's name shows when the snapshot was taken, and a second Job does not
	// add a copy.
	file := path.Join("/snapshots", path.Base(request.File))
	return job.Job{
		Meta: meta, Bucket: &request.Bucket, Pod: pod,
		Args:   []string{"upload", "--file=" + file, "--cluster-id=" + request.ClusterID, "--owner=" + owner, fmt.Sprint("--keep=", request.Keep)},
		Mounts: []corev1.VolumeMount{{Name: "snapshot", MountPath: file, ReadOnly: true}},
	}
}
