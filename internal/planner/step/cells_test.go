package step_test

import (
	"testing"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/planner/step"
)

// cell is one gate in one row of the gate table.
type cell struct {
	intent *step.Intent
	gate   v1.Gate
}

func (c cell) String() string { return c.intent.String() + "/" + string(c.gate) }

// TestEachRowNeedsEachGate shows that each cell of the gate table is the only thing that holds its
// step in some situation, or else that the cell is redundant.
func TestEachRowNeedsEachGate(t *testing.T) {
	covered := map[cell]bool{}
	for _, sit := range situations {
		for _, obs := range sit.obstacles {
			c := cell{sit.intent, obs.gate}
			covered[c] = true
			t.Run(c.String(), func(t *testing.T) {
				switch {
				case !c.intent.Has(c.gate):
					t.Fatal("the row does not check this gate")
				case redundant[c] != "":
					testRedundantCell(t, sit, obs)
				default:
					testNeededCell(t, sit, obs)
				}
			})
		}
	}
	for _, intent := range step.Intents {
		for _, name := range step.Gates {
			if c := (cell{intent, name}); intent.Has(name) && !covered[c] {
				t.Errorf("%s has no obstacle in situations", c)
			}
		}
	}
	for c := range redundant {
		if !covered[c] {
			t.Errorf("%s is listed as redundant, but has no obstacle in situations", c)
		}
	}
}

func (sit situation) with(t *testing.T, obs obstacle) *world {
	w := newWorld(t)
	sit.setup(w)
	obs.apply(w)
	return w
}

func testNeededCell(t *testing.T, sit situation, obs obstacle) {
	t.Run("holds", func(t *testing.T) {
		out := sit.with(t, obs).attempt(sit.intent)
		if out.taken {
			t.Errorf("the gate does not hold the step: %s", out.last.Message)
		}
		if result := out.results[obs.gate]; result.Reason != obs.reason {
			t.Errorf("the gate's reason is %q, want %s; the plan says %s: %s", result.Reason, obs.reason, out.last.Reason, out.last.Message)
		}
	})
	t.Run("forced open", func(t *testing.T) {
		w := sit.with(t, obs)
		step.ForceCellOpen(t, sit.intent, obs.gate)
		if out := w.attempt(sit.intent); !out.taken {
			t.Errorf("something else holds the step too: %s: %s", out.last.Reason, out.last.Message)
		}
	})
	if obs.gate != v1.GateSnapshot {
		return
	}
	// The Snapshot cell's check only says whether a snapshot can be taken now. The cell's presence is what asks for the snapshot.
	t.Run("skipped", func(t *testing.T) {
		w := sit.with(t, obs)
		step.SkipCell(t, sit.intent, obs.gate)
		if out := w.attempt(sit.intent); !out.taken || out.action == v1.ActionSnapshot {
			t.Errorf("the step does not go ahead without a snapshot: %s: %s", out.last.Reason, out.last.Message)
		}
	})
}

// testRedundantCell requires that the situation closes the gate, and that the step is not taken even if the gate is open.
func testRedundantCell(t *testing.T, sit situation, obs obstacle) {
	t.Run("due without the obstacle", func(t *testing.T) {
		w := newWorld(t)
		if sit.setup(w); !w.attempt(sit.intent).taken {
			t.Error("the setup does not lead to the step")
		}
	})
	w := sit.with(t, obs)
	if result := (step.Step{Intent: sit.intent}).CheckGate(w.state(), obs.gate); result.Reason != obs.reason {
		t.Errorf("the gate's reason is %q, want %s", result.Reason, obs.reason)
	}
	step.ForceCellOpen(t, sit.intent, obs.gate)
	if out := w.attempt(sit.intent); out.taken || out.last.Reason != obs.reason {
		t.Errorf("the cell is needed, although %s; without it the plan says %s: %s", redundant[cell{sit.intent, obs.gate}], out.last.Reason, out.last.Message)
	}
}
