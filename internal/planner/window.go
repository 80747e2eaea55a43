package planner

import (
	"slices"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
)

func (s *pass) windowGate(mv *move) verdict {
	isOpen, next := s.plan.windows.At(s.now)
	if isOpen || s.seen.WindowsOpen || !s.couldWait(mv) {
		return open
	}
	when := clock(next)
	if _, offset := next.Zone(); offset != 0 {
		when += next.Format(" (Mon 15:04 in ") + next.Location().String() + ")"
	}
	return closed(v1.ReasonOutsideWindow, "the next maintenance window opens at %s; wait for it, or change spec.windows", when)
}

// couldWait is false for what is under way, for a cluster's first members, and for the end of a repair.
func (s *pass) couldWait(mv *move) bool {
	switch {
	case s.journal.Step != nil || !s.journal.Bootstrapped || mv.phase == v1.PhaseBootstrapping:
		return false
	case mv.kind == shrinking:
		return !s.drainHasBegun(mv.member)
	case mv.kind == repointing:
		// Members that fail one by one would otherwise leave it with none.
		voters := s.liveEndpoints()
		return !mv.host.apiServerDown() && !slices.ContainsFunc(mv.host.Status.APIServer.Endpoints, func(url string) bool { return !slices.Contains(voters, url) })
	default:
		return true
	}
}
