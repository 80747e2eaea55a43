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

// upload is the latest order, and how far it has come.
type upload struct {
	plan     types.NamespacedName
	meta     metav1.ObjectMeta
	progress cluster.UploadProgress
}

// +kubebuilder:rbac:groups=batch,resources=jobs,verbs=get;create;delete,namespace=etcdplan-system

func (p *Platform) arrangeUpload(ctx context.Context, key types.NamespacedName, order *cluster.Upload) error {
	jobs := job.Runner{Client: p.client, Image: p.options.Image}
	if earlier := p.upload; earlier.plan == key && (order == nil || order.Sequence != earlier.progress.Sequence) {
		if err := jobs.Remove(ctx, earlier.meta); err != nil {
			return err
		}
		p.upload = upload{}
	}
	if order == nil {
		return nil
	}

	meta := metav1.ObjectMeta{
		Namespace: key.Namespace, Name: fmt.Sprintf("%s-upload-%s-%d", ownName, order.ClusterID, order.Sequence),
		Labels: map[string]string{nameLabel: ownName, componentLabel: "snapshot", v1.ClusterLabel: key.Name},
	}
	var agents corev1.PodList
	if err := p.client.List(ctx, &agents, client.InNamespace(key.Namespace), client.MatchingLabels{nameLabel: ownName, componentLabel: agentComponent}); err != nil {
		return fmt.Errorf("uploading the snapshot: %w", err)
	}
	progress, err := jobs.Follow(ctx, uploadJob(meta, order, snapshot.Owner(p.credentials.authority), (&sight{pods: agents.Items}).podOn(order.Host, agentComponent)))
	if err != nil {
		return fmt.Errorf("uploading the snapshot: %w", err)
	}
	p.upload = upload{key, meta, cluster.UploadProgress{
		Sequence: order.Sequence, Location: progress.Location, Waiting: progress.Waiting, Failure: progress.Failure,
	}}
	return nil
}

// uploadJob is root only to own the file, and sees nothing else of the host.
func uploadJob(meta metav1.ObjectMeta, order *cluster.Upload, owner string, agent *corev1.Pod) job.Job {
	pod := corev1.PodSpec{
		NodeName: order.Host, Tolerations: []corev1.Toleration{{Operator: corev1.TolerationOpExists}}, SecurityContext: kube.RestrictedPod(),
		Volumes: []corev1.Volume{{Name: "snapshot", VolumeSource: corev1.VolumeSource{
			HostPath: &corev1.HostPathVolumeSource{Path: order.File, Type: new(corev1.HostPathFile)},
		}}},
	}
	pod.SecurityContext.RunAsUser, pod.SecurityContext.RunAsNonRoot = new(int64(0)), nil
	// No runtime relabels a host's file, so SELinux would deny it to an ordinary container.
	pod.SecurityContext.SELinuxOptions = &corev1.SELinuxOptions{Type: "spc_t"}
	if agent != nil {
		pod.ImagePullSecrets = agent.Spec.ImagePullSecrets
	}
	// Under its own name, the object says when the snapshot was taken, and a second Job adds no copy.
	file := path.Join("/snapshots", path.Base(order.File))
	return job.Job{
		Meta: meta, Bucket: &order.Bucket, Pod: pod,
		Args:   []string{"upload", "--file=" + file, "--cluster-id=" + order.ClusterID, "--owner=" + owner, fmt.Sprint("--keep=", order.Keep)},
		Mounts: []corev1.VolumeMount{{Name: "snapshot", MountPath: file, ReadOnly: true}},
	}
}
