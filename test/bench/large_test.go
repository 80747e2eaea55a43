package bench

import (
	"fmt"
	"runtime/debug"
	"syscall"
	"testing"
	"time"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cli/rehearsal"
	"github.com/etcdplan/etcdplan/test/figures"
	"github.com/etcdplan/etcdplan/test/fill"
	"github.com/etcdplan/etcdplan/test/must"
)

// largeChanges are made in turn to three members.
var largeChanges = []struct {
	name string
	edit func(*v1.EtcdLifecyclePlanSpec)
}{
	{"upgrade", func(s *v1.EtcdLifecyclePlanSpec) { s.Upgrade.Version = to }},
	{"3 to 5", func(s *v1.EtcdLifecyclePlanSpec) { s.Scaling.Members = 5 }},
}

// BenchmarkLargeDatabase makes each change under the rehearsal's writer, beside the same on an empty database.
func BenchmarkLargeDatabase(b *testing.B) {
	defer debug.SetGCPercent(debug.SetGCPercent(rehearsal.GCPercent))
	for _, data := range []struct {
		name      string
		size      int64
		valueSize int
	}{{"1GiB", 1 << 30, fill.ObjectSize}, {"1GiB-of-1MB-values", 1000e6, 1e6}, {"4GiB", 4 << 30, fill.ObjectSize}} {
		b.Run(data.name, func(b *testing.B) {
			pauses, failures := make([]figures.Pair, len(largeChanges)), make([]figures.Pair, len(largeChanges))
			for b.Loop() {
				// The disk is still busy for a while after a large cluster has been deleted.
				syscall.Sync()
				empty, large := overDatabase(b, 0, data.valueSize), overDatabase(b, data.size, data.valueSize)
				for i, change := range largeChanges {
					pauses[i].Add(float64(large[i].writes.LongestPauseMs), float64(empty[i].writes.LongestPauseMs))
					failures[i].Add(float64(large[i].writes.Failed), float64(empty[i].writes.Failed))
					fmt.Printf("  %s: %.0f s, %+v\n", change.name, large[i].seconds, large[i].writes)
				}
			}
			for i, change := range largeChanges {
				pauses[i].Hold(b, change.name+", pause in ms", 3*pauses[i].Baseline.Median()+100)
				failures[i].Hold(b, change.name+", failed writes", 0)
			}
		})
	}
}

func overDatabase(b *testing.B, size int64, valueSize int) (outcomes []outcome) {
	r, stop := startRehearsal(b)
	defer stop()
	plan := newPlan("main", from)
	plan.Spec.Flags = map[string]apiextensionsv1.JSON{"quota-backend-bytes": {Raw: fmt.Append(nil, 8<<30)}}
	play(b, r, plan)

	etcd := must.Have(rehearsal.Dial(r.TLS, r.Runtime.Endpoints(client.ObjectKeyFromObject(plan))...))(b)
	defer func() { _ = etcd.Close() }()
	fill.Etcd(b, etcd, size, valueSize)
	for _, change := range largeChanges {
		// Flush the earlier writes, so that they do not slow the change.
		syscall.Sync()
		time.Sleep(settle)
		change.edit(&plan.Spec)
		stage := play(b, r, plan)
		outcomes = append(outcomes, outcome{stage.Seconds, stage.Writes})
	}
	return outcomes
}
