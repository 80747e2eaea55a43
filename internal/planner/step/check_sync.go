package step

import (
	"time"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/planner/gate"
	"github.com/etcdplan/etcdplan/internal/planner/state"
)

const (
	// A comparison allows a step that could destroy or spread data for freshComparison, and the
	// other steps of the same change for recentComparison.
	freshComparison, recentComparison = time.Minute, 10 * time.Minute
	// retryWithoutComparison is how long a call that etcd rejects for now is retried with no new comparison.
	retryWithoutComparison = 30 * time.Second
)

// dataInSync requires the other voters to be caught up, and all voters to hold the same data. It
// asks for a comparison only once the other gates are open, because that reads the whole database.
func dataInSync(s *state.State, st Step) gate.Result {
	if result, decided := knownDivergence(s, st); decided {
		return result
	}
	if m := s.Voters.Except(st.Member).Healthy().First(s.Lags); m != nil {
		return gate.Closed(v1.ReasonMemberLagging, "%s is over %d entries behind the leader; it must catch up, so check its disk and network", m, state.MaxLag)
	}
	switch {
	case st.Retry && !s.Elapsed(&s.Journal.Step.StartedAt, retryWithoutComparison):
		return gate.Open()
	case isCompared(s, st) && s.DifferingCompaction() == 0:
		return gate.Open()
	case st.earlierGateClosed || s.Plan.Suspend || snapshotTaken(s, st).IsClosed():
		return gate.Pending("etcdplan compares the members' data just before the step")
	default:
		return s.NeedComparison()
	}
}

// learnerInSync asks the learner itself, because etcd would promote a learner that caught up and then died.
func learnerInSync(s *state.State, st Step) gate.Result {
	if result, decided := knownDivergence(s, st); decided {
		return result
	}
	learner, report := st.Member, &st.Member.Host.Status
	// Until the runner has seen the learner serve, a pod that lost its volume would join again under the same ID.
	recorded := (!s.Observed.SchedulesMembers || report.Data == v1.DataPresent) && !report.Joining
	// On a quiet cluster, a learner that is cut off from its peers stays within MaxLag, but knows no leader.
	followsLeader := learner.Status != nil && s.Leader != nil && s.Leader.Status != nil && learner.Status.Leader == s.Leader.ID
	deadline := gate.Time(s.JoinDeadline(learner))
	switch {
	case recorded && followsLeader && !s.Lags(learner):
		return gate.Open()
	case learner.Status == nil && report.Waiting != "":
		return gate.Closed(v1.ReasonHostError, "%s %s; spec.scaling.joinTimeout gives it until %s", learner, learner.Problem(), deadline)
	case learner.CrashLooping() || learner.RejectsProbe:
		return gate.Pending("%s %s; spec.scaling.joinTimeout gives it until %s", learner, learner.Problem(), deadline)
	default:
		return gate.Pending("%s is catching up; spec.scaling.joinTimeout gives it until %s", learner, deadline)
	}
}

// knownDivergence decides the gate while a comparison is running, or has found that the data
// differs. In that case, only the removals that lead to a fix may go ahead.
func knownDivergence(s *state.State, st Step) (result gate.Result, decided bool) {
	switch {
	case s.Hashing != nil:
		return state.Comparing(), true
	case s.Journal.Divergence == nil:
		return gate.Result{}, false
	case st.Action.Disruption() == RemovesMember && (s.HasDiverged(st.Member) || holdsClaimWhileDown(s, st.Member)):
		return gate.Open(), true
	default:
		return s.DataDiverged(), true
	}
}

// holdsClaimWhileDown reports whether a member is down during its own step, so that it must be
// removed before any diverged member can be. The voters that agree must be a quorum without it.
func holdsClaimWhileDown(s *state.State, m *state.Member) bool {
	claim, agreeing := s.Journal.Step, s.Voters.Healthy().Without(s.HasDiverged)
	return claim != nil && m.Host != nil && claim.Host == m.Host.Name && !m.Healthy() && len(agreeing) >= state.Quorum(len(s.Voters)-1)
}

// isCompared reports whether the journal's comparison is recent enough for the step.
func isCompared(s *state.State, st Step) bool {
	switch c := s.CurrentComparison(); {
	case c == nil || c.Failure != "":
		return false
	case c.Alone && len(s.Voters) >= 3:
		// No data was read. Three voters can show which copy is right, and can be read with no pause for their clients.
		return false
	case needsFreshComparison(s, st):
		return !c.Outdated && !s.Elapsed(&c.At, freshComparison)
	default:
		return !s.Elapsed(&c.At, recentComparison)
	}
}

// needsFreshComparison selects the steps that destroy a copy of the data, save a copy for a
// rollback, make another copy the leader's, or pass the point of no return.
func needsFreshComparison(s *state.State, st Step) bool {
	if st.Action.Disruption() == RemovesMember || needsSnapshot(s, st) {
		return true
	}
	return st.Action.Disruption() == PausesMember && (st.Member == s.Leader || st.Describe(s).Irreversible)
}
