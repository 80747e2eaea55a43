package planner

import (
	"slices"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
)

// switchMove stops or starts every member in one step. Each keeps its place in the cluster.
func (s *pass) switchMove() *move {
	switch {
	case s.journal.Stopped && !s.plan.Stopped:
		return &move{kind: switching, action: v1.ActionRestart, phase: v1.PhaseReconfiguring, summary: "start every member as it was"}
	case !s.journal.Stopped && slices.ContainsFunc(s.seen.Hosts, mayRun):
		return &move{kind: switching, action: v1.ActionStopMember, phase: v1.PhaseStopped, summary: "stop every member, and keep the volumes"}
	default:
		return nil
	}
}

// volumesStay holds a stop that would finish the deletion of a claim.
func (s *pass) volumesStay(mv *move) verdict {
	m := s.voters.first(s.losesVolume)
	if m == nil || mv.action != v1.ActionStopMember {
		return open
	}
	return closed(v1.ReasonHostError, "the claim of %s is being deleted, and would go with its pod; list %s in replacement.members to replace it first", m.name(), m.ID)
}

// stopIsHeld means that a replacement must come first, for which the members must run.
func (s *pass) stopIsHeld() bool {
	mv := s.switchMove()
	return mv != nil && !s.volumesStay(mv).isOpen()
}

func mayRun(host Host) bool { return host.Status.Config != nil && !host.Status.Pod.Stopped }

// isSwitch tells the steps of switchMove from those for one member.
func isSwitch(step *v1.Claim) bool {
	return step != nil && step.Host == "" && (step.Action == v1.ActionStopMember || step.Action == v1.ActionRestart)
}

func (s *pass) followSwitch() {
	switch {
	case s.journal.Stopped != s.plan.Stopped:
		// The runners follow a state, not an instruction, so nothing can arrive late.
		s.cancel("the plan has changed")
	case s.journal.Stopped:
		if s.wait = s.allStopped(); s.wait.isOpen() {
			s.complete()
		}
	case s.quorate && s.voters.all((*member).healthy) || s.stepOverdue():
		s.complete()
	}
}

func (s *pass) allStopped() verdict {
	for _, host := range s.seen.Hosts {
		if mayRun(host) || !host.reported() {
			return pending("waiting for %s to stop", host.Name)
		}
	}
	return open
}

// isStopped is true while no member is meant to run.
func (s *pass) isStopped() bool {
	return s.journal.Stopped || s.plan.Stopped && s.allStopped().isOpen()
}
