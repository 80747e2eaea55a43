package pod

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

const (
	// madeFrom records what an object was created from. The object itself cannot be compared, since the API server
	// and webhooks add to it.
	madeFrom = "etcdplan.dev/made-from"
	// leftServiceAt records when a pod left the client Service. Proxies need some time after that to notice.
	leftServiceAt = "etcdplan.dev/left-service-at"
)

// syncObjects makes the slot's objects match its record.
func (m *member) syncObjects(ctx context.Context) error {
	switch {
	case m.record.Replaced:
		return errors.Join(m.ensurePodLabels(ctx), m.removeObjects(ctx))
	case m.record.Retired:
		return m.removeObjects(ctx)
	case m.spec.Released && !m.record.Resuming && !hidesMember(m.service):
		return nil
	case m.record.Config == nil && m.record.Preparation != nil:
		return errors.Join(m.ensureService(ctx), m.ensurePVC(ctx))
	case m.record.Config == nil && len(m.spec.Checks) > 0:
		// A member is about to come, and its name should resolve before a peer asks for it.
		return m.ensureService(ctx)
	case m.record.Config == nil:
		return nil
	case m.record.Fence != nil:
		return m.syncFencedObjects(ctx)
	}
	if err := errors.Join(m.ensureService(ctx), m.ensurePVC(ctx)); err != nil {
		return err
	}
	if err := m.ensureStatefulSet(ctx); err != nil {
		return err
	}
	if exists(m.pod) && m.pod.DeletionTimestamp == nil && !m.isCurrent() {
		if err := m.replacePod(ctx); err != nil {
			return err
		}
	}
	if err := m.ensurePodLabels(ctx); err != nil {
		return err
	}
	m.record.Resuming = false
	return m.saveRecord(ctx)
}

// ensureService maintains the member's Service. The Service publishes a pod that is not ready, because a cluster
// could not regain its quorum otherwise.
func (m *member) ensureService(ctx context.Context) error {
	selector := m.ownMeta().Labels
	if m.record.Fence != nil {
		selector[fencedLabel] = "false"
	}
	if maps.Equal(m.service.Spec.Selector, selector) && m.service.Spec.PublishNotReadyAddresses && hidesMember(m.service) == m.isHidden() {
		return nil
	}
	if !exists(m.service) {
		m.service.ObjectMeta = m.ownMeta()
		m.service.Spec.Ports = []corev1.ServicePort{servicePort("client", clientPort), servicePort("peer", peerPort)}
	}
	hideMember(m.service, m.isHidden())
	m.service.Spec.Selector, m.service.Spec.PublishNotReadyAddresses = selector, true
	return m.write(ctx, m.service)
}

// ensureStatefulSet maintains the member's StatefulSet. That restarts nothing, since a new template takes effect
// only when the pod is deleted.
func (m *member) ensureStatefulSet(ctx context.Context) error {
	spec, err := m.setSpec(ctx)
	if err != nil {
		return err
	}
	encoded, _ := json.Marshal(spec) // API types always encode
	hash := fmt.Sprintf("%.8x", sha256.Sum256(encoded))
	if m.set.Annotations[madeFrom] == hash && *m.set.Spec.Replicas == *spec.Replicas {
		return nil
	}
	if !exists(m.set) {
		m.set.ObjectMeta = m.ownMeta()
	}
	metav1.SetMetaDataAnnotation(&m.set.ObjectMeta, madeFrom, hash)
	m.set.Spec = spec
	return m.write(ctx, m.set)
}

// replacePod deletes an outdated pod once that is safe. It never forces the deletion, because on a partitioned
// node the old etcd may still use the volume.
func (m *member) replacePod(ctx context.Context) error {
	m.requeueWithin(waitInterval)
	if m.set.Status.ObservedGeneration < m.set.Generation {
		// The StatefulSet controller has not seen the new template yet, and would create the old pod again.
		return nil
	}
	if m.record.Served && m.etcdState().State.Running != nil {
		if m.record.Restart == nil || m.pvc.DeletionTimestamp != nil {
			return nil
		}
		if _, err := m.mayStop(ctx, &m.record.Restart.Instruction); errors.As(err, new(rejection)) {
			m.waiting = err.Error()
			return nil
		} else if err != nil {
			return err
		}
	}
	return m.remove(ctx, m.pod)
}

// ensurePodLabels updates the running pod's serving and leaving labels. The template sets them for the next pod.
func (m *member) ensurePodLabels(ctx context.Context) error {
	if !exists(m.pod) {
		return nil
	}
	before := m.pod.DeepCopy()
	if m.setStateLabels(m.pod.Labels); m.isHidden() {
		delete(m.pod.Labels, servingLabel)
	}
	if maps.Equal(before.Labels, m.pod.Labels) {
		return nil
	}
	if before.Labels[servingLabel] != "" && m.pod.Labels[servingLabel] == "" {
		metav1.SetMetaDataAnnotation(&m.pod.ObjectMeta, leftServiceAt, m.now.UTC().Format(time.RFC3339Nano))
	}
	return client.IgnoreNotFound(m.client.Patch(ctx, m.pod, client.MergeFrom(before)))
}

func (m *member) setStateLabels(labels map[string]string) {
	for label, holds := range map[string]bool{servingLabel: m.spec.Pod.Serving && m.record.Fence == nil && !m.record.Replaced, leavingLabel: m.spec.Pod.Leaving} {
		if labels[label] = yes; !holds {
			delete(labels, label)
		}
	}
}

// removeObjects deletes a removed member's Service and StatefulSet, and retires its PVC. It does not wait for the
// pod, since etcd no longer lists the member.
func (m *member) removeObjects(ctx context.Context) error {
	return errors.Join(m.retirePVC(ctx), m.remove(ctx, m.set), m.remove(ctx, m.service))
}
