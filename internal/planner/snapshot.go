package planner

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/plan/s3url"
)

// snapshotLasts is how long a snapshot may wait for its change to begin.
const snapshotLasts = time.Hour

// Upload is an order to copy a snapshot from a node to a bucket.
type Upload struct {
	Sequence              int64
	Host, File, ClusterID string
	Bucket                v1.Bucket
	Keep                  int32
}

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

// snapshotIsHeld reports whether the move needs a snapshot that cannot be taken now.
func (s *pass) snapshotIsHeld(mv *move) bool {
	v := s.snapshotGate(mv)
	return !v.isOpen() && !v.isPending()
}

// discardBadSnapshot forgets a snapshot from a member whose data has proved wrong, so that the
// rollout takes another before it goes on. A record that names no member may be from any.
func (s *pass) discardBadSnapshot() {
	snapshot := s.journal.Snapshot
	if snapshot == nil {
		return
	}
	if m := s.voters.first(func(m *member) bool { return s.hasBadData(m) && cmp.Or(snapshot.MemberID, m.ID) == m.ID }); m != nil {
		s.notice(v1.ReasonDataDiverged, "the snapshot %s may hold the bad data of %s, and no longer counts; do not restore it", snapshot.Location, m.name())
		s.journal.Snapshot = nil
	}
}

// forgetSnapshotOnFormerNode keeps status from naming a file that has left with its node, and expires there.
func (s *pass) forgetSnapshotOnFormerNode() {
	snapshot := s.journal.Snapshot
	if snapshot == nil || !s.seen.CanDrain || snapshot.Before != "" || strings.HasPrefix(snapshot.Location, "s3://") {
		return
	}
	if node, _, _ := strings.Cut(snapshot.Location, ":"); s.host(node) == nil {
		s.journal.Snapshot = nil
	}
}

func (s *pass) needsSnapshot(mv *move) bool {
	switch {
	case !slices.Contains(gatesOf[mv.kind], v1.GateSnapshot):
		return false
	case mv.action == v1.ActionRemoveMember:
		return s.removalEndsUpgrade(mv.member) && s.journal.Snapshot == nil && s.snapshotSource() != nil && s.voters.all((*member).healthy)
	case !mv.changesVersion():
		return false
	}
	snapshot := s.journal.Snapshot
	if snapshot == nil || snapshot.Before != mv.config.Version {
		return true
	}
	return !s.rolloutUnderWay() && s.elapsed(&snapshot.TakenAt, snapshotLasts)
}

// removalEndsUpgrade reports whether the member's removal is an upgrade's point of no return. No
// restart follows that could take the place of a snapshot which was discarded.
func (s *pass) removalEndsUpgrade(m *member) bool {
	target := s.route.target()
	return target != nil && s.isLastOnOldMinor(m) && minorOf(target) > minorOf(s.journal.Baseline)
}

// snapshotSource spares the leader's disk, and is restarted late.
func (s *pass) snapshotSource() *member {
	return s.soundVoters().where(func(m *member) bool { return s.manageable(m).isOpen() }).reversed().best(
		func(m *member) bool { return !s.hadSetback(v1.ActionSnapshot, m.host) },
		s.isSteady,
		s.isStaying,
		s.isFollower,
	)
}

func (s *pass) snapshotBefore(mv *move) *move {
	host, config := s.snapshotSource().host, cmp.Or(mv.config, s.route.target())
	what := "save and verify a snapshot on"
	if s.plan.Bucket != nil {
		what = "upload and verify a snapshot of"
	}
	return &move{
		kind: mv.kind, action: v1.ActionSnapshot, phase: mv.phase, host: host, config: config,
		summary: fmt.Sprintf("%s %s, before moving to %s", what, host.Name, config.Version),
	}
}

// followSnapshot needs no acknowledgement to give up, since a snapshot changes nothing.
func (s *pass) followSnapshot() {
	step := s.journal.Step
	host := s.host(step.Host)
	if host == nil || !host.RunnerUp {
		s.cancel("its runner does not report")
		return
	}
	if !s.headingFor(step.Config.Version) {
		s.cancel("the plan has changed")
		return
	}
	// No version change could follow, and a Job on a dead node would hold the repair up.
	unsound := func(m *member) bool { return !m.healthy() || s.hasBadData(m) }
	if m := s.voters.where(unsound).first(s.hasFailed); m != nil && (m.host == host || s.plan.Strategy != v1.StrategyUnsafe && !m.healthy()) {
		s.cancel(m.name() + " has failed")
		return
	}
	if s.awaitRunner(host, v1.TaskSnapshot, true) || !s.wasCarriedOut(host) {
		return
	}

	location := host.Status.Detail
	switch progress := s.seen.Upload; {
	case s.upload() == nil && strings.HasPrefix(location, "s3://"):
	case s.upload() == nil:
		location = host.Name + ":" + location
	case progress.Sequence != s.journal.Sequence || progress == UploadProgress{Sequence: progress.Sequence}:
		return
	case progress.Waiting != "":
		s.wait = closed(v1.ReasonSnapshotFailed, "the upload from %s cannot start: %s", host.Name, progress.Waiting)
		return
	case progress.Failure != "":
		s.setBack(step.Action, host.Name, v1.ReasonSnapshotFailed, "could not "+step.Summary+": "+progress.Failure)
		s.journal.Step = nil
		return
	default:
		location = progress.Location
	}
	s.journal.Snapshot = &v1.SnapshotRecord{Location: location, MemberID: host.Status.MemberID, TakenAt: step.StartedAt, Before: step.Config.Version}
	s.complete()
}

// upload is for nodes, whose agents get no credentials for the bucket.
func (s *pass) upload() *Upload {
	step := s.journal.Step
	if step == nil || step.Action != v1.ActionSnapshot || s.plan.Bucket == nil || !s.seen.CanDrain {
		return nil
	}
	host := s.host(step.Host)
	if host == nil || host.Status.Sequence != s.journal.Sequence || host.Status.Outcome != v1.OutcomeDone {
		return nil
	}
	return &Upload{
		Sequence: s.journal.Sequence, Host: host.Name, File: host.Status.Detail, ClusterID: s.journal.ClusterID,
		Bucket: *s.plan.Bucket, Keep: s.plan.KeepSnapshots,
	}
}

func (s *pass) bucketProblems() (problems []error) {
	if bucket := s.plan.Bucket; bucket != nil {
		if _, err := s3url.Parse(bucket.URL); err != nil {
			problems = append(problems, fmt.Errorf("spec.snapshots.url: %w", err))
		}
	}
	if bucket := s.plan.Restore; bucket != nil && s.clusterID == "" {
		if _, err := s3url.ParseObject(bucket.URL); err != nil {
			problems = append(problems, fmt.Errorf("spec.bootstrap.snapshot.url: %w", err))
		}
	}
	return problems
}
