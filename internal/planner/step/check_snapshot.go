package step

import (
	"time"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/planner/gate"
	"github.com/etcdplan/etcdplan/internal/planner/state"
)

// maxSnapshotAge is how old a snapshot may be when its version change begins.
const maxSnapshotAge = time.Hour

// snapshotTaken is the Snapshot gate. It is pending if a snapshot is needed, and can be taken now.
func snapshotTaken(s *state.State, st Step) gate.Result {
	if !needsSnapshot(s, st) {
		return gate.Open()
	}
	if backoff := s.Backoff(v1.ActionSnapshot); !backoff.IsOpen() {
		return backoff
	}
	if snapshotSource(s) == nil {
		return gate.Closed(v1.ReasonSnapshotFailed, "no healthy member can save a snapshot; fix the errors that the EtcdMembers report")
	}
	return gate.Pending("etcdplan must first save and verify a snapshot")
}

// needsSnapshot reports whether the step changes the version, and the journal has no snapshot for that change.
func needsSnapshot(s *state.State, st Step) bool {
	taken := s.Journal.Snapshot
	switch {
	case !st.Intent.Has(v1.GateSnapshot):
		return false
	case st.Action.Disruption() == RemovesMember:
		return removalEndsUpgrade(s, st.Member) && taken == nil && snapshotSource(s) != nil && s.Voters.AllHealthy()
	case !st.changesVersion():
		return false
	case taken == nil || taken.Before != st.Config.Version:
		return true
	default:
		return !s.RolloutUnderWay() && s.Elapsed(&taken.TakenAt, maxSnapshotAge)
	}
}

// removalEndsUpgrade reports whether a member's removal is an upgrade's point of no return. If the
// upgrade's snapshot was discarded, no later restart would take a new one.
func removalEndsUpgrade(s *state.State, m *state.Member) bool {
	next := s.Path.Next()
	return next != nil && s.IsLastOnOldMinor(m) && state.MinorOf(next) > state.MinorOf(s.Journal.Baseline)
}

// snapshotSource returns the member to take a snapshot of, or nil. It prefers a follower, to spare
// the leader's disk, and a member that is restarted late.
func snapshotSource(s *state.State) *state.Member {
	return s.GoodVoters().Where(func(m *state.Member) bool { return s.CanRestart(m).IsOpen() }).Reversed().Best(
		func(m *state.Member) bool { return !s.FailedOn(v1.ActionSnapshot, m.Host) },
		s.IsSteady,
		s.IsStaying,
		s.IsFollower,
	)
}
