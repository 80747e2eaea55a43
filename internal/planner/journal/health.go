package journal

import (
	"cmp"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/planner/state"
)

// UpdateHealthTimers times how long each voter has been unhealthy, and how long its data has been missing.
func (w *Writer) UpdateHealthTimers() {
	for _, m := range w.Members {
		if w.isExcused(m) {
			m.JustRecovered, m.UnhealthySince = m.UnhealthySince != nil && m.Status != nil, nil
		} else if m.UnhealthySince == nil {
			m.UnhealthySince = w.Timestamp()
		}

		// Each time etcd starts on an empty directory, the data looks present for a moment. That does not stop this timer.
		mayHaveData := !m.DataLost && (m.Status != nil || m.Host == nil || !m.Host.Reporting)
		if w.Journal.Stopped || mayHaveData {
			m.DataLostSince = nil
		} else if m.DataLost && m.DataLostSince == nil {
			m.DataLostSince = w.Timestamp()
		}
		w.trackFailures(m)
	}
}

// isExcused reports whether a member's unhealthy timer is stopped. Without a quorum every member looks
// unhealthy, so none is timed. A learner is timed only if it has started and then stopped answering:
// that changes the journal, so a controller that was about to promote the learner loses its swap.
func (w *Writer) isExcused(m *state.Member) bool {
	if m.Learner && (m.Status != nil || m.Name == "") {
		return true
	}
	return m.Healthy() || !w.HasQuorum || m.OtherCluster || w.HasCredentialProblem(m) || w.IsRestarting(m) || w.IsSoaking(m)
}

// trackFailures counts a voter's failures across its recoveries. An old record stays in the journal,
// because deleting it would be a write while the cluster is at rest.
func (w *Writer) trackFailures(m *state.Member) {
	// A member that exits between two probes is never seen down, so its exits count too. The first
	// exit may be the planned restart of a stalled learner.
	exited := false
	if m.Config != nil {
		exited = m.Host.Status.Exits > max(m.Exits, 1) && len(w.Journal.Members) > 0
		m.Exits = m.Host.Status.Exits
	}
	switch {
	case m.Learner:
	case w.IsFailing(m):
		w.recordFailure(m)
	case !m.Healthy():
	case m.Lapse != nil && m.Lapse.RecoveredAt == nil:
		m.Lapse.RecoveredAt, m.Lapse.ExitPending = w.Timestamp(), true
	case exited && w.IsRecent(m.Lapse) && m.Lapse.ExitPending:
		// The runner is only now reporting the exit behind the failure that was already counted.
		m.Lapse.ExitPending = false
	case exited:
		w.recordFailure(m)
		m.Lapse.RecoveredAt = w.Timestamp()
	}
	if m.Lapse != nil && !w.HasQuorum {
		m.Lapse.Since = nil
	}
}

func (w *Writer) recordFailure(m *state.Member) {
	if !w.IsRecent(m.Lapse) {
		m.Lapse = &v1.Lapse{}
	}
	if m.Lapse.Failures == 0 || m.Lapse.RecoveredAt != nil {
		m.Lapse = &v1.Lapse{Failures: m.Lapse.Failures + 1, Since: m.Lapse.Since, FailedAt: *w.Timestamp()}
		w.RecordHighestRevision()
	}
	m.Lapse.Since = cmp.Or(m.Lapse.Since, w.Timestamp())
}
