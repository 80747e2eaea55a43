package rehearsal

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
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
