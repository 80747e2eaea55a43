package state

import (
	"fmt"
	"slices"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
)

// WhyReplace says why a member is to be replaced, as a clause that follows the member's name.
// It returns "" for a member that stays.
func (s *State) WhyReplace(m *Member) string {
	switch {
	case s.ExternalMembership():
		return ""
	case s.Plan.Replaces(m.ID):
		return "which is listed for replacement"
	case m.OtherCluster || s.HasDiverged(m):
		// Its data may be the right data, so only a person may give it up.
		return ""
	case m.Temporary:
		return "which belongs to the cluster that you migrate from"
	case s.Plan.Policy == v1.ReplaceManual:
		return ""
	case m.DataLost && (m.Learner || s.Elapsed(m.DataLostSince, s.diskWait())):
		return "whose data is gone"
	case m.HostLeaving():
		return "whose " + s.Observed.LeavingPhrase
	case s.isReplacedByTimer(m) && s.UnhealthyFor(m, s.Plan.UnhealthyFor):
		return fmt.Sprintf("which has been unhealthy for %s", s.Plan.UnhealthyFor)
	case s.isReplacedByTimer(m) && s.flapsFor(m, s.Plan.UnhealthyFor):
		return fmt.Sprintf("which has kept failing for %s", s.Plan.UnhealthyFor)
	default:
		return ""
	}
}

// isReplacedByTimer reports whether a member is replaced once it has been unhealthy for
// replacement.unhealthyFor. Under OnDelete that applies to a member with no host: its host may be
// gone, but its address may also just fail to match.
func (s *State) isReplacedByTimer(m *Member) bool {
	return s.Plan.Policy == v1.ReplaceAutomatic || (s.Plan.Policy == v1.ReplaceOnDelete && m.Host == nil)
}

// IsStaying reports whether there is no reason to replace a member.
func (s *State) IsStaying(m *Member) bool { return s.WhyReplace(m) == "" }

// HasFailed reports whether a member must be removed before its replacement is added. etcd adds no
// member to a cluster that cannot tolerate a failure, and a learner must not copy bad data.
func (s *State) HasFailed(m *Member) bool {
	switch {
	case m.DataLost, m.OtherCluster, s.HasBadData(m):
		return true
	case m.RejectsProbe && s.Plan.Replaces(m.ID):
		return true
	case s.UnhealthyFor(m, min(DeadAfter, s.Plan.UnhealthyFor)) && !s.servesAnAPIServer(m):
		return true
	default:
		return s.flapsFor(m, min(minFlapWindow, s.Plan.UnhealthyFor)) && (m.Exits > 1 || !s.servesAnAPIServer(m))
	}
}

// servesAnAPIServer reports whether a ready API server depends on the member. That proves that the
// member is alive, even if the controller cannot reach it.
func (s *State) servesAnAPIServer(m *Member) bool {
	for host := range s.Hosts {
		if s.DependsOn(host, m) && !host.APIServerDown() {
			return true
		}
	}
	return false
}

// NeedsVoter reports whether fewer voters are staying than the plan asks for.
func (s *State) NeedsVoter() bool { return len(s.Voters.Where(s.IsStaying)) < s.Plan.Members }

// Surplus returns the voters that the cluster can do without now, in the order of their removal.
func (s *State) Surplus() Members {
	if s.ExternalMembership() {
		return nil
	}
	var surplus Members
	rest := s.Voters.Without(IsTemporary)
	if len(rest) >= s.Plan.MinVoters() {
		temporary := s.Voters.Where(IsTemporary)
		surplus = slices.Concat(temporary.Where(s.IsFollower), temporary.Without(s.IsFollower))
	}
	for len(rest) > s.Plan.Members {
		candidates := rest.Without(s.IsStaying)
		if len(candidates) == 0 && s.NoUnplannedMember().IsOpen() {
			candidates = rest.Reversed()
		}
		m := candidates.Best(s.removalPreferences(rest)...)
		if m == nil {
			break
		}
		surplus, rest = append(surplus, m), rest.Except(m)
	}
	return surplus
}

// removalPreferences select the voter to remove first, strongest preference first.
func (s *State) removalPreferences(voters Members) []Filter {
	inZone, most := voters.CountByZone(), 0
	for _, n := range inZone {
		most = max(most, n)
	}
	preferences := []Filter{
		func(m *Member) bool { return !m.Healthy() },
		s.IsFlapping,
		func(m *Member) bool { return m.Host == nil || m.Host.Leaving },
		// A drained node has used up the PodDisruptionBudget, so no other node could be drained.
		s.DrainHasBegun,
		func(m *Member) bool { return m.Host != nil && m.Host.Node.Cordoned },
		func(m *Member) bool { return m.Host != nil && inZone[m.Host.Zone] == most },
		func(m *Member) bool { return sharesNode(m, voters) },
	}
	if s.Plan.AllMembers {
		// The API servers restart for this choice, so the choice must not change as they restart.
		return preferences
	}
	return append(preferences, func(m *Member) bool { return s.OtherAPIServersDoWithout(m).IsOpen() }, s.IsFollower)
}

// sharesNode reports whether the member's pod is on the same node as another voter's pod.
func sharesNode(m *Member, voters Members) bool {
	if m.Host == nil || m.Host.Status.Pod.Node == "" {
		return false
	}
	return voters.Except(m).Any(func(other *Member) bool {
		return other.Host != nil && other.Host.Status.Pod.Node == m.Host.Status.Pod.Node
	})
}
