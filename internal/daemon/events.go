package daemon

import (
	"context"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	eventsv1 "k8s.io/api/events/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	recordutil "k8s.io/client-go/tools/record/util"
	"k8s.io/client-go/tools/reference"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

const (
	// noteLimit is the longest note that the API accepts. The API rejects an Event with a longer note.
	noteLimit = 1024
	// eventRetryTimeout is how long sending an Event is retried. It is longer than the rollback of a cluster's
	// only member.
	eventRetryTimeout = 15 * time.Minute
	queuedEvents      = 1000
)

// recorder creates one Event for each call, in order. client-go's recorder merges Events that differ only in their
// note. It also drops an Event that the API server fails to store, which happens during the very steps that
// etcdplan reports: while leadership moves, or while etcd restarts.
type recorder struct {
	client   client.Client
	instance string
	queue    chan *eventsv1.Event
}

func newRecorder(c client.Client, instance string) *recorder {
	return &recorder{client: c, instance: instance, queue: make(chan *eventsv1.Event, queuedEvents)}
}

// Eventf queues an Event, and never blocks.
func (r *recorder) Eventf(regarding, related runtime.Object, severity, reason, action, format string, args ...any) {
	r.AnnotatedEventf(regarding, related, nil, severity, reason, action, format, args...)
}

// AnnotatedEventf queues an Event. It also logs the Event, since the log works while the API is unavailable.
func (r *recorder) AnnotatedEventf(regarding, related runtime.Object, annotations map[string]string, severity, reason, action, format string, args ...any) {
	subject, note, now := r.referTo(regarding), fmt.Sprintf(format, args...), time.Now()
	ctrl.Log.Info(note, "reason", reason, "namespace", subject.Namespace, "plan", subject.Name)
	event := &eventsv1.Event{
		ObjectMeta: metav1.ObjectMeta{Namespace: subject.Namespace, Name: recordutil.GenerateEventName(subject.Name, now.UnixNano()), Annotations: annotations},
		EventTime:  metav1.NewMicroTime(now), ReportingController: managerName, ReportingInstance: r.instance,
		Regarding: *subject, Type: severity, Reason: reason, Action: action,
		Note: strings.ToValidUTF8(note[:min(len(note), noteLimit)], ""),
	}
	if related != nil {
		event.Related = r.referTo(related)
	}
	select {
	case r.queue <- event:
	default:
	}
}

func (r *recorder) referTo(object runtime.Object) *corev1.ObjectReference {
	ref, err := reference.GetReference(r.client.Scheme(), object)
	if err != nil {
		return &corev1.ObjectReference{} // only a kind outside the scheme fails
	}
	return ref
}

func (r *recorder) run(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case event := <-r.queue:
			if err := r.send(ctx, event); err != nil && ctx.Err() == nil {
				ctrl.Log.Error(err, "could not record an Event", "reason", event.Reason)
			}
		}
	}
}

func (r *recorder) send(ctx context.Context, event *eventsv1.Event) error {
	ctx, cancel := context.WithDeadline(ctx, event.EventTime.Add(eventRetryTimeout))
	defer cancel()
	return wait.PollUntilContextCancel(ctx, time.Second, true, func(ctx context.Context) (bool, error) {
		err := client.IgnoreAlreadyExists(r.client.Create(ctx, event.DeepCopy()))
		if apierrors.IsInvalid(err) || apierrors.IsForbidden(err) || apierrors.IsNotFound(err) || apierrors.IsBadRequest(err) {
			return false, err
		}
		return err == nil, nil
	})
}
