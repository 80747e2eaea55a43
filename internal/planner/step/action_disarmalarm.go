package step

import (
	"time"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/planner/gate"
	"github.com/etcdplan/etcdplan/internal/planner/journal"
	"github.com/etcdplan/etcdplan/internal/planner/state"
)

// disarmAlarm disarms the alarms whose cause is gone.
type disarmAlarm struct{}

// DisarmAlarm returns the step that disarms the resolved alarms.
func DisarmAlarm() Step {
	return Step{Intent: Undo, Action: disarmAlarm{}, Phase: v1.PhaseReconfiguring, Summary: "disarm the alarm, whose cause is gone"}
}

func (disarmAlarm) Name() v1.Action { return v1.ActionDisarmAlarm }

func (disarmAlarm) Disruption() Disruption { return KeepsMembers }

func (disarmAlarm) Impact(_ *state.State, _ Step, shown v1.Step) v1.Step { return shown }

// Quorum is open, because the call changes no vote.
func (disarmAlarm) Quorum(*state.State, Step, Votes) gate.Result { return gate.Open() }

// Endpoints is open, because the call stops nothing.
func (disarmAlarm) Endpoints(*state.State, Step, time.Duration) gate.Result { return gate.Open() }

func (a disarmAlarm) Start(w *journal.Writer, st Step) gate.Result {
	if w.CureMadeRoom() {
		w.Journal.Cure.Disarmed = true
	}
	return a.Call(w, st)
}

func (disarmAlarm) Call(w *journal.Writer, st Step) gate.Result {
	return send(w, st, callVia(w.State), cluster.Call{Alarms: w.ResolvedAlarms()})
}

func (disarmAlarm) Poll(w *journal.Writer, _ InProgress) Progress {
	return doneIf(w.HasQuorum && len(w.ResolvedAlarms()) == 0)
}
