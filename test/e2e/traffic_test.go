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
)

const (
	writeInterval = 50 * time.Millisecond
	probeInterval = 100 * time.Millisecond
	// outage is the gap from which an API server counts as down. It is above an election,
	// which holds up all of them at once.
	outage = 3 * time.Second
)

// gap is the time between two answers of an API server.
type gap struct{ from, to time.Time }

// traffic is what clients saw.
type traffic struct {
	writes rehearsal.Writes
	// longestGaps are by node, in the cluster's order.
	longestGaps []time.Duration
	apiWrites   apiWrites
	mostDown    int
	// shortestRespite is the least time between one API server's return and another's outage.
	shortestRespite time.Duration
	leaderChanges   int
}

// startTraffic writes to etcd, and reads and writes through each API server, until finish, which fails the test
// if a write was lost.
func (c *cluster) startTraffic() (finish func() traffic) {
	c.t.Helper()
	nodes, credentials := c.running(), c.etcdTLS()
	urls := etcdURLs(nodes)
	for _, n := range nodes {
		c.eventually(n.query)
	}

	ctx, stop := context.WithCancel(context.Background())
	var watchers sync.WaitGroup
	seen := traffic{longestGaps: make([]time.Duration, len(nodes))}
	outages := make([][]gap, len(nodes))
	written := make([]apiWrites, len(nodes))
	for i, n := range nodes {
		watchers.Go(func() { seen.longestGaps[i], outages[i] = probe(ctx, n) })
		watchers.Go(func() { written[i] = n.writeUntil(ctx) })
	}
	watchers.Go(func() {
		members := etcd.NewClient(credentials)
		defer members.Close()
		seen.leaderChanges = countLeaderChanges(ctx, members, urls)
	})
	finishWriting := rehearsal.NewWriter(credentials, func() []string { return urls }).Start(writeInterval)

	end := sync.OnceFunc(func() {
		stop()
		watchers.Wait()
		seen.mostDown, seen.shortestRespite = mostAtOnce(outages), shortestRespite(outages)
		for i, w := range written {
			seen.longestGaps[i] = max(seen.longestGaps[i], w.longestGap)
			seen.apiWrites.succeeded += w.succeeded
			seen.apiWrites.failures = append(seen.apiWrites.failures, w.failures...)
		}
		seen.writes = finishWriting(context.Background())
	})
	c.t.Cleanup(end)
	return func() traffic {
		c.t.Helper()
		end()
		c.expectNoneLost(seen.writes)
		return seen
	}
}

func (c *cluster) expectNoneLost(w rehearsal.Writes) {
	c.t.Helper()
	if w.Lost > 0 || !w.ReadBack || w.Acknowledged == 0 {
		c.t.Errorf("writes were lost, or could not be checked: %+v", w)
	}
}

func probe(ctx context.Context, n *node) (longest time.Duration, outages []gap) {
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

// apiWrites are those through one API server, or through all.
type apiWrites struct {
	succeeded  int
	failures   []string
	longestGap time.Duration
}

// writeUntil changes a ConfigMap, and never repeats a write that fails. An API server has a
// connection to etcd for each kind of object, so this uses another than query does.
func (n *node) writeUntil(ctx context.Context) (w apiWrites) {
	ticker := time.NewTicker(probeInterval)
	defer ticker.Stop()
	for last := time.Now(); ctx.Err() == nil; <-ticker.C {
		object := corev1ac.ConfigMap("prober-"+n.name, "kube-public").WithData(map[string]string{"at": time.Now().String()})
		if err := n.client.Apply(context.Background(), object, client.FieldOwner("prober")); err != nil {
			w.failures = append(w.failures, fmt.Sprintf("%s %s: %v", time.Now().Format(time.StampMilli), n.name, err))
			continue
		}
		w.succeeded, w.longestGap, last = w.succeeded+1, max(w.longestGap, time.Since(last)), time.Now()
	}
	return w
}

// mostAtOnce looks at each outage once it has lasted a probe's timeout, since a gap's ends are
// no more exact than that.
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

// shortestRespite is zero unless there were several outages.
func shortestRespite(outages [][]gap) time.Duration {
	all := slices.SortedFunc(slices.Values(slices.Concat(outages...)), func(a, b gap) int { return a.from.Compare(b.from) })
	var respites []time.Duration
	for i := 1; i < len(all); i++ {
		respites = append(respites, all[i].from.Sub(all[i-1].to))
	}
	if len(respites) == 0 {
		return 0
	}
	return slices.Min(respites)
}

func countLeaderChanges(ctx context.Context, members *etcd.Client, urls []string) (changes int) {
	var leader string
	var term uint64
	for turn := 0; ctx.Err() == nil; turn++ {
		if answer := members.Probe(ctx, urls[turn%len(urls)]); answer.HasQuorum && answer.Term > term {
			if leader != "" && answer.Leader != leader {
				changes++
			}
			leader, term = answer.Leader, answer.Term
		}
		time.Sleep(poll)
	}
	return changes
}
