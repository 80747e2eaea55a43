package pod

import (
	"cmp"
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/etcd/logs"
	"github.com/etcdplan/etcdplan/internal/kube"
	"github.com/etcdplan/etcdplan/internal/pki"
	"github.com/etcdplan/etcdplan/internal/plan/podtemplate"
	"github.com/etcdplan/etcdplan/internal/runtime/platform"
)

const (
	crashLoopAfter = 2
	// staysUp is how long etcd must run before its earlier exits no longer count as a crash loop.
	staysUp = 30 * time.Second
)

// unusable loads the record. It returns why nothing in the slot may be touched, or "".
func (m *member) unusable() string {
	for _, own := range []struct {
		kind   string
		object client.Object
	}{{"ConfigMap", m.stored}, {"PersistentVolumeClaim", m.pvc}, {"Service", m.service}, {"StatefulSet", m.set}} {
		if m.isForeign(own.object) {
			return platform.NameTaken(own.kind, m.name()).Message
		}
	}
	if err := m.loadRecord(); err != nil {
		return logs.PlainText(err.Error())
	}
	return ""
}

// errorStatus returns the last reported status with an error added. A slot that may hold data never looks blank in
// it.
func (m *member) errorStatus(fault string) v1.EtcdMemberStatus {
	status := m.reported
	if status.Error = fault; status.State == "" {
		status.State, status.Data = v1.StateAbsent, v1.DataNone
		if m.owns(m.pvc) {
			status.Data = v1.DataPresent
		}
	}
	return status
}

// identity returns the part of the status that an instruction must fit.
func (m *member) identity() v1.EtcdMemberStatus {
	rec := m.record
	status := v1.EtcdMemberStatus{
		State: v1.StateAbsent, Data: v1.DataNone, Incarnation: rec.Incarnation, Sequence: rec.Sequence, Outcome: rec.Outcome, Detail: rec.Detail,
	}
	if p := rec.Preparation; p != nil && p.Result != nil {
		status.Prepared = &p.Result.PreparedData
	}
	if rec.Config == nil || rec.Retired {
		return status
	}
	if status.Recovered, status.Fenced = rec.Recovered, m.isFenced(); status.Fenced {
		status.Log = rec.Fence.Log
	}
	status.ClusterID, status.MemberID, status.Config, status.DataVersion = rec.ClusterID, rec.MemberID, rec.Config, rec.DataVersion
	if status.State = v1.StateStopped; m.etcdState().State.Running != nil {
		status.State = v1.StateRunning
	}
	switch {
	case !rec.Served:
	case !exists(m.pvc) || m.startsEmpty():
		status.Data = v1.DataLost
	default:
		status.Data = v1.DataPresent
	}
	return status
}

// startsEmpty reports whether etcd last exited because its data directory was empty. A joining member that could
// not reach its peers at first logs the same message, and the kubelet keeps that message throughout the next run.
// So only an exit after the member has served counts.
func (m *member) startsEmpty() bool {
	end := latestEnd(m.etcdState())
	return end != nil && logs.JoinedWithoutData(end.Message) && end.StartedAt.After(m.record.ServedFrom) && !m.hasSettled()
}

func (m *member) hasSettled() bool {
	etcd := m.etcdState()
	return etcd.Ready || (etcd.State.Running != nil && m.now.Sub(etcd.State.Running.StartedAt.Time) > staysUp)
}

