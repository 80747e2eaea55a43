package planner

import (
	"slices"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
)

// Machine is what another controller drains and powers off, once it is deleted.
type Machine struct {
	Name string
	// Host is empty if the node's name now belongs to another Machine.
	Host              string
	Deleting, Drained bool
	Hold              Hold
}

// Hold is what our hooks keep from happening to a Machine.
type Hold struct{ Drain, PowerOff bool }

var heldFast = Hold{Drain: true, PowerOff: true}

// machineOf is the zero Machine for a host that has none.
func (s *pass) machineOf(host *Host) Machine {
	i := slices.IndexFunc(s.seen.Machines, func(machine Machine) bool { return host != nil && machine.Host == host.Name })
	if i < 0 {
		return Machine{}
	}
	return s.seen.Machines[i]
}

// machinesKnown keeps us from choosing who stays while we cannot see who is leaving.
func (s *pass) machinesKnown() verdict {
	if s.seen.MachineFault == "" {
		return open
	}
	return closed(v1.ReasonHostError, "the Machines cannot be read (%s); mend their API", s.seen.MachineFault)
}

// machineHeld comes before a member, since a Machine that is being deleted takes no hook.
func (s *pass) machineHeld(host *Host) verdict {
	if machine := s.machineOf(host); machine.Name != "" && machine.Hold != heldFast {
		return pending("waiting for the hooks on the Machine %s", machine.Name)
	}
	return open
}

func (s *pass) holds() map[string]Hold {
	undecided := s.journal.ClusterID == "" || s.route.handsOff || s.membershipIsTheirs() && !s.plan.External
	if s.seen.MachineFault != "" || undecided && !s.plan.Released {
		return nil
	}
	holds := map[string]Hold{}
	for _, machine := range s.seen.Machines {
		// A KubeadmControlPlane removes a member only after our hooks. With no sign of one, a
		// Machine that is waiting would be powered off under its member.
		handedOver := s.plan.External && (!machine.Deleting || s.seen.MembershipOwner != "")
		if holds[machine.Name] = (Hold{}); !s.plan.Released && !handedOver {
			holds[machine.Name] = s.holdFor(machine)
		}
	}
	return holds
}

func (s *pass) holdFor(machine Machine) Hold {
	host, step := s.host(machine.Host), s.journal.Step
	ownStep := step != nil && host != nil && step.Host == host.Name
	switch {
	case !machine.Deleting && host != nil && (!host.Leaving || s.members.on(host) != nil):
		return heldFast
	case s.hasNoMember(host) && !ownStep:
		return Hold{}
	case ownStep && s.machineDrainInFlight():
		return Hold{PowerOff: machine.Hold.PowerOff}
	default:
		return machine.Hold
	}
}

// hasNoMember needs proof. A member that we cannot place may be on a host that has not reported.
func (s *pass) hasNoMember(host *Host) bool {
	couldBeThere := func(m *member) bool {
		return m.host == nil && !m.Temporary && (host == nil || !host.reported() || slices.Contains(m.PeerURLs(), host.PeerURL))
	}
	return s.quorate && s.members.on(host) == nil && s.members.first(couldBeThere) == nil
}

// awaitsDrain reports whether the host's kubelet has a drain still to see through.
func (s *pass) awaitsDrain(host *Host) bool {
	machine := s.machineOf(host)
	return machine.Deleting && !machine.Drained && host.Node.Ready
}

// drainHasBegun reports whether we have let go of the drain of a member's Machine.
func (s *pass) drainHasBegun(m *member) bool {
	machine := s.machineOf(m.host)
	return machine.Deleting && !machine.Hold.Drain
}
