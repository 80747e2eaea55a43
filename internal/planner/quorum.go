package planner

import (
	"fmt"
	"slices"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
)

// quorumGate counts only voters, and only those that answered for themselves: etcd's own
// check takes a hung peer for a connected one.
func (s *pass) quorumGate(mv *move) verdict {
	if !s.quorate {
		return s.quorumLost()
	}
	if v := gravest(s.rewound(), s.enoughVotes(mv, (*member).healthy)); !v.isOpen() || s.voters.healthy().all(s.isSteady) {
		return v
	}
	if mv.kind == resting && s.voters.first(s.isFlapping) != nil || s.needsSteadyVoters(mv) && !s.enoughVotes(mv, s.steadyFor(mv)).isOpen() {
		return s.awaitSteadiness()
	}
	return open
}

// needsSteadyVoters is true of a planned change, and of any step that takes away a vote that the
// cluster has at least some of the time.
func (s *pass) needsSteadyVoters(mv *move) bool {
	stops := mv.action == v1.ActionRestart || mv.action == v1.ActionRemoveMember
	return mv.kind.planned() || stops && (mv.member.healthy() || s.isFlapping(mv.member) && !s.unhealthyFor(mv.member, shortestFlapWindow))
}

// enoughVotes judges a step by the voters that count.
func (s *pass) enoughVotes(mv *move, counts func(*member) bool) verdict {
	voters, healthy := len(s.voters), len(s.voters.where(counts))
	others := len(s.voters.except(mv.member).where(counts))
	careful := s.plan.Strategy != v1.StrategyUnsafe

	switch {
	case mv.kind == resting && healthy < voters:
		return s.atRisk("%d of %d voters are healthy", healthy, voters)
	case mv.kind == securing && healthy < voters:
		return s.atRisk("%s can found a new cluster from an empty data directory, and its restart needs every member healthy", mv.member.name())
	case mv.kind == rollingForward && careful && mv.changesVersion() && healthy < voters:
		return s.atRisk("a version change needs every member healthy")
	}

	switch mv.action {
	case v1.ActionAddLearner, v1.ActionPromote:
		// The new voter is counted on only once it has answered as a learner.
		if mv.action == v1.ActionAddLearner && healthy < min(voters, quorum(voters+1)) || healthy < quorum(voters) {
			return s.atRisk("adding a member needs %d healthy voters, not %d", min(voters, quorum(voters+1)), healthy)
		}
		if mv.action == v1.ActionAddLearner && healthy < voters && s.members.on(mv.host) == nil && !s.addsBesideADeadVoter() {
			return s.atRisk("etcd %s adds no member while one is down", s.leader.version())
		}
		if mv.kind == growing && careful && voters >= 3 && spare(healthy, voters) < 1 {
			return s.atRisk("a planned change needs a spare vote, and %d of %d voters are healthy", healthy, voters)
		}
	case v1.ActionRemoveMember:
		if mv.member.Learner {
			return open
		}
		if others < quorum(voters-1) {
			return s.atRisk("removing %s leaves %s, and a quorum needs %d", mv.member.name(), count(others, "healthy voter"), quorum(voters-1))
		}
		if mv.kind == shrinking && careful && mv.member.healthy() && spare(healthy, voters) < 1 {
			return s.atRisk("a planned change needs a spare vote, and %d of %d voters are healthy", healthy, voters)
		}
		if mv.kind == shrinking && careful && mv.member.healthy() && others < voters-1 && (mv.member.Temporary || others < s.plan.Members) {
			return s.atRisk("%s stays until the members that carry on are healthy", mv.member.name())
		}
	case v1.ActionRestartAPIServer:
		if s.voters.healthy().first(func(m *member) bool { return slices.Contains(mv.endpoints, m.ClientURL) }) == nil {
			return s.atRisk("the API server on %s would be left with no healthy member", mv.host.Name)
		}
	case v1.ActionRestart, v1.ActionEnableDowngrade:
		if mv.member != nil && !counts(mv.member) {
			return s.atRisk("only a healthy member is restarted")
		}
		if careful && spare(healthy, voters) < 1 {
			return s.atRisk("a restart leaves %s, and a quorum needs %d", count(healthy-1, "healthy voter"), quorum(voters))
		}
	}
	return open
}

