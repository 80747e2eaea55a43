package step

import (
	"fmt"
	"time"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/planner/gate"
	"github.com/etcdplan/etcdplan/internal/planner/journal"
	"github.com/etcdplan/etcdplan/internal/planner/state"
)

// moveLeader transfers leadership before the leader is stopped, so that the cluster needs no election.
type moveLeader struct{}

func moveLeaderBefore(st Step, to *state.Member) Step {
	return Step{Intent: st.Intent, Action: moveLeader{}, Phase: st.Phase, Member: to,
		Summary: fmt.Sprintf("move leadership from %s to %s", st.Member, to)}
}

// transferee returns the voter to move leadership to before a step, or nil. It prefers a voter that
// will not have to hand leadership over again.
func transferee(s *state.State, st Step) *state.Member {
	return s.Voters.Except(st.Member).Healthy().Best(
		func(m *state.Member) bool { return !s.HasDiverged(m) },
		s.IsSteady,
		s.IsStaying,
		func(m *state.Member) bool { return m.Runs(st.Config) },
	)
}

func (moveLeader) Name() v1.Action { return v1.ActionMoveLeader }

func (moveLeader) Disruption() Disruption { return OnlyPrepares }

func (moveLeader) Impact(_ *state.State, _ Step, shown v1.Step) v1.Step { return shown }

// Quorum is open, because the step that this one prepares has passed the gate.
func (moveLeader) Quorum(*state.State, Step, Votes) gate.Result { return gate.Open() }

// Endpoints is open, because the step that this one prepares has passed the gate.
func (moveLeader) Endpoints(*state.State, Step, time.Duration) gate.Result { return gate.Open() }

func (a moveLeader) Start(w *journal.Writer, st Step) gate.Result { return a.Call(w, st) }

// Call goes to the leader, because only the leader can transfer leadership.
func (moveLeader) Call(w *journal.Writer, st Step) gate.Result {
	return send(w, st, w.Leader, cluster.Call{})
}

func (moveLeader) Poll(w *journal.Writer, in InProgress) Progress {
	return doneIf(in.Member != nil && in.Member == w.Leader)
}
