package worker

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/etcdplan/etcdplan/internal/backup"
	"github.com/etcdplan/etcdplan/internal/etcd"
)

const (
	// confirmInterval is the time between two linearizable reads. A member that takes longer than confirmTimeout
	// for one is frozen, cut off or far behind.
	confirmInterval, confirmTimeout = 400 * time.Millisecond, 2 * time.Second
	// A watch that is behind may be silent for shortestStall. That doubles with each stall in a row, since etcd
	// needs many seconds to split a very large revision.
	shortestStall, longestStall = 3 * time.Second, 2 * time.Minute
	// leaderPatience is how long the worker stays with the leader, once it has found no follower.
	leaderPatience = 10 * time.Minute
)

var (
	errLeads = errors.New("the member leads the cluster")
	errFull  = errors.New("the worker has no room for more changes, since the bucket is away or slower than etcd's clients; " +
		"check the bucket, and the free space of the worker's disk")
)

// follower fills a line's spool from one member after another.
type follower struct {
	*line
	// revision is the last whole revision in the spool or the bucket, and mark is its mark. The mark is unknown only
	// at the beginning of a new history.
	revision int64
	mark     backup.Mark
	// stall is the current limit on a watch's silence.
	stall time.Duration
}

// run returns a gap, or nil once the context has ended.
func (f *follower) run(ctx context.Context) error {
	f.stall = shortestStall
	for shunned := ""; await(ctx, func() bool { return !f.spool.full() }) && ctx.Err() == nil; {
		began := time.Now()
		link, err := f.members.choose(ctx, shunned)
		if err != nil {
			f.problems.note(ctx, following, began, err)
			sleep(ctx, min(f.Limits.Probe, 500*time.Millisecond))
			continue
		}
		f.Log.V(1).Info("watching", "member", link.URL, "revision", f.revision)
		err = f.read(ctx, link)
		link.Close()
		f.spool.dropOpen()

		switch found, isGap := errors.AsType[*gap](err); {
		case isGap:
			return found
		case errors.Is(err, etcd.ErrCompacted):
			return f.gap("etcd has compacted that revision")
		case errors.Is(err, etcd.ErrReplyTooLarge):
			return f.gap(err.Error())
		case errors.Is(err, errFull):
			f.problems.note(ctx, following, time.Now(), err)
			await(ctx, func() bool { return !f.spool.crowded() })
		case errors.Is(err, errLeads):
		default:
			shunned = link.URL
			f.problems.note(ctx, following, time.Now(), fmt.Errorf("reading changes from %s: %w", link.URL, err))
		}
		sleep(ctx, pollInterval-time.Since(began))
	}
	return nil
}

func (f *follower) gap(reason string) *gap { return &gap{f.history.Name, f.revision, reason} }

// confirmation says that etcd had acknowledged no write beyond a revision by a time.
type confirmation struct {
	revision int64
	at       time.Time
}

func confirm(link *etcd.Link) (confirmation, error) {
	at := time.Now()
	revision, err := link.Confirm(confirmTimeout)
	return confirmation{revision, at}, err
}

// read follows one member until it fails.
//
// The watch begins with the last revision that the history has, and not after it. That shows whether the cluster
// has the same revision. It also keeps the watch from beginning at a compaction, whose deletes etcd may have dropped.
func (f *follower) read(ctx context.Context, link *etcd.Link) error {
	first, err := confirm(link)
	switch {
	case err != nil:
		return err
	case first.revision < f.revision:
		return f.gap(fmt.Sprintf("its revision has gone back to %d", first.revision))
	case first.revision-f.revision > f.Limits.Backlog:
		return f.gap(fmt.Sprintf("it is over %d revisions ahead, and sending them would stall a member", f.Limits.Backlog))
	}
	mayBeEmpty, err := link.IsCompactedAt(f.revision)
	if err != nil {
		return err
	}
	watch, err := link.Watch(f.revision)
	if err != nil {
		return err
	}
	f.locked(func() {
		if f.key == nil {
			f.key = link.Authority()
		}
	})

	r := newReading(f, link, watch, first, mayBeEmpty)
	var helpers sync.WaitGroup
	helpers.Go(r.receive)
	helpers.Go(r.keepConfirming)
	helpers.Go(func() { f.keepProbing(link) })
	helpers.Go(func() { f.prover.run(link, r.proofs) })
	err = r.run(ctx)
	link.End(err)
	helpers.Wait()
	return err
}

// keepProbing ends a link once its member is no longer fit, or has become the leader.
func (f *follower) keepProbing(link *etcd.Link) {
	for began := time.Now(); sleep(link, f.Limits.Probe); {
		status := link.Probe()
		if link.Err() != nil {
			return
		}
		if err := f.members.check(status); err != nil {
			link.End(fmt.Errorf("the member %w", err))
		} else if isLeader(status) && voters(status) > 1 && (!isLeader(link.Status) || time.Since(began) > leaderPatience) {
			link.End(errLeads)
		}
	}
}
