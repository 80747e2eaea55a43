package step

import (
	"fmt"
	"slices"
	"time"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/planner/gate"
	"github.com/etcdplan/etcdplan/internal/planner/journal"
	"github.com/etcdplan/etcdplan/internal/planner/state"
)

// promotionSettles is how long a new voter may take to learn of its own promotion.
const promotionSettles = 5 * time.Second

// promote makes a learner a voter.
type promote struct{}

// Promote returns the step that promotes a learner.
func Promote(s *state.State, learner *state.Member) Step {
	return Step{Intent: FinishJoin, Action: promote{}, Phase: s.JoinPhase(), Member: learner, Summary: fmt.Sprintf("promote %s to a voting member", learner)}
}

func (promote) Name() v1.Action { return v1.ActionPromote }

func (promote) Disruption() Disruption { return KeepsMembers }

func (promote) Impact(s *state.State, _ Step, shown v1.Step) v1.Step {
	shown.Voters++
	shown.Tolerates = min(shown.Tolerates, int32(state.SpareVotes(len(s.Voters.Healthy())+1, int(shown.Voters))))
	return shown
}

// Quorum needs only today's quorum, because the Sync gate has seen the learner answer.
func (promote) Quorum(s *state.State, _ Step, votes Votes) gate.Result {
	if votes.Healthy < state.Quorum(votes.Voters) {
		return s.QuorumAtRisk("adding a member needs %d healthy voting members, and the cluster has %d", votersToGrow(votes), votes.Healthy)
	}
	return gate.Open()
}

// Endpoints is open, because a promotion stops nothing.
func (promote) Endpoints(*state.State, Step, time.Duration) gate.Result { return gate.Open() }

func (a promote) Start(w *journal.Writer, st Step) gate.Result {
	if c := w.Journal.Comparison; c != nil && w.Leader != nil && slices.Contains(c.Members, w.Leader.ID) {
		// The learner's data is a copy of the leader's, so it counts as compared.
		c.Members = append(c.Members, st.Member.ID)
	}
	return a.Call(w, st)
}

func (promote) Call(w *journal.Writer, st Step) gate.Result {
	return send(w, st, callVia(w.State), cluster.Call{})
}

func (promote) Poll(w *journal.Writer, in InProgress) Progress {
	switch m := in.Member; {
	case m == nil || m.Learner:
		return doneIf(false)
	case m.Healthy() || w.Elapsed(&in.StartedAt, promotionSettles):
		w.ClearBackoff(v1.ActionAddLearner)
		return done()
	default:
		return running()
	}
}
