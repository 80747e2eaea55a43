package pod

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/etcd/logs"
	"github.com/etcdplan/etcdplan/internal/kube"
	"github.com/etcdplan/etcdplan/internal/snapshot/job"
)

// followPod updates the record with the pod's progress.
func (m *member) followPod(ctx context.Context) error {
	rec := &m.record
	if rec.Config == nil || rec.Retired {
		return nil
	}
	if !rec.Served && m.isCurrent() && m.etcdState().State.Running != nil {
		if err := m.awaitFirstAnswer(ctx); err != nil {
			return err
		}
	}

	isBack := m.isCurrent() && kube.IsReady(m.pod)
	if isBack {
		unproven, err := m.proveRestart(ctx)
		if err != nil {
			return err
		} else if unproven != nil {
			isBack, m.waiting = false, logs.PlainText(unproven.Error())
		}
	}

	switch tooNew := m.dataTooNew(); {
	case m.defragmenting() != nil:
		return m.followDefragmentation(ctx)
	case isBack:
		rec.Restart, rec.Newer, rec.DataVersion = nil, nil, ""
	case tooNew != "" && rec.Newer != nil:
		rec.Outcome, rec.Detail = v1.OutcomeRefused, fmt.Sprintf("the data is already at %s, which etcd %s cannot read", tooNew, rec.Config.Version)
		rec.Config, rec.Newer, rec.DataVersion, rec.Restart = rec.Newer, nil, tooNew, nil
	case rec.Restart == nil || m.now.Before(rec.Restart.Deadline):
	case m.pod.DeletionTimestamp == nil && m.pod.Annotations[runsAnnotation] == m.runs(&rec.Restart.From):
		rec.Outcome, rec.Detail = v1.OutcomeFellBack, "it was never safe to stop the member before the timeout"
		rec.Config, rec.Restart = &rec.Restart.From, nil
	default:
		// The planner rolls the member back. It runs in the same process as this runner, so no local rollback is
		// needed.
		rec.Outcome, rec.Restart = v1.OutcomeTimedOut, nil
	}
	return nil
}

func (m *member) awaitFirstAnswer(ctx context.Context) error {
	members, err := m.connectToEtcd(ctx)
	if err != nil {
		return err
	}
	defer members.Close()

	if silent, err := m.watchForStall(ctx, members); silent {
		return err
	}
	rec := &m.record
	status := members.Probe(ctx, m.clientURL())
	if (!status.HasQuorum && !status.Learner) || (rec.MemberID != "" && status.MemberID != rec.MemberID) {
		m.requeueWithin(min(busyInterval+m.now.Sub(m.etcdState().State.Running.StartedAt.Time)/25, waitInterval))
		return nil
	}
	rec.ClusterID, rec.MemberID, rec.Served, rec.Token, rec.Peers = status.ClusterID, status.MemberID, true, "", nil
	rec.ServedFrom = m.etcdState().State.Running.StartedAt.UTC()
	return nil
}

// isCurrent reports whether the pod runs the record's configuration, and is not being deleted.
func (m *member) isCurrent() bool {
	return m.record.Config != nil && m.pod.DeletionTimestamp == nil && m.pod.Annotations[runsAnnotation] == m.runs(m.record.Config) &&
		!m.isReplacedForDefragmentation()
}

func (m *member) etcdState() corev1.ContainerStatus { return containerState(m.pod) }

func (m *member) dataTooNew() (series string) {
	for _, container := range m.pod.Status.InitContainerStatuses {
		if end := latestEnd(container); m.isCurrent() && container.Name == dataCheck && end != nil && end.ExitCode == job.ExitTooNew {
			return logs.PlainText(end.Message)
		}
	}
	return ""
}
