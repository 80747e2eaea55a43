package state

import (
	"math"
	"time"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
)

// The cure's limits, as shares of the quota.
const (
	// goalPercent is what the cure compacts down to. It keeps as much history as fits below that.
	goalPercent = 70
	// fitsPercent is the most that the current keys may take. With more, a cure would last only a moment.
	fitsPercent = 90
	// roomPercent is the size below which every file must be before the alarm is disarmed.
	roomPercent = 95
)

const (
	// Each of the first gentleCompactions drops a third of the history, each later one drops three quarters, and the
	// one after mostCompactions drops the rest. Each reads all the older keys, while etcd still rejects writes.
	gentleCompactions, mostCompactions = 4, 8
	// backupPatience is how long the backup worker gets to upload the changes that the cure needs to delete.
	backupPatience = 30 * time.Second
	repackPause    = 10 * time.Minute
)

// CureStage says what the controller's cure of NOSPACE needs next.
type CureStage int

// The stages of a cure.
const (
	// NotCuring means that there is no alarm, or that the cure is not the controller's job.
	NotCuring CureStage = iota
	// MustMeasure means that the size of the current keys is not known yet.
	MustMeasure
	// AwaitsBackup means that the next compaction would delete changes that are about to be uploaded.
	AwaitsBackup
	// MustCompact means that history must go.
	MustCompact
	// MustShrink means that the data fits. The files are to be defragmented, and the alarm is to be disarmed.
	MustShrink
	// DoesNotFit means that only a person can make room.
	DoesNotFit
)

// CuresNoSpace reports whether NOSPACE is raised, and the controller is to cure it. A larger quota in the plan goes
// first, because it deletes no history. On a control plane the agents cure the alarm.
func (s *State) CuresNoSpace() bool {
	if len(s.Alarms(cluster.AlarmNoSpace)) == 0 || !s.Plan.Defragments || s.Observed.HasAgents || s.Plan.Released {
		return false
	}
	return s.HasQuorum && s.Voters.Answering().All(IsConfigured) && s.SmallestQuota() < math.MaxInt64 && !s.PlanFixesNoSpace()
}

// NextInCure returns the cure's stage. With MustCompact, it also returns the revision to compact to.
func (s *State) NextInCure() (stage CureStage, revision int64) {
	cure := s.Journal.Cure
	if cure == nil || !s.CuresNoSpace() {
		return NotCuring, 0
	}
	if !s.Plan.KeepsAllHistory() && len(s.StillCompacting()) > 0 {
		return MustCompact, cure.CompactedTo
	}

	quota, inUse, usage := s.SmallestQuota(), s.BytesInUse(), s.UsageSinceAlarm()
	fits := inUse < Percent(quota, fitsPercent)
	switch {
	case inUse <= Percent(quota, goalPercent):
		return MustShrink, 0
	case usage == nil:
		return MustMeasure, 0
	case s.Plan.KeepsAllHistory() && fits:
		return MustShrink, 0
	case s.Plan.KeepsAllHistory() || (!fits && usage.StoredBytes >= Percent(quota, fitsPercent)):
		return DoesNotFit, 0
	case inUse <= usage.StoredBytes+Percent(quota, worthwhilePercent):
		// The history that is left is not worth deleting.
		return MustShrink, 0
	default:
		return s.nextCompaction(max(usage.Compacted, cure.CompactedTo), usage.Revision, fits)
	}
}

// nextCompaction drops the oldest part of the history between from and head. Revisions differ in size, so only the next
// observation shows what that has gained. fits means that the database would already have room.
func (s *State) nextCompaction(from, head int64, fits bool) (stage CureStage, revision int64) {
	cure := s.Journal.Cure
	switch span := head - from; {
	case span <= 0:
		return MustShrink, 0
	case cure.Compactions < gentleCompactions:
		revision = from + (span+2)/3
	case cure.Compactions < mostCompactions:
		revision = head - span/4
	default:
		revision = head
	}

	// A worker that starts again reads its last uploaded revision once more.
	switch uploaded := s.UploadedRevision(); {
	case revision < uploaded || uploaded < from || uploaded >= head:
	case uploaded-1 > from:
		revision = uploaded - 1
	case fits:
		return MustShrink, 0
	case !s.Elapsed(&cure.BeganAt, backupPatience):
		return AwaitsBackup, 0
	}
	return MustCompact, revision
}

