package planner

import (
	"maps"
	"slices"
	"testing"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
)

// GatesInTable lists each gate that some kind of step needs.
func GatesInTable() []v1.Gate {
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(slices.Collect(maps.Values(gatesOf))...))))
}

// ForceOpen takes a gate out of the table until the test ends. No other test may run meanwhile.
func ForceOpen(t *testing.T, gate v1.Gate) {
	table := gatesOf
	t.Cleanup(func() { gatesOf = table })
	gatesOf = map[kind][]v1.Gate{}
	for k, gates := range table {
		// At rest, a gate only words the status, which would be too easy to catch.
		gatesOf[k] = slices.DeleteFunc(slices.Clone(gates), func(g v1.Gate) bool { return g == gate && k != resting })
	}
}
