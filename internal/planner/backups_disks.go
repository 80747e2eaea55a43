package planner

import (
	"cmp"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/planner/gate"
	"github.com/etcdplan/etcdplan/internal/planner/state"
)

const (
	firstSnapshotRetry, lastSnapshotRetry = time.Minute, 30 * time.Minute
	// snapshotTimeout is enough to save and verify 8 GiB on a slow disk.
	snapshotTimeout = 20 * time.Minute
	// snapshotPatience is how long a due snapshot waits for a step that is about to begin, and would cancel it.
	snapshotPatience = 10 * time.Minute
	// clockAhead is how far in the future the time of a snapshot or of a worker's report may be, and still count.
	clockAhead = time.Minute
)

// onDisks has the members take turns at saving a snapshot on their own disks.
func (b *backups) onDisks() {
	record := &b.record.Disks
	b.work = &cluster.BackupWork{Off: true}
	if record.Saving != nil {
		b.pollSnapshot()
	}
	switch {
	case b.Journal.Step != nil || len(b.Learners) > 0:
		record.Saving = nil
	case record.Saving == nil && b.snapshotIsDue():
		b.beginSnapshot()
	}
	if b.schedule.Never() && b.openRequest() == "" {
		record.Saving, record.Failure = nil, nil
	}
	b.judgeDisks()
}

// pollSnapshot ends the snapshot in progress, once it has succeeded or failed.
func (b *backups) pollSnapshot() {
	record, saving := &b.record.Disks, b.record.Disks.Saving
	host := b.Host(saving.Host)
	var answer *v1.SnapshotAnswer
	if host != nil && host.Status.SnapshotAnswer != nil && host.Status.SnapshotAnswer.Request == saving.ID {
		answer = host.Status.SnapshotAnswer
	}
	switch m := b.Voters.On(host); {
	case answer != nil && answer.Error == "":
		b.answer(saving.Request, "")
		*record = v1.DisksRecord{Saved: saving}
	case answer != nil:
		b.failSnapshot(answer.Error)
	case m == nil:
		record.Saving = nil
	case !host.Reporting:
		b.failSnapshot(b.Observed.RunnerName(host.Name) + " is not reporting")
	case b.HasFailed(m):
		b.failSnapshot("the member has failed")
	case b.Elapsed(&saving.StartedAt, snapshotTimeout):
		b.failSnapshot("it did not finish within 20 minutes")
	}
}

// failSnapshot records a failure. Once every member has failed, the round ends, and the next round has to wait.
func (b *backups) failSnapshot(cause string) {
	record, saving := &b.record.Disks, b.record.Disks.Saving
	failure := cmp.Or(record.Failure, &v1.SnapshotFailure{})
	message := "could not save a snapshot on " + saving.Host + ": " + cause
	record.Saving, record.Failure, failure.Hosts = nil, failure, append(failure.Hosts, saving.Host)
	if failure.Rounds == 0 {
		b.Event(v1.ReasonSnapshotFailed, "%s", message)
	}
	if len(b.snapshotSources().Without(b.failedInRound)) == 0 {
		failure.Message, failure.Hosts, failure.Rounds = message, nil, failure.Rounds+1
		failure.RetryAt = new(metav1.NewMicroTime(b.Timestamp().Add(backoff(failure.Rounds, firstSnapshotRetry, lastSnapshotRetry))))
		b.answer(saving.Request, failure.Message)
	}
}

func (b *backups) failedInRound(m *state.Member) bool {
	failure := b.record.Disks.Failure
	return failure != nil && slices.Contains(failure.Hosts, m.Host.Name)
}

func (b *backups) snapshotIsDue() bool {
	due := b.record.Since.Time
	switch last, failure := b.lastSnapshotTime(), b.record.Disks.Failure; {
	case b.openRequest() != "":
		return true
	case b.schedule.Never():
		return false
	case failure != nil && failure.RetryAt != nil:
		due = failure.RetryAt.Time
	case failure == nil && !last.IsZero():
		due = b.schedule.Next(last)
	case failure == nil && b.record.Disks.Saved != nil:
		// A member has reported a snapshot that it does not list.
		due = b.record.Disks.Saved.StartedAt.Add(firstSnapshotRetry)
	}
	if b.shown != nil && b.wait.IsPending() && !b.Plan.Suspend {
		due = due.Add(snapshotPatience)
	}
	return !b.Now.Before(due)
}

// beginSnapshot chooses the member whose newest snapshot is oldest, so that the snapshots rotate.
func (b *backups) beginSnapshot() {
	sources := b.snapshotSources()
	slices.SortStableFunc(sources, func(x, y *state.Member) int { return b.newestOn(x.Host).Compare(b.newestOn(y.Host)) })
	source := sources.Best(func(m *state.Member) bool { return !b.failedInRound(m) }, b.IsStaying, b.IsSteady)
	if source == nil {
		b.answer(b.openRequest(), "no healthy voting member can save a snapshot; run `etcdplan status` to see why")
		return
	}
	task := b.newTask()
	task.Host, task.Request = source.Host.Name, b.openRequest()
	b.record.Disks.Saving = task
}

