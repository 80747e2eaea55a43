package forecast

import (
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/util/duration"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
)

const (
	// Outlook separates a step's summary from the rest of its Announcement.
	Outlook = ". Then: "
	// maxAnnounced is how many of the later steps an Event names. The API limits the length of an Event.
	maxAnnounced = 8
)

// Position returns a text such as "3 of 5", or "3" if the end of the change cannot be foreseen.
func Position(progress *v1.Progress) string {
	if progress.Total == 0 {
		return fmt.Sprint(progress.Step)
	}
	return fmt.Sprintf("%d of %d", progress.Step, progress.Total)
}

// place returns the start of a message about the decision, such as "step 3 of 5: ". It returns "" outside a change.
func place(decision cluster.Decision) string {
	switch progress := decision.Status.Progress; {
	case progress == nil:
		return ""
	case cluster.IsNumbered(decision.Journal.Step):
		return "step " + Position(progress) + ": "
	default:
		return "before step " + Position(progress) + ": "
	}
}

// Announcement returns the text of the Event for the step that a decision has claimed. Call Complete first.
func Announcement(decision cluster.Decision) string {
	claim, progress := decision.Journal.Step, decision.Status.Progress
	text := place(decision) + claim.Summary
	if progress == nil || !cluster.IsNumbered(claim) {
		return text
	}

	text += Outlook + describeLater(progress)
	if progress.TimeLeft != nil {
		text += ". About " + duration.HumanDuration(progress.TimeLeft.Duration) + " left"
	}
	if revert := decision.Status.Revert; revert != nil && revert.Possible {
		text += ". A revert still works"
	} else if revert != nil {
		text += ". A revert no longer works"
	}
	return text
}

// describeLater names the steps that follow the step in progress.
func describeLater(progress *v1.Progress) string {
	var names []string
	later := progress.Remaining[1:]
	for _, step := range later[:min(len(later), maxAnnounced)] {
		name := strings.TrimSpace(string(step.Action) + " " + step.Member)
		if step.Irreversible {
			name += " (point of no return)"
		}
		names = append(names, name)
	}
	switch {
	case progress.Total == 0:
		names = append(names, "steps that cannot be foreseen")
	case len(later) > maxAnnounced:
		names = append(names, fmt.Sprintf("%d more", len(later)-maxAnnounced))
	case len(later) == 0:
		return "done"
	}
	return strings.Join(names, ", ")
}
