package export

import (
	"slices"

	"github.com/etcdplan/etcdplan/internal/backup"
)

// preferCluster leaves out the backups of other clusters, if the point lies in the lifetime of Options.ClusterID. A
// replaced cluster that was cut off together with a worker may have been backed up for a while beside its successor.
// Revisions never overlap, because each recovery raises the revision.
func (s *Source) preferCluster(at Point) {
	isOther := func(l *backup.Listing) bool { return l.ClusterID != s.options.ClusterID }
	hasBegun := func(l *backup.Listing) bool {
		return !isOther(l) && len(l.Snapshots) > 0 && (at.isNewest() || !l.Snapshots[0].To.Time.After(at.Time))
	}
	if s.options.ClusterID != "" && slices.ContainsFunc(s.histories, hasBegun) {
		s.histories, s.plain = slices.DeleteFunc(s.histories, isOther), slices.DeleteFunc(s.plain, isOther)
	}
}
