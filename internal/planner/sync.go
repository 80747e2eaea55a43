package planner

import (
	"slices"
	"time"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
)

const (
	// maxLag allows for the moment between asking two members under heavy writes.
	maxLag = 1000
	// hashesLast spares a step that etcd makes wait from hashing at every retry.
	hashesLast = 30 * time.Second
)

// syncGate hashes only once the gates before it are open, since that reads the whole database.
func (s *pass) syncGate(mv *move, earlierOpen bool) verdict {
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
	switch {
	case step != nil && step.Action != v1.ActionRestart && !s.elapsed(&step.StartedAt, hashesLast):
		return open
	case !earlierOpen || s.plan.Suspend:
		return pending("hashes are compared just before the step")
	}
	if v := s.compareHashes(); !v.isOpen() {
		return v
	}
	if s.journal.Divergence != nil {
		return s.syncGate(mv, earlierOpen)
	}
	return open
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
	known := !s.seen.InPods || learner.host.Status.Data == v1.DataPresent
	// On a quiet cluster, one that is cut off from its peers stays within maxLag.
	follows := learner.answer != nil && s.leader != nil && s.leader.answer != nil && learner.answer.Leader == s.leader.ID
	if known && follows && !s.lags(learner) {
		return open
	}
	if learner.answer == nil && learner.host.Status.Waiting != "" {
		return closed(v1.ReasonHostError, "%s %s; scaling.joinTimeout gives it until %s", learner.name(), learner.trouble(), clock(s.joinDeadline(learner)))
	}
	state := "is catching up"
	if learner.crashLooping() {
		state = learner.trouble()
	}
	return pending("%s %s; scaling.joinTimeout gives it until %s", learner.name(), state, clock(s.joinDeadline(learner)))
}

// compareHashes is open once it has a result, which is then in the journal.
func (s *pass) compareHashes() verdict {
	voters := s.voters.healthy()
	if len(voters) < 2 {
		return open
	}
	if s.seen.Hashes == nil {
		s.decision.HashTargets = nil
		for _, m := range voters {
			s.decision.HashTargets = append(s.decision.HashTargets, m.ClientURL)
		}
		return pending("comparing the members' hashes")
	}

	hashOf := func(m *member) Hash { return s.seen.Hashes[m.ClientURL] }
	reference := hashOf(voters[0])
	agreeing := map[uint32]int{}
	for _, m := range voters {
		hash, given := s.seen.Hashes[m.ClientURL]
		if !given || hash.Revision != reference.Revision || hash.Compaction != reference.Compaction {
			return closed(v1.ReasonMemberLagging, "%s gave no hash at the others' revision and compaction; asking again", m.name())
		}
		agreeing[hash.Sum]++
	}

	s.journal.Divergence = nil
	if len(agreeing) > 1 {
		divergence := &v1.Divergence{Revision: reference.Revision, Voters: int32(len(voters)), RequestedAt: s.plan.attempt.RequestedAt}
		for _, m := range voters.without(func(m *member) bool { return agreeing[hashOf(m).Sum] >= quorum(len(voters)) }) {
			divergence.Suspects = append(divergence.Suspects, m.ID)
		}
		s.journal.Divergence = divergence
	}
	return open
}

// recheckDivergence compares again when a suspect has gone, when more voters can be heard, or
// when a person asks.
func (s *pass) recheckDivergence() {
	divergence := s.journal.Divergence
	switch {
	case divergence == nil || !s.quorate:
	case len(s.voters) == 1 || s.voters.first(s.isSuspect) == nil:
		s.journal.Divergence = nil
	case len(s.voters.where(s.isSuspect).healthy()) < len(s.voters.where(s.isSuspect)):
		// Agreement without a suspect would clear its name unheard.
	case len(s.voters.where(s.isSuspect)) < len(divergence.Suspects), len(s.voters.healthy()) > int(divergence.Voters),
		s.plan.requestedSince(divergence.RequestedAt):
		s.compareHashes()
	}
}

func (s *pass) isSuspect(m *member) bool {
	return s.journal.Divergence != nil && slices.Contains(s.journal.Divergence.Suspects, m.ID)
}

func (s *pass) diverged() verdict {
	suspects := s.voters.where(s.isSuspect)
	names := suspects.describe(", ", func(m *member) string { return m.name() + " (" + m.ID + ")" })
	if divergence := s.journal.Divergence; len(divergence.Suspects) >= int(divergence.Voters) {
		return closed(v1.ReasonDataDiverged, "the data of %s differs at revision %d, with no majority; find the right copy, and list the others in replacement.members",
			names, s.journal.Divergence.Revision)
	}
	return closed(v1.ReasonDataDiverged, "the data of %s differs from the majority's at revision %d; list the ID in replacement.members",
		names, s.journal.Divergence.Revision)
}
