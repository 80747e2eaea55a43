package planner

import (
	"github.com/etcdplan/etcdplan/internal/planner/state"
	"github.com/etcdplan/etcdplan/internal/planner/step"
)

// maxVoters is how far the cluster grows ahead of its removals.
const maxVoters = 9

// scale brings the voters to the plan's number, replaces working members by adding first, and keeps
// the API servers' endpoints current. No new rollout starts until that is done.
func scale(s *state.State) ([]step.Step, bool) {
	steps := scalingSteps(s)
	if len(steps) == 0 && s.NoOutsideChange().IsOpen() {
		return nil, false
	}
	// Members are secured first. If an API server lists a member that bootstraps a new cluster, it writes to that cluster.
	return append(secureMember(s), steps...), true
}

func scalingSteps(s *state.State) []step.Step {
	steps := updateEndpoints(s)
	surplus := s.Surplus()
	if len(surplus) > 0 {
		steps = append(steps, step.RemoveSurplusVoter(s, surplus[0]))
	}
	if !s.NeedsVoter() || s.ExternalMembership() {
		return steps
	}
	// If every replacement joins first, the API servers restart only once. A removal may also be
	// waiting for the very API server that has no member.
	host := s.FreeHost()
	addFirst := host != nil && (s.Plan.AllMembers || s.Migrating() || s.IsStranded(host)) && len(s.Voters) < maxVoters
	if len(surplus) == 0 || addFirst {
		return append(only(step.AddLearner(s, step.ScaleUp, host)), steps...)
	}
	return steps
}

// updateEndpoints returns the restart of one API server whose endpoints are out of date, if there is one.
func updateEndpoints(s *state.State) []step.Step {
	if host := s.NextAPIServerToUpdate(); host != nil {
		return only(step.RestartAPIServer(s, host))
	}
	return nil
}
