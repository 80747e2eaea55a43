package planner

import (
	"fmt"
	"time"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
)

// snapshotLasts is how long a snapshot may wait for its change to begin.
const snapshotLasts = time.Hour

func (s *pass) snapshotGate(mv *move) verdict {
	if !s.needsSnapshot(mv) {
		return open
	}
	if paused := s.pausedAfterSetback(v1.ActionSnapshot); !paused.isOpen() {
		return paused
	}
	if s.snapshotSource() == nil {
		return closed(v1.ReasonSnapshotFailed, "no healthy member is on a host that could hold a snapshot; mend one")
	}
	return pending("a verified snapshot comes first")
}

func (s *pass) needsSnapshot(mv *move) bool {
	if mv.kind != rollingForward || !mv.changesVersion() {
		return false
	}
	snapshot := s.journal.Snapshot
	if snapshot == nil || snapshot.Before != mv.config.Version {
		return true
	}
	return !s.rolloutUnderWay() && s.elapsed(&snapshot.TakenAt, snapshotLasts)
}

// snapshotSource spares the leader's disk, and is restarted late.
func (s *pass) snapshotSource() *member {
	return s.voters.healthy().where(func(m *member) bool { return s.manageable(m).isOpen() }).reversed().best(
		func(m *member) bool { return !s.hadSetback(v1.ActionSnapshot, m.host) },
		s.isStaying,
		s.isFollower,
	)
}

func (s *pass) snapshotBefore(mv *move) *move {
	host := s.snapshotSource().host
	return &move{
		kind: mv.kind, action: v1.ActionSnapshot, phase: mv.phase, host: host, config: mv.config,
		summary: fmt.Sprintf("save and verify a snapshot on %s, before moving to %s", host.Name, mv.config.Version),
	}
}
