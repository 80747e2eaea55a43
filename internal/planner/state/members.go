package state

import (
	"slices"
	"strings"

	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/etcd/version"
)

// Members is a list of members. Its methods return new lists, and keep the order.
type Members []*Member

// Filter selects members.
type Filter = func(*Member) bool

// Where returns the members that match.
func (ms Members) Where(keep Filter) Members {
	return slices.DeleteFunc(slices.Clone(ms), func(m *Member) bool { return !keep(m) })
}

// Without returns the members that do not match.
func (ms Members) Without(drop Filter) Members { return slices.DeleteFunc(slices.Clone(ms), drop) }

// Except returns every member but one, which may be nil.
func (ms Members) Except(one *Member) Members {
	return ms.Without(func(m *Member) bool { return m == one })
}

// First returns the first member that matches, or nil.
func (ms Members) First(matches Filter) *Member {
	if i := slices.IndexFunc(ms, matches); i >= 0 {
		return ms[i]
	}
	return nil
}

// Any reports whether some member matches.
func (ms Members) Any(matches Filter) bool { return slices.ContainsFunc(ms, matches) }

// All reports whether every member matches.
func (ms Members) All(matches Filter) bool {
	return !ms.Any(func(m *Member) bool { return !matches(m) })
}

// Best narrows the list by each preference in turn, skipping any that no member meets, and
// returns the first member that is left. It returns nil only for an empty list.
func (ms Members) Best(preferences ...Filter) *Member {
	for _, preferred := range preferences {
		if matching := ms.Where(preferred); len(matching) > 0 {
			ms = matching
		}
	}
	if len(ms) == 0 {
		return nil
	}
	return ms[0]
}

// Reversed returns the members in reverse order.
func (ms Members) Reversed() Members {
	ms = slices.Clone(ms)
	slices.Reverse(ms)
	return ms
}

// ByID returns the member with this ID, or nil.
func (ms Members) ByID(id string) *Member {
	return ms.First(func(m *Member) bool { return m.ID == id })
}

// On returns the member on a host, or nil. The host may be nil.
func (ms Members) On(host *cluster.Host) *Member {
	return ms.First(func(m *Member) bool { return host != nil && m.Host == host })
}

// Healthy returns the healthy voters.
func (ms Members) Healthy() Members { return ms.Where((*Member).Healthy) }

// Unhealthy returns the members that are not healthy voters.
func (ms Members) Unhealthy() Members { return ms.Without((*Member).Healthy) }

// AllHealthy reports whether every member is a healthy voter.
func (ms Members) AllHealthy() bool { return ms.All((*Member).Healthy) }

// Answering returns the members that returned a status, with or without a quorum.
func (ms Members) Answering() Members {
	return ms.Where(func(m *Member) bool { return m.Status != nil })
}

// CountByZone counts the members in each zone.
func (ms Members) CountByZone() map[string]int {
	counts := map[string]int{}
	for _, m := range ms {
		if m.Host != nil {
			counts[m.Host.Zone]++
		}
	}
	return counts
}

// LowestVersion returns the lowest known version of any member, or the zero Version.
func (ms Members) LowestVersion() version.Version {
	var lowest version.Version
	for _, m := range ms {
		if v := m.Version(); v.Known() && (!lowest.Known() || v.Less(lowest)) {
			lowest = v
		}
	}
	return lowest
}

// Join describes each member, and joins the descriptions.
func (ms Members) Join(separator string, describe func(*Member) string) string {
	var parts []string
	for _, m := range ms {
		parts = append(parts, describe(m))
	}
	return strings.Join(parts, separator)
}

// Problems names each unhealthy member, and what is wrong with it.
func (ms Members) Problems() string {
	return ms.Unhealthy().Join(", ", func(m *Member) string { return m.String() + " " + m.Problem() })
}
