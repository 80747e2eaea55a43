package state

import (
	"slices"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/planner/gate"
)

// IsReplaced reports whether a recovery has replaced the cluster with this ID.
func (s *State) IsReplaced(clusterID string) bool {
	return s.Journal.Recovered != nil && slices.Contains(s.Journal.Recovered.Replaced, clusterID)
}

// IsRecovered reports whether the observed cluster is the one that the latest recovery started.
func (s *State) IsRecovered() bool {
	return s.Journal.Recovered != nil && s.Journal.Recovered.ClusterID == s.ClusterID
}

// IsRegrowing reports whether the cluster has yet to reach its planned size after a recovery.
func (s *State) IsRegrowing() bool { return s.Journal.Recovered != nil && s.Journal.Recovered.Growing }

// HasReplacedMember reports whether the host's latest report, or the etcd at its address, is of a replaced cluster.
func (s *State) HasReplacedMember(host *cluster.Host) bool {
	return s.Journal.Recovered != nil && (s.IsReplaced(host.Status.ClusterID) || s.IsReplaced(s.Observed.Statuses[host.ClientURL].ClusterID))
}

// awaitReplacedMember explains why a host that has a member of a replaced cluster cannot take a new member yet.
func (s *State) awaitReplacedMember(host *cluster.Host) gate.Result {
	if !s.Observed.HasAgents {
		return gate.Closed(v1.ReasonWaitingForHosts, "%s still has a member of the replaced cluster, whose data must be set aside first", host.Name)
	}
	return gate.Closed(v1.ReasonWaitingForHosts,
		"%s last had a member of the replaced cluster. Once its agent runs and reaches another node's agent, it sets that data aside, and etcdplan adds the node again. "+
			"If the node is gone for good, %s", host.Name, s.Observed.AddHostHint)
}

// Recovery returns the progress of the step Recover, or nil if that is not the step in progress.
func (s *State) Recovery() *v1.RecoveryProgress {
	if s.Journal.Step == nil {
		return nil
	}
	return s.Journal.Step.Recovery
}

// IsFencing reports whether the step in progress keeps the members of the journal's cluster stopped. On a control
// plane, the agents stop each other.
func (s *State) IsFencing() bool {
	switch recovery := s.Recovery(); {
	case recovery == nil || s.Observed.HasAgents || recovery.Stage == v1.StageServe:
		return false
	default:
		return recovery.Stage != v1.StagePrepare || recovery.Task.From == v1.FromSurvivor
	}
}
