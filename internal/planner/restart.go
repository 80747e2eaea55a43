package planner

import (
	"fmt"
	"time"

	"k8s.io/utils/ptr"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
)

const (
	// unwantedGrace lets a member finish starting on a configuration that the plan has dropped.
	unwantedGrace = 10 * time.Second
	// staysUp is how long a mended member must run to show that it only lacks a quorum.
	staysUp = 3 * time.Second
)

func (s *pass) followRestart(m *member) {
	step := s.journal.Step
	if m == nil || m.host == nil {
		s.cancel("its member is gone")
		return
	}
	forward := step.Secures || !s.atBaseline(step.Config)
	wanted := !forward || s.isWanted(step.Config) || step.Secures && !s.plan.Released

	if s.awaitRunner(m.host, v1.TaskRestart, wanted && !s.stepOverdue()) {
		s.supersedeIfFailed(m)
		return
	}
	if !s.wasCarriedOut(m.host) {
		return
	}

	// Only the runner can tell the new process from the old, and see the host's API server.
	serves := (m.healthy() || m.Learner && m.answer != nil) && m.runs(step.Config)
	gaveUp := m.host.gaveUp()
	if serves && !m.host.Status.Restarting && !gaveUp {
		if step.Secures && canFound(m) {
			s.setBack(step.Action, m.host.Name, v1.ReasonHostError,
				fmt.Sprintf("%s can still found a cluster after its restart; check that its agent is up to date, and that no other tool writes its manifest", m.name()))
			s.journal.Step = nil
			return
		}
		s.complete()
		if forward && s.plan.Soak > 0 {
			s.startProbation(m)
		}
		return
	}
	s.markTaken()

	// From here on the runner has answered, so nothing of this step can still happen
	// but its fallback, which only goes back.
	overdue := s.stepOverdue() || gaveUp
	switch {
	case m.dataLost:
		s.cancel("its data is gone")
	case !wanted && (m.host.Status.Exits > 0 || overdue || s.elapsed(step.TakenAt, unwantedGrace)):
		s.cancel("the plan has changed")
	case !s.quorate && m.host.Status.Exits == 0 && s.elapsed(step.TakenAt, staysUp) && len(s.mendingMoves()) > 0:
		// It cannot answer before more members are mended.
		s.complete()
	case serves && !gaveUp && !m.host.RunnerUp && overdue:
		// The Revision gate goes on waiting for it, and repairs need not.
		s.cancel("its runner does not report")
	case serves && !gaveUp:
		// The runner has its own deadline, which a reboot starts afresh.
		s.wait = s.runnerHeard(m.host)
	case !overdue:
		s.wait = s.awaitReturn(m.host)
	case forward && (m.host.RunnerUp || gaveUp):
		s.journal.Step = nil
		s.fail(m, fmt.Sprintf("%s did not return on %s, within %s%s", m.name(), describe(step.Config), s.plan.MemberTimeout, failureCause(m)))
		s.journal.Failure.Secures = step.Secures
	default:
		// A dead host, or a member that fails on what is proven, is a case for replacement.
		s.cancel(m.name() + " " + m.trouble())
	}
}

func (s *pass) followFounding() {
	step := s.journal.Step
	host := s.host(step.Host)
	if host == nil {
		s.cancel("its host is gone")
		return
	}
	wanted := s.isWanted(step.Config) && ptr.Equal(step.Restore, s.restoresFrom())
	// A restore takes as long as its snapshot is large, and its runner ends one that is stuck.
	if s.awaitRunner(host, v1.TaskFound, wanted && (!s.stepOverdue() || step.Restore != nil)) || !s.wasCarriedOut(host) {
		return
	}
	unstarted := host.Status.Waiting != "" || s.seen.InPods && host.Status.State == v1.StateStopped && host.Status.Exits == 0
	if wanted && unstarted {
		// Nothing has been tried yet, and there is nothing to roll back to.
		step.TakenAt, s.wait = nil, s.awaitReturn(host)
		return
	}
	s.markTaken()

	// The runner knows its member only once it could tell that its data had gone.
	founder := s.members.on(host)
	switch {
	case founder != nil && founder.healthy() && founder.config != nil:
		s.adopt(nil)
		s.complete()
	case !wanted && (host.Status.Exits > 0 || unstarted):
		s.cancel("the plan has changed")
	case s.stepOverdue():
		s.journal.Step = nil
		s.fail(nil, fmt.Sprintf("%s did not start on %s, within %s%s", host.Name, describe(step.Config), s.plan.MemberTimeout, lastExit(host)))
	default:
		s.wait = s.awaitReturn(host)
	}
}

// markTaken starts memberTimeout afresh, so that a slow stop does not use it up.
func (s *pass) markTaken() {
	if s.journal.Step.TakenAt == nil {
		s.journal.Step.TakenAt = s.stamp()
	}
}

func (s *pass) awaitReturn(host *Host) verdict {
	if host.Status.Waiting != "" {
		return closed(v1.ReasonHostError, "%s cannot start: %s", host.Name, host.Status.Waiting)
	}
	if !host.Status.CrashLooping {
		return open
	}
	return pending("%s keeps exiting%s; rollout.memberTimeout gives it until %s", host.Name, lastExit(host), clock(s.journal.Step.TakenAt.Add(s.plan.MemberTimeout)))
}

func failureCause(m *member) string {
	if m.host.Status.Waiting != "" {
		return " (" + m.host.Status.Waiting + ")"
	}
	if m.host.gaveUp() && m.host.Status.Detail != "" {
		return " (" + m.host.Status.Detail + ")"
	}
	if m.answer != nil && m.config != nil && !m.runs(m.config) {
		return fmt.Sprintf(" (it reports version %s)", m.version())
	}
	return lastExit(m.host)
}
