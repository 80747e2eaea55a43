package worker

import (
	"context"
	"fmt"
	"maps"
	"time"

	"github.com/etcdplan/etcdplan/internal/sleep"
)

// Once the last hour has had Limits.FreeSnapshots, the next snapshot waits for shortestSpacing after the latest one.
// That doubles with each further snapshot.
const shortestSpacing, longestSpacing = time.Minute, 15 * time.Minute

// reason says why a snapshot is taken. The empty reason means that none is due.
type reason string

const (
	requested     reason = "it was requested"
	scheduled     reason = "it is scheduled"
	longChain     reason = "the changes since the last one would take long to replay"
	noChain       reason = "the bucket has none that etcd's changes continue"
	newRecipients reason = "the recipients have changed"
	newVersion    reason = "etcd's minor version has changed"
)

// why says why a snapshot is due. hasChain is false if the snapshots in the bucket do not lead to the cluster's data.
func (s *session) why(hasChain bool) reason {
	s.mu.Lock()
	defer s.mu.Unlock()
	config, h, limits := s.current, s.held, s.Limits
	series := seriesOf(s.source)
	switch {
	case s.openRequest() != "":
		return requested
	case !config.continuous() && config.schedule.Never():
		return ""
	case h.exists() && config.schedule.Due(h.snapshot.To.Time, time.Now()):
		return scheduled
	case !hasChain || !h.exists() || h.holed:
		return noChain
	case h.origin.Recipients != config.recipientsDigest():
		return newRecipients
	case series != "" && series != h.origin.Version:
		return newVersion
	case h.revision-h.snapshot.To.Revision >= limits.ChainRevisions, h.segments >= limits.ChainSegments, h.bytes >= max(limits.ChainBytes, s.source.DBSize):
		return longChain
	default:
		return ""
	}
}

// spacing returns an error while a snapshot must wait, so that a fault that repeats cannot fill the bucket. It goes
// by the snapshots in the bucket, and so holds across restarts. A request, the schedule and a long chain are
// settled by one good snapshot, so they wait only if the last one was damaged.
func (s *session) spacing(why reason) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	maps.DeleteFunc(s.recent, func(_ string, at time.Time) bool { return time.Since(at).Abs() > time.Hour })
	excess := len(s.recent) - s.Limits.FreeSnapshots
	if excess < 0 || (s.damaged == "" && (why == requested || why == scheduled || why == longChain)) {
		return nil
	}
	for _, at := range s.recent {
		if time.Since(at).Abs() < min(shortestSpacing<<min(excess, 8), longestSpacing) {
			return fmt.Errorf("a snapshot is needed, since %s, but it waits for up to %.0f minutes, because the last hour has had many; "+
				"the worker's log says why each was taken", why, longestSpacing.Minutes())
		}
	}
	return nil
}

// spoolWhenDue waits until a snapshot is due, and then takes it, as often as it needs to. It returns nil once the
// context has ended.
func (s *session) spoolWhenDue(ctx context.Context, hasChain func() bool, into destination) *spooled {
	var failedAt time.Time
	var failed string
	for pause := time.Duration(0); ctx.Err() == nil; sleep.For(ctx, pollInterval) {
		began, why := time.Now(), s.why(hasChain())
		if why == "" {
			s.problems.forget(snapshotting)
			continue
		}
		if time.Since(failedAt) < pause && failedAt.After(get(s, &s.requestedAt)) {
			continue
		}
		if err := s.spacing(why); err != nil {
			s.problems.note(ctx, snapshotting, began, err)
			continue
		}
		taken, streamed, err := s.spoolSnapshot(ctx, into, &failed)
		if err == nil {
			s.Log.Info("took a snapshot", "because", string(why), "revision", taken.Position.Revision, "member", taken.member)
			s.problems.forget(snapshotting)
			return taken
		}
		s.problems.note(ctx, snapshotting, began, err)
		// Only an attempt that has made a member send its database is costly.
		if failedAt = time.Now(); streamed {
			pause = min(max(2*pause, time.Second), 5*time.Minute)
		} else {
			pause = max(pause, min(s.Limits.Check, time.Second))
		}
	}
	return nil
}
