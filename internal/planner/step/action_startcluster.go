package step

import (
	"time"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/planner/gate"
	"github.com/etcdplan/etcdplan/internal/planner/journal"
	"github.com/etcdplan/etcdplan/internal/planner/state"
)

// startCluster starts every member of a stopped cluster, each with its old ID and data.
type startCluster struct{}

// StartCluster returns the step that starts every member.
func StartCluster() Step {
	return Step{Intent: Start, Action: startCluster{}, Phase: v1.PhaseReconfiguring, Summary: "start every member as it was"}
}

func (startCluster) Name() v1.Action { return v1.ActionRestart }

func (startCluster) Disruption() Disruption { return AffectsAllMembers }

func (startCluster) Impact(_ *state.State, _ Step, shown v1.Step) v1.Step {
	shown.Tolerates = -1
	return shown
}

// Quorum is open, because a stopped cluster has no quorum to lose.
func (startCluster) Quorum(*state.State, Step, Votes) gate.Result { return gate.Open() }

// Endpoints is open, because a stopped cluster serves no client.
func (startCluster) Endpoints(*state.State, Step, time.Duration) gate.Result { return gate.Open() }

func (startCluster) Start(w *journal.Writer, _ Step) gate.Result {
	w.Journal.Stopped, w.Journal.Probation = false, nil
	return gate.Open()
}

// Poll also ends the step after rollout.memberTimeout, so that a member which stays down can be repaired.
func (startCluster) Poll(w *journal.Writer, _ InProgress) Progress {
	switch {
	case w.Plan.Stopped:
		return cancelled("the plan has changed")
	case (w.HasQuorum && w.Voters.AllHealthy()) || w.StepOverdue():
		return done()
	default:
		return running()
	}
}
