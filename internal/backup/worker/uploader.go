package worker

import (
	"bytes"
	"context"
	"errors"
	"io"
	"slices"
	"time"

	"github.com/etcdplan/etcdplan/internal/backup"
	"github.com/etcdplan/etcdplan/internal/backup/store"
	"github.com/etcdplan/etcdplan/internal/sleep"
)

const (
	// A segment of up to smallSegment bytes of changes is built in memory. A worker that is behind builds segments
	// of up to largeSegment bytes on disk.
	smallSegment, largeSegment = 6 << 20, 64 << 20
	// idleShare is how many times longer a cluster must have been idle than the time between its heartbeats.
	idleShare = 60
)

// uploader empties a line's spool into segments.
type uploader struct {
	*line
	// bucket is kept for a while, so that its connections are reused.
	bucket   store.Store
	openedAt time.Time

	// took is the time that an upload has lately taken.
	took time.Duration
	// changedAt is when the last change was uploaded, or else when the uploader began.
	changedAt time.Time
	// marked is the revision in the spool directory's mark.
	marked int64
}

// run uploads until the context ends, or until followed is closed and the spool is empty.
func (u *uploader) run(ctx context.Context, followed <-chan struct{}) {
	defer u.closeBucket()
	u.changedAt = time.Now()
	for ctx.Err() == nil {
		draining := false
		select {
		case <-followed:
			draining = true
		default:
		}
		next := u.spool.peek(smallSegment)
		hasSnapshot := u.publish()
		u.mark()
		switch {
		case draining && len(next.batches) == 0:
			// A last heartbeat keeps the time up to the stop restorable. If it fails, no change is lost.
			if hasSnapshot && next.confirmedAt.After(get(u.session, &u.covered)) {
				_ = u.upload(ctx, next)
			}
			return
		case !hasSnapshot && !u.spool.crowded(), !draining && !u.isDue(next):
			// Segments are of no use before the history's first snapshot, so they wait for it if they can.
			sleep.For(ctx, pollInterval/4)
		default:
			if next.more && u.spool.needRoom(largeSegment) == nil {
				next = u.spool.peek(largeSegment)
			}
			if began := time.Now(); !u.problems.note(ctx, uploading, began, u.upload(ctx, next)) {
				u.closeBucket()
				sleep.For(ctx, min(u.Limits.retry(), u.settings().ChangeInterval/2))
			}
		}
	}
}

// publish brings the report up to date with the bucket, and reports whether the history has a snapshot there.
func (u *uploader) publish() bool {
	settled := u.spool.settled()
	u.mu.Lock()
	defer u.mu.Unlock()
	// Only a segment shows that the bucket takes changes, and lets the next worker resume.
	if u.hasSnapshot() && !u.held.holed && !u.covered.IsZero() {
		u.held.revision, u.held.currentAt = max(u.held.revision, u.position.Revision), backup.Later(u.held.currentAt, settled)
	}
	return u.hasSnapshot()
}

func (u *uploader) isDue(next run) bool {
	covered, wanted := get(u.session, &u.covered), get(u.session, &u.wanted)
	if next.confirmedAt.After(wanted) && !covered.After(wanted) {
		return true
	}
	// The upload must end within the interval, so it begins earlier where uploads take longer.
	interval := u.settings().ChangeInterval
	period := interval - min(max(interval/5, 2*u.took)+flushInterval, interval*3/4)
	if len(next.batches) == 0 {
		return next.confirmedAt.After(covered.Add(silence(period, time.Since(u.changedAt))))
	}
	return next.more || u.spool.full() || time.Since(next.due) >= period
}

// silence returns the time between two heartbeats. They first come as often as changes would, since people restore
// to a time near a change. They then thin out, since a bucket charges for each request.
func silence(period, idle time.Duration) time.Duration {
	return min(max(period, idle/idleShare), backup.LongestSilence)
}

func (u *uploader) upload(ctx context.Context, next run) error {
	began := time.Now()
	var body io.Writer
	var content io.Reader
	if next.size <= smallSegment || !slices.ContainsFunc(next.batches, func(b *batch) bool { return b.file != nil }) {
		buffer := bytes.NewBuffer(make([]byte, 0, next.size))
		body, content = buffer, buffer
	} else {
		if err := u.spool.needRoom(next.size); err != nil {
			return err
		}
		file, err := scratchFile(u.SpoolDir)
		if err != nil {
			return err
		}
		defer func() { _ = file.Close() }()
		body, content = file, io.NewSectionReader(file, 0, 1<<62)
	}
	object, end, err := u.write(body, next)
	if err != nil {
		return err
	}
	if err := u.put(ctx, object, end, content); err != nil {
		return withoutName(err, object, u.settings().BackupID)
	}

	u.locked(func() {
		if u.position, u.covered = end, next.confirmedAt; u.hasSnapshot() {
			u.held.last, u.held.segments, u.held.bytes = object, u.held.segments+1, u.held.bytes+next.size
		}
	})
	u.spool.drop(next)
	u.took = max(time.Since(began), u.took*7/8)
	if object.From.Revision < object.To.Revision {
		u.changedAt = time.Now()
	}
	return nil
}

func (u *uploader) write(to io.Writer, next run) (backup.Object, backup.Position, error) {
	segment, err := u.writer().Segment(to, get(u.session, &u.position))
	for _, b := range next.batches {
		if err == nil {
			err = writeBatch(segment, b)
		}
	}
	if err != nil {
		return backup.Object{}, backup.Position{}, err
	}
	return segment.Close(next.confirmedAt)
}

func writeBatch(segment *backup.SegmentWriter, b *batch) error {
	loaded, err := b.load()
	if err != nil {
		return err
	}
	for _, c := range loaded.Changes {
		if err := segment.Event(c.Event, c.Seen); err != nil {
			return err
		}
	}
	for id, ttl := range loaded.TTLs {
		segment.Lease(id, ttl)
	}
	for _, hash := range loaded.Hashes {
		if err := segment.Hash(hash); err != nil {
			return err
		}
	}
	return nil
}

func (u *uploader) put(ctx context.Context, object backup.Object, end backup.Position, content io.Reader) (err error) {
	if time.Since(u.openedAt) > u.Limits.Check {
		u.closeBucket()
	}
	if u.bucket == nil {
		bucket, err := u.Open(ctx, u.settings().URL)
		if err != nil {
			return err
		}
		u.bucket, u.openedAt = bucket, time.Now()
	}
	return within(ctx, timeoutFor(object.Size), func(ctx context.Context) error {
		err := u.bucket.Put(ctx, object.Name, content)
		if !errors.Is(err, store.ErrExists) {
			return err
		}
		// The object is from an attempt whose answer was lost, or from a second worker that saw the same.
		if stored, unread := backup.Check(ctx, u.bucket, u.history, object); unread != nil || stored.Link != end.Link {
			return err
		}
		return nil
	})
}

func (u *uploader) closeBucket() {
	if u.bucket != nil {
		u.bucket.Close()
		u.bucket = nil
	}
}
