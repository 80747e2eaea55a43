package state

import (
	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/planner/gate"
)

// AllHooks are the hooks on the Machine of a host that has a member.
var AllHooks = cluster.LifecycleHooks{PreDrain: true, PreTerminate: true}

// MachineOf returns the host's Machine, or the zero Machine. The host may be nil.
func (s *State) MachineOf(host *cluster.Host) cluster.Machine {
	for _, machine := range s.Observed.Machines {
		if host != nil && machine.Host == host.Name {
			return machine
		}
	}
	return cluster.Machine{}
}

// MachinesReadable is closed while the Machines cannot be read. Without them, nobody can tell which hosts are leaving.
func (s *State) MachinesReadable() gate.Result {
	if s.Observed.MachineError == "" {
		return gate.Open()
	}
	return gate.Closed(v1.ReasonHostError, "the Machines cannot be read (%s); check the Machines' API, and the controller's permissions", s.Observed.MachineError)
}

// AwaitsDrain reports whether the host's Machine is being deleted, and its kubelet still has a drain to carry out.
func (s *State) AwaitsDrain(host *cluster.Host) bool {
	machine := s.MachineOf(host)
	return machine.Deleting && !machine.Drained && host.Node.Ready
}

// DrainHasBegun reports whether the member's Machine is being deleted, and no hook blocks its drain any more.
func (s *State) DrainHasBegun(m *Member) bool {
	machine := s.MachineOf(m.Host)
	return machine.Deleting && !machine.Hooks.PreDrain
}

// RemovalCutsOffKubelet reports whether removing a member leaves its node's kubelet with no API
// server. It assumes that each kubelet uses the API server on its own node, as kubeadm's kubelets do.
func (s *State) RemovalCutsOffKubelet(m *Member) bool {
	return !s.HasFailed(m) && s.DependsOn(m.Host, m) && m.Host.Node.Ready
}

// MachineDrainsBeforeRemoval reports whether the Machine's controller must drain the member's node
// before the member is removed. That is safe only while a hook keeps the node powered on.
func (s *State) MachineDrainsBeforeRemoval(m *Member) bool {
	return s.RemovalCutsOffKubelet(m) && s.AwaitsDrain(m.Host) && s.MachineOf(m.Host).Hooks.PreTerminate
}

// MachineDrainInProgress reports whether the step in progress is a Drain that only removes a hook,
// and leaves the evictions to the Machine's controller.
func (s *State) MachineDrainInProgress() bool {
	claim := s.Journal.Step
	return claim != nil && claim.Action == v1.ActionDrain && claim.Host != s.Journal.Drained
}

// DrainPolicy returns rollout.drain, or None if the hosts are not nodes.
func (s *State) DrainPolicy() v1.DrainPolicy {
	if !s.Observed.CanDrain {
		return v1.DrainNone
	}
	return s.Plan.Drain
}

// IsDrained reports whether etcdplan has drained the member's node.
func (s *State) IsDrained(m *Member) bool { return m.Host != nil && m.Host.Name == s.Journal.Drained }