func (m *member) status(ctx context.Context) (status v1.EtcdMemberStatus, err error) {
	status = m.identity()
	if status.SnapshotAnswer = m.record.SnapshotAnswer; status.Config != nil && exists(m.pvc) {
		status.Snapshots = m.record.Snapshots
	}
	if status.Checks, err = m.runPreflights(ctx); err != nil {
		return status, err
	}
	status.Pod.Stopped = m.spec.Pod.Stopped && !exists(m.pod) && m.set.Status.ObservedGeneration >= m.set.Generation
	if status.Waiting = m.waiting; status.Config == nil {
		return status, nil
	}

	// A pod that outlasts its grace period is on a dead node, and no longer counts as restarting.
	stopping := m.pod.DeletionTimestamp != nil && m.now.Before(m.pod.DeletionTimestamp.Time)
	status.Restarting = m.record.Restart != nil || stopping
	if status.Restarting || (!kube.IsReady(m.pod) && !status.Pod.Stopped && !status.Fenced) {
		m.requeueWithin(waitInterval)
	}
	if err := m.describeFence(ctx, &status); err != nil {
		return status, err
	}
	if status.Waiting == "" && status.Data != v1.DataLost && !m.spec.Pod.Stopped && m.record.Fence == nil {
		status.Waiting = m.explainUnboundPVC(ctx, logs.PlainText(m.whyPending(ctx)))
	}
	if m.isCurrent() {
		if err := m.describeExits(ctx, &status); err != nil {
			return status, err
		}
	}
	status.Pod.InService = m.inService()
	m.describeVolume(&status.Pod)
	if err := m.describePlacement(ctx, &status.Pod); err != nil {
		return status, err
	}

	if status.KeptData = m.reported.KeptData; m.record.Served && m.next == restInterval && kube.IsReady(m.pod) {
		if status.KeptData, err = m.sweepRetiredPVCs(ctx, m.observe); err != nil {
			ctrl.LoggerFrom(ctx).Error(err, "could not expire the volumes of removed members")
			m.awaitsTime = true
		}
	}

	server, err := read[corev1.Secret](ctx, m.client, m.clusterKey, m.serverName())
	if end := pki.FirstExpiry(server.Data[certKey], server.Data[peerCertKey], server.Data[trustKey]); !end.IsZero() {
		status.CertificateNotAfter = new(metav1.NewTime(end))
	}
	if err == nil {
		status.Certificates, err = m.describeCertificates(ctx, server)
	}
	return status, err
}

func (m *member) whyPending(ctx context.Context) string {
	if exists(m.pod) {
		return kube.WhyPending(m.pod, m.now)
	}
	// The StatefulSet controller says only in Events why it cannot create a pod, so a dry run finds the cause.
	template := m.set.Spec.Template
	pod := &corev1.Pod{ObjectMeta: m.meta(m.name() + "-0"), Spec: *template.Spec.DeepCopy()}
	pod.Labels, pod.Annotations = template.Labels, template.Annotations
	if err := m.client.Create(ctx, pod, client.DryRunAll); exists(m.set) && client.IgnoreAlreadyExists(err) != nil {
		// A webhook may deny the pod with any status code.
		return err.Error()
	}
	return ""
}

func (m *member) inService() bool {
	if m.pod.Labels[servingLabel] != "" {
		return kube.IsReady(m.pod) && m.pod.DeletionTimestamp == nil
	}
	left, _ := time.Parse(time.RFC3339Nano, m.pod.Annotations[leftServiceAt]) // a missing time counts as long ago
	remaining := left.Add(proxyDelaySeconds * time.Second).Sub(m.now)
	if remaining > 0 {
		m.requeueWithin(remaining)
	}
	return remaining > 0
}

// describePlacement reports the pod's node and zone. Without a pod it keeps the last node, since the next pod
// tends to return there.
func (m *member) describePlacement(ctx context.Context, place *v1.PodStatus) error {
	place.Node, place.Zone = cmp.Or(m.pod.Spec.NodeName, m.reported.Pod.Node), m.reported.Pod.Zone
	if place.Node == "" || (place.Node == m.reported.Pod.Node && m.pod.Spec.NodeName != "") {
		return nil
	}
	node := &metav1.PartialObjectMetadata{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Node"}}
	err := m.client.Get(ctx, client.ObjectKey{Name: place.Node}, node)
	if place.NodeGone = m.pod.Spec.NodeName == "" && apierrors.IsNotFound(err); place.Node != m.reported.Pod.Node {
		place.Zone = node.Labels[corev1.LabelTopologyZone]
	}
	return client.IgnoreNotFound(err)
}

func containerState(pod *corev1.Pod) corev1.ContainerStatus {
	if i := slices.IndexFunc(pod.Status.ContainerStatuses, func(c corev1.ContainerStatus) bool { return c.Name == podtemplate.Container }); i >= 0 {
		return pod.Status.ContainerStatuses[i]
	}
	return corev1.ContainerStatus{}
}

func latestEnd(container corev1.ContainerStatus) *corev1.ContainerStateTerminated {
	return cmp.Or(container.State.Terminated, container.LastTerminationState.Terminated)
}
