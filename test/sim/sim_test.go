package sim_test

import (
	"flag"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"os"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/test/sim"
)

var (
	firstSeed = flag.Uint64("seed", 1, "the first seed")
	histories = flag.Uint64("histories", 10_000, "how many seeds to play")
)

// apiActions returns every constant of the type Action in the API. The CRD has no enum of them.
func apiActions(t *testing.T) (actions []v1.Action) {
	paths, err := filepath.Glob("../../api/v1alpha1/*.go")
	if err != nil {
		t.Fatal(err)
	}
	for _, path := range paths {
		file, err := parser.ParseFile(token.NewFileSet(), path, nil, 0)
		if err != nil {
			t.Fatal(err)
		}
		for node := range ast.Preorder(file) {
			if spec, isValue := node.(*ast.ValueSpec); isValue && spec.Type != nil && types.ExprString(spec.Type) == "Action" {
				for _, value := range spec.Values {
					actions = append(actions, v1.Action(strings.Trim(types.ExprString(value), `"`)))
				}
			}
		}
	}
	if !slices.Contains(actions, v1.ActionRestart) {
		t.Fatalf("the API's source has the actions %v, which lack %s", actions, v1.ActionRestart)
	}
	return actions
}

// tally sums up the results of many histories.
type tally struct {
	sync.Mutex
	converged, passes uint64
	steps             map[v1.Action]int
	// seedsByBreach holds the seeds that broke each guarantee.
	seedsByBreach map[string][]uint64
}

func (t *tally) add(seed uint64, result sim.Result) {
	t.Lock()
	defer t.Unlock()
	t.passes += uint64(result.Passes)
	for action, n := range result.Steps {
		t.steps[action] += n
	}
	if result.Converged {
		t.converged++
	} else if result.Broken != "" {
		t.seedsByBreach[result.Broken] = append(t.seedsByBreach[result.Broken], seed)
	}
}

func TestHistories(t *testing.T) {
	// The live heap is tiny, so frequent collections would only waste time.
	defer debug.SetGCPercent(debug.SetGCPercent(1000))
	all := &tally{steps: map[v1.Action]int{}, seedsByBreach: map[string][]uint64{}}
	var begun atomic.Uint64
	var players sync.WaitGroup
	for range runtime.GOMAXPROCS(0) {
		players.Go(func() {
			for n := begun.Add(1); n <= *histories; n = begun.Add(1) {
				seed := *firstSeed + n - 1
				all.add(seed, sim.Play(sim.Script(seed)))
			}
		})
	}
	players.Wait()

	t.Logf("%d histories, %d converged; %d passes; steps: %v", *histories, all.converged, all.passes, all.steps)
	for broken, seeds := range all.seedsByBreach {
		t.Errorf("%s, in %d histories. Replay one with -seed=%d -histories=1\n%s",
			broken, len(seeds), seeds[0], sim.Transcript(sim.Shrink(sim.Script(seeds[0]))))
	}
	// Histories that rarely converge, or never take some action, prove little.
	if *histories >= 1000 && all.converged < *histories*3/4 {
		t.Errorf("only %d of %d histories kept a quorum and became Ready", all.converged, *histories)
	}
	for _, action := range apiActions(t) {
		if *histories >= 1000 && all.steps[action] == 0 {
			t.Errorf("no history took the action %s; teach it to the model, and add what leads to it to Script", action)
		}
	}
}

// TestRareHistories plays the saved histories, which too few seeds produce.
func TestRareHistories(t *testing.T) {
	paths, err := filepath.Glob("testdata/*.txt")
	if len(paths) == 0 {
		t.Fatal("there are none: ", err)
	}
	for _, path := range paths {
		text, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		script := slices.DeleteFunc(strings.Split(string(text), "\n"), func(line string) bool { return line == "" || line[0] == '#' || line[0] == ' ' })
		if result := sim.Play(script); !result.Converged {
			t.Errorf("%s does not converge:\n%s", path, sim.Transcript(script))
		}
	}
}
