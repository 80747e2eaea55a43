package worker

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/etcdplan/etcdplan/internal/backup"
	"github.com/etcdplan/etcdplan/internal/etcd"
	"github.com/etcdplan/etcdplan/internal/sleep"
)

const (
	// Changes go to the spool after flushInterval, or once they take flushSize bytes.
	flushInterval, flushSize = 100 * time.Millisecond, 1 << 20
	// progressDelay gives a member the time to send the first revision, before it is asked whether there is none.
	// Some versions answer that question too early.
	progressDelay = 500 * time.Millisecond
	// leaseLookups is how many leases are looked up at a time. A TTL is reused for leaseMemory, and no longer,
	// because a client may grant the same ID again.
	leaseLookups, leaseMemory = 16, time.Second
)

var errStalled = errors.New("the member has newer changes, and does not send them")

// received is a reply, with the time at which it came.
type received struct {
	etcd.Reply
	at  time.Time
	err error
}

// reading is the state of one watch. It checks the revisions, and moves them to the spool.
type reading struct {
	*follower
	link  *etcd.Link
	watch *etcd.Watch

	replies       chan received
	confirmations chan confirmation
	proofs        chan proof

	// next is the revision that is coming, and begun is true if some of its events have come.
	next   int64
	begun  bool
	marker *backup.Marker
	// continues is true once the first revision has proved to be the history's last.
	continues bool
	// mayBeEmpty is true if the first revision may have no events: it is the first of all, or that of a compaction.
	mayBeEmpty bool
	// heardAt is when the watch last had a reply, or had nothing to send.
	heardAt time.Time

	// pending is not in the spool yet. Its first whole changes end with a revision whose mark is wholeMark.
	pending     []change
	pendingSize int64
	whole       int
	wholeMark   backup.Mark
	// spilled is true while the spool ends within a revision.
	spilled bool
	// unmet and unplaced wait until the spool has their revisions.
	unmet    []confirmation
	unplaced []proof

	ttls     map[int64]int64
	ttlsFrom time.Time
}

func newReading(f *follower, link *etcd.Link, watch *etcd.Watch, first confirmation, mayBeEmpty bool) *reading {
	return &reading{
		follower: f, link: link, watch: watch,
		replies: make(chan received), confirmations: make(chan confirmation), proofs: make(chan proof),
		next: f.revision, marker: backup.NewMarker(get(f.session, &f.key)), mayBeEmpty: mayBeEmpty, heardAt: time.Now(), unmet: []confirmation{first},
	}
}

// send hands a value over, and reports whether the link has lasted that long.
func send[T any](link *etcd.Link, to chan<- T, value T) bool {
	select {
	case to <- value:
		return true
	case <-link.Done():
		return false
	}
}

func (r *reading) receive() {
	for {
		reply, err := r.watch.Next()
		if !send(r.link, r.replies, received{reply, time.Now(), err}) || err != nil {
			return
		}
	}
}

func (r *reading) keepConfirming(ctx context.Context) {
	for sleep.For(r.link, confirmInterval) {
		confirmed, err := r.confirm(ctx, r.link)
		if err != nil {
			r.link.End(fmt.Errorf("the member cannot confirm that its data is current (%w)", err))
			return
		}
		send(r.link, r.confirmations, confirmed)
	}
}

func (r *reading) run(ctx context.Context) (err error) {
	ticks := time.NewTicker(flushInterval)
	defer ticks.Stop()
	for err == nil {
		select {
		case <-r.link.Done():
			err = r.link.Err()
		case reply := <-r.replies:
			if err = r.take(reply); err == nil && r.pendingSize >= flushSize {
				err = r.flush(ctx)
			}
			r.heardAt = time.Now()
		case confirmed := <-r.confirmations:
			// While the watch is far behind, each confirmation replaces the one before.
			r.unmet = append(r.unmet[:min(len(r.unmet), 100)], confirmed)
		case proved := <-r.proofs:
			r.unplaced = append(r.unplaced, proved)
		case <-ticks.C:
			if err = r.checkProgress(); err == nil {
				err = r.flush(ctx)
			}
		}
	}
	// If this fails, the next member sends the same revisions again.
	_ = r.flushWhole()
	return err
}

func (r *reading) checkProgress() error {
	switch silence := time.Since(r.heardAt); {
	case r.continues && (len(r.unmet) == 0 || r.unmet[0].revision < r.next):
		r.heardAt = time.Now()
	case silence > r.stall:
		r.stall = min(2*r.stall, longestStall)
		return errStalled
	case !r.continues && r.mayBeEmpty && silence > progressDelay:
		r.watch.AskProgress()
	}
	return nil
}

