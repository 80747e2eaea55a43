package worker

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/etcdplan/etcdplan/internal/backup"
	"github.com/etcdplan/etcdplan/internal/etcd"
	"github.com/etcdplan/etcdplan/internal/sleep"
)

const (
	// confirmInterval is the time between two linearizable reads. A member that takes longer than slowConfirm for
	// one may be frozen, cut off or far behind.
	confirmInterval, slowConfirm = 400 * time.Millisecond, time.Second
	// A watch that is behind may be silent for shortestStall. That doubles with each stall in a row, since etcd
	// needs many seconds to split a very large revision.
	shortestStall, longestStall = 3 * time.Second, 2 * time.Minute
)

var (
	errSlow  = errors.New("the member does not confirm in time that its data is current")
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
			sleep.For(ctx, min(f.Limits.Probe, 500*time.Millisecond))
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
		sleep.For(ctx, pollInterval-time.Since(began))
	}
	return nil
}

func (f *follower) gap(reason string) *gap { return &gap{f.history.Name, f.revision, reason} }

// confirmation says that etcd had acknowledged no write beyond a revision by a time.
type confirmation struct {
	revision int64
	at       time.Time
}

// confirm asks a member for a confirmation. If that is slow, it ends the link once another member proves faster.
// Where the whole cluster is slow, a new watch would only add to its load.
func (f *follower) confirm(ctx context.Context, link *etcd.Link) (confirmation, error) {
	at := time.Now()
	defer start(ctx, func(ctx context.Context) {
		for sleep.For(ctx, slowConfirm) {
			other, err := f.members.choose(ctx, link.URL)
			if err != nil {
				f.problems.note(ctx, following, at, err)
				continue
			}
			if other.Close(); other.URL != link.URL && ctx.Err() == nil {
				link.End(errSlow)
				return
			}
		}
	})()
	revision, err := link.Confirm()
	return confirmation{revision, at}, err
}

// read follows one member until it fails.
//
// The watch begins with the last revision that the history has, and not after it. That shows whether the cluster
// has the same revision. It also keeps the watch from beginning at a compaction, whose deletes etcd may have dropped.
func (f *follower) read(ctx context.Context, link *etcd.Link) error {
	first, err := f.confirm(ctx, link)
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
	helpers.Go(func() { r.keepConfirming(ctx) })
	defer start(ctx, func(ctx context.Context) { f.keepProbing(ctx, link) })()
	helpers.Go(func() { f.prover.run(link, r.proofs) })
	err = r.run(ctx)
	link.End(err)
	helpers.Wait()
	return err
}

// keepProbing ends a link once its member is no longer fit, or leads while a follower would do. A member that does
// not answer is left to the confirmations.
func (f *follower) keepProbing(ctx context.Context, link *etcd.Link) {
	for sleep.For(ctx, f.Limits.Probe) {
		status := f.members.probe(ctx, link.URL)
		if !status.HasQuorum {
			continue
		}
		if err := f.members.check(status); err != nil {
			link.End(fmt.Errorf("the member %w", err))
		} else if isLeader(status) && voters(status) > 1 {
			if other, err := f.members.choose(ctx, link.URL); err == nil {
				if other.Close(); other.URL != link.URL {
					link.End(errLeads)
				}
			}
		}
	}
}
