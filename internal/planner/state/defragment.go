package state

import (
	"slices"
	"time"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/planner/gate"
)

const (
	// A file is fragmented if it has at least fragmentedBytes, and fragmentedPercent of it is free.
	fragmentedBytes, fragmentedPercent = 100 << 20, 45
	// NearlyFullPercent is the share of the quota from which a file is nearly full.
	NearlyFullPercent = 80
	// worthwhilePercent is the share of the quota that a repair must gain. A growing file always has a few free pages.
	worthwhilePercent = 5

	day = 24 * time.Hour
	// A member rests for plannedPause between two planned defragmentations. If its file has only grown back to the
	// size that it had, the clients need that size, as they do between two compactions by Kubernetes. The member
	// then rests for regrownPause, or for regrownRepairPause if the file is nearly full.
	plannedPause, regrownPause, regrownRepairPause = day, 30 * day, 7 * day
)

// Percent returns a share of a size. It does not overflow for a quota that is turned off.
func Percent(bytes int64, percent int64) int64 { return bytes / 100 * percent }

// FreeBytes returns what a defragmentation would take off the file of a member that answers.
func (m *Member) FreeBytes() int64 {
	if m.Status.DBSizeInUse == 0 {
		return 0
	}
	return m.Status.DBSize - m.Status.DBSizeInUse
}

// Defragmentable returns the voters that could be restarted as they run, with the followers first.
func (s *State) Defragmentable() Members {
	voters := s.Voters.Healthy().Where(func(m *Member) bool { return m.Runs(m.Config) && !m.Config.Legacy && !s.LosesVolume(m) })
	return append(voters.Where(s.IsFollower), voters.Without(s.IsFollower)...)
}

// IsFragmented reports whether a planned defragmentation of a healthy member is due.
func (s *State) IsFragmented(m *Member) bool {
	size := m.Status.DBSize
	if size < fragmentedBytes || m.FreeBytes() < Percent(size, fragmentedPercent) {
		return false
	}
	switch last := s.lastDefragmentation(m); {
	case last == nil:
		return true
	case size >= Percent(last.Bytes, 75) && size < Percent(last.Bytes, 150):
		return s.Elapsed(last.At, regrownPause)
	default:
		return s.Elapsed(last.At, plannedPause)
	}
}

// IsFullOfFreePages reports whether a healthy member's file is nearly full, and a defragmentation would end that.
func (s *State) IsFullOfFreePages(m *Member) bool {
	size, line, gain := m.Status.DBSize, Percent(m.Quota(), NearlyFullPercent), Percent(m.Quota(), worthwhilePercent)
	if size < line || m.FreeBytes() < gain || size-m.FreeBytes() >= line {
		return false
	}
	last := s.lastDefragmentation(m)
	return last == nil || last.Bytes < line || size >= last.Bytes+gain || s.Elapsed(last.At, regrownRepairPause)
}

// lastDefragmentation returns the record of the member's latest defragmenting restart. It returns nil if there was
// none, or if a person has requested a reconcile since.
func (s *State) lastDefragmentation(m *Member) *v1.DefragmentationRecord {
	if last := m.Defragmentation; last != nil && last.At != nil && !s.Plan.RequestedSince(last.RequestedAt) {
		return last
	}
	return nil
}

// DefragmentationBackoff is closed while a member waits for another attempt. An edit of the plan ends the wait,
// because it may have given the member a larger volume.
func (s *State) DefragmentationBackoff(m *Member) gate.Result {
	last := m.Defragmentation
	if last == nil || last.RetryAt == nil || s.Elapsed(last.RetryAt, 0) || s.Plan.ChangedSince(last.Attempt) {
		return gate.Open()
	}
	return gate.Closed(v1.ReasonHostError, "%s; trying again at %s", last.Failure, gate.Time(last.RetryAt.Time))
}

// stepAllowance returns the time that the step in progress gets beyond rollout.memberTimeout. A defragmentation
// gets more for a larger file, for as long as its runner is at work.
func (s *State) stepAllowance() time.Duration {
	claim := s.Journal.Step
	if claim.Defragment == nil {
		return 0
	}
	if host := s.Host(claim.Host); host != nil && host.Reporting && (host.Status.Restarting || host.HasPendingInstruction()) {
		return claim.Defragment.Allowance()
	}
	return 0
}

// WithoutPausedMember returns the state of the members that the step in progress leaves running.
func (s *State) WithoutPausedMember() *State {
	paused := s.Members.ByID(s.PausedID)
	if paused == nil {
		return s
	}
	rest := *s
	rest.Members, rest.Voters, rest.PausedID = s.Members.Except(paused), s.Voters.Except(paused), ""
	if slices.Equal(s.LiveEndpoints(), s.Observed.Endpoints) {
		rest.Observed.Endpoints = rest.LiveEndpoints()
	}
	return &rest
}
