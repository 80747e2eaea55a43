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

// compact deletes the history before a revision. The current value of each key stays.
type compact struct{ revision int64 }

// Compact returns the step that compacts to a revision, to cure NOSPACE.
func Compact(revision int64) Step {
	return Step{Intent: DropHistory, Action: compact{revision}, Phase: v1.PhaseDefragmenting,
		Summary: fmt.Sprintf("compact the history before revision %d, to cure NOSPACE", revision)}
}

func (compact) Name() v1.Action { return v1.ActionCompact }

func (compact) Disruption() Disruption { return KeepsMembers }

func (compact) Impact(_ *state.State, _ Step, shown v1.Step) v1.Step { return shown }

// Quorum is open, because the call changes no vote.
func (compact) Quorum(*state.State, Step, Votes) gate.Result { return gate.Open() }

// Endpoints is open, because the call stops nothing.
func (compact) Endpoints(*state.State, Step, time.Duration) gate.Result { return gate.Open() }

func (a compact) Start(w *journal.Writer, st Step) gate.Result {
	w.RecordCompaction(a.revision)
	return a.Call(w, st)
}

// Call goes to each voter that is still compacting, because only that voter can tell when it has finished.
func (a compact) Call(w *journal.Writer, st Step) gate.Result {
	call := cluster.Call{Revision: a.revision}
	for _, m := range w.StillCompacting() {
		call.Await = append(call.Await, m.ClientURL)
	}
	return send(w, st, callVia(w.State), call)
}

func (compact) Poll(w *journal.Writer, _ InProgress) Progress {
	return doneIf(len(w.Voters.Healthy()) > 0 && len(w.StillCompacting()) == 0)
}
