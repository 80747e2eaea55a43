package planner

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/plan"
	"github.com/etcdplan/etcdplan/internal/planner/gate"
	"github.com/etcdplan/etcdplan/internal/planner/journal"
	"github.com/etcdplan/etcdplan/internal/planner/state"
)

// A fault of the worker is reported once it has lasted for its grace. With the 10 s between two polls at rest,
// each grace ends within a minute.
const (
	// firstErrorGrace is for an error before the first snapshot, which most likely means a wrong Secret or bucket.
	firstErrorGrace = 15 * time.Second
	errorGrace      = 30 * time.Second
	// silenceGrace is enough for a worker to start again.
	silenceGrace = 45 * time.Second
	// changesOverdue is how far the bucket may be behind, beyond changeInterval. It allows for the age of the
	// worker's report, and for its clock.
	changesOverdue = 30 * time.Second
	// farBehind is more than a worker's restart explains, so it gets no grace. Only a first snapshot may take so long.
	farBehind = 10 * time.Minute
)

// inBucket keeps a worker running, and has its backups tested.
func (b *backups) inBucket() {
	report := b.workerReport()
	if report != nil {
		b.recordReport(report)
	}
	b.watchWorker(report)
	b.planRestoreTest()
	b.work = b.bucketWork()
	b.judgeBucket()

	b.pollOften = b.expectsNews()
}

// expectsNews reports whether a result may come at any moment. No watch tells the controller of a worker's report.
func (b *backups) expectsNews() bool {
	switch record := &b.record.Bucket; {
	case record.Fault != nil:
		return record.Fault.Reason == ""
	case record.Test != nil && !b.Elapsed(&record.Test.StartedAt, time.Minute):
		return true
	default:
		return b.openRequest() != "" || (!record.Confirmed && !b.Elapsed(b.record.Since, time.Minute))
	}
}

// workerReport returns nil for a report on another bucket. The platform has one until the plan's work has reached it,
// which a failed write can delay.
func (b *backups) workerReport() *cluster.WorkerReport {
	report := b.Observed.Backup.Worker
	if report == nil || b.moved || (journal.InBucket(report.Location) && report.Location != plan.BackupLocation(b.settings.Bucket.URL, b.record.ID)) {
		return nil
	}
	return report
}

// recordReport stores the parts of a report that do not change with each upload. The times are rounded as the
// journal stores them, or else each report would look new.
func (b *backups) recordReport(report *cluster.WorkerReport) {
	record := &b.record.Bucket
	record.Location = cmp.Or(report.Location, record.Location)
	if answer := report.Answer; answer != nil && answer.Request == b.openRequest() {
		b.answer(answer.Request, answer.Error)
	}
	// A worker that has just started, or that cannot reach the bucket, does not know what the bucket holds.
	if report.LastSnapshot == nil {
		return
	}
	record.LastSnapshot, record.RetentionError = report.LastSnapshot.DeepCopy(), report.RetentionError
	record.LastSnapshot.Time = record.LastSnapshot.Time.Rfc3339Copy()
	if record.Earliest = nil; !report.Earliest.IsZero() {
		record.Earliest = new(metav1.NewTime(report.Earliest.Add(time.Second - 1).Truncate(time.Second)))
	}
}

// watchWorker times a fault of the worker, and gives the fault its reason once it has lasted.
func (b *backups) watchWorker(report *cluster.WorkerReport) {
	record := &b.record.Bucket
	found, grace := b.workerFault(report)
	declared := record.Fault != nil && record.Fault.Reason != ""
	switch {
	case found.IsOpen():
		record.Confirmed, record.Fault = true, nil
		return
	case found.IsPending() || (state.IsClusterWide(b.Journal.Step) && !b.StepOverdue()):
		// Only a current backup ends a fault that has been reported, so that a worker's retries do not hide it.
		if !declared {
			record.Fault = nil
		}
		return
	case record.Fault == nil:
		record.Fault = &v1.BackupFault{Since: *b.Timestamp()}
	}

	fault := record.Fault
	switch {
	case !declared && !b.Elapsed(&fault.Since, grace):
		return
	case declared && grace == silenceGrace:
		// Silence says less than what has been reported.
	case fault.Reason == v1.ReasonBackupStale && found.Reason == fault.Reason:
		// The message of a worker that is catching up would change with each upload.
	default:
		fault.Reason, fault.Message = found.Reason, found.Message
	}
	if report == nil {
		// No worker is there to answer.
		b.answer(b.openRequest(), fault.Message)
	}
}

