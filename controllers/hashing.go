package controllers

import (
	"context"
	"slices"
	"time"

	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/reconcile"
)

const (
	// freshFor is how long a reconcile waits for hashes that are read in pages, and how long
	// hashing may take before the cluster is observed again.
	freshFor = 500 * time.Millisecond
	// unwantedAfter is longer than a gate stays closed for one missed probe.
	unwantedAfter = 15 * time.Second
)

// hashing is one order's work. It outlasts a reconcile, so that a large database holds up neither
// the status nor a repair.
type hashing struct {
	order cluster.Hashing
	// sequence and generation are those of the journal and the plan that it began under.
	sequence, generation int64
	// wantedAt is when the planner last asked for it.
	wantedAt time.Time

	cancel context.CancelFunc
	done   chan struct{}
	hashes cluster.Hashes
}

// AwaitHashes observes again if the hashing took so long that the observation is out of date.
func (p *pass) AwaitHashes(ctx context.Context, decision cluster.Decision, _ *reconcile.Input) (ready bool, err error) {
	started := time.Now()
	if !p.connection.awaitHashes(ctx, *decision.Hashing, p) {
		return false, nil
	}
	if time.Since(started) <= freshFor {
		p.Hashes = p.connection.takeHashes(p)
		return true, nil
	}
	// The next probes begin after this decision's probes have ended, so its highest revision is a lower bound for them.
	p.memory.highest = decision.HighestRevision
	return true, p.observe(ctx)
}

// awaitHashes starts the order unless it is under way, and reports whether its result is there.
func (c *connection) awaitHashes(ctx context.Context, order cluster.Hashing, p *pass) bool {
	// One voter's missed probe is no reason to start again.
	unasked := func(clientURL string) bool { return !slices.Contains(c.hashing.order.ClientURLs, clientURL) }
	if c.hashing == nil || slices.ContainsFunc(order.ClientURLs, unasked) {
		c.startHashing(order, p)
	}
	h := c.hashing
	defer func() { h.wantedAt = time.Now() }()

	// A member that runs etcd's own hash answers no probe meanwhile, and would pass for failed.
	var later <-chan time.Time
	if h.order.InPages {
		later = time.After(freshFor)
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

// takeHashes returns a result once, or nil. It drops work that a step or an edit has overtaken, or
// that the planner no longer asks for, so that no old result is taken for a new one.
func (c *connection) takeHashes(p *pass) *cluster.Hashes {
	h := c.hashing
	if h == nil {
		return nil
	}
	if h.sequence != p.Journal.Sequence || h.generation != p.object.Generation || time.Since(h.wantedAt) > unwantedAfter {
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
