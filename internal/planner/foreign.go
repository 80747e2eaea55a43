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

// countPeers counts the voters that the member who answered should know of, and those that it does not.
// Knowing a foreign one proves nothing, since someone may have joined that.
func (s *pass) countPeers(answer *Answer, roster []v1.KnownMember) (peers, lacked int) {
	for _, known := range roster {
		switch {
		case known.ID == answer.MemberID || known.Learner || s.inFlight(v1.ActionRemoveMember, known.ID):
		case !answer.lists(known.ID):
			peers, lacked = peers+1, lacked+1
		case known.Foreign == nil:
			peers++
		}
	}
	return peers, lacked
}

func (s *pass) peersLacked(answer *Answer, roster []v1.KnownMember) int {
	_, lacked := s.countPeers(answer, roster)
	return lacked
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

	support := func(answer *Answer) (alike int) {
		for _, other := range quorate {
			if listSameMembers(answer, other) {
				alike++
			}
		}
		return alike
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
	peers, lacked := s.countPeers(answer, roster)
	return answer.ClusterID != s.clusterID || peers > 0 && len(answer.Members) > 0 && lacked == peers && !s.knowsNewcomer(answer, roster)
}

// knowsNewcomer allows for an old journal, whose learner or joiner may be a member's only peer by now.
func (s *pass) knowsNewcomer(answer *Answer, roster []v1.KnownMember) bool {
	others := slices.DeleteFunc(slices.Clone(roster), func(known v1.KnownMember) bool { return known.ID == answer.MemberID })
	if slices.ContainsFunc(others, func(known v1.KnownMember) bool { return known.Learner && answer.lists(known.ID) }) {
		return true
	}
	// A joiner is known only by its address, so the former peers must really have gone.
	remains := func(known v1.KnownMember) bool {
		there := s.answerAt(known.ClientURL)
		return there != nil && there.MemberID == known.ID
	}
	joined := func(listed v1.Peer) bool {
		return listed.ID != answer.MemberID && !listed.Learner && s.isBeingAdded(listed)
	}
	return slices.ContainsFunc(answer.Members, joined) && !slices.ContainsFunc(others, remains)
}

func (a *Answer) lists(id string) bool {
	return slices.ContainsFunc(a.Members, func(listed v1.Peer) bool { return listed.ID == id })
}

func listSameMembers(a, b *Answer) bool {
	return len(a.Members) == len(b.Members) && !slices.ContainsFunc(a.Members, func(listed v1.Peer) bool { return !b.lists(listed.ID) })
}

func (s *pass) firstForeign() *member {
	return s.members.first(func(m *member) bool { return m.foreign })
}
