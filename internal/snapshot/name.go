package snapshot

import (
	"slices"
	"strings"
	"time"
)

// stampLayout sorts as text in the order of time.
const stampLayout = "20060102T150405.000Z"

// Name is that of a cluster's snapshot, as a file and as an object.
func Name(clusterID string, at time.Time) string {
	return clusterID + "-" + at.UTC().Format(stampLayout) + ".db"
}

// IsOf reports whether Name could have given a name to one of the cluster's snapshots.
func IsOf(clusterID, name string) bool {
	at, err := time.Parse(stampLayout, strings.TrimSuffix(strings.TrimPrefix(name, clusterID+"-"), ".db"))
	return err == nil && name == Name(clusterID, at)
}

// Surplus are the cluster's oldest snapshots beyond keep. The newest is never among them,
// whatever the clock did to the order of the names.
func Surplus(names []string, clusterID, newest string, keep int) []string {
	older := slices.DeleteFunc(slices.Sorted(slices.Values(names)), func(name string) bool {
		return name == newest || !IsOf(clusterID, name)
	})
	return older[:max(0, len(older)-max(keep-1, 0))]
}
