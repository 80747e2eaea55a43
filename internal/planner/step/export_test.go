package step

import (
	"maps"
	"testing"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/planner/gate"
	"github.com/etcdplan/etcdplan/internal/planner/state"
)

// Gates lists every gate.
var Gates = gateOrder

// ForceOpen makes a gate pass in every row of the table, until the test ends. No other test may run meanwhile.
func ForceOpen(t *testing.T, name v1.Gate) {
	for _, intent := range Intents {
		// At rest, a gate only words the status, which would be too easy to catch.
		if original := intent.checks; intent != AtRest && intent.Has(name) {
			t.Cleanup(func() { intent.checks = original })
			intent.checks = maps.Clone(original)
			intent.checks[name] = func(*state.State, Step) gate.Result { return gate.Open() }
		}
	}
}