func (r *reading) take(reply received) error {
	if reply.err != nil {
		return reply.err
	}
	for _, event := range reply.Events {
		revision := event.GetKv().GetModRevision()
		if revision > r.next && (r.begun || !r.continues) {
			if err := r.endRevision(); err != nil {
				return err
			}
		}
		if revision != r.next {
			return &gap{r.history.Name, max(r.next-1, r.revision), fmt.Sprintf("it sent revision %d in place of %d", revision, r.next)}
		}
		if err := r.marker.Add(event); err != nil {
			return err
		}
		if r.begun = true; r.continues {
			c := change{event, reply.at}
			r.pending, r.pendingSize = append(r.pending, c), r.pendingSize+c.size()
		}
	}
	if !reply.Fragment && (r.begun || (!r.continues && r.mayBeEmpty)) {
		return r.endRevision()
	}
	return nil
}

func (r *reading) endRevision() error {
	mark := r.marker.Sum()
	switch {
	case r.continues:
		r.whole, r.wholeMark = len(r.pending), mark
	case r.mark.Contradicts(mark):
		return r.gap("it holds other changes at that revision")
	case !r.mark.Known():
		r.mark = mark
		r.locked(func() { r.position.Mark = mark })
	}
	r.next, r.begun, r.continues = r.next+1, false, true
	return nil
}

// flush moves what it can to the spool.
func (r *reading) flush(ctx context.Context) error {
	if err := r.flushWhole(); err != nil || !r.continues {
		return err
	}
	if r.pendingSize >= flushSize {
		// One revision may be larger than the memory.
		if err := r.move(len(r.pending), true); err != nil {
			return err
		}
	}
	for len(r.unmet) > 0 && r.unmet[0].revision <= r.revision {
		r.spool.confirm(r.unmet[0].at)
		r.problems.note(ctx, following, r.unmet[0].at, nil)
		r.unmet, r.stall = r.unmet[1:], shortestStall
	}
	for len(r.unplaced) > 0 && r.unplaced[0].hash.Revision <= r.revision && !r.spilled {
		// A restore test may be waiting, so a hash is due at once.
		r.spool.add(&records{Hashes: []backup.Hash{r.unplaced[0].hash}}, false, time.Time{})
		r.prover.recorded(r.unplaced[0])
		r.unplaced = r.unplaced[1:]
	}
	switch {
	case !r.spool.full():
		return nil
	case len(r.spool.peek(0).batches) == 0 && r.spilled:
		return r.gap("the next revision is larger than the worker's room for changes")
	default:
		return errFull
	}
}

func (r *reading) flushWhole() error {
	if r.next-1 <= r.revision {
		return nil
	}
	if err := r.move(r.whole, false); err != nil {
		return err
	}
	r.revision, r.mark, r.whole = r.next-1, r.wholeMark, 0
	return nil
}

// move moves the first pending changes to the spool, with the TTLs of their leases.
func (r *reading) move(count int, open bool) error {
	moved := &records{Changes: slices.Clone(r.pending[:count])}
	if err := r.addTTLs(moved); err != nil {
		return err
	}
	due := time.Now()
	for _, c := range slices.Backward(moved.Changes) {
		due, r.pendingSize = c.Seen, r.pendingSize-c.size()
	}
	r.spool.add(moved, open, due)
	r.pending, r.spilled = slices.Delete(r.pending, 0, count), open
	return nil
}

func (r *reading) addTTLs(to *records) error {
	if time.Since(r.ttlsFrom) > leaseMemory {
		r.ttls, r.ttlsFrom = map[int64]int64{}, time.Now()
	}
	var unknown []int64
	for _, c := range to.Changes {
		id := c.Event.Kv.Lease
		if _, added := to.TTLs[id]; added || id == 0 {
			continue
		}
		if to.TTLs == nil {
			to.TTLs = map[int64]int64{}
		}
		if to.TTLs[id] = r.ttls[id]; r.ttls[id] == 0 {
			unknown = append(unknown, id)
		}
	}

	var lookups errgroup.Group
	lookups.SetLimit(leaseLookups)
	found := make([]int64, len(unknown))
	for i, id := range unknown {
		lookups.Go(func() (err error) {
			if found[i], err = r.link.GrantedTTL(id); err != nil {
				// That spares the other lookups their timeouts.
				r.link.End(fmt.Errorf("cannot look up a lease (%w)", err))
			}
			return err
		})
	}
	if lookups.Wait() != nil {
		return r.link.Err()
	}
	for i, id := range unknown {
		to.TTLs[id], r.ttls[id] = found[i], found[i]
	}
	return nil
}
