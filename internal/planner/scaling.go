package planner

import (
	"cmp"
	"fmt"
	"time"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
)

// scalingMove brings the number of voters to the plan's, replacing healthy members add-first.
func (s *pass) scalingMove() *move {
	staying := s.voters.where(s.isStaying)
	leaving := s.voters.without(s.isStaying)
	switch {
	case len(s.voters) > s.plan.Members && len(leaving) > 0:
		m := leaving.best(func(m *member) bool { return !m.healthy() }, s.isFollower)
		return removal(shrinking, v1.PhaseReplacing, m, s.whyReplace(m))
	case len(staying) < s.plan.Members:
		return s.addition(growing, s.joinPhase(), s.freeHost())
	case len(staying) > s.plan.Members && s.unplannedMember().isOpen():
		m := s.voters.reversed().best(
			func(m *member) bool { return !m.healthy() },
			func(m *member) bool { return m.host == nil || m.host.Leaving },
			s.isFollower,
		)
		return removal(shrinking, v1.PhaseScaling, m, fmt.Sprintf("to shrink to %s", count(s.plan.Members, "voter")))
	default:
		return nil
	}
}

func (s *pass) joinPhase() v1.Phase {
	switch {
	case len(s.voters) < min(int(s.journal.Size), s.plan.Members) || !s.voters.all(s.isStaying):
		return v1.PhaseReplacing
	case !s.journal.Bootstrapped:
		return v1.PhaseBootstrapping
	default:
		return v1.PhaseScaling
	}
}

func (s *pass) addition(k kind, phase v1.Phase, host *Host) *move {
	mv := &move{kind: k, action: v1.ActionAddLearner, phase: phase, host: host, config: s.joinerConfig()}
	mv.summary = fmt.Sprintf("add %s as a learner", mv.hostName())
	return mv
}

// joinerConfig is one that a healthy voter has proven, so that a join tests only the join.
func (s *pass) joinerConfig() *v1.MemberConfig {
	model := s.voters.healthy().where(func(m *member) bool { return m.runs(m.config) }).best(
		func(m *member) bool { return m.runs(s.route.target()) },
		func(m *member) bool { return m.runs(s.journal.Baseline) },
	)
	if model == nil {
		return cmp.Or(s.journal.Baseline, s.route.target())
	}
	return model.config
}

// learnerMove takes a join to its end, one way or the other. Someone else's join is left
// to them until joinTimeout.
func (s *pass) learnerMove() *move {
	for _, learner := range s.learners {
		if drop := s.dropLearner(learner); drop != nil {
			return drop
		}
		switch {
		case s.isUnstarted(learner) && s.wantsVoter():
			// Added by a call whose reply, and whose claim, were lost.
			return s.addition(refilling, s.joinPhase(), learner.host)
		case learner.config != nil && !learner.Unplanned:
			return &move{kind: promoting, action: v1.ActionPromote, phase: s.joinPhase(), member: learner,
				summary: fmt.Sprintf("promote %s to voter", learner.name())}
		}
	}
	return nil
}

func (s *pass) dropLearner(learner *member) *move {
	switch {
	case s.elapsed(learner.LearnerSince, s.plan.JoinTimeout):
		mv := removal(droppingLearner, s.joinPhase(), learner, fmt.Sprintf("which has not joined within %s", s.plan.JoinTimeout))
		mv.joinFailed = true
		return mv
	case !s.isStaying(learner):
		return removal(droppingLearner, v1.PhaseReplacing, learner, s.whyReplace(learner))
	case !learner.Unplanned && learner.host != nil && !s.wantsVoter():
		return removal(droppingLearner, v1.PhaseScaling, learner, "a learner that the plan no longer needs")
	default:
		return nil
	}
}

func (s *pass) wantsVoter() bool { return len(s.voters.where(s.isStaying)) < s.plan.Members }

func (s *pass) isUnstarted(learner *member) bool {
	return learner.Name == "" && learner.host != nil && learner.host.blank() && !learner.host.Status.Restarting
}

func (s *pass) joinDeadline(learner *member) time.Time {
	if learner.LearnerSince == nil {
		return s.now.Add(s.plan.JoinTimeout)
	}
	return learner.LearnerSince.Add(s.plan.JoinTimeout)
}

func (s *pass) joinFailure(learner *member) string {
	cause := "did not catch up"
	if learner.answer == nil {
		cause = learner.trouble()
	}
	return fmt.Sprintf("%s did not join within %s: it %s. Mend its host, or raise scaling.joinTimeout",
		learner.name(), s.plan.JoinTimeout, cause)
}
