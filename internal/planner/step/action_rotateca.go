package step

import (
	"fmt"
	"time"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/planner/gate"
	"github.com/etcdplan/etcdplan/internal/planner/journal"
	"github.com/etcdplan/etcdplan/internal/planner/state"
)

// rotateCA has the voters' hosts replace their certificates, one at a time. It needs no instruction: each member
// trusts both CAs, so the step may end at any moment, and a later step goes on from there.
type rotateCA struct{ stage v1.CAStage }

// RotateCA returns the step that brings every voter to the stage Issue or Retire.
func RotateCA(stage v1.CAStage) Step {
	action := rotateCA{stage}
	return Step{Intent: Rotation, Action: action, Phase: v1.PhaseReconfiguring, Summary: action.description()}
}

func (a rotateCA) description() string {
	if a.stage == v1.CARetire {
		return "cut off clients that trust only the previous CA"
	}
	return "issue every certificate from the new CA"
}

func (rotateCA) Name() v1.Action { return v1.ActionRotateCA }

func (rotateCA) Disruption() Disruption { return KeepsMembers }

func (rotateCA) Impact(_ *state.State, _ Step, shown v1.Step) v1.Step { return shown }

func (rotateCA) Quorum(s *state.State, _ Step, votes Votes) gate.Result {
	if votes.Healthy < votes.Voters {
		return s.QuorumAtRisk("new certificates need every member to be healthy")
	}
	return gate.Open()
}

// Endpoints is open, because the step stops nothing.
func (rotateCA) Endpoints(*state.State, Step, time.Duration) gate.Result { return gate.Open() }

func (a rotateCA) Start(w *journal.Writer, _ Step) gate.Result {
	w.Journal.Step.CAStage = a.stage
	return gate.Open()
}

func (rotateCA) Poll(w *journal.Writer, in InProgress) Progress {
	next := w.NextToReach(in.CAStage)
	switch {
	case w.Rotation.To == "" || w.Plan.Released || (in.CAStage == v1.CARetire && !w.Plan.CutsOffPreviousCA):
		return cancelled("the plan has changed")
	case !w.HasQuorum || !w.Voters.AllHealthy() || len(w.Learners) > 0:
		// The claim must not hold a repair up.
		return cancelled("not every member is healthy")
	case next == nil:
		return done()
	case w.StepOverdue():
		w.BackOff(in.Action, next.String(), v1.ReasonWaitingForCA,
			fmt.Sprintf("could not %s within %s: %s", in.Summary, w.Plan.MemberTimeout, w.AwaitCAStage(next, in.CAStage).Message))
		return failed()
	case w.AwaitCAStage(next, in.CAStage).IsClosed():
		return waiting(w.AwaitCAStage(next, in.CAStage))
	default:
		return running()
	}
}
