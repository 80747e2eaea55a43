package planner

import (
	"cmp"
	"slices"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/etcd/version"
)

// rebuildStaleJournal starts afresh when a host has seen a later step than the journal,
// which was then deleted, or restored from a backup. Its step must not be replayed, and
// whatever waited for a person must go on waiting.
func (s *pass) rebuildStaleJournal() {
	old := *s.journal
	reported, recorded := int64(0), old.Sequence
	var copied *v1.Stall
	for _, host := range s.seen.Hosts {
		reported, copied = max(reported, host.Status.Sequence), cmp.Or(copied, host.Spec.Stall)
		if host.Spec.Instruction != nil {
			recorded = max(recorded, host.Spec.Instruction.Sequence)
		}
	}
	stall := cmp.Or(copied, s.stallToKeep()).DeepCopy()
	if latest := max(reported, recorded); latest > old.Sequence {
		s.notice(v1.ReasonJournalRebuilt, "the journal is at step %d, but a host has seen step %d; rebuilding it from the hosts", old.Sequence, latest)
		*s.journal = v1.EtcdJournalSpec{Sequence: latest, Runtime: old.Runtime, Bootstrapped: old.Bootstrapped}
	} else if old.Sequence > 0 {
		return
	}
	switch {
	case reported-recorded > restoreGap:
		s.journal.Recovery = &v1.Recovery{RequestedAt: s.plan.attempt.RequestedAt}
	case stall != nil:
		s.journal.Failure, s.journal.Baseline, s.journal.Recovery, s.journal.Rewind = stall.Failure, stall.Baseline, stall.Recovery, stall.Rewind
	}
}

// stallToKeep is what each EtcdMember keeps a copy of. It is nil while nothing waits for a person.
func (s *pass) stallToKeep() *v1.Stall {
	stall := v1.Stall{Failure: s.journal.Failure, Recovery: s.journal.Recovery, Rewind: s.journal.Rewind}
	if stall == (v1.Stall{}) {
		return nil
	}
	if stall.Failure != nil {
		stall.Baseline = s.journal.Baseline
	}
	return stall.DeepCopy()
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
	s.forgetSnapshotOnFormerNode()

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
