// Package requests measures how long a client's requests to etcd take.
package requests

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
)

// patience is far above any stall that is measured, so that no deadline hides the length of a stall.
const patience = 2 * time.Minute

// Period is the time from one moment to another.
type Period struct{ From, To time.Time }

// Failure is a request that failed.
type Failure struct {
	Period
	Cause string
}

func (f Failure) String() string { return f.From.Format(time.StampMilli) + ": " + f.Cause }

// Result is what the client saw.
type Result struct {
	Count    int
	Slowest  time.Duration
	Failures []Failure
	// Elections has a period for each new term: from the start of the last write of the old term, to the end of the
	// first write of the new term.
	Elections []Period
}

// OutsideElections leaves out the failures that overlap an election. etcd drops the writes that arrive while
// leadership moves.
func (r Result) OutsideElections(failures []Failure) []Failure {
	var outside []Failure
	for _, f := range failures {
		if !slices.ContainsFunc(r.Elections, func(e Period) bool { return f.From.Before(e.To) && f.To.After(e.From) }) {
			outside = append(outside, f)
		}
	}
	return outside
}

func (r Result) String() string {
	return fmt.Sprintf("%d requests, the slowest in %s; %d failed %q", r.Count, r.Slowest.Round(time.Millisecond), len(r.Failures), r.Failures[:min(len(r.Failures), 3)])
}

// Start writes at a steady rate until finish is called. It waits for no earlier write, and repeats none. So a member
// that stalls shows even while the other members answer.
func Start(etcd *clientv3.Client, interval time.Duration) (finish func() Result) {
	var result Result
	var term uint64
	var lastBegan time.Time
	var mu sync.Mutex
	var running sync.WaitGroup
	put := func(key string) {
		ctx, cancel := context.WithTimeout(context.Background(), patience)
		defer cancel()
		began := time.Now()
		reply, err := etcd.Put(ctx, key, "value")
		ended := time.Now()
		mu.Lock()
		defer mu.Unlock()
		result.Count, result.Slowest = result.Count+1, max(result.Slowest, ended.Sub(began))
		switch {
		case err != nil:
			result.Failures = append(result.Failures, Failure{Period{began, ended}, err.Error()})
		case term != 0 && reply.Header.RaftTerm > term:
			result.Elections = append(result.Elections, Period{lastBegan, ended})
			fallthrough
		case reply.Header.RaftTerm >= term:
			term, lastBegan = reply.Header.RaftTerm, began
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
