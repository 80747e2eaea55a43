package rehearsal

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/runtime/runner"
)

// Event is an Event that the controller recorded.
type Event struct {
	Plan            types.NamespacedName
	Warning         bool
	Reason, Message string
	// Step and Sequence are set if the event is a step.
	Step     *v1.Step
	Sequence int64
}

// StepsTaken returns the Events of the steps among one plan's Events. It leaves out an attempt that changed nothing and
// was made again, as happens when a member answers late on a busy machine.
func StepsTaken(events []Event) (taken []Event) {
	for i, event := range events {
		if event.Step == nil {
			continue
		}
		later := events[i+1:]
		next := slices.IndexFunc(later, func(e Event) bool { return e.Step != nil })
		repeated := slices.ContainsFunc(later, func(e Event) bool {
			return e.Step != nil && e.Step.Action == event.Step.Action && e.Step.Member == event.Step.Member && e.Step.Version == event.Step.Version
		})
		if !repeated || !slices.ContainsFunc(later[:next], func(e Event) bool { return e.callsOff(event.Step.Action) }) {
			taken = append(taken, event)
		}
	}
	return taken
}

// callsOff reports whether the Event says that the step in progress has had no effect. A cancelled restart may have
// stopped its member, but a promotion is cancelled only while its member is still a learner.
func (e Event) callsOff(action v1.Action) bool {
	if action == v1.ActionPromote {
		return e.Reason == v1.ReasonStepCancelled
	}
	return e.Reason == v1.ReasonHostError && strings.Contains(e.Message, runner.LastCheck)
}

// Recorder hands the controller's Events to a function, since the embedded API server has
// no such kind. The function is called before the controller reports.
type Recorder func(Event)

// Eventf implements events.Recorder.
func (r Recorder) Eventf(plan, related runtime.Object, severity, reason, _, format string, args ...any) {
	event := Event{Warning: severity == corev1.EventTypeWarning, Reason: reason, Message: fmt.Sprintf(format, args...)}
	if object, named := plan.(client.Object); named {
		event.Plan = client.ObjectKeyFromObject(object)
	}
	if journal, isStep := related.(*v1.EtcdJournal); isStep {
		event.Step, event.Sequence = new(journal.Spec.Step.Step), journal.Spec.Sequence
	}
	r(event)
}

// AnnotatedEventf implements events.Recorder.
func (r Recorder) AnnotatedEventf(plan, related runtime.Object, _ map[string]string, severity, reason, action, format string, args ...any) {
	r.Eventf(plan, related, severity, reason, action, format, args...)
}
