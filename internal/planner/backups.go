package planner

import (
	"cmp"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/plan"
	"github.com/etcdplan/etcdplan/internal/planner/gate"
	"github.com/etcdplan/etcdplan/internal/planner/state"
)

// snapshotOverdue is how long after its time a snapshot may still be missing, before the backups count as stale.
const snapshotOverdue = 30 * time.Minute

// backups decides about the backups of one turn. It runs after the turn has chosen its step, and no gate reads what
// it writes, so a backup cannot delay a step.
type backups struct {
	*turn
	record   *v1.BackupRecord
	settings v1.BackupSettings
	schedule plan.Schedule
	// moved means that the plan has just named another bucket, so the observation is about the former one.
	moved bool

	// work is nil if the worker and the restore test are to stay as they are.
	work      *cluster.BackupWork
	backedUp  metav1.Condition
	status    *v1.BackupStatus
	metrics   *cluster.BackupMetrics
	pollOften bool
}

// planBackups brings the journal's record of the backups up to date, and works out what is to run.
func (t *turn) planBackups() *backups {
	b := &backups{turn: t}
	t.IdentifyBackups()
	switch b.record = t.Journal.Backup; {
	case t.Journal.ClusterID == "" || b.record == nil:
		if claim := t.Journal.Step; t.Plan.Released || (claim != nil && claim.Action == v1.ActionCreateCluster) {
			// A worker that an earlier cluster has left would take the new cluster for its own.
			b.work = &cluster.BackupWork{Off: true}
		}
		b.conclude(metav1.ConditionUnknown, v1.ReasonBootstrapping, "backups begin once etcdplan has created or adopted the cluster")
		return b
	case t.Journal.Runtime != t.Plan.Runtime:
		b.status = recordedBackups(t.Journal)
		b.conclude(metav1.ConditionUnknown, v1.ReasonInvalidPlan, "etcdplan cannot observe the backups")
		return b
	}

	b.acceptSettings()
	switch {
	case t.Plan.Released:
		b.turnOff(v1.Released)
	case t.IsStopped() && t.AllStopped().IsOpen():
		// The worker outlives the members, so that it can upload their last changes.
		b.turnOff(v1.Stopped)
	case b.settings.Bucket != nil:
		b.record.Since = cmp.Or(b.record.Since, t.Timestamp())
		b.inBucket()
		b.noteInvalidSettings()
	default:
		b.record.Since = cmp.Or(b.record.Since, t.Timestamp())
		b.onDisks()
		b.noteInvalidSettings()
	}

	b.status = recordedBackups(t.Journal)
	if earliest, last := b.snapshotsOnDisks(); last != nil && b.settings.Bucket == nil {
		b.status = &v1.BackupStatus{Earliest: earliest, LastSnapshot: last, LastRequest: b.record.LastRequest.DeepCopy()}
	}
	b.measure()
	return b
}

// acceptSettings stores the plan's settings if they are valid, and forgets what is known about a former bucket.
func (b *backups) acceptSettings() {
	record, planned := b.record, b.Plan.Backup
	if len(b.Plan.BackupErrors()) == 0 && !equality.Semantic.DeepEqual(record.Settings, &planned) {
		switch former := record.Settings; {
		case former == nil:
			record.Since = nil
		case bucketURL(*former) != bucketURL(planned):
			record.Since, record.Bucket, record.Disks, b.moved = nil, v1.BucketRecord{}, v1.DisksRecord{}, true
		case former.Schedule != planned.Schedule:
			record.Since = nil
		}
		if failure := record.Disks.Failure; failure != nil {
			failure.RetryAt = nil
		}
		record.Settings = planned.DeepCopy()
	}
	if b.settings = plan.DefaultBackup(); record.Settings != nil {
		b.settings = *record.Settings
	}
	b.schedule = plan.SnapshotSchedule(b.settings, record.ID)
}

func bucketURL(settings v1.BackupSettings) string {
	if settings.Bucket == nil {
		return ""
	}
	return settings.Bucket.URL
}

// noteInvalidSettings says that the backups do not follow the plan.
func (b *backups) noteInvalidSettings() {
	switch errs := b.Plan.BackupErrors(); {
	case len(errs) == 0:
	case b.record.Settings == nil:
		// The journal may have been lost while a worker runs, so the worker is left alone.
		b.work = nil
		b.conclude(metav1.ConditionFalse, v1.ReasonBackupFailed, plan.Describe(errs)+". Until then, etcdplan saves snapshots on the members' disks")
	default:
		b.backedUp.Message += ". spec.snapshots is invalid, so backups continue with its last valid settings"
	}
}

