package planner

import (
	"fmt"
	"slices"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
)

// surplus are the voters that the cluster can now do without, in the order in which they go.
func (s *pass) surplus() members {
	if s.membershipIsTheirs() {
		return nil
	}
	var surplus members
	rest := s.voters.without(isTemporary)
	if len(rest) >= s.bootstrapMinimum() {
		surplus = s.voters.where(isTemporary)
		slices.SortStableFunc(surplus, leaderLast(s.leader))
	}
	for len(rest) > s.plan.Members {
		candidates := rest.without(s.isStaying)
		if len(candidates) == 0 && s.unplannedMember().isOpen() {
			candidates = rest.reversed()
		}
		m := candidates.best(s.firstToGo(rest)...)
		if m == nil {
			break
		}
		surplus, rest = append(surplus, m), rest.except(m)
	}
	return surplus
}

func leaderLast(leader *member) func(a, b *member) int {
	rank := map[*member]int{leader: 1}
	return func(a, b *member) int { return rank[a] - rank[b] }
}

func (s *pass) firstToGo(voters members) []func(*member) bool {
	inZone, most := voters.byZone(), 0
	for _, n := range inZone {
		most = max(most, n)
	}
	preferences := []func(*member) bool{
		func(m *member) bool { return !m.healthy() },
		s.isFlapping,
		func(m *member) bool { return m.host == nil || m.host.Leaving },
		// A node that is drained has used the budget up, so that no other could be.
		s.drainHasBegun,
		func(m *member) bool { return m.host != nil && m.host.Node.Cordoned },
		func(m *member) bool { return m.host != nil && inZone[m.host.Zone] == most },
		sharesNode(voters),
	}
	if s.plan.AllMembers {
		// The API servers restart for this choice, so it must not change as they do.
		return preferences
	}
	return append(preferences, func(m *member) bool { return s.othersDoWithout(m).isOpen() }, s.isFollower)
}

func (ms members) byZone() map[string]int {
	counts := map[string]int{}
	for _, m := range ms {
		if m.host != nil {
			counts[m.host.Zone]++
		}
	}
	return counts
}

// surplusMove removes one voter that has a successor, or needs none.
func (s *pass) surplusMove() *move {
	switch m := s.surplus().best(); {
	case m == nil:
		return nil
	case m.Temporary:
		return removal(shrinking, v1.PhaseBootstrapping, m, s.whyReplace(m))
	case s.isStaying(m):
		return removal(shrinking, v1.PhaseScaling, m, fmt.Sprintf("to shrink to %s", count(s.plan.Members, "voter")))
	default:
		return removal(shrinking, v1.PhaseReplacing, m, s.whyReplace(m))
	}
}
