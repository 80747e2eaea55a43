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
	switch {
	case !s.seen.CanDrain:
		return v1.DrainNone
	case s.plan.Drain != v1.DrainAuto:
		return s.plan.Drain
	case len(s.apiServers()) == 1:
		return v1.DrainBestEffort
	default:
		return v1.DrainNone
	}
}

// needsDrain is false for repairs and rollbacks, which no pod may hold up.
func (s *pass) needsDrain(mv *move) bool {
	return mv.kind == rollingForward && mv.action == v1.ActionRestart && s.drainPolicy() != v1.DrainNone && !s.isDrained(mv.member)
}

func (s *pass) isDrained(m *member) bool { return m.host != nil && m.host.Name == s.journal.Drained }

func (s *pass) drainBefore(mv *move) *move {
	return &move{kind: mv.kind, action: v1.ActionDrain, phase: mv.phase, member: mv.member, host: mv.host, config: mv.config,
		summary: fmt.Sprintf("drain %s, before its etcd restarts", mv.host.Name)}
}

// followDrain needs no acknowledgement to give up, since a drain does not touch etcd.
func (s *pass) followDrain(m *member) {
	step, progress := s.journal.Step, s.seen.Drain
	if !s.stillWorthDraining(m) {
		s.journal.Drained = ""
		s.cancel("the restart is no longer the next step")
		return
	}
	switch staying := listSome(progress.Staying); {
	case progress.Sequence != s.journal.Sequence:
	case !progress.Over && staying != "":
		s.wait = pending("draining %s waits for %s; let them go, or change rollout.drain", step.Host, staying)
	case progress.Over:
		if staying != "" {
			s.notice(v1.ReasonDrainIncomplete, "%s restarts with these still on it: %s", step.Host, staying)
		}
		s.complete()
	}
}

func (s *pass) stillWorthDraining(m *member) bool {
	if m == nil || s.plan.Suspend || s.drainPolicy() == v1.DrainNone {
		return false
	}
	return slices.ContainsFunc(s.wishes(), func(mv *move) bool {
		return mv.kind == rollingForward && mv.member == m && s.quorumGate(mv).isOpen()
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
