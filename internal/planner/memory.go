package planner

import (
	"slices"
	"time"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/version"
)

// rebuildStaleJournal starts afresh when a host has seen a later step than the journal,
// which was then deleted, or restored from a backup. Its step must not be replayed.
func (s *pass) rebuildStaleJournal() {
	latest := int64(0)
	for _, host := range s.seen.Hosts {
		latest = max(latest, host.Status.Sequence)
		if host.Spec.Instruction != nil {
			latest = max(latest, host.Spec.Instruction.Sequence)
		}
	}
	if latest > s.journal.Sequence {
		s.notice(v1.ReasonJournalRebuilt, "the journal is at step %d, but a host has seen step %d; rebuilding it from the hosts",
			s.journal.Sequence, latest)
		*s.journal = v1.EtcdJournalSpec{Sequence: latest, Runtime: s.journal.Runtime, Bootstrapped: s.journal.Bootstrapped}
	}
}

// runHealthClocks times each unhealthy voter. Without a quorum everyone looks unhealthy,
// so nobody is timed. A learner that has started and fallen silent is noted too, only so that
// the journal changes under a manager that is still about to claim its promotion.
func (s *pass) runHealthClocks() {
	for _, m := range s.members {
		switch {
		case m.Learner && (m.answer != nil || m.Name == ""), m.healthy() || !s.quorate || m.foreign || s.lacksTrust(m) || s.isRestarting(m):
			m.recovered, m.UnhealthySince = m.UnhealthySince != nil && m.answer != nil, nil
		case m.UnhealthySince == nil:
			m.UnhealthySince = s.stamp()
		}
	}
}

// unhealthyFor is false for a learner, which has joinTimeout instead.
func (s *pass) unhealthyFor(m *member, d time.Duration) bool {
	return !m.Learner && s.elapsed(m.UnhealthySince, d)
}

// lacksTrust reports whether a member's silence may be down to certificates alone.
func (s *pass) lacksTrust(m *member) bool {
	return m.tlsFailure || m.host != nil && s.certificateExpired(m.host)
}

// isRestarting excuses a member that is down because someone means it to be.
func (s *pass) isRestarting(m *member) bool {
	if s.journal.Stopped || isSwitch(s.journal.Step) {
		return true
	}
	if s.inFlight(v1.ActionRestart, m.ID) {
		return !s.stepOverdue()
	}
	return s.onProbation(m) || m.host != nil && m.host.RunnerUp && m.host.Status.Restarting
}

// recordProgress notes what the cluster has reached. It runs only between steps.
func (s *pass) recordProgress() {
	if s.journal.ClusterID == "" {
		return
	}
	s.journal.Bootstrapped = s.bootstrapped().isOpen()
	s.journal.Size = int32(max(len(s.voters), min(int(s.journal.Size), s.plan.Members)))
	s.recordBaseline()
	s.recordExhaustedQuota()
	s.discardBadSnapshot()

	if snapshot := s.journal.Snapshot; snapshot != nil && !s.headingFor(snapshot.Before) {
		snapshot.Before = ""
	}
}

// headingFor includes a way back to the baseline's version that some member has yet to go.
func (s *pass) headingFor(etcdVersion string) bool {
	target, baseline := s.route.target(), s.journal.Baseline
	if target == nil || target.Version != etcdVersion {
		return false
	}
	arrived := s.voters.all(func(m *member) bool { return m.version() == versionOf(target) })
	return !arrived || baseline == nil || baseline.Version != etcdVersion
}

func (s *pass) recordBaseline() {
	configured := s.voters.where(func(m *member) bool { return m.config != nil })
	if len(configured) == 0 {
		return
	}
	config := configured[0].config
	proven := s.journal.Probation == nil && s.voters.all((*member).healthy)
	if proven && s.voters.all(func(m *member) bool { return m.runs(config) }) {
		s.journal.Baseline = config
	}
	onItsMinor := func(m *member) bool { return m.version().Minor == minorOf(s.journal.Baseline) }
	if s.journal.Baseline == nil || proven && s.journal.Failure == nil && s.voters.first(onItsMinor) == nil {
		// The journal was lost in mid-rollout, or an edit has left the members on several
		// revisions past the point of no return. What is not the plan's came first.
		slices.SortStableFunc(configured, func(a, b *member) int { return version.Compare(a.version(), b.version()) })
		planned := s.plan.Config(s.plan.Version)
		s.journal.Baseline = configured.best(func(m *member) bool { return !m.runs(&planned) }, (*member).healthy).config
	}
}

func (s *pass) atBaseline(config *v1.MemberConfig) bool {
	return config != nil && s.journal.Baseline != nil && config.Revision == s.journal.Baseline.Revision
}
