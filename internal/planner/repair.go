package planner

import (
	"fmt"
	"slices"
	"time"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
)

// deadAfter keeps one missed probe from turning an add-first replacement into a removal.
const deadAfter = 5 * time.Second

// whyReplace completes "remove m, ...". It is empty for a member that stays.
func (s *pass) whyReplace(m *member) string {
	switch {
	case s.membershipIsTheirs():
		return ""
	case s.isListed(m.ID):
		return "which is listed for replacement"
	case m.Temporary && !m.foreign && !s.isSuspect(m):
		return "which is temporary"
	case m.foreign || s.isSuspect(m) || s.plan.Policy == v1.ReplaceManual:
		return ""
	case m.dataLost && (m.Learner || s.elapsed(m.DataLostSince, s.diskWait())):
		return "whose data is gone"
	case m.host != nil && m.host.Leaving:
		return "whose host is leaving"
	case s.isTimed(m) && s.unhealthyFor(m, s.plan.UnhealthyFor):
		return fmt.Sprintf("which has been unhealthy for %s", s.plan.UnhealthyFor)
	case s.isTimed(m) && s.flapsFor(m, s.plan.UnhealthyFor):
		return fmt.Sprintf("which has kept failing for %s", s.plan.UnhealthyFor)
	default:
		return ""
	}
}

// isTimed includes, under OnDelete, a member that has no host. That may only be an address
// which we have failed to match, so it gets the whole of unhealthyFor.
func (s *pass) isTimed(m *member) bool {
	return s.plan.Policy == v1.ReplaceAutomatic || s.plan.Policy == v1.ReplaceOnDelete && m.host == nil
}

func (s *pass) isListed(id string) bool { return slices.Contains(s.plan.listed, id) }

func (s *pass) isStaying(m *member) bool { return s.whyReplace(m) == "" }

// hasFailed members are removed before their successor is added: etcd refuses to add to a
// cluster without a spare vote, and a learner must not copy bad data.
func (s *pass) hasFailed(m *member) bool {
	return m.dataLost || m.foreign || s.hasBadData(m) ||
		m.refuses && s.isListed(m.ID) ||
		s.unhealthyFor(m, min(deadAfter, s.plan.UnhealthyFor)) && !s.servesAnAPIServer(m) ||
		s.flapsFor(m, min(shortestFlapWindow, s.plan.UnhealthyFor)) && (m.Exits > 1 || !s.servesAnAPIServer(m))
}

// servesAnAPIServer is proof of life for a member that only we cannot reach.
func (s *pass) servesAnAPIServer(m *member) bool {
	return slices.ContainsFunc(s.seen.Hosts, func(host Host) bool { return s.dependsOn(&host, m) && !host.apiServerDown() })
}

func (s *pass) failedMemberMoves() []*move {
	var moves []*move
	for _, m := range s.voters.without(s.isStaying).where(s.hasFailed) {
		moves = append(moves, s.failedRemoval(m))
	}
	return moves
}

// failedRemoval tells a member that is down from one that still serves, with bad data.
func (s *pass) failedRemoval(m *member) *move {
	if m.healthy() && s.hasBadData(m) {
		return removal(removingUnsound, v1.PhaseReplacing, m, s.whyReplace(m))
	}
	return removal(removingFailed, v1.PhaseReplacing, m, s.whyReplace(m))
}

// refillMove brings the cluster back to the size that it has had. Neither a rollout that began
// under Unsafe nor the cure of NOSPACE can end without a spare vote, and both hold planned
// growth back, so then that size is at least three.
func (s *pass) refillMove() *move {
	size := int(s.journal.Size)
	if s.plan.Strategy != v1.StrategyUnsafe && (s.rolloutUnderWay() || s.quotaCures()) {
		size = max(size, 3)
	}
	if len(s.learners) > 0 || len(s.voters) >= min(size, s.plan.Members) {
		return nil
	}
	switch host := s.freeHost(); {
	case host != nil || !s.seen.CanDrain || !s.route.downgrading():
		return s.addition(refilling, s.joinPhase(), host)
	case s.tooFewToRestart():
		return cancelDowngrade(s.joinPhase(), "since kubeadm could not join a node during one")
	default:
		// Asking for a node is of no use until the downgrade is over.
		return nil
	}
}

