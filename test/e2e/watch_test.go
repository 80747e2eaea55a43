//go:build e2e

package e2e

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/etcdplan/etcdplan/internal/cli/rehearsal"
	"github.com/etcdplan/etcdplan/internal/etcd"
)

const (
	sampleInterval = 500 * time.Millisecond
	// stall is how long a server must be silent to count as down. An election or a busy machine causes a shorter
	// silence, and the restart of an API server causes a silence several times as long.
	stall = 10 * time.Second
)

// watcher records what clients see while nodes and members come and go.
type watcher struct {
	c *testCluster

	mu     sync.Mutex
	voters memberList
	// fewest is the lowest count of healthy voters. low says when that was, and which voters were down.
	fewest int
	low    string
	// longestGap is the longest time in which no API server answered.
	longestGap time.Duration
	lastAnswer time.Time
}

// watch writes to the current voters, and reads from the API servers that have power, until finish is called. finish
// fails the test if a write was lost, if all API servers stalled together, or if fewer than atLeast voters were healthy
// at any time.
func (c *testCluster) watch(atLeast int) (finish func()) {
	c.t.Helper()
	w := &watcher{c: c, voters: c.awaitMemberList().voters(), lastAnswer: time.Now()}
	w.fewest, w.low = len(w.voters), "from the start"

	ctx, stop := context.WithCancel(context.Background())
	var watchers sync.WaitGroup
	watchers.Go(func() { w.countVoters(ctx) })
	watchers.Go(func() { w.probeAPIServers(ctx) })
	finishWriting := rehearsal.NewWriter(c.etcdTLS(), w.endpoints).Start(writeInterval)

	var writes rehearsal.Writes
	end := sync.OnceFunc(func() {
		stop()
		watchers.Wait()
		writes = finishWriting(context.Background())
	})
	c.t.Cleanup(end)
	return func() {
		c.t.Helper()
		end()
		c.t.Logf("fewest healthy voters: %d; longest time with no API server: %s; writes: %+v", w.fewest, w.longestGap.Round(probeInterval), writes)
		c.expectNoneLost(writes)
		if w.fewest < atLeast {
			c.t.Errorf("only %d voters were healthy, %s", w.fewest, w.low)
		}
		if w.longestGap >= stall {
			c.t.Errorf("no API server answered for %s", w.longestGap)
		}
	}
}

func (w *watcher) endpoints() []string {
	w.mu.Lock()
	defer w.mu.Unlock()
	var urls []string
	for _, voter := range w.voters {
		urls = append(urls, voter.ClientURL)
	}
	return sorted(urls)
}

// countVoters tracks the lowest count of healthy voters. A voter with no power or no process is unhealthy at once. Any
// other voter is unhealthy only after it has failed every linearizable read for the length of a stall.
func (w *watcher) countVoters(ctx context.Context) {
	members := etcd.NewClient(w.c.etcdTLS())
	defer members.Close()
	failingSince := map[string]time.Time{}
	for ; ctx.Err() == nil; time.Sleep(sampleInterval) {
		voters, powered := w.voters, etcdURLs(w.c.running())
		statuses := members.Observe(context.WithoutCancel(ctx), w.endpoints())
		var newest uint64
		for _, status := range statuses {
			if status.HasQuorum && status.Applied >= newest {
				voters, newest = memberList(status.Members).voters(), status.Applied
			}
		}

		var down []string
		for _, voter := range voters {
			if statuses[voter.ClientURL].HasQuorum {
				delete(failingSince, voter.ID)
				continue
			}
			if failingSince[voter.ID].IsZero() {
				failingSince[voter.ID] = time.Now()
			}
			if !slices.Contains(powered, voter.ClientURL) || time.Since(failingSince[voter.ID]) >= stall || refusesConnections(voter.ClientURL) {
				down = append(down, voter.Name)
			}
		}

		w.mu.Lock()
		w.voters = voters
		if healthy := len(voters) - len(down); healthy < w.fewest {
			w.fewest, w.low = healthy, fmt.Sprintf("at %s, with %s down out of %s", time.Now().Format(time.TimeOnly), down, voters)
		}
		w.mu.Unlock()
	}
}

func refusesConnections(clientURL string) bool {
	connection, err := net.DialTimeout("tcp", strings.TrimPrefix(clientURL, "https://"), sampleInterval)
	if err == nil {
		_ = connection.Close()
	}
	return errors.Is(err, syscall.ECONNREFUSED)
}

// probeAPIServers queries every API server without waiting for the answers, so that a hung server does not hide the
// others.
func (w *watcher) probeAPIServers(ctx context.Context) {
	var probes sync.WaitGroup
	for ; ctx.Err() == nil; time.Sleep(sampleInterval) {
		for _, n := range w.c.running() {
			probes.Go(func() {
				if n.query() == nil {
					w.endGap()
				}
			})
		}
	}
	probes.Wait()
	w.endGap() // A gap that has not ended counts too.
}

func (w *watcher) endGap() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.longestGap, w.lastAnswer = max(w.longestGap, time.Since(w.lastAnswer)), time.Now()
}
