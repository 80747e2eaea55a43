package etcd

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/etcdplan/etcdplan/internal/cluster"
)

const (
	// CurePatience is how long a snapshot waits for the alarm NOSPACE to be cured. A cluster whose live data does not
	// fit keeps the alarm, and still needs its backups.
	CurePatience = 3 * time.Minute
	// askAlarmsEvery is well within the time that a cure takes to reach its first defragmentation.
	askAlarmsEvery = 200 * time.Millisecond
)

var (
	errAlarmRaised = errors.New("etcd has raised the alarm NOSPACE")
	errHeldUp      = errors.New("the member has stopped answering during the alarm NOSPACE, so the snapshot gave way to its defragmentation; try again after that")
)

// YieldToCure calls stream, which reads a snapshot from the member, when that does not hold up the cure of NOSPACE. A
// defragmentation waits for every open snapshot stream, and its member serves no client meanwhile.
//
// It waits while the alarm is raised. If the alarm comes during the stream, it cancels the stream, and calls it again
// afterwards. Once it has waited for patience, it cancels the stream only if the member stops answering.
func (c *Client) YieldToCure(ctx context.Context, clientURL string, patience time.Duration, stream func(context.Context) error) error {
	// Asking has a connection of its own, because a failure drops that connection.
	watcher := &alarmWatcher{client: NewClient(c.tls), clientURL: clientURL, patience: patience}
	defer watcher.client.Close()
	for {
		for errors.Is(watcher.objection(ctx), errAlarmRaised) {
			select {
			case <-ctx.Done():
				return context.Cause(ctx)
			case <-time.After(askAlarmsEvery):
			}
		}

		streaming, stop := context.WithCancelCause(ctx)
		watched := make(chan struct{})
		go func() {
			defer close(watched)
			watcher.cancelOnObjection(streaming, stop)
		}()
		err := stream(streaming)
		stop(nil)
		<-watched
		switch cause := context.Cause(streaming); {
		case err != nil && errors.Is(cause, errHeldUp):
			return cause
		case err == nil || !errors.Is(cause, errAlarmRaised):
			return err
		}
	}
}

// alarmWatcher follows the alarm NOSPACE for one snapshot.
type alarmWatcher struct {
	client    *Client
	clientURL string
	patience  time.Duration

	// raised is the member's latest answer, and firstRaisedAt is when it first listed the alarm.
	raised        bool
	firstRaisedAt time.Time
}

// objection asks the member, and says why no snapshot should stream from it now.
func (w *alarmWatcher) objection(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	_, response, err := w.client.status(ctx, w.clientURL)
	if err == nil {
		w.raised = slices.ContainsFunc(statusOf(response).Alarms, func(alarm cluster.Alarm) bool { return alarm.Kind == cluster.AlarmNoSpace })
	}
	if w.raised && w.firstRaisedAt.IsZero() {
		w.firstRaisedAt = time.Now()
	}
	switch {
	case !w.raised:
		return nil
	case time.Since(w.firstRaisedAt) < w.patience:
		return errAlarmRaised
	case isTimeout(err):
		return errHeldUp
	default:
		return nil
	}
}

func (w *alarmWatcher) cancelOnObjection(ctx context.Context, cancel context.CancelCauseFunc) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(askAlarmsEvery):
		}
		if objection := w.objection(ctx); objection != nil {
			cancel(objection)
		}
	}
}
