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
	// expandingTakes allows for the driver, and then the kubelet.
	expandingTakes = 5 * time.Minute
)

func (m *member) isBound() bool { return m.claim.Spec.VolumeName != "" }

// keepClaim never makes a second claim for a member that has had data.
func (m *member) keepClaim(ctx context.Context) error {
	storage := m.spec.Pod.Storage
	size, err := resource.ParseQuantity(storage.Size)
	if err != nil {
		return fmt.Errorf("spec.pod.storage.size: %w", err)
	}
	askedFor := storage.Size + " " + storage.ClassName

	switch {
	case m.claim.DeletionTimestamp != nil || !exists(m.claim) && m.record.Served:
		return nil
	case !exists(m.claim):
		m.claim = &corev1.PersistentVolumeClaim{ObjectMeta: m.ownMeta(), Spec: corev1.PersistentVolumeClaimSpec{
			AccessModes: []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce},
			Resources:   corev1.VolumeResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceStorage: size}},
		}}
		if storage.ClassName != "" {
			m.claim.Spec.StorageClassName = &storage.ClassName
		}
		m.claim.Annotations = map[string]string{madeFrom: askedFor, recordAnnotation: m.record.lasting().String()}
		return m.client.Create(ctx, m.claim)
	case !m.isBound() && !m.record.Served && m.claim.Annotations[madeFrom] != askedFor:
		// A claim cannot be corrected. This one never had a volume, unless it has changed since.
		return client.IgnoreNotFound(m.client.Delete(ctx, m.claim, client.Preconditions{ResourceVersion: &m.claim.ResourceVersion}))
	}

	err = m.patchClaim(ctx, func(claim *corev1.PersistentVolumeClaim) {
		metav1.SetMetaDataAnnotation(&claim.ObjectMeta, recordAnnotation, m.record.lasting().String())
		if claim.Annotations[servedAs] = cmp.Or(claim.Annotations[servedAs], learner); m.spec.Pod.Serving {
			claim.Annotations[servedAs] = voter
		}
	})
	if err != nil || m.claim.Status.Phase != corev1.ClaimBound || m.claim.Spec.Resources.Requests.Storage().Cmp(size) >= 0 {
		return err
	}
	err = m.patchClaim(ctx, func(claim *corev1.PersistentVolumeClaim) {
		claim.Spec.Resources.Requests[corev1.ResourceStorage], claim.Annotations[expandedAt] = size, m.now.UTC().Format(time.RFC3339)
	})
	if apierrors.IsForbidden(err) || apierrors.IsInvalid(err) {
		m.notExpanded = logs.PlainText(err.Error())
		return nil
	}
	return err
}

func (m *member) patchClaim(ctx context.Context, edit func(*corev1.PersistentVolumeClaim)) error {
	edited := m.claim.DeepCopy()
	edit(edited)
	if maps.Equal(edited.Annotations, m.claim.Annotations) && maps.Equal(edited.Labels, m.claim.Labels) &&
		edited.Spec.Resources.Requests.Storage().Equal(*m.claim.Spec.Resources.Requests.Storage()) {
		return nil
	}
	err := m.client.Patch(ctx, edited, client.MergeFromWithOptions(m.claim, client.MergeFromWithOptimisticLock{}))
	if err == nil {
		m.claim = edited
	}
	return err
}

func (m *member) retireClaim(ctx context.Context) error {
	if !exists(m.claim) {
		return nil
	}
	err := m.patchClaim(ctx, func(claim *corev1.PersistentVolumeClaim) {
		claim.Labels[retiredLabel] = yes
		metav1.SetMetaDataAnnotation(&claim.ObjectMeta, recordAnnotation, m.record.lasting().String())
	})
	if err == nil && !m.record.Served && m.record.MemberID != "" {
		// A learner that never answered has nothing of its own, and each failed join would leave one.
		return m.remove(ctx, m.claim)
	}
	return client.IgnoreNotFound(err)
}

// describeVolume counts no size that was only asked for, or one that no driver can give would
// become the least that a plan may have.
func (m *member) describeVolume(pod *v1.PodStatus) {
	if m.claim.Status.Phase != corev1.ClaimBound {
		return
	}
	size, capacity := m.claim.Spec.Resources.Requests.Storage(), m.claim.Status.Capacity.Storage()
	wanted, _ := resource.ParseQuantity(m.spec.Pod.Storage.Size) // keepClaim has read it
	since, _ := time.Parse(time.RFC3339, m.claim.Annotations[expandedAt])
	if pod.NotExpanded = m.notExpanded; capacity.Cmp(*size) < 0 {
		size = capacity
		if capacity.Cmp(wanted) < 0 && m.now.Sub(since) > expandingTakes {
			pod.NotExpanded = "its driver has not grown it; see the claim's Events"
		}
	}
	pod.VolumeSize = size.String()
}

// blameClaim has a plainer cause than the scheduler's for a pod that waits for its volume.
func (m *member) blameClaim(ctx context.Context, waiting string) string {
	if waiting == "" || !exists(m.claim) || m.isBound() {
		return waiting
	}
	class := *cmp.Or(m.claim.Spec.StorageClassName, new(""))
	if class == "" {
		return "its claim gets no volume, since the cluster has no default StorageClass; set spec.pods.storage.className"
	}
	if err := m.client.Get(ctx, client.ObjectKey{Name: class}, &storagev1.StorageClass{}); apierrors.IsNotFound(err) {
		return fmt.Sprintf("its claim gets no volume, since there is no StorageClass %s; create it, or correct spec.pods.storage.className", class)
	}
	return waiting
}
