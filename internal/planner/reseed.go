package planner

import (
	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
)

// SnapshotUse records that a cluster has run while its plan had a bootstrap.snapshot, so that the
// snapshot lacks that cluster's later writes. It outlives the cluster, its plan and its namespace.
type SnapshotUse struct {
	// Source is the hash of the snapshot's URL.
	Source      string `json:"source"`
	ClusterID   string `json:"clusterID"`
	RequestedAt string `json:"requestedAt,omitempty"`
	// SetAside is true if a person has labelled a claim of that cluster as retired.
	SetAside bool `json:"-"`
}

// snapshotUse is nil unless the record must change. It does not change without a quorum, which is
// when a person commits the snapshot to recover from.
func (s *pass) snapshotUse() *SnapshotUse {
	source := s.restoresFrom()
	if source == nil || !s.quorate || s.journal.ClusterID == "" {
		return nil
	}
	use := SnapshotUse{Source: digest(source.URL), ClusterID: s.journal.ClusterID, RequestedAt: s.plan.attempt.RequestedAt}
	if known := s.seen.SnapshotUse; known != nil {
		if use.SetAside = known.SetAside; use == *known {
			return nil
		}
	}
	return &use
}

// snapshotIsMeant keeps a line that was left in git from bringing old data back, after a cluster
// has been lost by accident.
func (s *pass) snapshotIsMeant() verdict {
	source, use := s.restoresFrom(), s.seen.SnapshotUse
	if source == nil || use == nil || use.Source != digest(source.URL) || use.SetAside || s.plan.requestedSince(use.RequestedAt) {
		return open
	}
	return closed(v1.ReasonSnapshotOutdated,
		"spec.bootstrap.snapshot: the cluster %s has run since this snapshot was named, so restoring it would bring old data back. "+
			"Bring that cluster's volumes back, or name a newer snapshot, or request a reconcile to restore this one", use.ClusterID)
}
