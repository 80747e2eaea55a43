package bench

import (
	"fmt"
	"strings"
	"syscall"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/etcdplan/etcdplan/test/figures"
	"github.com/etcdplan/etcdplan/test/must"
)

// BenchmarkHungNeighbours moves 18 clusters of three members to another patch version at once, with and without two more
// plans whose members are all frozen. A change of patch version takes the same steps in both directions, so every run
// uses the same clusters.
func BenchmarkHungNeighbours(b *testing.B) {
	const healthy, hung = 18, 2
	patches := []string{"3.5.36", "3.5.30"}
	s := newSandbox(b)
	each := func(prefix string, count int, do func(name string) error) {
		for i := range count {
			must.Check(b, do(fmt.Sprint(prefix, i)))
		}
	}
	create := func(name string) error { return s.Client.Create(b.Context(), newPlan(name, patches[0])) }
	remove := func(name string) error { return s.Client.Delete(b.Context(), newPlan(name, "")) }
	each("healthy", healthy, create)
	each("hung", hung, create)
	s.awaitReady(healthy + hung)
	each("hung", hung, remove)
	frozen := 0
	for _, m := range s.Runtime.Members() {
		if strings.HasPrefix(m.Name, "hung") && m.PID != 0 {
			must.Check(b, syscall.Kill(m.PID, syscall.SIGSTOP))
			frozen++
		}
	}
	if frozen != 3*hung {
		b.Fatalf("%d members are frozen, not %d", frozen, 3*hung)
	}

	upgrade := func(withHung bool) float64 {
		patches[0], patches[1] = patches[1], patches[0]
		started := time.Now()
		if withHung {
			each("hung", hung, create)
			defer each("hung", hung, remove)
		}
		edit := client.RawPatch(types.MergePatchType, fmt.Appendf(nil, `{"spec": {"upgrade": {"version": %q}}}`, patches[0]))
		each("healthy", healthy, func(name string) error { return s.Client.Patch(b.Context(), newPlan(name, ""), edit) })
		s.awaitReady(healthy)
		return time.Since(started).Seconds()
	}

	var seconds figures.Pair
	// The two cases take turns to go first, so each case moves in both directions.
	for hungFirst := true; b.Loop(); hungFirst = !hungFirst {
		if first, second := upgrade(hungFirst), upgrade(!hungFirst); hungFirst {
			seconds.Add(first, second)
		} else {
			seconds.Add(second, first)
		}
	}
	seconds.Hold(b, "18 upgrades, s", 1.1*seconds.Baseline.Median())
}