// snapshotSources returns the members that could save a snapshot now. The leader comes last, to spare its disk.
func (b *backups) snapshotSources() state.Members {
	sources := b.GoodVoters().Where(func(m *state.Member) bool { return m.Config != nil && m.Host.Reporting && !m.Host.Status.Restarting })
	return append(sources.Where(b.IsFollower), sources.Without(b.IsFollower)...)
}

// snapshotsOn returns this cluster's snapshots on a host, oldest first. Each location begins with the host's name.
func (b *backups) snapshotsOn(host *cluster.Host) (snapshots []v1.SavedSnapshot) {
	for _, snapshot := range host.Status.Snapshots {
		if snapshot.ClusterID == b.Journal.ClusterID && !host.Removed() {
			snapshot.Location = host.Name + ":" + snapshot.Location
			snapshots = append(snapshots, snapshot)
		}
	}
	return snapshots
}

// newestOn returns the time of a host's newest snapshot, or zero. It corrects for a host whose clock is wrong.
func (b *backups) newestOn(host *cluster.Host) (newest time.Time) {
	snapshots := b.snapshotsOn(host)
	if saved := b.record.Disks.Saved; saved != nil && saved.Host == host.Name && len(snapshots) > 0 {
		newest = saved.StartedAt.Time
	}
	for _, snapshot := range snapshots {
		if snapshot.Time.After(newest) && snapshot.Time.Sub(b.Now) < clockAhead {
			newest = snapshot.Time.Time
		}
	}
	return newest
}

func (b *backups) lastSnapshotTime() (last time.Time) {
	for host := range b.Hosts {
		if newest := b.newestOn(host); newest.After(last) {
			last = newest
		}
	}
	return last
}

// snapshotsOnDisks returns the time of the oldest snapshot on any host, and the newest snapshot. Both may be nil.
func (b *backups) snapshotsOnDisks() (earliest *metav1.Time, last *v1.SavedSnapshot) {
	newest, saved := b.lastSnapshotTime(), b.record.Disks.Saved
	for host := range b.Hosts {
		snapshots := b.snapshotsOn(host)
		if len(snapshots) == 0 {
			continue
		}
		if earliest == nil || snapshots[0].Time.Before(earliest) {
			earliest = &snapshots[0].Time
		}
		if b.newestOn(host).Equal(newest) && (last == nil || (saved != nil && saved.Host == host.Name)) {
			last = &snapshots[len(snapshots)-1]
		}
	}
	return earliest, last
}

func (b *backups) judgeDisks() {
	switch last, failure := b.lastSnapshotTime(), b.record.Disks.Failure; {
	case b.schedule.Never():
		b.conclude(metav1.ConditionFalse, v1.ReasonBackupsOff, "spec.snapshots.schedule is Never, and the plan names no bucket")
	case failure != nil && failure.Rounds > 0:
		b.conclude(metav1.ConditionFalse, v1.ReasonBackupFailed, failure.Message+". No other member could save one either, and etcdplan keeps trying")
	case !last.IsZero() && !b.isOverdue(last):
		b.conclude(metav1.ConditionTrue, v1.ReasonBackupOnMembersOnly,
			"scheduled snapshots are on the members' disks only; to keep every change, and to survive the loss of those disks, set spec.snapshots.url")
	case b.justBegun():
		b.conclude(metav1.ConditionUnknown, v1.ReasonProgressing, "waiting for a member to save a snapshot")
	case last.IsZero():
		b.conclude(metav1.ConditionFalse, v1.ReasonBackupStale, "no member has a snapshot"+gate.Aside(b.snapshotObstacle()))
	default:
		b.conclude(metav1.ConditionFalse, v1.ReasonBackupStale, missedSnapshot(b.schedule.Next(last))+gate.Aside(b.snapshotObstacle()))
	}
}

// snapshotObstacle says what keeps a snapshot from beginning, if anything does.
func (b *backups) snapshotObstacle() string {
	switch {
	case b.Journal.Step != nil:
		return "none is taken during a step"
	case len(b.Learners) > 0:
		return "none is taken while " + b.Learners[0].String() + " is joining"
	case len(b.snapshotSources()) == 0:
		return "no healthy voting member can save one"
	default:
		return ""
	}
}

// snapshotRequestFor returns the request that a host's EtcdMember should hold, or nil.
func snapshotRequestFor(s *state.State, host *cluster.Host) *v1.SnapshotRequest {
	record := s.Journal.Backup
	if record == nil || record.Disks.Saving == nil || record.Disks.Saving.Host != host.Name || s.Journal.Step != nil {
		return nil
	}
	request := &v1.SnapshotRequest{ID: record.Disks.Saving.ID, ClusterID: s.Journal.ClusterID, Keep: s.Plan.KeepSnapshots}
	if taken := s.Journal.Snapshot; taken != nil {
		if path, here := strings.CutPrefix(taken.Location, host.Name+":"); here {
			request.Protect = path
		}
	}
	return request
}
