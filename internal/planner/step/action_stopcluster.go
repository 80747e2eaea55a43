package step

import (
	"time"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/planner/gate"
	"github.com/etcdplan/etcdplan/internal/planner/journal"
	"github.com/etcdplan/etcdplan/internal/planner/state"
)

// stopCluster stops every member in pods, and keeps the volumes. The runners follow a setting in
// their EtcdMembers and get no instruction, so nothing can arrive late, and the step can be cancelled at once.
type stopCluster struct{}

// StopCluster returns the step that stops every member.
func StopCluster() Step {
	return Step{Intent: Stop, Action: stopCluster{}, Phase: v1.PhaseStopped, Summary: "stop every member, and keep the volumes"}
}

func (stopCluster) Name() v1.Action { return v1.ActionStopMember }

func (stopCluster) Disruption() Disruption { return AffectsAllMembers }

func (stopCluster) Impact(_ *state.State, _ Step, shown v1.Step) v1.Step {
	shown.Tolerates = -1
	return shown
}

// Quorum is open, because a person has asked for the outage.
func (stopCluster) Quorum(*state.State, Step, Votes) gate.Result { return gate.Open() }

// Endpoints is open, because a person has asked for the outage.
func (stopCluster) Endpoints(*state.State, Step, time.Duration) gate.Result { return gate.Open() }

func (stopCluster) Start(w *journal.Writer, _ Step) gate.Result {
	w.Journal.Stopped, w.Journal.Probation = true, nil
	return gate.Open()
}

func (stopCluster) Poll(w *journal.Writer, _ InProgress) Progress {
	if !w.Plan.Stopped {
		return cancelled("the plan has changed")
	}
	if stopped := w.AllStopped(); !stopped.IsOpen() {
		return waiting(stopped)
	}
	return done()
}
