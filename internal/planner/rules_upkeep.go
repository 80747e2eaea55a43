package planner

import (
	"fmt"

	"github.com/etcdplan/etcdplan/internal/plan"
	"github.com/etcdplan/etcdplan/internal/planner/state"
	"github.com/etcdplan/etcdplan/internal/planner/step"
)

// cureNoSpace compacts until the data fits, and then defragments the members. clearAlarms ends the cure.
func cureNoSpace(s *state.State) (steps []step.Step, final bool) {
	switch stage, revision := s.NextInCure(); {
	case stage == state.MustCompact:
		return only(step.Compact(revision)), false
	case stage != state.MustShrink:
	case s.TooFewToRestart() && s.Plan.Members >= plan.SecuredFrom && !s.ExternalMembership():
		// restoreSize adds the third voter first, and says what that waits for.
	default:
		for _, m := range s.ToShrink() {
			steps = append(steps, step.Defragment(step.CureNoSpace, m, "to cure NOSPACE"))
		}
	}
	return steps, false
}

// avertNoSpace defragments the members whose free pages take them near the quota.
func avertNoSpace(s *state.State) (steps []step.Step, final bool) {
	for _, m := range dueForUpkeep(s, s.IsFullOfFreePages) {
		steps = append(steps, step.Defragment(step.AvertNoSpace, m, fmt.Sprintf("whose file has passed %d%% of the quota", state.NearlyFullPercent)))
	}
	return steps, false
}

// defragment shrinks the files that are largely free, if that causes no outage, and no change is due.
func defragment(s *state.State) (steps []step.Step, final bool) {
	due := dueForUpkeep(s, s.IsFragmented)
	if len(due) == 0 || len(s.Voters) < plan.SecuredFrom || !s.NoOutsideChange().IsOpen() || s.AwaitsNewCA() {
		return nil, false
	}
	for _, m := range due {
		steps = append(steps, step.Defragment(step.Upkeep, m, "whose file is largely free"))
	}
	return steps, false
}

func dueForUpkeep(s *state.State, isDue state.Filter) state.Members {
	if !s.Plan.Defragments || s.Plan.Suspend || s.Plan.Stopped {
		return nil
	}
	due := s.Defragmentable().Where(isDue)
	if due.Where(s.IsFollower).First(hasFailedToDefragment) != nil {
		// Leadership would move to a member that waits for its own retry, and so move again with each retry.
		return due.Where(func(m *state.Member) bool { return s.IsFollower(m) || !hasFailedToDefragment(m) })
	}
	return due
}

func hasFailedToDefragment(m *state.Member) bool {
	return m.Defragmentation != nil && m.Defragmentation.Failure != ""
}
