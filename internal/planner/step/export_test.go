package step

import (
	"maps"
	"slices"
	"testing"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/planner/gate"
	"github.com/etcdplan/etcdplan/internal/planner/state"
)

// The functions in this file change the gate table until the test ends, so no test in this package may be parallel.

// Gates lists every gate.
var Gates = gateOrder

// ForceOpen makes a gate pass in every row of the table.
func ForceOpen(t *testing.T, name v1.Gate) {
	for _, intent := range Intents {
		switch {
		case intent == AtRest || !intent.Has(name):
			// At rest, a gate only words the status, which would be too easy to catch.
		case name == v1.GateSnapshot:
			// A row asks for a snapshot by having this cell, whatever the cell's check returns.
			SkipCell(t, intent, name)
		default:
			ForceCellOpen(t, intent, name)
		}
	}
}

// ForceCellOpen makes a gate pass in one row.
func ForceCellOpen(t *testing.T, intent *Intent, name v1.Gate) {
	editRow(t, intent)
	intent.checks[name] = func(*state.State, Step) gate.Result { return gate.Open() }
}

// SkipCell moves a gate from one row's checks to its skips.
func SkipCell(t *testing.T, intent *Intent, name v1.Gate) {
	editRow(t, intent)
	delete(intent.checks, name)
	intent.skips = append(intent.skips, name)
}

// WrapChecks calls wrapper in place of every check in the table.
func WrapChecks(t *testing.T, wrapper func(v1.Gate, Check, *state.State, Step) gate.Result) {
	for _, intent := range Intents {
		editRow(t, intent)
		for name, check := range intent.checks {
			intent.checks[name] = func(s *state.State, st Step) gate.Result { return wrapper(name, check, s, st) }
		}
	}
}

// CheckGate runs one check of the step's row.
func (st Step) CheckGate(s *state.State, name v1.Gate) gate.Result { return st.check(s, name) }

// editRow gives a row copies of its checks and skips, and restores the row when the test ends.
func editRow(t *testing.T, intent *Intent) {
	original := *intent
	t.Cleanup(func() { *intent = original })
	intent.checks, intent.skips = maps.Clone(intent.checks), slices.Clone(intent.skips)
}
