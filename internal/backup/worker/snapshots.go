package worker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/backup"
	"github.com/etcdplan/etcdplan/internal/backup/store"
	"github.com/etcdplan/etcdplan/internal/etcd"
	"github.com/etcdplan/etcdplan/internal/sleep"
	"github.com/etcdplan/etcdplan/internal/snapshot"
)

// spooled is a verified snapshot on the worker's disk.
type spooled struct {
	*backup.Snapshot
	file   *os.File
	bytes  int64
	writer backup.Writer
	member string
	// The snapshot has every write that was acknowledged by currentAt, and none that was made after sentAt.
	currentAt, sentAt time.Time
	// stored is true once the bucket has an object under the snapshot's name.
	stored bool
}

// destination returns the Writer of a snapshot that a member has begun to send at a time, and the snapshot's time.
type destination func(link *etcd.Link, sentAt time.Time) (backup.Writer, time.Time)

// newHistory is the destination of a snapshot that begins a history. That is after the latest time in the bucket, so
// that it counts as the newest history whatever the clock says.
func (s *session) newHistory(latest time.Time) destination {
	return func(link *etcd.Link, sentAt time.Time) (backup.Writer, time.Time) {
		config, at := s.settings(), backup.Later(sentAt, latest.Add(time.Millisecond))
		return backup.Writer{History: backup.NewHistory(config.BackupID, config.ClusterID, at), Key: link.Authority()}, at
	}
}

func (s *session) spoolFirst(ctx context.Context, latest time.Time) *spooled {
	return s.spoolWhenDue(ctx, func() bool { return false }, s.newHistory(latest))
}

// spoolSnapshot copies a member's database to the disk. It never streams to the bucket, because a member cannot
// reuse its free pages while it sends. streamed says whether the member has begun to send. shunned is the member
// that has last failed.
func (s *session) spoolSnapshot(ctx context.Context, into destination, shunned *string) (_ *spooled, streamed bool, err error) {
	taken, request := &spooled{currentAt: time.Now()}, s.settings().SnapshotRequest
	link, err := s.members.choose(ctx, *shunned)
	if err != nil {
		return nil, false, err
	}
	defer link.Close()
	if known := link.Status.ClusterVersion; known.Known() && !known.Supported() {
		return nil, false, errors.New("etcd has not yet settled on its cluster version, which a snapshot must have; check that every member runs")
	}
	if err := snapshot.MakeRoom(s.SpoolDir, link.Status.DBSize); err != nil {
		return nil, false, fmt.Errorf("a snapshot has no room on the worker's disk, where it must wait for its upload: %w", err)
	}

	var writer backup.Writer
	var at time.Time
	err = link.Snapshot(s.Limits.Cure, func(stream io.Reader) (err error) {
		taken.close()
		// The member has fixed the snapshot's content before it sends the first byte.
		taken.file, err = snapshot.Spool(&onFirstRead{snapshot.NewVerifier(stream), func() {
			taken.sentAt = time.Now()
			writer, at = into(link, taken.sentAt)
		}}, s.SpoolDir)
		return err
	})
	if err == nil {
		config := s.settings()
		writer.Recipients = config.recipients
		if taken.Snapshot, err = writer.Snapshot(taken.file, at); err == nil {
			taken.Origin = backup.Origin{Version: seriesOf(link.Status), Recipients: config.recipientsDigest(), Request: request}
		}
	}
	if err != nil {
		taken.close()
		*shunned = link.URL
		return nil, !taken.sentAt.IsZero(), fmt.Errorf("taking a snapshot of %s: %w", link.URL, err)
	}
	taken.writer, taken.member, taken.bytes = writer, link.URL, link.Status.DBSize
	return taken, true, nil
}

func (t *spooled) close() {
	if t.file != nil {
		_ = t.file.Close() // nothing in the file is needed
	}
}

// onFirstRead is a reader that calls a function once its first bytes have come.
type onFirstRead struct {
	io.Reader
	call func()
}

func (r *onFirstRead) Read(buffer []byte) (int, error) {
	n, err := r.Reader.Read(buffer)
	if n > 0 && r.call != nil {
		r.call()
		r.call = nil
	}
	return n, err
}

