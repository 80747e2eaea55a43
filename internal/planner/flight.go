package planner

import (
	"cmp"
	"time"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
)

// promotionSettles is the time for a new voter to learn of its own promotion.
const promotionSettles = 5 * time.Second

// followStep reads from the observation how far the step in flight has come. The step
// ends when it is complete, or when whoever could still act on it has confirmed that they
// will not. No timeout ends it otherwise.
func (s *pass) followStep() {
	step := s.journal.Step
	s.next, s.phase = &step.Step, step.Phase
	m := s.members.byID(step.MemberID)
	if isSwitch(step) {
		s.followSwitch()
		return
	}

	switch step.Action {
	case v1.ActionAdopt:
		s.complete()
	case v1.ActionCreateCluster:
		s.followFounding()
	case v1.ActionRestart:
		s.followRestart(m)
	case v1.ActionRestartAPIServer:
		s.followAPIServerRestart(m)
	case v1.ActionDrain:
		s.followDrain(m)
	case v1.ActionSnapshot:
		s.followSnapshot()
	case v1.ActionAddLearner:
		s.followJoin()
	case v1.ActionRemoveMember:
		if m != nil {
			s.followCall(false)
		} else {
			s.followRetirement()
		}
	case v1.ActionStopMember:
		s.followRetirement()
	case v1.ActionPromote:
		s.followPromotion(m)
	case v1.ActionMoveLeader:
		s.followCall(m != nil && m == s.leader)
	case v1.ActionEnableDowngrade:
		s.followCall(s.route.downgrading())
	case v1.ActionCancelDowngrade:
		s.followCall(s.quorate && !s.route.downgrading())
	case v1.ActionDisarmAlarm:
		s.followCall(s.quorate && len(s.curedAlarms()) == 0)
	default:
		s.wait = closed(v1.ReasonHalted, "the journal holds the step %q, which only a newer controller knows; upgrade the controller", step.Action)
	}
}

func (s *pass) complete() {
	if action := s.journal.Step.Action; action != v1.ActionAddLearner {
		s.clearSetback(action)
	}
	s.journal.Step = nil
}

func (s *pass) cancel(why string) {
	s.notice(v1.ReasonStepCancelled, "cancelled the step to %s: %s", s.journal.Step.Summary, why)
	s.journal.Step = nil
}

// followCall repeats a call to etcd that has not taken effect, but only if it would be
// chosen again now, so that neither a lost reply nor an old journal replays it blindly.
func (s *pass) followCall(tookEffect bool) {
	if tookEffect {
		s.complete()
		return
	}
	step := s.journal.Step
	mv := s.choose(s.wishes())
	released := step.HeldUntil == nil || s.now.After(step.HeldUntil.Time)
	switch {
	case s.decision.Hashing != nil:
	case mv != nil && mv.is(step) && !s.plan.Suspend:
		s.call(mv)
	case s.quorate && released:
		// No call can be on its way any more, and a quorum shows that none arrived.
		s.cancel("it is no longer the next step")
		return
	case released && mv != nil && mv.kind == mending && !s.plan.Suspend:
		// Only a quorum can tell whether the call arrived, so the claim must not keep one away.
		// Mending costs no vote either way.
		s.cancel("the quorum must be restored first")
		return
	case released && mv != nil && mv.kind == switching && !s.plan.Suspend:
		s.cancel("no quorum can confirm it, and the cluster is to stop")
		return
	case !s.quorate:
		s.wait = s.quorumLost()
	}
	s.next, s.phase = &step.Step, step.Phase
}

func (s *pass) followPromotion(m *member) {
	step := s.journal.Step
	switch {
	case m == nil || m.Learner:
		s.followCall(false)
	case m.healthy() || s.elapsed(&step.StartedAt, promotionSettles):
		s.clearSetback(v1.ActionAddLearner)
		s.complete()
	}
}

func (s *pass) followJoin() {
	host := s.host(s.journal.Step.Host)
	learner := s.members.on(host)
	switch {
	case learner == nil:
		s.followCall(false)
	case !learner.Learner:
		// The journal was restored from before the promotion.
		s.complete()
	case s.awaitRunner(host, v1.TaskJoin, true):
		s.supersedeWith(s.dropLearner(learner))
	case s.wasCarriedOut(host):
		s.complete()
	}
}

// followRetirement does not wait for a host that is down: the member is out of the cluster,
// and StopMember follows when the host returns.
func (s *pass) followRetirement() {
	step := s.journal.Step
	host := s.host(step.Host)
	switch {
	case host == nil || !host.RunnerUp:
		s.complete()
	case host.reported() && (host.Status.MemberID == "" || s.members.byID(host.Status.MemberID) != nil) && !host.owesAnswer():
		s.complete()
	case s.awaitRunner(host, v1.TaskRetire, true):
	case host.Status.Outcome == v1.OutcomeRefused:
		s.setBack(v1.ActionStopMember, host.Name, v1.ReasonHostError, host.Name+": "+host.Status.Detail)
		s.journal.Step = nil
	default:
		s.complete()
	}
}

// awaitRunner keeps the step's instruction before the runner, or withdraws it, and
// reports whether the runner has yet to answer.
func (s *pass) awaitRunner(host *Host, task v1.Task, stillWanted bool) bool {
	if host.Status.Sequence >= s.journal.Sequence {
		return false
	}
	if !stillWanted {
		task = v1.TaskNone
	}
	s.instruct(task)
	if !host.RunnerUp {
		s.wait = closed(v1.ReasonAgentUnavailable, "the runner on %s does not report, and may still %s; start it, or replace the member",
			host.Name, s.journal.Step.Summary)
	} else if host.Status.Waiting != "" {
		s.wait = closed(s.stepFailsAs(), "cannot %s: %s", s.journal.Step.Summary, host.Status.Waiting)
	}
	return true
}

// wasCarriedOut reads the runner's answer, and ends a step that it did not carry out.
func (s *pass) wasCarriedOut(host *Host) bool {
	step := s.journal.Step
	switch host.Status.Outcome {
	case v1.OutcomeWithdrawn:
		s.cancel("its runner has confirmed the withdrawal")
	case v1.OutcomeRefused:
		s.setBack(step.Action, host.Name, s.stepFailsAs(), "could not "+step.Summary+": "+host.Status.Detail)
		s.journal.Step = nil
	default:
		return true
	}
	return false
}

func (s *pass) stepFailsAs() string {
	if step := s.journal.Step; step.Action == v1.ActionSnapshot || step.Restore != nil {
		return v1.ReasonSnapshotFailed
	}
	return v1.ReasonHostError
}

// supersedeWith lets the removal of the step's own member free the claim.
func (s *pass) supersedeWith(removal *move) {
	if removal == nil || s.plan.Suspend {
		return
	}
	step, wait := s.journal.Step, s.wait
	mv := s.choose([]*move{removal})
	if mv == nil || mv.action != v1.ActionRemoveMember {
		s.next, s.phase, s.wait = &step.Step, step.Phase, gravest(wait, s.wait)
		return
	}
	s.cancel("its member is being removed")
	s.instruction = nil
	s.claim(mv)
}

// supersedeIfFailed keeps a runner that will never answer from holding the claim.
func (s *pass) supersedeIfFailed(m *member) {
	if m != nil && !s.isStaying(m) && s.hasFailed(m) {
		s.supersedeWith(s.failedRemoval(m))
	}
}

// stepOverdue reports whether a started member has had its memberTimeout.
func (s *pass) stepOverdue() bool {
	step := s.journal.Step
	return s.elapsed(cmp.Or(step.TakenAt, &step.StartedAt), s.plan.MemberTimeout)
}
