package planner

import (
	"time"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
)

const (
	// maxLag allows for the moment between asking two members under heavy writes.
	maxLag = 1000
	// retriesNeedNoComparison spares a call that etcd makes wait a comparison at every retry.
	retriesNeedNoComparison = 30 * time.Second
)

// syncGate compares data only once the other gates are open, since that reads the whole database.
func (s *pass) syncGate(mv *move, earlierOpen bool) verdict {
	if s.decision.Hashing != nil {
		return comparing
	}
	if s.journal.Divergence != nil {
		if mv.action == v1.ActionRemoveMember && (s.isSuspect(mv.member) || s.keepsSuspectsIn(mv.member)) {
			return open
		}
		return s.diverged()
	}
	if mv.kind == promoting {
		return s.caughtUp(mv.member)
	}
	for _, m := range s.voters.except(mv.member).healthy() {
		if s.lags(m) {
			return closed(v1.ReasonMemberLagging, "%s is over %d entries behind the leader; it must catch up, so check its disk and network", m.name(), maxLag)
		}
	}

	step := s.journal.Step
	restarting := step != nil && (step.Action == v1.ActionRestart || step.Action == v1.ActionRestartAPIServer)
	switch {
	case step != nil && !restarting && !s.elapsed(&step.StartedAt, retriesNeedNoComparison):
		return open
	case s.isCompared(mv) && s.compactionThatDiffers() == 0:
		return open
	case !earlierOpen || s.plan.Suspend || s.snapshotIsHeld(mv):
		return pending("hashes are compared just before the step")
	}
	return s.compare()
}

// keepsSuspectsIn finds a member that is down with the claim, and so must go before any suspect
// can. It may, if the voters that agree are a quorum without it.
func (s *pass) keepsSuspectsIn(m *member) bool {
	step, sound := s.journal.Step, s.voters.healthy().without(s.isSuspect)
	return step != nil && m.host != nil && step.Host == m.host.Name && !m.healthy() && len(sound) >= quorum(len(s.voters)-1)
}

func (s *pass) lags(m *member) bool {
	return s.leader != nil && s.leader.answer != nil && m.answer.Applied+maxLag < s.leader.answer.Committed
}

// caughtUp asks the learner itself, since etcd would promote one that caught up and died.
func (s *pass) caughtUp(learner *member) verdict {
	// Until its runner has seen it serve, an emptied pod would join again under the same ID.
	known := (!s.seen.InPods || learner.host.Status.Data == v1.DataPresent) && !learner.host.Status.Joining
	// On a quiet cluster, one that is cut off from its peers stays within maxLag.
	follows := learner.answer != nil && s.leader != nil && s.leader.answer != nil && learner.answer.Leader == s.leader.ID
	if known && follows && !s.lags(learner) {
		return open
	}
	if learner.answer == nil && learner.host.Status.Waiting != "" {
		return closed(v1.ReasonHostError, "%s %s; scaling.joinTimeout gives it until %s", learner.name(), learner.trouble(), clock(s.joinDeadline(learner)))
	}
	state := "is catching up"
	if learner.crashLooping() || learner.refuses {
		state = learner.trouble()
	}
	return pending("%s %s; scaling.joinTimeout gives it until %s", learner.name(), state, clock(s.joinDeadline(learner)))
}
