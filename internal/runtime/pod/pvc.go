package pod

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/etcd/logs"
)

const (
	expandedAt = "etcdplan.dev/expanded-at"
	// expansionTimeout is how long the CSI driver, and then the kubelet, may take to expand a volume.
	expansionTimeout = 5 * time.Minute
)

func (m *member) isBound() bool { return m.pvc.Spec.VolumeName != "" }

// ensurePVC creates, annotates and expands the member's PVC. It never creates a second PVC for a member that has
// had data.
func (m *member) ensurePVC(ctx context.Context) error {
	storage := m.spec.Pod.Storage
	size, err := resource.ParseQuantity(storage.Size)
	if err != nil {
		return fmt.Errorf("spec.pod.storage.size: %w", err)
	}
	askedFor := storage.Size + " " + storage.ClassName

	switch {
	case m.pvc.DeletionTimestamp != nil || (!exists(m.pvc) && m.record.Served):
		return nil
	case !exists(m.pvc):
		m.pvc = &corev1.PersistentVolumeClaim{ObjectMeta: m.ownMeta(), Spec: corev1.PersistentVolumeClaimSpec{
			AccessModes: []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce},
			Resources:   corev1.VolumeResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceStorage: size}},
		}}
		if storage.ClassName != "" {
			m.pvc.Spec.StorageClassName = &storage.ClassName
		}
		m.pvc.Annotations = map[string]string{madeFrom: askedFor, recordAnnotation: m.record.withoutInstructions().String()}
		return m.client.Create(ctx, m.pvc)
	case !m.isBound() && !m.record.Served && m.pvc.Annotations[madeFrom] != askedFor:
		// A PVC's spec cannot be corrected, so the PVC is replaced. The precondition makes sure that it still has
		// no volume.
		return client.IgnoreNotFound(m.client.Delete(ctx, m.pvc, client.Preconditions{ResourceVersion: &m.pvc.ResourceVersion}))
	}

	err = m.patchPVC(ctx, func(pvc *corev1.PersistentVolumeClaim) {
		metav1.SetMetaDataAnnotation(&pvc.ObjectMeta, recordAnnotation, m.record.withoutInstructions().String())
		if pvc.Annotations[servedAs] = cmp.Or(pvc.Annotations[servedAs], learner); m.spec.Pod.Serving {
			pvc.Annotations[servedAs] = voter
		}
	})
	if err != nil || m.pvc.Status.Phase != corev1.ClaimBound || m.pvc.Spec.Resources.Requests.Storage().Cmp(size) >= 0 {
		return err
	}
	err = m.patchPVC(ctx, func(pvc *corev1.PersistentVolumeClaim) {
		pvc.Spec.Resources.Requests[corev1.ResourceStorage], pvc.Annotations[expandedAt] = size, m.now.UTC().Format(time.RFC3339)
	})
	if apierrors.IsForbidden(err) || apierrors.IsInvalid(err) {
		m.notExpanded = logs.PlainText(err.Error())
		return nil
	}
	return err
}

func (m *member) patchPVC(ctx context.Context, edit func(*corev1.PersistentVolumeClaim)) error {
	edited := m.pvc.DeepCopy()
	edit(edited)
	if maps.Equal(edited.Annotations, m.pvc.Annotations) && maps.Equal(edited.Labels, m.pvc.Labels) &&
		edited.Spec.Resources.Requests.Storage().Equal(*m.pvc.Spec.Resources.Requests.Storage()) {
		return nil
	}
	err := m.client.Patch(ctx, edited, client.MergeFromWithOptions(m.pvc, client.MergeFromWithOptimisticLock{}))
	if err == nil {
		m.pvc = edited
	}
	return err
}

func (m *member) retirePVC(ctx context.Context) error {
	if !exists(m.pvc) {
		return nil
	}
	err := m.patchPVC(ctx, func(pvc *corev1.PersistentVolumeClaim) {
		pvc.Labels[retiredLabel] = yes
		metav1.SetMetaDataAnnotation(&pvc.ObjectMeta, recordAnnotation, m.record.withoutInstructions().String())
	})
	if err == nil && !m.record.Served && m.record.MemberID != "" && !m.record.Replaced {
		// A learner that never answered has no data worth keeping, and each failed join would leave a PVC behind.
		return m.remove(ctx, m.pvc)
	}
	return client.IgnoreNotFound(err)
}

// describeVolume reports the volume's size. A size that is only requested does not count, because a size that no
// driver can provide would become the plan's minimum.
func (m *member) describeVolume(pod *v1.PodStatus) {
	if m.pvc.Status.Phase != corev1.ClaimBound {
		return
	}
	size, capacity := m.pvc.Spec.Resources.Requests.Storage(), m.pvc.Status.Capacity.Storage()
	wanted, _ := resource.ParseQuantity(m.spec.Pod.Storage.Size) // ensurePVC has read it
	since, _ := time.Parse(time.RFC3339, m.pvc.Annotations[expandedAt])
	if pod.NotExpanded = m.notExpanded; capacity.Cmp(*size) < 0 {
		size, m.awaitsTime = capacity, true
		if capacity.Cmp(wanted) < 0 && m.now.Sub(since) > expansionTimeout {
			pod.NotExpanded = "the storage driver has not expanded the volume; see the PVC's Events"
		}
	}
	pod.VolumeSize = size.String()
}

// explainUnboundPVC returns a plainer cause than the scheduler's if the pod waits for its volume. Otherwise it
// returns waiting.
func (m *member) explainUnboundPVC(ctx context.Context, waiting string) string {
	if waiting == "" || !exists(m.pvc) || m.isBound() {
		return waiting
	}
	class := *cmp.Or(m.pvc.Spec.StorageClassName, new(""))
	if class == "" {
		return "its PVC gets no volume, since the cluster has no default StorageClass; set spec.pods.storage.className"
	}
	if err := m.client.Get(ctx, client.ObjectKey{Name: class}, &storagev1.StorageClass{}); apierrors.IsNotFound(err) {
		return fmt.Sprintf("its PVC gets no volume, since there is no StorageClass %s; create it, or correct spec.pods.storage.className", class)
	}
	return waiting
}
