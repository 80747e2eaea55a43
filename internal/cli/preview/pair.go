package preview

import (
	"slices"

	"github.com/etcdplan/etcdplan/internal/cli/gitops"
	"github.com/etcdplan/etcdplan/internal/cli/load"
)

// pair is one plan in the old and the new version. old or next is nil if the plan is absent or invalid in that version.
type pair struct {
	source               string
	old, next            *entry
	oldFaults, newFaults []load.Problem
	// unread says why the version that lacks the plan could not be read.
	unread *load.Problem
	// past is what the history says about the plan's cluster.
	past past
	// unsure is true if the version that lacks the plan has an invalid source, to which the plan may have moved.
	unsure bool
}

// pairUp pairs plans by source, namespace and name. It pairs the remaining plans by namespace and name.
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
	// A base that is added or removed is not a cluster.
	isBase := func(e *entry) bool { return e.Base }
	olds, nexts = slices.DeleteFunc(olds, isBase), slices.DeleteFunc(nexts, isBase)
	// A plan that has become invalid or unreadable is not gone, and must not be paired with another cluster's plan of that name.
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
	// When a Kustomization or an Application gets another path, nothing applies the new path in the old version, or the old
	// path in the new version. The plans there belong to no cluster.
	for _, p := range pairs {
		if p.old != nil && p.next != nil && p.next.Via != "" && p.old.path != p.next.path {
			olds, nexts = slices.DeleteFunc(olds, p.next.replaces), slices.DeleteFunc(nexts, p.old.replaces)
		}
	}
	// If several plans of one name have moved, plans with equal fields are paired first.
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

// replaces reports whether other is a plan that nothing applies, at or below the path from which e is applied.
func (e *entry) replaces(other *entry) bool {
	return other.Via == "" && other.Object.Name == e.Object.Name && gitops.IsWithin(other.path, e.path)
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
