package preview

import (
	"slices"

	"github.com/etcdplan/etcdplan/internal/review"
)

// pair is one plan on both sides. A side lacks it if it is absent there, or has faults.
type pair struct {
	source               string
	old, next            *entry
	oldFaults, newFaults []review.Problem
	// unsure is set if the side that lacks it has errors, behind which it may have moved.
	unsure bool
}

// pairUp pairs by source, namespace and name, then what is left by namespace and name.
func pairUp(before, after *side) []pair {
	var pairs []pair
	olds, nexts := before.entries, after.entries
	matchBy := func(key func(*entry) string) {
		waiting, taken := map[string][]*entry{}, map[*entry]bool{}
		for _, old := range olds {
			k := key(old)
			waiting[k] = append(waiting[k], old)
		}
		nexts = slices.DeleteFunc(nexts, func(next *entry) bool {
			k := key(next)
			if len(waiting[k]) == 0 {
				return false
			}
			old := waiting[k][0]
			pairs, waiting[k], taken[old] = append(pairs, pair{source: next.source, old: old, next: next}), waiting[k][1:], true
			return true
		})
		olds = slices.DeleteFunc(olds, func(old *entry) bool { return taken[old] })
	}

	matchBy(func(e *entry) string { return e.id() + "/" + e.place })
	// A plan that has become invalid is neither gone, nor some other cluster's namesake.
	olds = slices.DeleteFunc(olds, func(old *entry) bool {
		faults := after.faultsAt(old.place)
		if len(faults) > 0 {
			pairs = append(pairs, pair{source: after.show(after.pathOf(old.place)), old: old, newFaults: faults})
		}
		return len(faults) > 0
	})
	nexts = slices.DeleteFunc(nexts, func(next *entry) bool {
		faults := before.faultsAt(next.place)
		if len(faults) > 0 {
			pairs = append(pairs, pair{source: next.source, next: next, oldFaults: faults})
		}
		return len(faults) > 0
	})
	// Of several namesakes that have moved, those that are otherwise the same belong together.
	matchBy(func(e *entry) string { return e.id() + "/" + fieldsOf(e.object).String() })
	matchBy((*entry).id)

	strayOld, strayNew := before.strayFaults(), after.strayFaults()
	for _, old := range olds {
		pairs = append(pairs, pair{source: old.source, old: old, unsure: len(strayNew) > 0})
	}
	for _, next := range nexts {
		pairs = append(pairs, pair{source: next.source, next: next, unsure: len(strayOld) > 0})
	}
	for _, faults := range strayNew {
		pairs = append(pairs, pair{source: faults[0].File, newFaults: faults})
	}
	return pairs
}
