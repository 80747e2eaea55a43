package cli

import (
	"time"

	"k8s.io/apimachinery/pkg/util/duration"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cli/preview/render"
	"github.com/etcdplan/etcdplan/internal/forecast"
)

// trusted reports whether the status is fresh, and is about the latest spec. Any other status says nothing of the time
// left or of a revert, because the point of no return may have passed since.
func (s screen) trusted() bool { return s.stale == "" && isCurrent(s.plan) }

// progress returns the summary's lines about the change that is under way.
func (s screen) progress() (rows table) {
	if progress := s.plan.Status.Progress; progress != nil {
		text := "Step " + forecast.Position(progress)
		switch left, overdue := s.timeLeft(); {
		case progress.Total == 0:
			text += "; the controller cannot foresee the end"
		case left == "":
		case overdue:
			text += "; the change was expected to end at " + timestamp(progress.EstimatedEnd.Time)
		case progress.EstimatedEnd == nil:
			text += ", about " + left + " left once the plan goes on"
		default:
			text += ", about " + left + " left"
		}
		rows.add("Progress", text)
	}
	switch revert := s.plan.Status.Revert; {
	case revert == nil:
	case revert.Possible && !s.trusted():
		rows.add("Revert", "Unknown, because the report is out of date")
	case revert.Possible:
		rows.add("Revert", "Works: "+revert.Message)
	default:
		rows.add("Revert", "No longer works: "+revert.Message)
	}
	return rows
}

// timeLeft counts down to the estimated end. It returns "" if there is no estimate.
func (s screen) timeLeft() (left string, overdue bool) {
	progress := s.plan.Status.Progress
	if progress == nil || progress.TimeLeft == nil || !s.trusted() {
		return "", false
	}
	remaining := progress.TimeLeft.Duration
	if progress.EstimatedEnd != nil && !s.now.IsZero() {
		// The two times come from two clocks, and the estimate itself is the most that can be left.
		remaining = min(remaining, progress.EstimatedEnd.Sub(s.now))
	}
	return duration.HumanDuration(max(remaining, time.Second)), remaining < 0
}

// remainingSteps returns the rest of the table that `etcdplan diff` has printed.
func (s screen) remainingSteps() string {
	progress := s.plan.Status.Progress
	if progress == nil {
		return ""
	}
	var steps []v1.Step
	for _, step := range progress.Remaining {
		steps = append(steps, step.Step)
	}
	return render.Steps(int(progress.Step), steps)
}