// workerFault is open if the bucket is current, and pending while the worker may still be saving its first snapshot.
func (b *backups) workerFault(report *cluster.WorkerReport) (found gate.Result, grace time.Duration) {
	known, interval := b.record.Bucket.LastSnapshot, b.settings.ChangeInterval.Duration
	if grace = errorGrace; known == nil {
		grace = firstErrorGrace
	}
	switch problem := b.Observed.Backup.Problem; {
	case problem != "" && !b.moved:
		return gate.Closed(v1.ReasonBackupFailed, "%s", problem), errorGrace
	case report == nil:
		return gate.Closed(v1.ReasonBackupFailed, "the backup worker does not report; check that it runs, and read its log"), silenceGrace
	case report.Error != "":
		return gate.Closed(v1.ReasonBackupFailed, "%s", report.Error), grace
	case b.clockIsAhead(report):
		return gate.Closed(v1.ReasonBackupFailed, "the backup worker's clock is ahead of the controller's, so a restore to a time may lack changes; "+
			"correct the clock of the node that is wrong"), errorGrace
	case report.LastSnapshot == nil && b.justBegun() && !b.record.Bucket.Confirmed:
		return gate.Pending("the first snapshot is on its way"), 0
	case report.LastSnapshot == nil:
		return gate.Closed(v1.ReasonBackupStale, "the backup worker reports no snapshot in the bucket; read its log"), silenceGrace
	case interval > 0 && b.Now.Sub(report.CurrentAt) > interval+changesOverdue:
		behind := cmp.Or(report.CurrentAt, report.LastSnapshot.Time.Time)
		if b.record.Bucket.Confirmed && !report.CurrentAt.IsZero() && b.Now.Sub(behind) > interval+farBehind {
			grace = 0
		}
		return gate.Closed(v1.ReasonBackupStale, "the bucket has been behind etcd since %s; read the backup worker's log", gate.Time(behind)), grace
	case !b.isOverdue(report.LastSnapshot.Time.Time):
		return gate.Open(), 0
	case b.justBegun():
		return gate.Pending("the next snapshot is on its way"), 0
	default:
		return gate.Closed(v1.ReasonBackupStale, "%s; read the backup worker's log", missedSnapshot(b.schedule.Next(report.LastSnapshot.Time.Time))), 0
	}
}

// clockIsAhead reports whether a worker's time is in the future. Such a worker would also delete backups too early.
func (b *backups) clockIsAhead(report *cluster.WorkerReport) bool {
	return report != nil && report.CurrentAt.Sub(b.Now) > clockAhead
}

// bucketWork returns what the platform should run, or nil while no member's configuration is known. It prefers the
// baseline, so that the work stays the same during a rollout, and a restore test runs no image that has failed.
func (b *backups) bucketWork() *cluster.BackupWork {
	configured := b.Voters.Where(state.IsConfigured)
	model := configured.Best(func(m *state.Member) bool { return b.IsBaseline(m.Config) }, (*state.Member).Healthy)
	if model == nil {
		return nil
	}
	bucket, record := b.settings.Bucket, &b.record.Bucket
	work := &cluster.BackupWork{Bucket: *bucket.DeepCopy(), Config: *model.Config, DBSize: b.LargestDatabase(), Worker: cluster.WorkerConfig{
		BackupID: b.record.ID, ClusterID: b.Journal.ClusterID, URL: bucket.URL,
		Schedule: b.schedule.Text, ChangeInterval: b.settings.ChangeInterval.Duration, Retention: b.settings.Retention.Duration,
		KeepAll: b.awaitsPassedTest() || b.clockIsAhead(b.workerReport()), SnapshotRequest: b.openRequest(),
	}}
	if bucket.Encryption != nil {
		work.Worker.Recipients = work.Bucket.Encryption.Recipients
	}
	if manifest := model.Host.Status.Manifest; manifest != nil {
		work.Image = manifest.Image
	}
	if record.Test != nil {
		work.Test = record.Test.ID
	}
	for _, m := range b.Voters {
		if m.ClientURL != "" && !m.OtherCluster {
			work.Worker.Endpoints = append(work.Worker.Endpoints, m.ClientURL)
		}
	}
	slices.Sort(work.Worker.Endpoints)
	return work
}

// judgeBucket sets the condition from the record alone, so that it stays the same while a report is missing.
func (b *backups) judgeBucket() {
	record, interval := &b.record.Bucket, b.settings.ChangeInterval.Duration
	switch fault, test := record.Fault, record.LastTest; {
	case interval == 0 && b.schedule.Never():
		b.conclude(metav1.ConditionFalse, v1.ReasonBackupsOff, "spec.snapshots.schedule is Never, and spec.snapshots.changeInterval is 0s")
		return
	case fault != nil && fault.Reason != "":
		b.conclude(metav1.ConditionFalse, fault.Reason, fault.Message)
	case test != nil && !test.Passed:
		b.conclude(metav1.ConditionFalse, v1.ReasonRestoreTestFailed,
			fmt.Sprintf("the restore test failed at %s: %s. etcdplan deletes no backup until a test passes", gate.Time(test.Time.Time), test.Message))
	case !record.Confirmed:
		b.conclude(metav1.ConditionUnknown, v1.ReasonProgressing, "waiting for the backup worker to report a current backup")
	case interval == 0:
		b.conclude(metav1.ConditionTrue, v1.ReasonBackupCurrent, "the bucket has every scheduled snapshot, and no later change"+b.testNote())
	default:
		b.conclude(metav1.ConditionTrue, v1.ReasonBackupCurrent, fmt.Sprintf("every change reaches the bucket within %s%s", interval, b.testNote()))
	}
	if record.RetentionError != "" {
		b.backedUp.Message += ". Old backups cannot be deleted: " + record.RetentionError
	}
}

// testNote says what the restore tests do not prove.
func (b *backups) testNote() string {
	switch test := b.record.Bucket.LastTest; {
	case plan.TestSchedule(b.settings, b.record.ID).Never():
		return ". Restore tests are off"
	case test != nil && test.DigestsOnly:
		return ". Restore tests check only digests; to have them restore the data, set spec.snapshots.encryption.secretRef"
	default:
		return ""
	}
}
