package worker

import (
	"bytes"
	"context"
	"sync/atomic"
	"time"

	"github.com/etcdplan/etcdplan/internal/backup"
	"github.com/etcdplan/etcdplan/internal/backup/store"
	"github.com/etcdplan/etcdplan/internal/sleep"
)

// hashTries is how often the worker tries to add a hash to a snapshot that has no changes after it.
const hashTries = 3

// runSnapshotsOnly uploads snapshots and no changes, until the context ends. Each snapshot is a history of its own,
// since nothing shows that it continues the one before.
func (s *session) runSnapshotsOnly(ctx context.Context, from beginning) {
	var wentBack atomic.Bool
	defer start(ctx, func(ctx context.Context) {
		for ; ctx.Err() == nil; sleep.For(ctx, s.Limits.Probe) {
			s.problems.note(ctx, following, time.Now(), s.compareRevisions(ctx, &wentBack))
		}
	})()
	stopHashing := func() {}
	defer func() { stopHashing() }()
	for latest := from.latest; ; {
		taken := s.spoolWhenDue(ctx, func() bool { return !wentBack.Load() }, s.newHistory(latest))
		if taken == nil || !s.save(ctx, taken) {
			return
		}
		wentBack.Store(false)
		// The segment with the hash ends a millisecond after its snapshot.
		latest = taken.Position.Time.Add(time.Millisecond)
		stopHashing()
		stopHashing = start(ctx, func(ctx context.Context) {
			for range hashTries {
				err := s.addHash(ctx, taken)
				if err == nil || !sleep.For(ctx, s.Limits.retry()) {
					return
				}
				s.Log.Info("cannot add the source's hash to a snapshot", "because", err.Error())
			}
		})
	}
}

// compareRevisions finds out whether the latest snapshot is still current, or is ahead of the cluster.
func (s *session) compareRevisions(ctx context.Context, wentBack *atomic.Bool) error {
	before, began := get(s, &s.held), time.Now()
	link, err := s.members.choose(ctx, "")
	if err != nil {
		return err
	}
	link.Close()
	s.mu.Lock()
	defer s.mu.Unlock()
	switch revision := link.Status.Revision; {
	case !before.exists() || before.snapshot.Name != s.held.snapshot.Name:
	case revision < before.revision:
		wentBack.Store(true)
	case revision == before.revision && !wentBack.Load():
		s.held.currentAt = began
	}
	return nil
}

// addHash uploads a segment that has only the source's hash at a snapshot's revision.
func (s *session) addHash(ctx context.Context, taken *spooled) error {
	link, err := s.members.choose(ctx, "")
	if err != nil {
		return err
	}
	defer link.Close()
	hash, err := hashAt(link, taken.Position.Revision, s.Limits.SmallDatabase)
	if err != nil {
		return err
	}
	var body bytes.Buffer
	var object backup.Object
	segment, err := taken.writer.Segment(&body, taken.Position)
	if err == nil {
		err = segment.Hash(hash)
	}
	if err == nil {
		object, _, err = segment.Close(taken.Position.Time)
	}
	if err != nil {
		return err
	}
	return s.withBucket(ctx, requestTimeout, func(ctx context.Context, bucket store.Store) error { return bucket.Put(ctx, object.Name, &body) })
}