// StillCompacting returns the healthy voters that are not known to have finished the cure's latest compaction.
func (s *State) StillCompacting() Members {
	cure := s.Journal.Cure
	return s.Voters.Healthy().Where(func(m *Member) bool { return cure != nil && m.Status.Compacted < cure.CompactedTo })
}

// UploadedRevision returns the revision up to which the bucket has every change, or 0 if no worker follows the changes.
func (s *State) UploadedRevision() int64 {
	if report := s.Observed.Backup.Worker; report != nil && s.Plan.Bucket != nil && s.Plan.Backup.ChangeInterval.Duration > 0 {
		return report.Revision
	}
	return 0
}

// LatestRevision returns the highest revision of any healthy voter.
func (s *State) LatestRevision() (revision int64) {
	for _, m := range s.Voters.Healthy() {
		revision = max(revision, m.Status.Revision)
	}
	return revision
}

// BytesInUse returns the size of the data with its history. The members have the same data, so the smallest figure
// counts. A larger one includes pages that are half empty, or that an open read still holds.
func (s *State) BytesInUse() int64 {
	inUse := s.LargestDatabase()
	for _, m := range s.Voters.Healthy() {
		inUse = min(inUse, m.Status.DBSize-m.FreeBytes())
	}
	return inUse
}

// UsageSinceAlarm returns the measurement of the database, or nil unless it has every write from before the alarm.
// Clients can only delete during the alarm, so the current keys take no more than that measurement says.
func (s *State) UsageSinceAlarm() *cluster.Usage {
	if usage, cure := s.Observed.Usage, s.Journal.Cure; usage != nil && cure != nil && usage.Revision >= cure.Revision && usage.Revision <= s.LatestRevision() {
		return usage
	}
	return nil
}

// ToShrink returns the voters that the cure has yet to defragment. A compaction also leaves pages half empty, which
// etcd counts as in use. So each large file is defragmented once after a compaction, whatever it reports as free.
func (s *State) ToShrink() Members {
	quota, compactedAt := s.SmallestQuota(), s.Journal.Cure.CompactedAt
	return s.Defragmentable().Where(func(m *Member) bool {
		last := m.Defragmentation
		compacted := compactedAt != nil && (last == nil || last.At == nil || (last.At.Before(compactedAt) && s.mayRepack(last)))
		return m.Status.DBSize > Percent(quota, goalPercent) && (compacted || m.FreeBytes() >= Percent(max(quota, m.Status.DBSize), worthwhilePercent))
	})
}

// mayRepack keeps a trickle of deletions, each of which may bring a compaction, from restarting a member without pause.
func (s *State) mayRepack(last *v1.DefragmentationRecord) bool {
	return last.At.Before(&s.Journal.Cure.BeganAt) || s.Elapsed(last.At, repackPause)
}

// CureIsStuck reports whether the cure can do no more, until a person deletes keys or raises the quota.
func (s *State) CureIsStuck() bool {
	stage, _ := s.NextInCure()
	return stage == DoesNotFit || (stage == MustShrink && len(s.ToShrink()) == 0 && !s.CureMadeRoom())
}

// CureMadeRoom reports whether the cure may disarm the alarm. A member that is down may come back with a full file.
// It then raises the alarm again, and the next cure defragments that member.
func (s *State) CureMadeRoom() bool {
	stage, _ := s.NextInCure()
	return stage == MustShrink && s.LargestDatabase() < Percent(s.SmallestQuota(), roomPercent)
}

// QuotaToSet returns a quota that leaves at least a third free.
func (s *State) QuotaToSet() int64 {
	quota := s.SmallestQuota() * 2
	for quota/3*2 < s.LargestDatabase() {
		quota *= 2
	}
	return quota
}
