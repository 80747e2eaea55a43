package planner

import (
	"fmt"
	"time"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
)

// mostVoters is as far as the cluster grows ahead of its removals.
const mostVoters = 9

// scalingMoves bring the voters to the plan's, replacing healthy members add-first, and
// keep the API servers' endpoints in step.
func (s *pass) scalingMoves() []*move {
	endpoints, removal := s.apiServerMove(), s.surplusMove()
	if !s.wantsVoter() || s.membershipIsTheirs() {
		return compact(endpoints, removal)
	}
	addition := s.addition(growing, s.joinPhase(), s.freeHost())
	// With every successor there first, the API servers restart only once. And a removal may
	// be waiting for the very API server that has no member.
	ahead := addition.host != nil && (s.plan.AllMembers || s.takingOver() || s.isStranded(addition.host)) && len(s.voters) < mostVoters
	if removal == nil || ahead {
		return compact(addition, endpoints, removal)
	}
	return compact(endpoints, removal)
}

func (s *pass) joinPhase() v1.Phase {
	switch {
	case s.takingOver():
		return v1.PhaseBootstrapping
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

// learnerMove takes a join to its end, one way or the other. Someone else's join is left
// to them until joinTimeout.
func (s *pass) learnerMove() *move {
	for _, learner := range s.learners {
		if drop := s.dropLearner(learner); drop != nil {
			return drop
		}
		switch {
		case s.isUnstarted(learner) && s.wantsVoter() && (!learner.Unplanned || !s.seen.CanDrain):
			// Added by a call whose reply, and whose claim, were lost. On a node it may be kubeadm's.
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
	case s.membershipIsTheirs():
		return nil
	case s.elapsed(learner.LearnerSince, s.plan.JoinTimeout):
		mv := removal(droppingLearner, s.joinPhase(), learner, fmt.Sprintf("which has not joined within %s", s.plan.JoinTimeout))
		mv.joinFailed = true
		return mv
	case !s.isStaying(learner):
		return removal(droppingLearner, v1.PhaseReplacing, learner, s.whyReplace(learner))
	case s.awaitsTemplate(learner):
		return removal(droppingLearner, s.joinPhase(), learner, "a learner that cannot start on the former template")
	case learner.host != nil && learner.host.Leaving:
		return removal(droppingLearner, v1.PhaseReplacing, learner, "a learner whose host is leaving")
	case !learner.Unplanned && learner.host != nil && !s.wantsVoter() && s.machinesKnown().isOpen():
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