// turnOff ends all work on backups. The record still says what can be restored.
func (b *backups) turnOff(cause v1.ManagementState) {
	record, message := b.record, "spec.managementState is "+string(cause)
	record.Since, record.Disks.Saving, record.Disks.Failure = nil, nil, nil
	record.Bucket.Confirmed, record.Bucket.Fault, record.Bucket.Test = false, nil, nil
	b.answer(b.openRequest(), message)
	b.work = &cluster.BackupWork{Off: true}
	b.conclude(metav1.ConditionFalse, v1.ReasonBackupsOff, message)
}

// openRequest returns a person's request for a snapshot, until it has been answered.
func (b *backups) openRequest() string {
	if last := b.record.LastRequest; last != nil && last.Request == b.Plan.SnapshotRequest {
		return ""
	}
	return b.Plan.SnapshotRequest
}

// answer records the result of a request, if there is one. failure is empty after a success.
func (b *backups) answer(request, failure string) {
	if request != "" {
		b.record.LastRequest = &v1.SnapshotAnswer{Request: request, Error: failure}
	}
}

// newTask returns a task with an ID that no earlier task had, even in a journal that has been lost.
func (b *backups) newTask() *v1.BackupTask {
	b.record.Serial++
	return &v1.BackupTask{ID: plan.Digest([]any{b.record.ID, b.Journal.Sequence, b.record.Serial, b.Now.UnixMicro()}), StartedAt: *b.Timestamp()}
}

// isOverdue reports whether a scheduled snapshot should long have followed the snapshot at last.
func (b *backups) isOverdue(last time.Time) bool {
	return b.schedule.Due(last, b.Now.Add(-snapshotOverdue))
}

// justBegun reports whether the first snapshot under the present settings may still be on its way.
func (b *backups) justBegun() bool { return !b.Elapsed(b.record.Since, snapshotOverdue) }

func (b *backups) conclude(status metav1.ConditionStatus, reason, message string) {
	b.backedUp = metav1.Condition{Type: v1.BackedUpCondition, Status: status, Reason: reason, Message: message}
}

// measure computes the metrics. Backups that the plan has turned off have none, so that they raise no alert.
func (b *backups) measure() {
	if b.backedUp.Reason == v1.ReasonBackupsOff || b.status == nil || b.status.LastSnapshot == nil {
		return
	}
	taken := b.status.LastSnapshot.Time.Time
	b.metrics = &cluster.BackupMetrics{Location: b.status.Location, CurrentAt: taken, SnapshotAt: taken, LastTest: b.status.LastTest}
	if b.settings.Bucket == nil {
		return
	}
	if plan.TestSchedule(b.settings, b.record.ID).Never() {
		b.metrics.LastTest = nil
	}
	// While the worker is away, the bucket stays as the worker last reported it.
	switch report, earlier := b.workerReport(), b.Observed.EarlierBackup; {
	case report != nil && !report.CurrentAt.IsZero():
		b.metrics.CurrentAt = report.CurrentAt
	case earlier != nil && earlier.Location == b.status.Location && earlier.CurrentAt.After(taken):
		b.metrics.CurrentAt = earlier.CurrentAt
	}
}

// addTo adds the work and the report to a decision that has its status.
func (b *backups) addTo(decision *cluster.Decision) {
	decision.DesiredState.Backup, decision.Backup = b.work, b.metrics
	decision.PollOften = decision.PollOften || b.pollOften
	decision.Status.Backup, decision.Status.Conditions = b.status, append(decision.Status.Conditions, b.backedUp)
}

// recordedBackups returns the part of status.backup that the journal holds, or nil if it holds nothing.
func recordedBackups(journal *v1.EtcdJournalSpec) *v1.BackupStatus {
	record := journal.Backup.DeepCopy()
	if record == nil || (record.Bucket.Location == "" && record.Bucket.LastSnapshot == nil && record.LastRequest == nil) {
		return nil
	}
	return &v1.BackupStatus{
		Location: record.Bucket.Location, Earliest: record.Bucket.Earliest, LastSnapshot: record.Bucket.LastSnapshot,
		LastTest: record.Bucket.LastTest, LastRequest: record.LastRequest,
	}
}

// backupIDFor returns the copy of the backups' ID for a host. The copy stays while a journal is being rebuilt.
func backupIDFor(s *state.State, host *cluster.Host) string {
	switch {
	case s.Journal.Backup != nil:
		return s.Journal.Backup.ID
	case s.CreatesEmptyCluster():
		return ""
	default:
		return host.Spec.BackupID
	}
}

// backoff returns a delay that doubles with each failure, up to a limit.
func backoff(failures int32, first, limit time.Duration) time.Duration {
	return min(first<<min(max(failures-1, 0), 10), limit)
}

func missedSnapshot(due time.Time) string {
	return "the snapshot that was due at " + gate.Time(due) + " has not been saved"
}
