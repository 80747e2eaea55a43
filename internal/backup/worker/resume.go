package worker

import (
	"context"
	"fmt"
	"time"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/backup"
	"github.com/etcdplan/etcdplan/internal/backup/store"
	"github.com/etcdplan/etcdplan/internal/sleep"
)

// catalogTimeout bounds the listings of a cluster's folder.
const catalogTimeout = 2 * time.Minute

// gap says that etcd does not continue a history after a revision.
type gap struct {
	history  string
	revision int64
	reason   string
}

func (g *gap) Error() string {
	return fmt.Sprintf("etcd does not continue the backup after revision %d, since %s", g.revision, g.reason)
}

// beginning is where a session goes on.
type beginning struct {
	// tip is nil if a new history must begin.
	tip *backup.Tip
	// latest is the latest time in the bucket. It is ahead of the clock if another machine's clock was.
	latest time.Time
}

// resume reads the bucket until that succeeds, or until the context ends. ended is the latest gap, or nil.
func (s *session) resume(ctx context.Context, ended *gap) (from beginning) {
	for {
		began := time.Now()
		err := s.withBucket(ctx, catalogTimeout, func(ctx context.Context, bucket store.Store) (err error) {
			from, err = s.readBucket(ctx, bucket)
			return err
		})
		if s.problems.note(ctx, resuming, began, err) || !sleep.For(ctx, s.Limits.retry()) {
			break
		}
	}
	// Another worker may have carried the history past the gap.
	if from.tip != nil && ended != nil && from.tip.History.Name == ended.history && from.tip.Position.Revision <= ended.revision {
		from.tip = nil
	}
	return from
}

func (s *session) readBucket(ctx context.Context, bucket store.Store) (from beginning, err error) {
	config := s.settings()
	catalog, err := backup.ReadCatalog(ctx, bucket, config.BackupID)
	if err != nil {
		return from, err
	}
	s.locked(func() {
		s.earliest = catalog.Earliest()
		for _, listing := range catalog {
			for _, snapshot := range listing.Snapshots {
				s.recent[snapshot.Name] = snapshot.To.Time
			}
		}
	})
	tip, latest, err := catalog.Resume(ctx, bucket, config.ClusterID)
	if from.latest = latest; tip == nil || tip.Snapshot.Name == get(s, &s.damaged) {
		return from, err
	}

	origin, err := readOrigin(ctx, bucket, tip.History, tip.Snapshot, false)
	answers := origin.Request != "" && origin.Request == config.SnapshotRequest
	if err == nil && answers {
		// The last worker may have died before it read the snapshot back.
		_, err = readOrigin(ctx, bucket, tip.History, tip.Snapshot, true)
	}
	if backup.IsFault(err) {
		s.Log.Error(err, "the latest snapshot cannot be used", "snapshot", bucket.URL(tip.Snapshot.Name))
		return from, nil
	} else if err != nil {
		return from, err
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	found := held{
		history: tip.History, snapshot: tip.Snapshot, location: bucket.URL(tip.Snapshot.Name), origin: origin,
		revision: max(tip.Position.Revision, tip.Snapshot.To.Revision), segments: int64(tip.Segments), bytes: tip.Bytes,
	}
	if s.held.history.Name == tip.History.Name {
		found.currentAt = s.held.currentAt
	} else if !config.continuous() {
		found.currentAt = tip.Snapshot.To.Time
	}
	if s.held, from.tip = found, tip; answers {
		s.answer = &v1.SnapshotAnswer{Request: origin.Request}
	}
	return from, nil
}

// readOrigin reads a snapshot's header. With check, it also reads the snapshot to its end, and checks it.
func readOrigin(ctx context.Context, bucket store.Store, history backup.History, snapshot backup.Object, check bool) (backup.Origin, error) {
	stream, err := backup.Get(ctx, bucket, snapshot)
	if err != nil {
		return backup.Origin{}, err
	}
	defer func() { _ = stream.Close() }()
	reader, err := backup.NewReader(stream, history, snapshot)
	if err == nil && check {
		_, err = reader.Check()
	}
	if err != nil {
		return backup.Origin{}, err
	}
	return reader.Origin(), nil
}
