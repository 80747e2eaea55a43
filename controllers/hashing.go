package controllers

import (
	"context"
	"slices"
	"time"

	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/reconcile"
)

const (
	// observationMaxAge is how long a reconcile waits for hashes that are read in pages. If hashing takes longer
	// than this, the cluster is observed again.
	observationMaxAge = 500 * time.Millisecond
	// abandonHashingAfter is how long hashing goes on without the planner asking for it. It is longer than one
	// missed probe keeps a gate closed.
	abandonHashingAfter = 15 * time.Second
)

// hashing is the work on one request for hashes. It outlasts a reconcile, so that a large database delays neither
// the status nor a repair.
type hashing struct {
	order cluster.Hashing
	// sequence is the journal's sequence number, and generation the plan's generation, when the hashing began.
	sequence, generation int64
	// wantedAt is when the planner last asked for these hashes.
	wantedAt time.Time

	cancel context.CancelFunc
	done   chan struct{}
	hashes cluster.Hashes
}

// AwaitHashes implements reconcile.Source. It observes again if the hashing took so long that the observation is
// out of date.
func (p *pass) AwaitHashes(ctx context.Context, decision cluster.Decision, _ *reconcile.Input) (ready bool, err error) {
	started := time.Now()
	if !p.connection.awaitHashes(ctx, *decision.Hashing, p) {
		return false, nil
	}
	if time.Since(started) <= observationMaxAge {
		p.Hashes = p.connection.takeHashes(p)
		return true, nil
	}
	// The next probes begin after this decision's probes have ended, so its highest revision is a lower bound for them.
	p.memory.highest = decision.HighestRevision
	return true, p.observe(ctx)
}

// awaitHashes starts the hashing unless it is in progress, and reports whether its result has arrived.
func (c *connection) awaitHashes(ctx context.Context, order cluster.Hashing, p *pass) bool {
	// Hashing starts again only for an additional voter, and not because a voter has missed a probe.
	unasked := func(clientURL string) bool { return !slices.Contains(c.hashing.order.ClientURLs, clientURL) }
	if c.hashing == nil || slices.ContainsFunc(order.ClientURLs, unasked) {
		c.startHashing(order, p)
	}
	h := c.hashing
	defer func() { h.wantedAt = time.Now() }()

	// Only hashing in pages goes on in the background. A member that computes etcd's own hash answers no probe
	// meanwhile, and would look failed.
	var later <-chan time.Time
	if h.order.InPages {
		later = time.After(observationMaxAge)
	}
	select {
	case <-h.done:
		return true
	case <-later:
	case <-ctx.Done():
	}
	return false
}

func (c *connection) startHashing(order cluster.Hashing, p *pass) {
	c.stopHashing()
	ctx, cancel := context.WithCancel(c.life)
	h := &hashing{order: order, sequence: p.Journal.Sequence, generation: p.object.Generation, cancel: cancel, done: make(chan struct{})}
	c.hashing = h
	go func() {
		defer close(h.done)
		h.hashes = c.etcd.Hashes(ctx, order)
	}()
}

// takeHashes returns a finished result once, or nil. It drops hashing that began before a step or an edit of the
// plan, or that the planner no longer asks for, so that an old result is never taken for a new result.
func (c *connection) takeHashes(p *pass) *cluster.Hashes {
	h := c.hashing
	if h == nil {
		return nil
	}
	if h.sequence != p.Journal.Sequence || h.generation != p.object.Generation || time.Since(h.wantedAt) > abandonHashingAfter {
		c.stopHashing()
		return nil
	}
	select {
	case <-h.done:
		c.stopHashing()
		return &h.hashes
	default:
		return nil
	}
}

func (c *connection) stopHashing() {
	if c.hashing != nil {
		c.hashing.cancel()
		c.hashing = nil
	}
}
