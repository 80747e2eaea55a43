// Package bench measures etcdplan beside a baseline in the same run.
package bench

import (
	"io"
	"slices"
	"testing"
	"time"

	"github.com/go-logr/logr"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/etcdbin"
	"github.com/etcdplan/etcdplan/internal/rehearsal"
	"github.com/etcdplan/etcdplan/internal/rehearsal/apiserver"
)

const from, to = "3.6.17", "3.7.4"

// BenchmarkMinorUpgrade takes three members one minor up, under the rehearsal's writer, until
// the cluster version has followed: once by etcdplan, once by a script with no gates.
func BenchmarkMinorUpgrade(b *testing.B) {
	apiserver.RedirectKlog(io.Discard)
	ctrl.SetLogger(logr.Discard())
	binaries, err := etcdbin.Open()
	check(b, err)

	var seconds, pauses, elections, scriptSeconds, scriptPauses []float64
	for b.Loop() {
		stage := rehearse(b, binaries)
		seconds = append(seconds, stage.Seconds)
		pauses = append(pauses, float64(stage.Writes.LongestPauseMs))
		elections = append(elections, float64(stage.Elections))

		took, writes := script(b, binaries)
		scriptSeconds = append(scriptSeconds, took.Seconds())
		scriptPauses = append(scriptPauses, float64(writes.LongestPauseMs))
	}

	b.ReportMetric(0, "ns/op") // it would count the set-up
	b.ReportMetric(median(seconds), "median-s")
	b.ReportMetric(slices.Max(seconds), "max-s")
	b.ReportMetric(slices.Max(pauses), "max-pause-ms")
	b.ReportMetric(slices.Max(elections), "max-elections")
	b.ReportMetric(median(scriptSeconds), "script-median-s")
	b.ReportMetric(slices.Max(scriptPauses), "script-max-pause-ms")
	b.ReportMetric(median(seconds)/median(scriptSeconds), "x-script")
}

type silent struct{}

func (silent) Event(rehearsal.Event)                          {}
func (silent) Status(*v1.EtcdLifecyclePlan, rehearsal.Writes) {}

func rehearse(b *testing.B, binaries *etcdbin.Store) (stage rehearsal.Stage) {
	dir, err := rehearsal.OpenDir("")
	check(b, err)
	defer func() { check(b, dir.Close()) }()
	r, err := rehearsal.Start(b.Context(), rehearsal.Options{
		SandboxOptions: rehearsal.SandboxOptions{Dir: dir, Binaries: binaries, Log: logr.Discard()}, Timeout: time.Minute, Observer: silent{},
	})
	check(b, err)
	defer r.Close()

	for _, version := range []string{from, to} {
		stage, err = r.Play(b.Context(), version, &v1.EtcdLifecyclePlan{
			ObjectMeta: metav1.ObjectMeta{Namespace: "bench", Name: "main"},
			Spec:       v1.EtcdLifecyclePlanSpec{Pods: &v1.Pods{}, Scaling: v1.Scaling{Members: 3}, Upgrade: v1.Upgrade{Version: version}},
		})
		if check(b, err); !stage.Passed() {
			b.Fatalf("the stage failed: %+v", stage)
		}
	}
	return stage
}

func median(values []float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

func check(b *testing.B, err error) {
	b.Helper()
	if err != nil {
		b.Fatal(err)
	}
}
