package planner

import (
	"fmt"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/etcd/etcdflags"
)

// quotaUnder is the quota that the member would have after a restart on config.
func (m *member) quotaUnder(config *v1.MemberConfig) int64 {
	if _, declared := config.Flags[etcdflags.Quota]; !declared && m.host.Status.Manifest != nil {
		return etcdflags.QuotaBytes(m.host.Status.Manifest.AdoptedFlags)
	}
	return etcdflags.QuotaBytes(config.Flags)
}

func (m *member) hasLowerQuotaUnder(config *v1.MemberConfig) bool {
	return m.config != nil && !config.Legacy && m.quotaUnder(config) < etcdflags.QuotaBytes(m.flags())
}

// cramps reports whether config would lower the member's quota, and leave under a third of it free.
func (s *pass) cramps(m *member, config *v1.MemberConfig) bool {
	return m.hasLowerQuotaUnder(config) && s.largestDatabase() > m.quotaUnder(config)/3*2
}

// quotaProblems refuses a new quota that the database has outgrown, and a lower one that it would
// soon outgrow. The one that runs is the Alarms gate's business.
func (s *pass) quotaProblems() []etcdflags.Problem {
	planned := &v1.MemberConfig{Flags: s.plan.flags}
	if m := s.voters.first(func(m *member) bool { return s.cramps(m, planned) }); m != nil {
		return []etcdflags.Problem{crampedBy(m, planned)}
	}
	quota := s.plannedQuota()
	changes := s.voters.first(func(m *member) bool { return m.config != nil && etcdflags.QuotaBytes(m.flags()) != quota })
	if changes == nil || quota > s.largestDatabase() {
		return nil
	}
	return []etcdflags.Problem{{
		Key:     etcdflags.Quota,
		Message: fmt.Sprintf("%d bytes is no more than the database takes; raise it, or compact and defragment first", quota),
	}}
}

func crampedBy(m *member, config *v1.MemberConfig) etcdflags.Problem {
	return etcdflags.Problem{Key: etcdflags.Quota, Message: fmt.Sprintf(
		"the database takes over two thirds of %d bytes, so the quota of %s is not lowered to that; set the flag to %d, which %[2]s runs with, or compact and defragment first",
		m.quotaUnder(config), m.name(), etcdflags.QuotaBytes(m.flags()))}
}

// quotaStays holds a rollback or a repair that would undo the cure of NOSPACE. A quota that the plan
// had raised on only some members may go back, since the others still have the old one.
func (s *pass) quotaStays(mv *move) verdict {
	m := mv.member
	if mv.action != v1.ActionRestart || !m.hasLowerQuotaUnder(mv.config) {
		return open
	}
	raisedByHand := m.flags()[etcdflags.Quota] != m.config.Flags[etcdflags.Quota]
	switch {
	case raisedByHand && len(s.members.answering()) == 0:
		return closed(v1.ReasonQuorumLost, "no member tells the database's size, so the quota that was raised by hand on %s is not lowered; bring a member back", m.name())
	case s.cramps(m, mv.config) && (raisedByHand || m.quotaUnder(mv.config) < s.smallestQuota()):
		return closed(v1.ReasonInvalidFlags, "%s", crampedBy(m, mv.config).Error())
	default:
		return open
	}
}
