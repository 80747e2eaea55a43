package planner

import (
	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/planner/state"
)

// minProtected is the smallest cluster that gets a PodDisruptionBudget. With fewer voters, no node could ever be drained.
const minProtected = 3

// disruptionBudget protects the quorum of members in pods. It uses the larger of the live and the
// planned size, so that losing members does not allow more evictions.
func disruptionBudget(s *state.State) *cluster.DisruptionBudget {
	size := len(s.Voters)
	if claim := s.Journal.Step; claim != nil && claim.Action == v1.ActionPromote {
		size = int(claim.Voters)
	}
	switch size = max(size, s.Plan.Members); {
	case !s.Observed.HasDisruptionBudget:
		return nil
	case s.Plan.Released:
		return &cluster.DisruptionBudget{}
	case s.Journal.ClusterID == "" || s.Path.Unmanaged:
		return &cluster.DisruptionBudget{MinAvailable: -1}
	case size < minProtected:
		return &cluster.DisruptionBudget{}
	default:
		return &cluster.DisruptionBudget{MinAvailable: state.Quorum(size)}
	}
}

// guards returns the guard pods and their budget, or nil if they are to stay as they are.
func guards(s *state.State) *cluster.Guards {
	switch {
	case s.Plan.Released:
		return &cluster.Guards{}
	case !s.HasQuorum || s.Journal.ClusterID == "" || s.Path.Unmanaged:
		return nil
	case !needsGuards(s):
		return &cluster.Guards{}
	}

	voters := len(s.Voters)
	guards := &cluster.Guards{MinAvailable: max(voters-1, state.Quorum(voters)), Wanted: map[string]string{}}
	if s.Plan.Deleted {
		// Nobody replaces a member that is down, so a drain that waited for that member would wait for ever.
		guards.MinAvailable = state.Quorum(voters)
	}
	guards.MinAvailable = max(1, guards.MinAvailable-len(s.Voters.Healthy().Without(canBeGuarded)))
	for host := range s.Hosts {
		voter := s.Voters.On(host)
		// Another controller removes a dead member only after the drain, so that member's guard must not block the drain.
		awaitsExternalRemoval := voter != nil && s.ExternalMembership() && s.HasFailed(voter)
		switch {
		case voter != nil && canBeGuarded(voter) && host.Node.Ready && !host.Node.Cordoned:
			guards.Wanted[host.Name] = host.Status.Manifest.HealthURL
		case host.Node.Guarded && host.Node.Cordoned && (s.HasNoMember(host) || awaitsExternalRemoval):
			guards.Unwanted = append(guards.Unwanted, host.Name)
			continue
		}
		if host.Node.GuardReady && (voter == nil || voter.OtherCluster) {
			// The budget counts this guard, but the guard stands for no vote.
			guards.MinAvailable++
		}
	}
	return guards
}

// needsGuards stays true for a cluster that has lost a member, which needs its guards most.
func needsGuards(s *state.State) bool {
	hasGuards := s.Voters.Any(func(m *state.Member) bool { return m.Host != nil && m.Host.Node.Guarded })
	return len(s.Voters.Without(state.IsTemporary)) >= minProtected || (s.Plan.Members >= minProtected && hasGuards)
}

func canBeGuarded(m *state.Member) bool {
	return m.Host != nil && m.Host.Status.Manifest != nil && m.Host.Status.Manifest.HealthURL != ""
}

// hooks returns the lifecycle hooks that each Machine should have, or nil to change none.
func hooks(s *state.State) map[string]cluster.LifecycleHooks {
	undecided := s.Journal.ClusterID == "" || s.Path.Unmanaged || (s.ExternalMembership() && !s.Plan.External)
	if s.Observed.MachineError != "" || (undecided && !s.Plan.Released) {
		return nil
	}
	wanted := map[string]cluster.LifecycleHooks{}
	for _, machine := range s.Observed.Machines {
		// A KubeadmControlPlane removes a member only after these hooks are gone. If no such controller is
		// known, a Machine that is being deleted keeps its hooks, or it would be powered off under its member.
		handedOver := s.Plan.External && (!machine.Deleting || s.Observed.MembershipOwner != "")
		if s.Plan.Released || handedOver {
			wanted[machine.Name] = cluster.LifecycleHooks{}
		} else {
			wanted[machine.Name] = hooksFor(s, machine)
		}
	}
	return wanted
}

func hooksFor(s *state.State, machine cluster.Machine) cluster.LifecycleHooks {
	host, claim := s.Host(machine.Host), s.Journal.Step
	hasStep := claim != nil && host != nil && claim.Host == host.Name
	switch {
	case !machine.Deleting && host != nil && (!host.Leaving || s.Members.On(host) != nil):
		return state.AllHooks
	case s.HasNoMember(host) && !hasStep:
		return cluster.LifecycleHooks{}
	case hasStep && s.MachineDrainInProgress():
		return cluster.LifecycleHooks{PreTerminate: machine.Hooks.PreTerminate}
	default:
		return machine.Hooks
	}
}
