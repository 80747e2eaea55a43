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

// BenchmarkHungNeighbours takes 18 clusters of three to another patch at once, with and
// without the plans of two more whose members are all frozen. Patches go both ways alike, so
// the same clusters serve for every run.
func BenchmarkHungNeighbours(b *testing.B) {
	const sound, hung = 18, 2
	patches := []string{"3.5.36", "3.5.30"}
	s := newSandbox(b)
	each := func(prefix string, count int, do func(name string) error) {
		for i := range count {
			must.Check(b, do(fmt.Sprint(prefix, i)))
		}
	}
	create := func(name string) error { return s.Client.Create(b.Context(), newPlan(name, patches[0])) }
	remove := func(name string) error { return s.Client.Delete(b.Context(), newPlan(name, "")) }
	each("sound", sound, create)
	each("hung", hung, create)
	s.awaitReady(sound + hung)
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
		each("sound", sound, func(name string) error { return s.Client.Patch(b.Context(), newPlan(name, ""), edit) })
		s.awaitReady(sound)
		return time.Since(started).Seconds()
	}

	var seconds figures.Pair
	// Each side goes first in turn, and so to each patch.
	for hungFirst := true; b.Loop(); hungFirst = !hungFirst {
		if first, second := upgrade(hungFirst), upgrade(!hungFirst); hungFirst {
			seconds.Add(first, second)
		} else {
			seconds.Add(second, first)
		}
	}
	seconds.Hold(b, "18 upgrades, s", 1.1*seconds.Baseline.Median())
}
