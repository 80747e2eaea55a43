package staticpod

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/kube"
	"github.com/etcdplan/etcdplan/internal/planner"
	"github.com/etcdplan/etcdplan/internal/snapshot/job"
)

const uploadedFile = "/snapshot.db"

// upload is the latest order, and how far it has come.
type upload struct {
	plan     types.NamespacedName
	meta     metav1.ObjectMeta
	progress planner.UploadProgress
}

// +kubebuilder:rbac:groups=batch,resources=jobs,verbs=get;create;delete,namespace=etcdplan-system

func (p *Platform) arrangeUpload(ctx context.Context, key types.NamespacedName, order *planner.Upload) error {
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
	// It is root only to own the file, and sees nothing else of the host.
	root := kube.RestrictedPod()
	root.RunAsUser, root.RunAsNonRoot = new(int64(0)), nil
	progress, err := jobs.Follow(ctx, job.Job{
		Meta: meta, Bucket: &order.Bucket,
		Args:   []string{"upload", "--file=" + uploadedFile, "--cluster-id=" + order.ClusterID, fmt.Sprint("--keep=", order.Keep)},
		Mounts: []corev1.VolumeMount{{Name: "snapshot", MountPath: uploadedFile, ReadOnly: true}},
		Pod: corev1.PodSpec{
			NodeName: order.Host, Tolerations: []corev1.Toleration{{Operator: corev1.TolerationOpExists}}, SecurityContext: root,
			Volumes: []corev1.Volume{{Name: "snapshot", VolumeSource: corev1.VolumeSource{
				HostPath: &corev1.HostPathVolumeSource{Path: order.File, Type: new(corev1.HostPathFile)},
			}}},
		},
	})
	if err != nil {
		return fmt.Errorf("uploading the snapshot: %w", err)
	}
	p.upload = upload{key, meta, planner.UploadProgress{
		Sequence: order.Sequence, Location: progress.Location, Waiting: progress.Waiting, Failure: progress.Failure,
	}}
	return nil
}
