package step

import (
	"slices"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/planner/gate"
	"github.com/etcdplan/etcdplan/internal/planner/state"
)

// Intent is the reason for a step, and one row of the gate table. A check never asks which intent called it.
type Intent struct {
	name string
	// actions are the actions that this row was written for. The gates are closed to any other action.
	actions []v1.Action
	// checks has the check for each gate that applies, and skips lists the other gates. A gate that
	// is in neither is closed.
	checks checks
	skips  []v1.Gate

	// drain says who drains the step's node first. Nil means nobody.
	drain func(*state.State, Step) drainer
	// endsRestoreHold means that the step ends the hold on rollouts that follows a restore.
	endsRestoreHold bool
	// unhurried means that the step is only upkeep.
	unhurried bool
	// cancelsUnconfirmedCall, if set, says why the step may cancel a call that no quorum can confirm.
	cancelsUnconfirmedCall string
}

// Check is one gate's judgement of one step. It only reads, and returns any work that it needs in its result.
type Check func(*state.State, Step) gate.Result

type checks map[v1.Gate]Check

// gateOrder is the order in which gates are checked and shown. Sync is late, because it reads the whole database.
var gateOrder = []v1.Gate{
	v1.GateHosts, v1.GateQuorum, v1.GateRevision, v1.GateEndpoints, v1.GateVersion,
	v1.GateImage, v1.GateAlarms, v1.GateWindow, v1.GateSync, v1.GateSnapshot,
}

func (i *Intent) String() string { return i.name }

// Has reports whether the intent checks a gate.
func (i *Intent) Has(name v1.Gate) bool { return i.checks[name] != nil }

// CancelsUnconfirmedCall says why the intent's steps may cancel a call to etcd that no quorum can
// confirm. It returns "" if they may not.
func (i *Intent) CancelsUnconfirmedCall() string { return i.cancelsUnconfirmedCall }

// Evaluate checks each gate of the step's intent. It returns the gates' statuses, and the most
// severe result, with everything that the checks need.
func (st Step) Evaluate(s *state.State) ([]v1.GateStatus, gate.Result) {
	if st.Intent != AtRest && !st.isComplete() {
		return nil, gate.Closed(v1.ReasonHalted, "the step to %s is incomplete, which is a bug in etcdplan; report it", st.Summary)
	}
	var statuses []v1.GateStatus
	worst := gate.Open()
	for _, name := range gateOrder {
		if slices.Contains(st.Intent.skips, name) || (name == v1.GateWindow && len(s.Plan.Windows) == 0) {
			continue
		}
		st.earlierGateClosed = !worst.IsOpen()
		result := st.check(s, name)
		statuses = append(statuses, v1.GateStatus{Name: name, Open: result.IsOpen(), Reason: result.Reason, Message: result.Message})
		// A snapshot that is only missing blocks nothing, because taking it is the next step.
		if name != v1.GateSnapshot || !result.IsPending() {
			worst = gate.MostSevere(worst, result)
		}
	}
	return statuses, worst
}

func (st Step) check(s *state.State, name v1.Gate) gate.Result {
	if !st.Intent.Has(name) {
		return gate.Closed(v1.ReasonHalted, "%s has no rule for the gate %s, which is a bug in etcdplan; report it", st.Intent, name)
	}
	return st.Intent.checks[name](s, st)
}

// isComplete reports whether the step has every part that the checks rely on.
func (st Step) isComplete() bool {
	if st.Intent == nil || st.Action == nil || st.Action.Disruption() == 0 {
		return false
	}
	name := st.Action.Name()
	canBePolled := ActionOf(&v1.Claim{Step: v1.Step{Action: name}}) != nil
	// Without its member, the Quorum gate would count the vote that the step takes away.
	lacksMember := st.stopsMember() && st.Member == nil
	return canBePolled && !lacksMember && slices.Contains(st.Intent.actions, name)
}

// all runs every check, and returns the most severe result.
func all(checks ...Check) Check {
	return func(s *state.State, st Step) gate.Result {
		worst := gate.Open()
		for _, check := range checks {
			worst = gate.MostSevere(worst, check(s, st))
		}
		return worst
	}
}

// inOrder runs the checks until one is not open, and returns that result.
func inOrder(checks ...Check) Check {
	return func(s *state.State, st Step) gate.Result {
		result := gate.Open()
		for i := 0; i < len(checks) && result.IsOpen(); i++ {
			result = gate.MostSevere(result, checks[i](s, st))
		}
		return result
	}
}
