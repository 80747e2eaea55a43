package bench

import (
	"context"
	"flag"
	"fmt"
	"runtime/debug"
	"slices"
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
	"github.com/etcdplan/etcdplan/test/requests"
)

var defragmentMiB = flag.Int64("defragment-mib", 1024, "the size of each member's file in BenchmarkDefragment, at least 110")

// BenchmarkDefragment defragments three members whose files are half free, under requests to all three. The baseline
// makes the calls of `etcdctl defrag --cluster`.
func BenchmarkDefragment(b *testing.B) {
	defer debug.SetGCPercent(debug.SetGCPercent(rehearsal.GCPercent))
	var slowest, failed figures.Pair
	for b.Loop() {
		ours, baseline := defragmented(b, true), defragmented(b, false)
		slowest.Add(float64(ours.Slowest.Milliseconds()), float64(baseline.Slowest.Milliseconds()))
		failed.Add(float64(len(ours.Failures)), float64(len(baseline.Failures)))
	}
	slowest.Hold(b, "slowest request, ms", 0.2*slowest.Baseline.Median())
	failed.Hold(b, "failed requests", 0)
}

func defragmented(b *testing.B, byPlan bool) requests.Result {
	s, size := newSandbox(b), *defragmentMiB<<20
	defer s.close()
	plan := newPlan("main", from)
	plan.Spec.Flags = map[string]apiextensionsv1.JSON{"quota-backend-bytes": {Raw: fmt.Append(nil, 8<<30)}}
	plan.Spec.Defragmentation.Policy = v1.DefragmentNever
	must.Check(b, s.Client.Create(b.Context(), plan))
	s.awaitReady(1)
	endpoints := s.Runtime.Endpoints(client.ObjectKeyFromObject(plan))
	etcd := must.Have(rehearsal.Dial(s.TLS, endpoints...))(b)
	defer func() { _ = etcd.Close() }()
	fill.HalfFree(b, etcd, size)
	// Flush the earlier writes, so that they do not slow the requests.
	syscall.Sync()
	time.Sleep(settle)

	finish, began := requests.Start(etcd, rehearsal.WriteInterval), time.Now()
	if byPlan {
		before := plan.DeepCopy()
		plan.Spec.Defragmentation.Policy = v1.DefragmentAutomatic
		must.Check(b, s.Client.Patch(b.Context(), plan, client.MergeFrom(before)))
	} else {
		for _, endpoint := range endpoints {
			must.Have(etcd.Defragment(b.Context(), endpoint))(b)
		}
	}
	isLarge := func(endpoint string) bool {
		ctx, cancel := context.WithTimeout(b.Context(), time.Second)
		defer cancel()
		status, err := etcd.Status(ctx, endpoint)
		return err != nil || status.DbSize > size*6/10
	}
	for ; slices.ContainsFunc(endpoints, isLarge); time.Sleep(500 * time.Millisecond) {
		if time.Since(began) > 15*time.Minute {
			must.Check(b, s.Client.Get(b.Context(), client.ObjectKeyFromObject(plan), plan))
			b.Fatalf("the files have not shrunk: %+v", plan.Status)
		}
	}
	s.awaitReady(1)
	took, result := time.Since(began), finish()
	fmt.Printf("  by the plan: %t; %.0f s; %s\n", byPlan, took.Seconds(), result)
	return result
}
