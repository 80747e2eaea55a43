package bench

import (
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/etcdplan/etcdplan/internal/cli/rehearsal"
	"github.com/etcdplan/etcdplan/test/figures"
	"github.com/etcdplan/etcdplan/test/fill"
	"github.com/etcdplan/etcdplan/test/must"
)

// BenchmarkLargeDatabaseAtRest times clients of three members that hold 1 GiB, with and without the controller. The
// controller observes etcd ten times as often as it does in a real cluster.
func BenchmarkLargeDatabaseAtRest(b *testing.B) {
	s, plan := newSandbox(b), newPlan("main", to)
	must.Check(b, s.Client.Create(b.Context(), plan))
	s.awaitReady(1)
	etcd := must.Have(rehearsal.Dial(s.TLS, s.Runtime.Endpoints(client.ObjectKeyFromObject(plan))...))(b)
	defer func() { _ = etcd.Close() }()
	fill.Etcd(b, etcd, 1<<30, 1<<20)
	p99Latency(b, etcd) // until the load has reached the disk

	var p99 figures.Pair
	for b.Loop() {
		managed := p99Latency(b, etcd)
		s.stopController()
		p99.Add(managed, p99Latency(b, etcd))
		s.startController()
	}
	p99.Hold(b, "p99 latency, ms", p99.Baseline.Median()+max(0.05*p99.Baseline.Median(), p99.Baseline.Noise()))
}

// p99Latency returns the 99th percentile of the latency of reads and writes, in milliseconds. The calls come at a fixed
// rate, so that a stall counts for every call that it delays.
func p99Latency(b *testing.B, etcd *clientv3.Client) float64 {
	const rate, seconds = 500, 10
	latencies := make([]float64, rate*seconds)
	var calls sync.WaitGroup
	ticker := time.NewTicker(time.Second / rate)
	defer ticker.Stop()
	for i := range latencies {
		<-ticker.C
		calls.Go(func() {
			key := fmt.Sprint("/small/", i%101)
			call := clientv3.OpGet(key)
			if i%2 == 0 {
				call = clientv3.OpPut(key, "value")
			}
			started := time.Now()
			if _, err := etcd.Do(b.Context(), call); err != nil {
				b.Error(err)
			}
			latencies[i] = time.Since(started).Seconds() * 1000
		})
	}
	calls.Wait()
	slices.Sort(latencies)
	return latencies[len(latencies)*99/100]
}
