package pod

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/runtime/runner"
)

// fencedLabel is in the selector of a fenced member's Service, and on no pod. So the Service keeps its address, but
// leads nowhere, even while the pod is on a node that cannot be told to stop it.
const fencedLabel = "etcdplan.dev/fenced"

// fence records that a recovery keeps the member stopped.
type fence struct {
	// Since tells this fence's Job from that of an earlier fence.
	Since time.Time       `json:"since"`
	Log   *v1.LogPosition `json:"log,omitempty"`
	// LogJob is true from before the Job that reads the log is created, until that Job has been deleted.
	LogJob bool `json:"logJob,omitempty"`
}

// followFence records whether the member must stay stopped, and reads its log once it has stopped.
func (m *member) followFence(ctx context.Context) error {
	rec := &m.record
	switch wanted := runner.MustStayStopped(m.spec, m.identity()); {
	case wanted && rec.Fence == nil:
		rec.Fence = &fence{Since: m.now.UTC()}
		return nil
	case wanted:
		return m.followLog(ctx)
	case rec.Fence == nil:
		return nil
	}

	// Without the journal and the EtcdMembers, the fence is gone too. A replaced cluster must still never run again.
	if successor, err := m.findSuccessor(ctx); err != nil {
		return err
	} else if successor != "" && !rec.Retired {
		m.waiting = fmt.Sprintf("a recovery on %s has replaced its cluster, so it stays stopped", successor)
		return nil
	}
	return m.dropFence(ctx)
}

func (m *member) dropFence(ctx context.Context) error {
	if f := m.record.Fence; f != nil && f.LogJob {
		if err := m.jobs.Remove(ctx, m.logJobMeta()); err != nil {
			return err
		}
	}
	m.record.Fence, m.record.Resuming = nil, true
	return nil
}

// findSuccessor names the member that has started a new cluster in place of this member's cluster, or returns "".
func (m *member) findSuccessor(ctx context.Context) (string, error) {
	var pvcs corev1.PersistentVolumeClaimList
	if err := m.client.List(ctx, &pvcs, m.selection()...); err != nil {
		return "", err
	}
	// A PVC has its copy of the record before the new cluster starts, and keeps it if the ConfigMap is lost.
	for _, pvc := range pvcs.Items {
		copied, _ := parseRecord(pvc.Annotations[recordAnnotation]) // that slot's runner reports the error
		if pvc.Labels[retiredLabel] == "" && copied.Recovered != nil && slices.Contains(copied.Recovered.Replaced, m.record.ClusterID) {
			return pvc.Name, nil
		}
	}
	return "", nil
}

// hasStopped reports whether the member has no pod, and its StatefulSet will create none.
func (m *member) hasStopped() bool {
	idle := !exists(m.set) || (*m.set.Spec.Replicas == 0 && m.set.Status.ObservedGeneration >= m.set.Generation && m.set.Status.Replicas == 0)
	return idle && !exists(m.pod)
}

func (m *member) isFenced() bool { return m.record.Fence != nil && m.hasStopped() }

// fenceStopsPod reports whether the StatefulSet is to have no pod. If the PVC is being deleted, only a running pod
// keeps the data from disappearing, so that pod stays.
func (m *member) fenceStopsPod() bool {
	holdsPVC := m.pvc.DeletionTimestamp != nil && m.pod.Spec.NodeName != "" && m.pod.DeletionTimestamp == nil
	return m.record.Fence != nil && !holdsPVC
}

// syncFencedObjects cuts the member off from its clients and its peers, and stops it. Each part goes ahead even if
// another fails. The pod is never deleted by force, because its absence must prove that etcd has stopped.
func (m *member) syncFencedObjects(ctx context.Context) error {
	return errors.Join(m.ensurePodLabels(ctx), m.ensureService(ctx), m.ensurePVC(ctx), m.ensureStatefulSet(ctx))
}

func (m *member) logJobMeta() metav1.ObjectMeta {
	return m.metaOf(fmt.Sprintf("-log-%.4x", sha256.Sum256([]byte(m.record.Fence.Since.Format(time.RFC3339Nano)))), roleSnapshot)
}

// followLog reads the log with a Job. The Job is recorded before it is created, and its result is recorded before
// it is deleted. Saving the record triggers the next reconcile.
func (m *member) followLog(ctx context.Context) (err error) {
	f := m.record.Fence
	wanted := m.spec.Fence != nil && m.spec.Fence.ReadLog && m.hasStopped()
	switch {
	case f.LogJob && (f.Log != nil || !wanted):
		err = m.jobs.Remove(ctx, m.logJobMeta())
		f.LogJob = err != nil
	case !wanted:
		f.Log = nil
	case !exists(m.pvc) || m.pvc.DeletionTimestamp != nil:
		f.Log = &v1.LogPosition{Error: "its PVC is gone"}
	case !m.isBound():
		f.Log = &v1.LogPosition{Error: "its PVC has no volume"}
	case f.Log != nil:
	case !f.LogJob:
		f.LogJob = true
	default:
		f.Log, err = m.pollLogJob(ctx)
	}
	return err
}

// pollLogJob returns nil until the Job has a result.
func (m *member) pollLogJob(ctx context.Context) (*v1.LogPosition, error) {
	wanted, nodeIsUp, err := m.volumeJob(ctx, m.logJobMeta(), m.record.Config, "log", "--data-dir="+m.record.DataDir, "--cluster-id="+m.record.ClusterID)
	if err != nil {
		return nil, err
	}
	wanted.Mounts = []corev1.VolumeMount{partOfVolume(m.record.DataDir, true)}
	m.requeueWithin(waitInterval)

	var log v1.LogPosition
	switch progress, err := m.jobs.Follow(ctx, wanted); {
	case err != nil:
		return nil, err
	case progress.Interrupted:
		return nil, m.jobs.Remove(ctx, wanted.Meta)
	case progress.Failure != "":
		log.Error = progress.Failure
	case progress.Unschedulable && !nodeIsUp:
		// The volume was lost with its node. To wait for it would only prolong the outage.
		log.Error = "its node is down, and " + progress.Waiting
	case progress.Location == "":
		m.waiting = progress.Waiting
		return nil, nil
	case json.Unmarshal([]byte(progress.Location), &log) != nil:
		log = v1.LogPosition{Error: "its Job ended with a result that cannot be read"}
	}
	return &log, nil
}

// describeFence says why a fenced member still has its pod.
func (m *member) describeFence(ctx context.Context, status *v1.EtcdMemberStatus) error {
	if m.record.Fence == nil || !exists(m.pod) {
		return nil
	}
	m.requeueWithin(waitInterval)
	node := m.pod.Spec.NodeName
	nodeIsUp, err := m.isNodeReady(ctx, node)
	overdue := m.pod.DeletionTimestamp != nil && !m.now.Before(m.pod.DeletionTimestamp.Time)
	switch {
	case err != nil:
		return err
	case node != "" && (!nodeIsUp || overdue):
		status.Pod.Unreachable, status.Restarting = true, false
	case !m.fenceStopsPod():
		status.Waiting = cmp.Or(status.Waiting, fmt.Sprintf(
			"its PVC is being deleted, so stopping it would delete its data; save that data with `etcdctl snapshot save` in the pod %s, and then delete the pod", m.pod.Name))
	}
	return nil
}

// isNodeReady is false for a node that does not exist.
func (m *member) isNodeReady(ctx context.Context, name string) (bool, error) {
	if name == "" {
		return false, nil
	}
	node, err := read[corev1.Node](ctx, m.client, clusterKey{}, name)
	return slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
	}), err
}
