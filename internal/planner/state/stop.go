package state

import (
	"slices"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/planner/gate"
)

// IsClusterWide reports whether a step stops or starts every member. The journal stores such a step
// under the name of the action for one member, with no host. The claim may be nil.
func IsClusterWide(claim *v1.Claim) bool {
	return claim != nil && claim.Host == "" && (claim.Action == v1.ActionStopMember || claim.Action == v1.ActionRestart)
}

func mayRun(host cluster.Host) bool { return host.Status.Config != nil && !host.Status.Pod.Stopped }

// CanBeStopped reports whether the journal has no stop on record, and some member may be running.
func (s *State) CanBeStopped() bool {
	return !s.Journal.Stopped && slices.ContainsFunc(s.Observed.Hosts, mayRun)
}

// StopIsBlocked reports whether a stop would cost a member its volume. That member must be replaced
// first, and the members must run for that.
func (s *State) StopIsBlocked() bool { return s.CanBeStopped() && s.Voters.Any(s.LosesVolume) }

// AllStopped is pending until every host reports that its member has stopped.
func (s *State) AllStopped() gate.Result {
	for host := range s.Hosts {
		if mayRun(*host) || !host.HasReported() {
			return gate.Pending("waiting for %s to stop", host.Name)
		}
	}
	return gate.Open()
}

// IsStopped reports whether no member is meant to run.
func (s *State) IsStopped() bool {
	return s.Journal.Stopped || (s.Plan.Stopped && s.AllStopped().IsOpen())
}

// IsReleased reports whether etcdplan no longer manages the host. It stays true through any
// restart that someone else makes later.
func (s *State) IsReleased(host *cluster.Host) bool {
	if !s.Plan.Released || s.Journal.Stopped || IsClusterWide(s.Journal.Step) {
		return false
	}
	return host.LegacyManifest() == nil && (host.Spec.Released || !host.Status.Restarting)
}
