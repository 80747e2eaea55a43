package step

import (
	"slices"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/planner/gate"
	"github.com/etcdplan/etcdplan/internal/planner/state"
)

// inWindow waits for a maintenance window. A step that is in progress does not wait, and neither do a cluster's first members.
func inWindow(s *state.State, st Step) gate.Result {
	isOpen, next := s.Plan.Windows.At(s.Now)
	if isOpen || s.Observed.WindowsOpen || s.Journal.Step != nil || !s.Journal.Bootstrapped || st.Phase == v1.PhaseBootstrapping {
		return gate.Open()
	}
	when := gate.Time(next)
	if _, offset := next.Zone(); offset != 0 {
		when += next.Format(" (Mon 15:04 in ") + next.Location().String() + ")"
	}
	return gate.Closed(v1.ReasonOutsideWindow, "the next maintenance window opens at %s; wait for it, or change spec.windows", when)
}

// inWindowUnlessDraining lets a removal finish once the drain of its Machine has begun.
func inWindowUnlessDraining(s *state.State, st Step) gate.Result {
	if s.DrainHasBegun(st.Member) {
		return gate.Open()
	}
	return inWindow(s, st)
}

// inWindowUnlessEndpointsFail does not delay an API server that is down, or that lists a removed
// member. Members that fail one by one could otherwise leave that API server with no endpoint.
func inWindowUnlessEndpointsFail(s *state.State, st Step) gate.Result {
	live := s.LiveEndpoints()
	isRemoved := func(clientURL string) bool { return !slices.Contains(live, clientURL) }
	if st.Host.APIServerDown() || slices.ContainsFunc(st.Host.Status.APIServer.Endpoints, isRemoved) {
		return gate.Open()
	}
	return inWindow(s, st)
}
