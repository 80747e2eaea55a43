package controllers

import (
	"context"
	"slices"
	"time"

	"github.com/etcdplan/etcdplan/internal/planner"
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
	order planner.Hashing
	// sequence and generation are those of the journal and the plan that it began under.
	sequence, generation int64
	// wantedAt is when the planner last asked for it.
	wantedAt time.Time

	cancel context.CancelFunc
	done   chan struct{}
	hashes planner.Hashes
}

// awaitHashes returns nil while the order is still being carried out. It returns each result once.
func (c *cluster) awaitHashes(ctx context.Context, order planner.Hashing, seen *observation) *planner.Hashes {
	h := c.hashing
	if h == nil || !h.isFor(seen) || !slices.Equal(h.order.ClientURLs, order.ClientURLs) {
		c.stopHashing()
		working, cancel := context.WithCancel(c.life)
		h = &hashing{order: order, sequence: seen.Journal.Sequence, generation: seen.object.Generation, cancel: cancel, done: make(chan struct{})}
		c.hashing = h
		go func() {
			defer close(h.done)
			h.hashes = c.etcd.Hashes(working, order)
		}()
	}
	h.wantedAt = time.Now()

	// A member that runs etcd's own hash answers no probe meanwhile, and would pass for failed.
	var later <-chan time.Time
	if h.order.InPages {
		later = time.After(freshFor)
	}
	select {
	case <-h.done:
		c.stopHashing()
		return &h.hashes
	case <-later:
	case <-ctx.Done():
	}
	return nil
}

func (h *hashing) isFor(seen *observation) bool {
	return h.sequence == seen.Journal.Sequence && h.generation == seen.object.Generation
}

// dropUnwantedHashing also keeps an old result from being taken for a new one.
func (c *cluster) dropUnwantedHashing(seen *observation) {
	if h := c.hashing; h != nil && (!h.isFor(seen) || time.Since(h.wantedAt) > unwantedAfter) {
		c.stopHashing()
	}
}

func (c *cluster) stopHashing() {
	if c.hashing != nil {
		c.hashing.cancel()
		c.hashing = nil
	}
}
