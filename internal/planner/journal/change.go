package journal

import (
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
)

// The records in this file serve only the plan's status. No rule and no check reads them.

// CountStep records that the step in progress has succeeded, and how long it took.
func (w *Writer) CountStep() {
	claim := w.Journal.Step
	if change := w.Journal.Change; change != nil && cluster.IsNumbered(claim) {
		change.Completed++
	}
	if w.StepOverdue() {
		// The step has waited for a person or for a dead node, which says nothing about the next such step.
		return
	}
	if w.Journal.StepDurations == nil {
		w.Journal.StepDurations = map[v1.Action]metav1.Duration{}
	}
	w.Journal.StepDurations[claim.Action] = metav1.Duration{Duration: max(w.Now.Sub(claim.StartedAt.Time), 0).Round(100 * time.Millisecond)}
}

// TrackChange starts the count with a change's first step, and ends it once the plan is reached. The count starts
// again for another goal, for a rollback, and for another attempt.
func (w *Writer) TrackChange(reached bool) {
	change, failed := w.Journal.Change, w.Journal.Failure != nil
	switch {
	case change == nil || (!reached && change.Goal == w.Plan.Goal()):
	case reached || change.From == w.Plan.Version.String():
		change = nil
	default:
		// Another edit does not undo the versions that the change has passed.
		change = &v1.ChangeRecord{Goal: w.Plan.Goal(), Failed: failed, From: change.From}
	}
	if change == nil && cluster.IsNumbered(w.Journal.Step) {
		change = &v1.ChangeRecord{Goal: w.Plan.Goal(), Failed: failed}
	}
	if w.Journal.Change = change; change == nil {
		return
	}
	if change.Failed != failed {
		change.Failed, change.Completed = failed, 0
	}
	if change.From == "" && w.Journal.Baseline != nil {
		change.From = w.Journal.Baseline.Version
	}
}
