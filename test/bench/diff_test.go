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

// BenchmarkDiff upgrades a fleet of overlays through their base, so that every plan changes. Each ratio comes from one
// run. A ratio of 1 means that diff is as fast as kustomize, or that a plan costs as much among 500 plans as among 50.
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
	reportWithin(b, "1-plan-s", single.Median(), 1)
	reportWithin(b, "x-kustomize", versusKustomize.Median(), 2)
	reportWithin(b, "x-time-a-plan", timeGrowth.Median(), 1.5)
	reportWithin(b, "x-memory-a-plan", memoryGrowth.Median(), 1.5)
}

// BenchmarkDiffUnderFlux is the same fleet, with each overlay as a Flux Kustomization that patches the base.
func BenchmarkDiffUnderFlux(b *testing.B) {
	one, plain, synced := newOverlays(b, 1), newOverlays(b, 500), newFleet(b, 500, func(write writer, plan string) {
		write("base/kustomization.yaml", "resources: [plan.yaml]\n")
		write("base/plan.yaml", plan)
		for i := range 500 {
			write(fmt.Sprintf("c%d/sync.yaml", i), fmt.Sprintf(`{apiVersion: kustomize.toolkit.fluxcd.io/v1, kind: Kustomization, metadata: {name: etcd},
  spec: {sourceRef: {kind: GitRepository, name: flux-system}, path: ./base, patches: [{patch: %q}]}}`, ownPatch(i)))
		}
	})
	one.diff(b)
	one.kustomize(b)
	var versusKustomize figures.Runs
	for b.Loop() {
		versusKustomize = append(versusKustomize, costOf(b, synced.diff).seconds/costOf(b, plain.kustomize).seconds)
	}
	b.ReportMetric(0, "ns/op")
	reportWithin(b, "x-kustomize", versusKustomize.Median(), 2)
}

// BenchmarkDiffOfOneKustomization has every plan in one build, for which kustomize needs
// quadratic time. Its ratio compares the growth from 500 plans to 5,000 with kustomize's own.
func BenchmarkDiffOfOneKustomization(b *testing.B) {
	one, small, large := newGathered(b, 1), newGathered(b, 500), newGathered(b, 5000)
	one.diff(b)
	one.kustomize(b)
	var growth, kustomizeGrowth figures.Runs
	for b.Loop() {
		growth = append(growth, costOf(b, large.diff).seconds/costOf(b, small.diff).seconds)
		kustomizeGrowth = append(kustomizeGrowth, costOf(b, large.kustomize).seconds/costOf(b, small.kustomize).seconds)
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(growth.Median(), "x-500-plans")
	reportWithin(b, "x-kustomize-growth", growth.Median()/kustomizeGrowth.Median(), 1)
}

func reportWithin(b *testing.B, unit string, value, limit float64) {
	if b.ReportMetric(value, unit); value > limit {
		b.Errorf("%s is %.2f, above %g", unit, value, limit)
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

// overlays is a directory with two versions of a fleet, "old" and "new".
type overlays struct {
	dir           string
	plans, builds int
}

type writer func(name, content string)

const planHead = "apiVersion: etcdplan.dev/v1alpha1\nkind: EtcdLifecyclePlan\nmetadata: {name: main}\n"

// ownPatch returns a patch that makes plan i differ from every other plan.
func ownPatch(i int) string {
	return planHead + fmt.Sprintf("spec: {flags: {snapshot-count: %d}}\n", 10_000+i)
}

func newFleet(b *testing.B, plans int, layOut func(write writer, plan string)) overlays {
	o := overlays{b.TempDir(), plans, plans}
	for side, version := range map[string]string{"old": from, "new": to} {
		layOut(func(name, content string) {
			path := filepath.Join(o.dir, side, name)
			must.Check(b, os.MkdirAll(filepath.Dir(path), 0o700))
			must.Check(b, os.WriteFile(path, []byte(content), 0o600))
		}, planHead+"spec: {staticPods: {}, scaling: {members: 3}, upgrade: {version: "+version+"}}\n")
	}
	return o
}

func newOverlays(b *testing.B, plans int) overlays {
	return newFleet(b, plans, func(write writer, plan string) {
		write("base/kustomization.yaml", "resources: [plan.yaml]\n")
		write("base/plan.yaml", plan)
		for i := range plans {
			write(fmt.Sprintf("c%d/kustomization.yaml", i), "resources: [../base]\npatches: [{path: patch.yaml}]\n")
			write(fmt.Sprintf("c%d/patch.yaml", i), ownPatch(i))
		}
	})
}

func newGathered(b *testing.B, plans int) overlays {
	o := newFleet(b, plans, func(write writer, plan string) {
		resources := "resources:\n"
		for i := range plans {
			write(fmt.Sprintf("c0/%d.yaml", i), strings.Replace(plan, "main", fmt.Sprint("p", i), 1))
			resources += fmt.Sprintf("- %d.yaml\n", i)
		}
		write("c0/kustomization.yaml", resources)
	})
	o.builds = 1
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
		for i := range o.builds {
			built, err := krusty.MakeKustomizer(krusty.MakeDefaultOptions()).Run(filesys.MakeFsOnDisk(), filepath.Join(o.dir, side, fmt.Sprint("c", i)))
			must.Check(b, err)
			_, err = built.AsYaml()
			must.Check(b, err)
		}
	}
}
