package worker

import (
	"context"
	"sync"
	"time"

	"github.com/etcdplan/etcdplan/internal/backup"
)

// drainTimeout is how long a worker that must stop goes on uploading the changes that it holds.
const drainTimeout = 3 * time.Second

// line extends one history.
type line struct {
	*session
	history backup.History
	spool   *spool
	prover  *prover

	// The session's lock protects these fields. key is the key of the marks, which is known from the first link on.
	key []byte
	// position is the end of the history's segments in the bucket.
	position backup.Position
	// covered is the latest confirmation that a segment in the bucket states. wanted asks for a later one at once.
	covered, wanted time.Time
}

// runLine resumes or begins a history, and extends it until the context ends, or until it returns a gap.
func (s *session) runLine(ctx context.Context, from beginning) error {
	l := &line{session: s, prover: &prover{session: s}}
	l.spool = &spool{dir: s.SpoolDir, limits: s.Limits, reserve: func() int64 { return get(s, &s.source).DBSize }}
	defer l.spool.close()

	var first *spooled
	if from.tip != nil {
		l.history, l.position = from.tip.History, from.tip.Position
		// Every cluster is empty at its first revision, so that one needs no mark.
		if !l.position.Mark.Known() && l.position.Revision > 1 {
			return &gap{l.history.Name, l.position.Revision, "the bucket does not say what that revision held"}
		}
		s.Log.Info("resuming", "history", l.history.Name, "revision", l.position.Revision)
	} else {
		if first = s.spoolFirst(ctx, from.latest); first == nil {
			return nil
		}
		l.history, l.position, l.key = first.writer.History, first.Position, first.writer.Key
	}
	l.prover.owe(l.position.Revision, from.tip != nil)

	// Changes are read while the first snapshot is uploaded, since etcd may compact them meanwhile.
	var saved sync.WaitGroup
	if first != nil {
		saved.Go(func() { s.save(ctx, first) })
	}
	stopSnapshots := start(ctx, func(ctx context.Context) {
		saved.Wait()
		l.keepSnapshotting(ctx)
	})
	defer stopSnapshots()

	uploads, stopUploads := context.WithCancel(context.WithoutCancel(ctx))
	defer stopUploads()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(drainTimeout, stopUploads) })()
	followed := make(chan struct{})
	var uploaded sync.WaitGroup
	uploaded.Go(func() { (&uploader{line: l}).run(uploads, followed) })

	err := (&follower{line: l, revision: l.position.Revision, mark: l.position.Mark}).run(ctx)
	// What came before a gap is still a backup.
	stopSnapshots()
	close(followed)
	uploaded.Wait()
	return err
}

// writer returns a Writer with the current recipients.
func (l *line) writer() backup.Writer {
	return backup.Writer{History: l.history, Recipients: l.settings().recipients, Key: get(l.session, &l.key)}
}

// hasSnapshot reports whether the bucket has a snapshot of the history. The caller holds the session's lock.
func (l *line) hasSnapshot() bool { return l.held.history.Name == l.history.Name }
