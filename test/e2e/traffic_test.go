//go:build e2e

package e2e

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	corev1ac "k8s.io/client-go/applyconfigurations/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/etcdplan/etcdplan/internal/cli/rehearsal"
	"github.com/etcdplan/etcdplan/internal/etcd"
	"github.com/etcdplan/etcdplan/test/requests"
)

const (
	writeInterval = 50 * time.Millisecond
	probeInterval = 100 * time.Millisecond
	// outage is the shortest gap for which an API server counts as down. It is longer than an etcd election, which
	// delays all API servers at once.
	outage = 3 * time.Second
)

// gap is the time between two answers of an API server.
type gap struct{ from, to time.Time }

// traffic is what clients saw.
type traffic struct {
	writes rehearsal.Writes
	// longestGaps holds each node's longest gap, in the order of the cluster's nodes.
	longestGaps []time.Duration
	apiWrites   apiWrites
	mostDown    int
	// shortestInterval is the shortest time from the end of one API server's outage to the start of the next outage.
	shortestInterval time.Duration
	leaderChanges    int
}

// startTraffic writes to etcd, and reads and writes through each API server, until finish is called. finish fails the
// test if a write was lost.
func (c *testCluster) startTraffic() (finish func() traffic) {
	c.t.Helper()
	nodes, credentials := c.running(), c.etcdTLS()
	urls := etcdURLs(nodes)
	for _, n := range nodes {
		c.eventually(n.query)
	}

	ctx, stop := context.WithCancel(context.Background())
	var watchers sync.WaitGroup
	observed := traffic{longestGaps: make([]time.Duration, len(nodes))}
	outages := make([][]gap, len(nodes))
	written := make([]apiWrites, len(nodes))
	for i, n := range nodes {
		watchers.Go(func() { observed.longestGaps[i], outages[i] = probeAPIServer(ctx, n) })
		watchers.Go(func() { written[i] = n.writeUntil(ctx) })
	}
	watchers.Go(func() {
		members := etcd.NewClient(credentials)
		defer members.Close()
		observed.leaderChanges = countLeaderChanges(ctx, members, urls)
	})
	finishWriting := rehearsal.NewWriter(credentials, func() []string { return urls }).Start(writeInterval)

	end := sync.OnceFunc(func() {
		stop()
		watchers.Wait()
		observed.mostDown, observed.shortestInterval = mostAtOnce(outages), shortestInterval(outages)
		for i, w := range written {
			observed.longestGaps[i] = max(observed.longestGaps[i], w.longestGap)
			observed.apiWrites.succeeded += w.succeeded
			observed.apiWrites.failures = append(observed.apiWrites.failures, w.failures...)
		}
		observed.writes = finishWriting(context.Background())
	})
	c.t.Cleanup(end)
	return func() traffic {
		c.t.Helper()
		end()
		c.expectNoneLost(observed.writes)
		return observed
	}
}

func (c *testCluster) expectNoneLost(w rehearsal.Writes) {
	c.t.Helper()
	if w.Lost > 0 || !w.ReadBack || w.Acknowledged == 0 {
		c.t.Errorf("writes were lost, or could not be checked: %+v", w)
	}
}

func probeAPIServer(ctx context.Context, n *node) (longest time.Duration, outages []gap) {
	ticker := time.NewTicker(probeInterval)
	defer ticker.Stop()
	for last, ended := time.Now(), false; !ended; <-ticker.C {
		// A gap that is still going on at the end counts too.
		if ended = ctx.Err() != nil; ended || n.query() == nil {
			now := time.Now()
			longest = max(longest, now.Sub(last))
			if now.Sub(last) >= outage {
				outages = append(outages, gap{last, now})
			}
			last = now
		}
	}
	return longest, outages
}

// apiWrites counts the writes through one API server, or through all API servers.
type apiWrites struct {
	succeeded  int
	failures   []requests.Failure
	longestGap time.Duration
}

// writeUntil keeps changing a ConfigMap, and never retries a failed write. An API server has a connection to etcd for
// each kind of object, so writeUntil tests a different connection than query does.
func (n *node) writeUntil(ctx context.Context) (w apiWrites) {
	ticker := time.NewTicker(probeInterval)
	defer ticker.Stop()
	for last := time.Now(); ctx.Err() == nil; <-ticker.C {
		began := time.Now()
		object := corev1ac.ConfigMap("prober-"+n.name, "kube-public").WithData(map[string]string{"at": began.String()})
		if err := n.client.Apply(context.Background(), object, client.FieldOwner("prober")); err != nil {
			w.failures = append(w.failures, requests.Failure{Period: requests.Period{From: began, To: time.Now()}, Cause: fmt.Sprintf("%s: %v", n.name, err)})
			continue
		}
		w.succeeded, w.longestGap, last = w.succeeded+1, max(w.longestGap, time.Since(last)), time.Now()
	}
	return w
}

// mostAtOnce returns the largest number of overlapping outages. It checks each outage one probe timeout after its
// start, because the ends of a gap are no more exact than that.
func mostAtOnce(outages [][]gap) (most int) {
	all := slices.Concat(outages...)
	for _, one := range all {
		instant, down := one.from.Add(requestTimeout), 0
		for _, other := range all {
			if other.from.Before(instant) && other.to.After(instant) {
				down++
			}
		}
		most = max(most, down)
	}
	return most
}

// shortestInterval returns the shortest time between two outages, or zero if there were fewer than two.
func shortestInterval(outages [][]gap) time.Duration {
	all := slices.SortedFunc(slices.Values(slices.Concat(outages...)), func(a, b gap) int { return a.from.Compare(b.from) })
	var intervals []time.Duration
	for i := 1; i < len(all); i++ {
		intervals = append(intervals, all[i].from.Sub(all[i-1].to))
	}
	if len(intervals) == 0 {
		return 0
	}
	return slices.Min(intervals)
}

func countLeaderChanges(ctx context.Context, members *etcd.Client, urls []string) (changes int) {
	var leader string
	var term uint64
	for turn := 0; ctx.Err() == nil; turn++ {
		if status := members.Probe(ctx, urls[turn%len(urls)]); status.HasQuorum && status.Term > term {
			if leader != "" && status.Leader != leader {
				changes++
			}
			leader, term = status.Leader, status.Term
		}
		time.Sleep(poll)
	}
	return changes
}
