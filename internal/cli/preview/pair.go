package preview

import (
	"slices"

	"github.com/etcdplan/etcdplan/internal/cli/load"
)

// pair is one plan on both sides. A side lacks it if it is absent there, or has faults.
type pair struct {
	source               string
	old, next            *entry
	oldFaults, newFaults []load.Problem
	// unread is why the side that lacks it could not be read there.
	unread *load.Problem
	// past is what the history says of its cluster.
	past past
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
			pairs, waiting[k], taken[old] = append(pairs, pair{source: next.Source, old: old, next: next}), waiting[k][1:], true
			return true
		})
		olds = slices.DeleteFunc(olds, func(old *entry) bool { return taken[old] })
	}

	matchBy((*entry).key)
	// A base that comes or goes is no cluster.
	isBase := func(e *entry) bool { return e.Base }
	olds, nexts = slices.DeleteFunc(olds, isBase), slices.DeleteFunc(nexts, isBase)
	// A plan that has become invalid or unreadable is neither gone, nor some other cluster's namesake.
	olds = slices.DeleteFunc(olds, func(old *entry) bool {
		faults, unread := after.faultsAt(old.Place), after.unread[old.Place]
		if len(faults) > 0 || unread != nil {
			pairs = append(pairs, pair{source: after.nameOf(old.Source, before), old: old, newFaults: faults, unread: unread})
		}
		return len(faults) > 0 || unread != nil
	})
	nexts = slices.DeleteFunc(nexts, func(next *entry) bool {
		faults, unread := before.faultsAt(next.Place), before.unread[next.Place]
		if len(faults) > 0 || unread != nil {
			pairs = append(pairs, pair{source: next.Source, next: next, oldFaults: faults, unread: unread})
		}
		return len(faults) > 0 || unread != nil
	})
	// Of several namesakes that have moved, those that are otherwise the same belong together.
	matchBy(func(e *entry) string { return e.id() + "/" + fieldsOf(e.Object).String() })
	matchBy((*entry).id)

	strayOld, strayNew := before.strayFaults(), after.strayFaults()
	for _, old := range olds {
		pairs = append(pairs, pair{source: old.Source, old: old, unsure: len(strayNew) > 0})
	}
	for _, next := range nexts {
		pairs = append(pairs, pair{source: next.Source, next: next, unsure: len(strayOld) > 0})
	}
	for _, faults := range strayNew {
		pairs = append(pairs, pair{source: faults[0].File, newFaults: faults})
	}
	return pairs
}

// withoutBases leaves out a base, unless it has a change that no plan built on it shows.
func withoutBases(pairs []pair, plans []Plan) []Plan {
	isBase := func(p pair) bool { return p.old != nil && p.next != nil && p.old.Base && p.next.Base }
	shown := map[FieldChange]bool{}
	for i, plan := range plans {
		for _, c := range plan.Changes {
			shown[c] = shown[c] || !isBase(pairs[i])
		}
	}
	kept := []Plan{}
	for i, plan := range plans {
		if !isBase(pairs[i]) || slices.ContainsFunc(plan.Changes, func(c FieldChange) bool { return !shown[c] }) {
			kept = append(kept, plan)
		}
	}
	return kept
}
