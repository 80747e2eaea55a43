package planner

import (
	"github.com/etcdplan/etcdplan/internal/planner/state"
	"github.com/etcdplan/etcdplan/internal/planner/step"
)

// stopOrStart stops or starts every member in one step.
func stopOrStart(s *state.State) ([]step.Step, bool) {
	switch {
	case s.Journal.Stopped && !s.Plan.Stopped:
		return only(step.StartCluster()), true
	case !s.Plan.Stopped || s.StopIsBlocked():
		return nil, false
	case s.CanBeStopped():
		return only(step.StopCluster()), true
	default:
		return nil, true
	}
}

// release hands members back to their legacy manifests, or undoes a hand-back that failed. It does nothing else.
func release(s *state.State) ([]step.Step, bool) {
	if !s.Plan.Released || s.Path.Next() == nil || s.Journal.Baseline == nil {
		return nil, s.Plan.Released
	}
	repairs, _ := repairConfigs(s)
	return append(repairs, nextRolloutStep(s)...), true
}

// bootstrap adopts or creates the cluster, if the journal has none.
func bootstrap(s *state.State) ([]step.Step, bool) {
	switch {
	case s.Journal.ClusterID != "":
		return nil, false
	case s.ClusterID != "" || len(s.JoinEndpoints()) > 0:
		return only(step.AdoptCluster(s)), true
	case s.Path.Next() == nil:
		return nil, true
	}
	first := s.FreeHost()
	for host := range s.Hosts {
		// An initial member that never served is started again, so that there is never a second one.
		if host.Status.Config != nil {
			first = host
		}
	}
	return only(step.CreateCluster(s, first, s.Path.Next())), true
}