// save uploads a snapshot and reads it back, as often as it needs to. Only then does it report the snapshot, and
// answer its request.
func (s *session) save(ctx context.Context, taken *spooled) bool {
	defer taken.close()
	location := ""
	for pause := s.Limits.retry(); ; pause = min(2*pause, s.Limits.Check) {
		began := time.Now()
		err := s.withBucket(ctx, timeoutFor(2*taken.bytes), func(ctx context.Context, bucket store.Store) error {
			location = bucket.URL(taken.Object.Name)
			return s.upload(ctx, bucket, taken)
		})
		if s.problems.note(ctx, snapshotting, began, withoutName(err, taken.Object, s.settings().BackupID)) {
			break
		}
		if snapshot.IsDamage(err) {
			// The file has changed on the worker's disk.
			s.abandon(taken)
		}
		if !sleep.For(ctx, pause) {
			return false
		}
	}

	s.Log.Info("saved a snapshot", "location", location)
	s.mu.Lock()
	defer s.mu.Unlock()
	now := held{
		history: taken.writer.History, snapshot: taken.Object, location: location, origin: taken.Origin,
		revision: taken.Position.Revision, currentAt: taken.currentAt,
	}
	if s.held.history.Name == now.history.Name && !s.held.holed {
		now.revision, now.currentAt = max(now.revision, s.held.revision), backup.Later(now.currentAt, s.held.currentAt)
	}
	s.held, s.earliest, s.recent[taken.Object.Name] = now, cmp.Or(s.earliest, taken.Object.To.Time), taken.Object.To.Time
	s.damaged = ""
	if request := taken.Origin.Request; request != "" && request == s.openRequest() {
		s.answer = &v1.SnapshotAnswer{Request: request}
	}
	return true
}

func (s *session) upload(ctx context.Context, bucket store.Store, taken *spooled) error {
	if !taken.stored {
		if err := taken.encryptFor(s.settings()); err != nil {
			return err
		}
		// An object that exists is from an attempt whose answer was lost.
		if err := taken.Put(ctx, bucket); err != nil && !errors.Is(err, store.ErrExists) {
			return err
		}
		taken.stored = true
	}
	entry, err := bucket.Stat(ctx, taken.Object.Name)
	if err == nil {
		taken.Object.Size = entry.Size
		// An earlier attempt may have stored the snapshot for other recipients.
		var stored backup.Origin
		if stored, err = readOrigin(ctx, bucket, taken.writer.History, taken.Object, true); err == nil {
			taken.Origin = stored
		}
	}
	if !backup.IsFault(err) && !errors.Is(err, store.ErrNotFound) {
		return err
	}
	// A damaged object must not stay, since it looks like a backup in a listing.
	if err := bucket.Delete(ctx, taken.Object.Name); err != nil {
		s.abandon(taken)
		return fmt.Errorf("the bucket has damaged a snapshot, which cannot be deleted: %w", err)
	}
	taken.stored = false
	return fmt.Errorf("the bucket does not give back the snapshot that it was given (%w); check the store, and any proxy before it", err)
}

// abandon gives up a damaged snapshot, which may be in the bucket, and begins again.
func (s *session) abandon(taken *spooled) {
	s.Log.Info("giving up a damaged snapshot", "object", taken.Object.Name)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.damaged, s.recent[taken.Object.Name] = taken.Object.Name, taken.Object.To.Time
	s.restart()
}

// encryptFor gives a snapshot the recipients that have been configured while it waited.
func (t *spooled) encryptFor(config settings) error {
	if t.Origin.Recipients == config.recipientsDigest() {
		return nil
	}
	t.writer.Recipients = config.recipients
	again, err := t.writer.Snapshot(t.file, t.Object.To.Time)
	if err == nil {
		again.Origin = t.Origin
		t.Snapshot, again.Origin.Recipients = again, config.recipientsDigest()
	}
	return err
}

// keepSnapshotting adds snapshots to a line's history.
func (l *line) keepSnapshotting(ctx context.Context) {
	into := func(_ *etcd.Link, sentAt time.Time) (backup.Writer, time.Time) {
		return l.writer(), backup.Later(sentAt, get(l.session, &l.position).Time)
	}
	for l.awaitSegment(ctx, time.Time{}) {
		taken := l.spoolWhenDue(ctx, func() bool { return true }, into)
		if taken == nil {
			return
		}
		// The segments must first pass the snapshot. That shows that its cluster still continues the history, and it
		// lets every worker resume from a segment. Stored times are rounded to a millisecond.
		if !l.awaitSegment(ctx, taken.sentAt.Add(2*time.Millisecond)) {
			taken.close()
			return
		}
		l.prover.owe(taken.Position.Revision, false)
		l.save(ctx, taken)
	}
}

// awaitSegment waits until the bucket has every write that etcd had acknowledged by some moment after a time. It
// reports whether the context has lasted that long.
func (l *line) awaitSegment(ctx context.Context, after time.Time) bool {
	l.locked(func() { l.wanted = after })
	return await(ctx, func() bool { return get(l.session, &l.covered).After(after) }) && ctx.Err() == nil
}
