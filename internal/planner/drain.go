package planner

import (
	"fmt"
	"slices"
	"strings"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
)

// namedPods keeps a message about a crowded node short.
const namedPods = 8

func (s *pass) drainPolicy() v1.DrainPolicy {
	if !s.seen.CanDrain {
		return v1.DrainNone
	}
	return s.plan.Drain
}

// drainsFirst is false for repairs and rollbacks, which no pod may hold up.
func (s *pass) drainsFirst(mv *move) bool {
	switch policy := s.drainPolicy(); {
	case s.machineDrainsFirst(mv):
		return true
	case policy == v1.DrainNone:
		return false
	case mv.kind == rollingForward && mv.action == v1.ActionRestart:
		return policy != v1.DrainAuto || s.hasOneAPIServer()
	default:
		return s.cutsKubeletOff(mv) && !s.machineOf(mv.host).Deleting
	}
}

// cutsKubeletOff takes every kubelet to use its own node's API server, as kubeadm's do.
func (s *pass) cutsKubeletOff(mv *move) bool {
	return mv.kind == shrinking && !s.hasFailed(mv.member) && s.dependsOn(mv.host, mv.member) && mv.host.Node.Ready
}

// machineDrainsFirst needs the hook that keeps the member's power on after the drain.
func (s *pass) machineDrainsFirst(mv *move) bool {
	return s.cutsKubeletOff(mv) && s.awaitsDrain(mv.host) && s.machineOf(mv.host).Hold.PowerOff
}

// machineDrainInFlight tells a Drain that only lifts a hook from one that we carry out.
func (s *pass) machineDrainInFlight() bool {
	step := s.journal.Step
	return step != nil && step.Action == v1.ActionDrain && step.Host != s.journal.Drained
}

func (s *pass) needsDrain(mv *move) bool {
	return s.drainsFirst(mv) && (s.machineDrainsFirst(mv) || !s.isDrained(mv.member))
}

func (s *pass) isDrained(m *member) bool { return m.host != nil && m.host.Name == s.journal.Drained }

func (s *pass) drainBefore(mv *move) *move {
	summary := "drain %s, before its etcd restarts"
	if s.machineDrainsFirst(mv) {
		summary = "let the drain of %s begin, while its kubelet still has its member"
	} else if mv.action == v1.ActionRemoveMember {
		summary = "drain %s, while its kubelet still has its member"
	}
	return &move{kind: mv.kind, action: v1.ActionDrain, phase: mv.phase, member: mv.member, host: mv.host, config: mv.config,
		summary: fmt.Sprintf(summary, mv.host.Name)}
}

// followDrain needs no acknowledgement to give up, since a drain does not touch etcd.
func (s *pass) followDrain(m *member) {
	step, progress := s.journal.Step, s.seen.Drain
	switch staying := listSome(progress.Staying); {
	case s.machineDrainInFlight() && m != nil && s.drainHasBegun(m):
		// The drain itself may take hours, and must not hold the claim against repairs.
		s.complete()
	case !s.stillWorthDraining(m):
		s.journal.Drained = ""
		s.cancel("what it prepares is no longer the next step")
	case progress.Sequence != s.journal.Sequence:
	case !progress.Over && staying != "":
		s.wait = pending("draining %s waits for %s; let them go, or change rollout.drain", step.Host, staying)
	case progress.Over:
		if staying != "" {
			s.notice(v1.ReasonDrainIncomplete, "the drain of %s has ended with these still on it: %s", step.Host, staying)
		}
		s.complete()
	}
}

func (s *pass) stillWorthDraining(m *member) bool {
	return m != nil && !s.plan.Suspend && slices.ContainsFunc(s.wishes(), func(mv *move) bool {
		return mv.member == m && s.drainsFirst(mv) && s.quorumGate(mv).isOpen()
	})
}

// endCordon lets the node go once nothing is about to happen on it, however its restart ended.
func (s *pass) endCordon() {
	drained, step := s.journal.Drained, s.journal.Step
	switch {
	case step != nil && (step.Host == drained || step.Action == v1.ActionMoveLeader || step.Action == v1.ActionSnapshot):
	case step == nil && s.nextHost == drained && s.wait.isPending() && !s.plan.Suspend:
	default:
		s.journal.Drained = ""
	}
}

func listSome(items []string) string {
	if len(items) > namedPods {
		return fmt.Sprintf("%s and %d more", strings.Join(items[:namedPods], ", "), len(items)-namedPods)
	}
	return strings.Join(items, ", ")
}
