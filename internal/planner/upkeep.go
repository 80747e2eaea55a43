package planner

import (
	"slices"
	"time"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/planner/gate"
	"github.com/etcdplan/etcdplan/internal/planner/state"
	"github.com/etcdplan/etcdplan/internal/planner/step"
)

// failureWarning is how long the warning about a failed defragmentation outlasts the time of the next attempt. That
// attempt may have to wait for a window, or may no longer be due.
const failureWarning = 7 * 24 * time.Hour

// splitUpkeep separates the steps that lead to the plan from the upkeep that may run while those steps wait. A
// planned defragmentation does not run in the middle of a change.
func splitUpkeep(steps []step.Step) (work, upkeep []step.Step) {
	for _, st := range steps {
		if st.Intent.Unhurried() {
			upkeep = append(upkeep, st)
		} else {
			work = append(work, st)
		}
	}
	if len(work) > 0 {
		upkeep = slices.DeleteFunc(upkeep, func(st step.Step) bool { return st.Intent == step.Upkeep })
	}
	return work, upkeep
}

// keepUp claims the first upkeep step whose gates are open. A step that waits stays out of the status, because
// clients' writes decide whether it is due, and because the plan is reached without it.
func (t *turn) keepUp(steps []step.Step) {
	before := *t
	st, open := t.firstOpen(steps)
	if open {
		t.claim(st)
		return
	}
	pending := t.wait.IsPending()
	t.shown, t.shownHost, t.phase, t.gates, t.wait = before.shown, before.shownHost, before.phase, before.gates, before.wait
	t.pollOften = pending
}

// readyDuringUpkeep reports whether the step in progress is only upkeep, on a cluster that otherwise matches its plan.
// Such a plan stays Ready, so that whatever depends on it is not held up each time that a file is shrunk.
func (t *turn) readyDuringUpkeep() bool {
	claim := t.Journal.Step
	if claim == nil || claim.Phase != v1.PhaseDefragmenting || claim.Tolerates < 0 || t.Journal.Cure != nil || t.wait.IsClosed() || t.StepOverdue() {
		return false
	}
	// etcd raises its cluster version only while every member answers, so the other members do not show that it is due.
	if t.Plan.Released || t.Plan.Stopped || !t.NoOutsideChange().IsOpen() || t.Path.ClusterVersion.Minor != t.Plan.Version.Minor {
		return false
	}
	if work, _ := splitUpkeep(candidates(t.State)); len(work) > 0 {
		return false
	}
	_, result := step.Step{Intent: step.AtRest}.Evaluate(t.WithoutPausedMember())
	return result.IsOpen()
}

// inUpkeep is the Ready condition during upkeep. Its text is the same for each member, because a new text is an Event.
func inUpkeep(s *state.State) gate.Result {
	return gate.Closed(v1.ReasonReconciled, "%s on %s, being defragmented one at a time", gate.Count(len(s.Voters), "member"), s.Plan.Version)
}

// noCure reports whether the agents must leave NOSPACE to a person. A suspended plan does not hold them back,
// because nobody could resume the plan during the alarm.
func noCure(s *state.State) bool {
	return s.Observed.HasAgents && (!s.Plan.Defragments || s.Plan.Released)
}

func (w *warner) aboutDefragmentation() {
	if !w.Plan.Defragments || w.Plan.Released {
		return
	}
	for _, m := range w.Voters {
		if last := m.Defragmentation; last != nil && last.Failure != "" && !w.Elapsed(last.RetryAt, failureWarning) {
			w.warn(v1.ReasonNotDefragmented, "%s", last.Failure)
		}
	}
}