// addsBesideADeadVoter is false under a leader from before 3.5.30 or 3.6.11, which judges the call.
func (s *pass) addsBesideADeadVoter() bool {
	if s.leader == nil {
		return true
	}
	v := s.leader.version()
	return v.Patch >= map[int]int{5: 30, 6: 11}[v.Minor]
}

func (s *pass) quorumLost() verdict {
	if hidden := s.quorumIsHidden(); !hidden.isOpen() {
		return hidden
	}
	silent := s.voters.without(func(m *member) bool { return m.answer != nil && !m.dataLost })
	cause := silent.troubles()
	if cause == "" {
		cause = "no member can confirm one"
	}
	return closed(v1.ReasonQuorumLost, "there is no quorum: %s. Nothing is removed or recreated; bring back a majority, or restore a snapshot", cause)
}

func (s *pass) atRisk(format string, args ...any) verdict {
	need := fmt.Sprintf(format, args...)
	switch down := s.voters.without((*member).healthy); {
	case len(down) == 0 && len(s.learners) > 0 && s.plan.Members >= 3 && !s.membershipIsTheirs():
		return closed(v1.ReasonQuorumAtRisk, "%s; the next voter waits for %s, which is promoted, or removed at %s",
			need, s.learners[0].name(), clock(s.joinDeadline(s.learners[0])))
	case len(down) == 0:
		return closed(v1.ReasonQuorumAtRisk, "%s; this takes at least 3 members, or strategy: Unsafe", need)
	case down.all(s.onProbation):
		return s.soaking()
	default:
		return closed(v1.ReasonQuorumAtRisk, "%s: %s. %s", down.troubles(), need, s.outlook(down[0]))
	}
}

// outlook says how an unhealthy member's story can end.
func (s *pass) outlook(m *member) string {
	switch {
	case m.refuses && s.seen.Answers[m.ClientURL].Denied != "":
		return "A refused user is never grounds for replacement"
	case s.lacksTrust(m):
		return fmt.Sprintf("Mend the certificates of %s; a TLS failure is never grounds for replacement", m.name())
	case len(s.voters.healthy()) < quorum(len(s.voters)-1):
		return "Too few are sound to replace any; restart nothing, and save a snapshot now, while etcd still serves"
	case s.membershipIsTheirs():
		return fmt.Sprintf("Bring %s back, or have the controller of its membership replace it", m.name())
	case !s.isStaying(m):
		return fmt.Sprintf("Unless %s returns, it is removed first", m.name())
	case m.dataLost && m.DataLostSince != nil && s.plan.Policy != v1.ReplaceManual:
		return fmt.Sprintf("If its disk has yet to mount, mount it; otherwise %s is replaced at %s", m.name(), clock(m.DataLostSince.Add(s.diskWait())))
	case m.dataLost || m.foreign || s.isSuspect(m):
		return fmt.Sprintf("List %s in replacement.members to replace %s", m.ID, m.name())
	case s.isTimed(m) && s.isFlapping(m) && m.Lapse.Failures >= flapsReplacedFrom && m.Lapse.Since != nil:
		return fmt.Sprintf("Mend %s, or it is replaced if it still fails at %s", m.name(), clock(m.Lapse.Since.Add(s.plan.UnhealthyFor)))
	case s.isTimed(m) && m.UnhealthySince != nil:
		return fmt.Sprintf("Bring %s back, or it is replaced at %s", m.name(), clock(m.UnhealthySince.Add(s.plan.UnhealthyFor)))
	case m.healthy():
		return fmt.Sprintf("Mend %s, or list %s in replacement.members", m.name(), m.ID)
	default:
		return fmt.Sprintf("Bring %s back, or list %s in replacement.members", m.name(), m.ID)
	}
}
