package planner

import (
	"slices"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
)

// watchRevision notices a quorum that lacks acknowledged writes, as when members have been put
// back to old disk images. Such a quorum looks healthy, and the member that has the writes does not.
func (s *pass) watchRevision() {
	if s.wentBack() && s.plan.requestedSince(s.journal.Rewind.RequestedAt) {
		s.acceptRewind()
	}
	s.trustMembersThatRejoined()
	known := s.highestBeforeProbes()
	healthy := s.voters.healthy()
	behind := healthy.where(func(m *member) bool { return known != nil && m.answer.Revision < known.Revision })
	// A minority that is behind differs from the majority, which comparing the data finds.
	if !s.wentBack() && len(behind) > 0 && len(behind) >= min(len(healthy), quorum(len(s.voters))) {
		s.journal.Rewind = &v1.Rewind{From: known.Revision, RequestedAt: s.plan.attempt.RequestedAt}
		for _, m := range s.voters {
			if slices.Contains(behind, m) {
				s.journal.Rewind.To = max(s.journal.Rewind.To, m.answer.Revision)
			} else {
				s.journal.Rewind.Ahead = append(s.journal.Rewind.Ahead, m.ID)
			}
		}
	}

	s.decision.Highest = known
	for _, m := range s.members.answering() {
		s.decision.Highest = s.higher(s.decision.Highest, s.markOf(m.ID, m.answer.Revision))
	}
}

// acceptRewind gives the missing writes up. The request that does so asks for nothing else.
func (s *pass) acceptRewind() {
	rewind, requestedAt := s.journal.Rewind, s.plan.attempt.RequestedAt
	rewind.AcceptedAt = s.stamp()
	for _, host := range s.seen.Hosts {
		if host.Status.DataRevision > rewind.To {
			rewind.GivenUp = append(rewind.GivenUp, host.Status.DataRevision)
		}
	}
	if s.journal.Failure != nil {
		s.journal.Failure.RequestedAt = requestedAt
	}
	if s.journal.Recovery != nil {
		s.journal.Recovery.RequestedAt = requestedAt
	}
}

// trustMembersThatRejoined lets a member's revision count again, once it is no longer ahead of the others'.
func (s *pass) trustMembersThatRejoined() {
	rewind := s.journal.Rewind
	if rewind == nil || rewind.AcceptedAt == nil {
		return
	}
	isAhead := func(m *member) bool { return slices.Contains(rewind.Ahead, m.ID) }
	others := s.voters.healthy().without(isAhead)
	for _, m := range s.voters.healthy().where(isAhead) {
		if len(others) > 0 && others.all(func(other *member) bool { return other.answer.Revision < m.answer.Revision }) {
			continue
		}
		rewind.Ahead = slices.DeleteFunc(rewind.Ahead, func(id string) bool { return id == m.ID })
		if m.host != nil && m.host.Status.DataRevision > m.answer.Revision {
			rewind.GivenUp = append(rewind.GivenUp, m.host.Status.DataRevision)
		}
	}
}

// highestBeforeProbes leaves this observation's answers out. Clients write between two probes,
// so only a revision from before them all binds every voter that has confirmed a quorum.
func (s *pass) highestBeforeProbes() *v1.RevisionMark {
	highest := s.higher(s.higher(nil, s.journal.Highest), s.seen.Highest)
	for i := range s.seen.Hosts {
		host := &s.seen.Hosts[i]
		m, rewind := s.members.on(host), s.journal.Rewind
		givenUp := rewind != nil && slices.Contains(rewind.GivenUp, host.Status.DataRevision)
		if host.Status.DataRevision > 0 && host.Status.ClusterID == s.clusterID && !givenUp && (m == nil || !m.foreign) {
			highest = s.higher(highest, s.markOf(host.Status.MemberID, host.Status.DataRevision))
		}
	}
	return highest
}

func (s *pass) markOf(memberID string, revision int64) *v1.RevisionMark {
	return &v1.RevisionMark{ClusterID: s.clusterID, MemberID: memberID, Revision: revision, At: *s.stamp()}
}

// higher is mark, if that is of this cluster, is higher, and is not of writes that a person has given up.
func (s *pass) higher(highest, mark *v1.RevisionMark) *v1.RevisionMark {
	if mark == nil || s.clusterID == "" || mark.ClusterID != s.clusterID || highest != nil && mark.Revision <= highest.Revision {
		return highest
	}
	if rewind := s.journal.Rewind; rewind != nil && rewind.AcceptedAt != nil && (!mark.At.After(rewind.AcceptedAt.Time) || slices.Contains(rewind.Ahead, mark.MemberID)) {
		return highest
	}
	return mark
}

// recordHighest is called only when the journal changes anyway, since clients' writes must cause none of ours.
func (s *pass) recordHighest() { s.journal.Highest = s.decision.Highest.DeepCopy() }

func (s *pass) wentBack() bool { return s.journal.Rewind != nil && s.journal.Rewind.AcceptedAt == nil }

// rewound is closed until a person has given the missing writes up.
func (s *pass) rewound() verdict {
	if !s.wentBack() {
		return open
	}
	rewind, rescue := s.journal.Rewind, "Look for them in a snapshot"
	if ahead := s.members.where(func(m *member) bool { return slices.Contains(rewind.Ahead, m.ID) }); len(ahead) > 0 {
		rescue = "Copy the data directory of " + ahead.describe(" and ", (*member).name) + ", which may still have them"
	}
	return closed(v1.ReasonRevisionWentBack,
		"the cluster's revision went back from %d to %d, so acknowledged writes are missing, and no member is removed. %s. "+
			"Then restore that, or request a reconcile to go on without them", rewind.From, rewind.To, rescue)
}
