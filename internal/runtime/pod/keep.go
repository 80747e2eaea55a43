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
	// madeFrom is the hash of what was asked for, since the API server and webhooks add to that.
	madeFrom = "etcdplan.dev/made-from"
	// leftServiceAt starts the time in which proxies learn that a pod has left the client Service.
	leftServiceAt = "etcdplan.dev/left-service-at"
)

// keep brings the slot's objects into line with its record.
func (m *member) keep(ctx context.Context) error {
	switch {
	case m.record.Retired:
		return m.clearAway(ctx)
	case m.spec.Released:
		return nil
	case m.record.Config == nil && len(m.spec.Checks) > 0:
		// A member is about to come, and its name should resolve before a peer asks for it.
		return m.keepService(ctx)
	case m.record.Config == nil:
		return nil
	}
	if err := errors.Join(m.keepService(ctx), m.keepClaim(ctx)); err != nil {
		return err
	}
	if err := m.keepSet(ctx); err != nil {
		return err
	}
	if exists(m.pod) && m.pod.DeletionTimestamp == nil && !m.isCurrent() {
		if err := m.replacePod(ctx); err != nil {
			return err
		}
	}
	return m.keepPodLabels(ctx)
}

// keepService publishes the pod while it is not ready, or no cluster could regain its quorum.
func (m *member) keepService(ctx context.Context) error {
	selector := m.ownMeta().Labels
	if maps.Equal(m.service.Spec.Selector, selector) && m.service.Spec.PublishNotReadyAddresses {
		return nil
	}
	if !exists(m.service) {
		m.service.ObjectMeta = m.ownMeta()
		m.service.Spec.Ports = []corev1.ServicePort{servicePort("client", clientPort), servicePort("peer", peerPort)}
	}
	m.service.Spec.Selector, m.service.Spec.PublishNotReadyAddresses = selector, true
	return m.write(ctx, m.service)
}

// keepSet restarts nothing, since the set takes a new template only when its pod is deleted.
func (m *member) keepSet(ctx context.Context) error {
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

// replacePod never forces the deletion: on a node that is cut off, the old etcd may still have the volume.
func (m *member) replacePod(ctx context.Context) error {
	m.againWithin(waitInterval)
	if m.set.Status.ObservedGeneration < m.set.Generation {
		// Its controller would make the old pod again.
		return nil
	}
	if m.record.Served && m.etcdState().State.Running != nil {
		if m.record.Restart == nil || m.claim.DeletionTimestamp != nil {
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

// keepPodLabels does for the running pod what the template does for the next.
func (m *member) keepPodLabels(ctx context.Context) error {
	if !exists(m.pod) {
		return nil
	}
	before := m.pod.DeepCopy()
	m.markStanding(m.pod.Labels)
	if maps.Equal(before.Labels, m.pod.Labels) {
		return nil
	}
	if before.Labels[servingLabel] != "" && !m.spec.Pod.Serving {
		metav1.SetMetaDataAnnotation(&m.pod.ObjectMeta, leftServiceAt, m.now.UTC().Format(time.RFC3339Nano))
	}
	return client.IgnoreNotFound(m.client.Patch(ctx, m.pod, client.MergeFrom(before)))
}

func (m *member) markStanding(labels map[string]string) {
	for label, holds := range map[string]bool{servingLabel: m.spec.Pod.Serving, leavingLabel: m.spec.Pod.Leaving} {
		if labels[label] = yes; !holds {
			delete(labels, label)
		}
	}
}

// clearAway leaves only the volume. It does not wait for the pod, which etcd no longer lists.
func (m *member) clearAway(ctx context.Context) error {
	return errors.Join(m.retireClaim(ctx), m.remove(ctx, m.set), m.remove(ctx, m.service))
}