// tooFewToRestart reports whether only another voter would make a spare vote.
func (s *pass) tooFewToRestart() bool {
	return s.plan.Strategy != v1.StrategyUnsafe && len(s.voters) < 3
}

// mendingMoves restart members that a configuration has brought down. That costs no vote,
// so it needs no quorum, and may be what restores one.
func (s *pass) mendingMoves() []*move {
	var moves []*move
	for _, m := range s.members.where(s.mayVote) {
		if m.answer != nil || m.foreign || m.config == nil || m.dataLost || s.lacksTrust(m) {
			continue
		}
		if s.mayBeVoting(m) {
			continue
		}
		// Whoever changed it is waiting for it, and kubeadm answers a failure by rolling data back.
		if manifest := m.host.Status.Manifest; manifest != nil && manifest.Changing {
			continue
		}
		switch config := s.remedy(m); {
		case config == nil || m.runs(config):
		case s.atBaseline(config):
			moves = append(moves, restart(mending, v1.PhaseRollingBack, m, config, "roll %s back to %s", m.name(), describe(config)))
		default:
			moves = append(moves, restart(mending, v1.PhaseReconfiguring, m, config, "mend %s with %s", m.name(), describe(config)))
		}
	}
	return moves
}

// mayBeVoting is true of a silent member that runs, while the voters that answer have a quorum that
// they could not have by themselves. A member that is defragmenting votes, but gives no status.
func (s *pass) mayBeVoting(m *member) bool {
	return s.quorate && len(s.voters.answering()) < quorum(len(s.voters)) && m.host.Status.State == v1.StateRunning && !m.crashLooping()
}

// mayVote includes a learner whose promotion no quorum has been there to confirm.
func (s *pass) mayVote(m *member) bool {
	return !m.Learner || !s.quorate && m.host != nil && m.host.Status.Data == v1.DataPresent
}

// remedy is what a silent member should run instead, if anything. A member that is merely
// hung on a proven or wanted configuration is left alone.
func (s *pass) remedy(m *member) *v1.MemberConfig {
	target := s.route.target()
	switch {
	case s.isWanted(m.config) && !s.atBaseline(m.config):
		return nil
	case s.atBaseline(m.config):
		if m.crashLooping() && target != nil && s.journal.Failure == nil || s.awaitsTemplate(m) {
			// Only the flags and the template: a version change waits for a healthy cluster and a snapshot.
			return new(s.plan.Config(m.version()))
		}
		return nil
	case target == nil && !m.crashLooping():
		return nil
	case s.baselineCanRun() && m.dataMinor() <= minorOf(s.journal.Baseline):
		// Back to what is proven, unless it has missed a downgrade. From there the plan goes on through every gate.
		return s.journal.Baseline
	case target != nil && minorOf(target) == minorOf(m.config):
		return target
	case target != nil && m.crashLooping():
		return new(s.plan.Config(m.version()))
	default:
		return nil
	}
}

// clearHostMove stops a member that etcd no longer lists, as when its host was down at its removal.
func (s *pass) clearHostMove() *move {
	for i := range s.seen.Hosts {
		host := &s.seen.Hosts[i]
		id := host.Status.MemberID
		// A member that has really been removed cannot confirm a quorum.
		if answer := s.answerAt(host.ClientURL); answer != nil && answer.Quorate {
			continue
		}
		// Where someone else is adding a member, the runner's report may be about its predecessor.
		if listed := s.members.on(host); listed != nil && listed.Unplanned {
			continue
		}
		if s.quorate && host.RunnerUp && id != "" && host.Status.ClusterID == s.clusterID && s.members.byID(id) == nil {
			return &move{kind: clearingHost, action: v1.ActionStopMember, phase: v1.PhaseReplacing, host: host,
				summary: fmt.Sprintf("stop the removed member %s on %s, and set its data aside", id, host.Name)}
		}
	}
	return nil
}
