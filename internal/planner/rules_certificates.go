package planner

import (
	"github.com/etcdplan/etcdplan/internal/planner/state"
	"github.com/etcdplan/etcdplan/internal/planner/step"
)

// rotateCA takes the steps of a CA rotation that are no rollout. While the hosts are getting the new CA, it holds a
// new rollout, so that one restart of each member serves the whole change.
func rotateCA(s *state.State) ([]step.Step, bool) {
	if host := s.NextAPIServerToTrust(); host != nil {
		return only(step.RestartAPIServerForCAs(s, host)), false
	}
	if s.AwaitsNewCA() {
		return secureMember(s), true
	}
	if stage := s.DueCAStage(); stage != "" {
		return only(step.RotateCA(stage)), false
	}
	return nil, false
}
