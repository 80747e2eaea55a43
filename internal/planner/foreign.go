package planner

import (
	"cmp"
	"maps"
	"slices"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
)

// markForeign remembers each member at whose address another cluster has answered. IDs alone
// cannot tell: an emptied founder computes the same ones again, but it knows none of its
// peers. The mark must outlast the answer, because raft can then graft our log onto its own,
// after which it passes for a member, with the wrong data and the wrong member list.
func (s *pass) markForeign(roster []v1.KnownMember) []v1.KnownMember {
	marked := slices.Clone(roster)
	for i := range marked {
		known := &marked[i]
		if known.Foreign != nil && s.plan.requestedSince(known.Foreign.RequestedAt) {
			known.Foreign = nil
		}
		answer := s.answerAt(known.ClientURL)
		if known.Foreign == nil && answer != nil && s.isAnotherCluster(answer, roster) {
			known.Foreign = &v1.Sighting{RequestedAt: s.plan.attempt.RequestedAt}
		}
	}
	return marked
}

// peersAmong are the voters that the member who answered should know of.
func (s *pass) peersAmong(roster []v1.KnownMember, answer *Answer) []v1.KnownMember {
	return slices.DeleteFunc(slices.Clone(roster), func(known v1.KnownMember) bool {
		return known.ID == answer.MemberID || known.Learner || s.inFlight(v1.ActionRemoveMember, known.ID)
	})
}

func (s *pass) peersLacked(answer *Answer, roster []v1.KnownMember) int {
	return len(slices.DeleteFunc(s.peersAmong(roster, answer), func(known v1.KnownMember) bool {
		return slices.ContainsFunc(answer.Members, func(listed v1.Peer) bool { return listed.ID == known.ID })
	}))
}

// witness is the answer whose member list counts, or nil without a quorum. Where lists
// differ, one member's word does not remove a peer that the others, or the journal, still have.
func (s *pass) witness(roster []v1.KnownMember) *Answer {
	var quorate []*Answer
	for _, url := range slices.Sorted(maps.Keys(s.seen.Answers)) {
		answer := s.answerAt(url)
		marked := slices.ContainsFunc(roster, func(known v1.KnownMember) bool { return known.ClientURL == url && known.Foreign != nil })
		if answer != nil && answer.Quorate && !marked && !s.isAnotherCluster(answer, roster) {
			quorate = append(quorate, answer)
		}
	}
	if len(quorate) == 0 {
		return nil
	}

	support := func(answer *Answer) int {
		return len(slices.DeleteFunc(slices.Clone(quorate), func(other *Answer) bool {
			return !slices.Equal(memberIDs(other), memberIDs(answer))
		}))
	}
	return slices.MaxFunc(quorate, func(a, b *Answer) int {
		return cmp.Or(
			cmp.Compare(support(a), support(b)),
			cmp.Compare(s.peersLacked(b, roster), s.peersLacked(a, roster)),
			cmp.Compare(a.Applied, b.Applied),
		)
	})
}

func (s *pass) isAnotherCluster(answer *Answer, roster []v1.KnownMember) bool {
	peers := len(s.peersAmong(roster, answer))
	return answer.ClusterID != s.clusterID || peers > 0 && len(answer.Members) > 0 && s.peersLacked(answer, roster) == peers
}

func memberIDs(answer *Answer) []string {
	var ids []string
	for _, listed := range answer.Members {
		ids = append(ids, listed.ID)
	}
	slices.Sort(ids)
	return ids
}

func (s *pass) firstForeign() *member {
	return s.members.first(func(m *member) bool { return m.foreign })
}
