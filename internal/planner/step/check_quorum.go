package step

import (
	"github.com/etcdplan/etcdplan/internal/planner/gate"
	"github.com/etcdplan/etcdplan/internal/planner/state"
)

// Votes are the votes that a step may count on. A voter counts only if it has answered for itself:
// etcd's own check takes a hung peer for a connected one.
type Votes struct {
	// Voters is the number of voters, and Healthy is how many of them count.
	Voters, Healthy int
	// Others is Healthy without the step's own member.
	Others int
	// Counts reports whether one voter counts.
	Counts state.Filter
}

// Spare returns how many more voters may fail, or -1 without a quorum.
func (v Votes) Spare() int { return state.SpareVotes(v.Healthy, v.Voters) }

// voteRule is an intent's own requirement on the votes.
type voteRule func(*state.State, Step, Votes) gate.Result

// quorum is the Quorum gate of one intent. It always includes the action's own rule.
type quorum struct {
	// first and then are asked before and after the action's rule. Either may be nil.
	first, then voteRule
	// planned counts only on steady voters, even if the step stops no member.
	planned bool
	// trustsSameConfig is for a rollback. If a configuration makes several members fail, the rollback
	// of one member must count on the others, or no member could ever be rolled back.
	trustsSameConfig bool
}

// check judges the step by the healthy voters. If one of them has failed recently, it judges the step again by the steady voters.
func (q quorum) check(s *state.State, st Step) gate.Result {
	if !s.HasQuorum {
		return s.QuorumLost()
	}
	result := gate.MostSevere(s.NoWritesMissing(), q.judge(s, st, (*state.Member).Healthy))
	if !result.IsOpen() || s.Voters.Healthy().All(s.IsSteady) {
		return result
	}
	needsSteadyVoters := q.planned || (st.stopsMember() && s.VotesAtTimes(st.Member))
	if needsSteadyVoters && !q.judge(s, st, q.steady(s, st)).IsOpen() {
		return s.AwaitSteadyVoters()
	}
	return gate.Open()
}

func (q quorum) judge(s *state.State, st Step, counts state.Filter) gate.Result {
	counted := s.Voters.Where(counts)
	votes := Votes{Voters: len(s.Voters), Healthy: len(counted), Others: len(counted.Except(st.Member)), Counts: counts}
	for _, rule := range []voteRule{q.first, st.Action.Quorum, q.then} {
		if rule == nil {
			continue
		}
		if result := rule(s, st, votes); !result.IsOpen() {
			return result
		}
	}
	return gate.Open()
}

// steady selects the voters that count after a recent failure. A flapping member counts for its own
// restart, if the new configuration may end its failures.
func (q quorum) steady(s *state.State, st Step) state.Filter {
	mayFix := st.Action.Disruption() == PausesMember && st.Config != nil && s.MayStopFlapping(st.Member, st.Config)
	return func(m *state.Member) bool {
		if mayFix && m.Healthy() && (m == st.Member || (q.trustsSameConfig && m.Runs(st.Member.Config))) {
			return true
		}
		return s.IsSteady(m)
	}
}

func allHealthyForNewVersion(s *state.State, st Step, votes Votes) gate.Result {
	if !s.Plan.Unsafe() && st.changesVersion() && votes.Healthy < votes.Voters {
		return s.QuorumAtRisk("a version change needs every member to be healthy")
	}
	return gate.Open()
}

func allHealthyToSecure(s *state.State, st Step, votes Votes) gate.Result {
	if votes.Healthy < votes.Voters {
		return s.QuorumAtRisk("%s could %s from an empty data directory, and the restart that prevents this needs every member to be healthy", st.Member, WhenEmpty(st.Member))
	}
	return gate.Open()
}

// toleratesAFailureIfItCan exempts one or two voters, which can never tolerate a failure.
func toleratesAFailureIfItCan(s *state.State, _ Step, votes Votes) gate.Result {
	if votes.Voters < 3 {
		return gate.Open()
	}
	return toleratesAFailure(s, votes)
}

func toleratesAFailure(s *state.State, votes Votes) gate.Result {
	if !s.Plan.Unsafe() && votes.Spare() < 1 {
		return s.QuorumAtRisk("with %d of %d voting members healthy, the cluster cannot tolerate a failure during a planned change", votes.Healthy, votes.Voters)
	}
	return gate.Open()
}

// remainingVotersHealthy keeps a healthy voter while the cluster would miss it.
func remainingVotersHealthy(s *state.State, st Step, votes Votes) gate.Result {
	if s.Plan.Unsafe() || !st.Member.Healthy() {
		return gate.Open()
	}
	if tolerates := toleratesAFailure(s, votes); !tolerates.IsOpen() {
		return tolerates
	}
	if votes.Others < votes.Voters-1 && (st.Member.Temporary || votes.Others < s.Plan.Members) {
		return s.QuorumAtRisk("%s is not removed until the remaining members are healthy", st.Member)
	}
	return gate.Open()
}

// The remaining checks are for a cluster at rest.

func hasQuorum(s *state.State, _ Step) gate.Result {
	if !s.HasQuorum {
		return s.QuorumLost()
	}
	return gate.Open()
}

func noWritesMissing(s *state.State, _ Step) gate.Result { return s.NoWritesMissing() }

func everyVoterHealthy(s *state.State, _ Step) gate.Result {
	if healthy := len(s.Voters.Healthy()); healthy < len(s.Voters) {
		return s.QuorumAtRisk("%d of %d voting members are healthy", healthy, len(s.Voters))
	}
	return gate.Open()
}

func noVoterFlaps(s *state.State, _ Step) gate.Result {
	if s.Voters.Healthy().Any(s.IsFlapping) {
		return s.AwaitSteadyVoters()
	}
	return gate.Open()
}
