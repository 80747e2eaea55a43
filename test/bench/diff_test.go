package bench

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"sigs.k8s.io/kustomize/api/krusty"
	"sigs.k8s.io/kustomize/kyaml/filesys"

	"github.com/etcdplan/etcdplan/internal/cli"
	"github.com/etcdplan/etcdplan/test/figures"
	"github.com/etcdplan/etcdplan/test/must"
)

// BenchmarkDiff upgrades a fleet of overlays through their base, so that every plan changes.
// Its ratios come from one run: 1 is as fast as kustomize, or as costly a plan among 500 as among 50.
func BenchmarkDiff(b *testing.B) {
	one, small, large := newOverlays(b, 1), newOverlays(b, 50), newOverlays(b, 500)
	// Each library loads its schema once.
	one.diff(b)
	one.kustomize(b)

	var single, seconds, versusKustomize, timeGrowth, memoryGrowth figures.Runs
	for b.Loop() {
		few, many, baseline := costOf(b, small.diff), costOf(b, large.diff), costOf(b, large.kustomize)
		single, seconds = append(single, costOf(b, one.diff).seconds), append(seconds, many.seconds)
		versusKustomize = append(versusKustomize, many.seconds/baseline.seconds)
		timeGrowth = append(timeGrowth, many.seconds/few.seconds/10)
		memoryGrowth = append(memoryGrowth, many.allocated/few.allocated/10)
	}

	b.ReportMetric(0, "ns/op") // it would count the baseline
	b.ReportMetric(seconds.Median(), "500-plans-s")
	for _, figure := range []struct {
		unit         string
		value, limit float64
	}{
		{"1-plan-s", single.Median(), 1},
		{"x-kustomize", versusKustomize.Median(), 2},
		{"x-time-a-plan", timeGrowth.Median(), 1.5},
		{"x-memory-a-plan", memoryGrowth.Median(), 1.5},
	} {
		if b.ReportMetric(figure.value, figure.unit); figure.value > figure.limit {
			b.Errorf("%s is %.2f, above %g", figure.unit, figure.value, figure.limit)
		}
	}
}

type cost struct{ seconds, allocated float64 }

func costOf(b *testing.B, work func(*testing.B)) cost {
	var before, after runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&before)
	started := time.Now()
	work(b)
	took := time.Since(started)
	runtime.ReadMemStats(&after)
	return cost{took.Seconds(), float64(after.TotalAlloc - before.TotalAlloc)}
}

// overlays is a directory with the sides "old" and "new".
type overlays struct {
	dir   string
	plans int
}

func newOverlays(b *testing.B, plans int) overlays {
	const head = "apiVersion: etcdplan.dev/v1alpha1\nkind: EtcdLifecyclePlan\nmetadata: {name: main}\n"
	o := overlays{b.TempDir(), plans}
	for side, version := range map[string]string{"old": from, "new": to} {
		write := func(dir, name, content string) {
			must.Check(b, os.MkdirAll(filepath.Join(o.dir, side, dir), 0o700))
			must.Check(b, os.WriteFile(filepath.Join(o.dir, side, dir, name), []byte(content), 0o600))
		}
		write("base", "kustomization.yaml", "resources: [plan.yaml]\n")
		write("base", "plan.yaml", head+"spec: {staticPods: {}, scaling: {members: 3}, upgrade: {version: "+version+"}}\n")
		for i := range plans {
			// No two plans are alike.
			write(fmt.Sprint("c", i), "kustomization.yaml", "resources: [../base]\npatches: [{path: patch.yaml}]\n")
			write(fmt.Sprint("c", i), "patch.yaml", head+fmt.Sprintf("spec: {flags: {snapshot-count: %d}}\n", 10_000+i))
		}
	}
	return o
}

func (o overlays) diff(b *testing.B) {
	var out bytes.Buffer
	code := cli.Run(b.Context(), []string{"diff", filepath.Join(o.dir, "old"), filepath.Join(o.dir, "new")}, nil, &out, &out)
	if want := fmt.Sprintf("%d changed. %d steps", o.plans, 5*o.plans); code != 0 || !strings.Contains(out.String(), want) {
		b.Fatalf("exit %d, without %q:\n%s", code, want, out.String())
	}
}

// kustomize does what `kustomize build` does for each overlay, without the cost of starting it.
func (o overlays) kustomize(b *testing.B) {
	for _, side := range []string{"old", "new"} {
		for i := range o.plans {
			built, err := krusty.MakeKustomizer(krusty.MakeDefaultOptions()).Run(filesys.MakeFsOnDisk(), filepath.Join(o.dir, side, fmt.Sprint("c", i)))
			must.Check(b, err)
			_, err = built.AsYaml()
			must.Check(b, err)
		}
	}
}
