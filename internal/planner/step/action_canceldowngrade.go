package step

import (
	"time"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/planner/gate"
	"github.com/etcdplan/etcdplan/internal/planner/journal"
	"github.com/etcdplan/etcdplan/internal/planner/state"
)

// cancelDowngrade ends a downgrade that etcd has enabled.
type cancelDowngrade struct{}

// CancelDowngrade returns the step that cancels a downgrade. why completes its summary.
func CancelDowngrade(phase v1.Phase, why string) Step {
	return Step{Intent: Undo, Action: cancelDowngrade{}, Phase: phase, Summary: "cancel the downgrade, " + why}
}

func (cancelDowngrade) Name() v1.Action { return v1.ActionCancelDowngrade }

func (cancelDowngrade) Disruption() Disruption { return KeepsMembers }

func (cancelDowngrade) Impact(_ *state.State, _ Step, shown v1.Step) v1.Step { return shown }

// Quorum is open, because the call changes no vote.
func (cancelDowngrade) Quorum(*state.State, Step, Votes) gate.Result { return gate.Open() }

// Endpoints is open, because the call stops nothing.
func (cancelDowngrade) Endpoints(*state.State, Step, time.Duration) gate.Result { return gate.Open() }

func (a cancelDowngrade) Start(w *journal.Writer, st Step) gate.Result { return a.Call(w, st) }

func (cancelDowngrade) Call(w *journal.Writer, st Step) gate.Result {
	return send(w, st, callVia(w.State), cluster.Call{})
}

func (cancelDowngrade) Poll(w *journal.Writer, _ InProgress) Progress {
	return doneIf(w.HasQuorum && !w.Path.Downgrading())
}
