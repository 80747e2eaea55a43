// Package requests measures how long a client's requests to etcd take.
package requests

import (
	"context"
	"fmt"
	"sync"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
)

// patience is far above any stall that is measured, so that no deadline hides the length of a stall.
const patience = 2 * time.Minute

// Result is what the client saw.
type Result struct {
	Count    int
	Slowest  time.Duration
	Failures []string
}

func (r Result) String() string {
	return fmt.Sprintf("%d requests, the slowest in %s; %d failed %q", r.Count, r.Slowest.Round(time.Millisecond), len(r.Failures), r.Failures[:min(len(r.Failures), 3)])
}

// Start writes at a steady rate until finish is called. It waits for no earlier write, and repeats none. So a member
// that stalls shows even while the other members answer.
func Start(etcd *clientv3.Client, interval time.Duration) (finish func() Result) {
	var result Result
	var mu sync.Mutex
	var running sync.WaitGroup
	put := func(key string) {
		ctx, cancel := context.WithTimeout(context.Background(), patience)
		defer cancel()
		began := time.Now()
		_, err := etcd.Put(ctx, key, "value")
		took := time.Since(began)
		mu.Lock()
		defer mu.Unlock()
		if result.Count, result.Slowest = result.Count+1, max(result.Slowest, took); err != nil {
			result.Failures = append(result.Failures, fmt.Sprintf("%s: %v", began.Format(time.StampMilli), err))
		}
	}

	stop := make(chan struct{})
	running.Go(func() {
		for i, ticks := 0, time.Tick(interval); ; i++ {
			select {
			case <-stop:
				return
			case <-ticks:
				running.Go(func() { put(fmt.Sprint("/requests/", i%1000)) })
			}
		}
	})
	return sync.OnceValue(func() Result {
		close(stop)
		running.Wait()
		return result
	})
}
