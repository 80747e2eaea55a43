package export

import (
	"context"
	"time"

	"github.com/etcdplan/etcdplan/internal/backup"
)

const (
	// awaitInterval is the time between two looks for a worker's next segment.
	awaitInterval = 500 * time.Millisecond
	// awaitSlack is the time that an upload may take, and the least time that is expected between two segments.
	awaitSlack = 5 * time.Second
)

// await waits for the newest history to reach a time that has passed, for as long as its next segment is due. Only
// that segment can tell an idle cluster from one whose worker has died.
func (s *Source) await(ctx context.Context, at time.Time) error {
	if s.options.Waiting == nil || at.IsZero() || at.After(time.Now()) {
		return nil
	}
	newest, err := s.histories.Newest(ctx, s.store)
	if newest == nil {
		return err
	}
	for told := false; newest.End().Time.Before(at); told = true {
		left := time.Until(nextDue(newest))
		if left <= 0 {
			return nil
		}
		if !told {
			s.options.Waiting(newest.End(), left)
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(awaitInterval):
		}
		again, err := backup.ListHistories(ctx, s.store, []backup.History{newest.History})
		if len(again) == 0 {
			return err
		}
		if err := again[0].ListEnd(ctx, s.store); err != nil {
			return err
		}
		*newest = *again[0]
	}
	return nil
}

// nextDue returns when a running worker will have added to a history, or the zero time if it has no segments. The
// bucket does not hold the plan's interval, so the length of the last segments stands in for it.
func nextDue(l *backup.Listing) time.Time {
	if len(l.Segments) == 0 {
		return time.Time{}
	}
	// A snapshot or a hash makes a worker upload a short segment or two.
	period := awaitSlack
	for _, o := range l.Segments[max(len(l.Segments)-3, 0):] {
		period = max(period, o.To.Time.Sub(o.From.Time))
	}
	return l.End().Time.Add(min(period, backup.LongestSilence) + awaitSlack)
}
