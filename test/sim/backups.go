package sim

import (
	"reflect"
	"slices"
	"strings"
	"time"

	apimeta "k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/model"
	"github.com/etcdplan/etcdplan/internal/plan"
	"github.com/etcdplan/etcdplan/internal/planner"
	"github.com/etcdplan/etcdplan/internal/planner/state"
)

// schedules has a script's name for each schedule. The default has the name "".
var schedules = map[string]string{"often": "*/5 * * * *", "never": v1.ScheduleNever, "invalid": "sometimes"}

// backupLog is what the simulator remembers of the backups.
type backupLog struct {
	// backupID is the ID that has reached an EtcdMember.
	backupID string
	// behindSince is when a controller first stored a decision on a bucket that was behind, or zero.
	behindSince time.Time
}

// applyBackupCommand plays a command about backups, and reports whether the command was one.
func (w *world) applyBackupCommand(command string) bool {
	switch worker := &w.Worker; command {
	case "backup-now":
		metav1.SetMetaDataAnnotation(&w.object.ObjectMeta, v1.SnapshotRequestAnnotation, w.object.Annotations[v1.SnapshotRequestAnnotation]+"+")
		w.readPlan()
	case "worker-down":
		worker.Down = true
	case "worker-stuck":
		worker.Stuck = true
	case "bucket-away":
		w.BucketFault = "the bucket does not answer"
	case "test-fails":
		worker.TestFault = "an object is missing"
	case "backups-recover":
		worker.Down, worker.Stuck, worker.TestFault, w.BucketFault = false, false, "", ""
	default:
		return false
	}
	return true
}

// checkBackups judges what a decision does and says about backups.
func (w *world) checkBackups(observed cluster.Observation, d cluster.Decision) {
	saving := 0
	for _, spec := range d.Members {
		if spec.Snapshot != nil {
			saving++
		}
	}
	require(saving <= 1, "two members were asked for a snapshot at once")
	require(saving == 0 || d.Journal.Step == nil, "a member was asked for a snapshot during a step")
	if record := observed.Journal.Backup; record != nil && (record.Disks != v1.DisksRecord{Saved: record.Disks.Saved} || record.Bucket.Fault != nil || record.Bucket.Test != nil) {
		w.checkSameStepWithoutBackups(observed, d)
	}
	if record := d.Journal.Backup; record != nil && w.backupID != "" && record.ID != w.backupID {
		// No real controller reads an old copy of an EtcdMember.
		require(w.journalLost && len(w.stale) > 0, "the ID of the backups changed")
		w.backupID = ""
	}
	if !apimeta.IsStatusConditionTrue(d.Status.Conditions, v1.BackedUpCondition) {
		return
	}
	if settings := d.Journal.Backup.Settings; settings.Bucket != nil {
		require(w.behindSince.IsZero() || !w.bucketIsBehind(d.Journal) || w.Now.Sub(w.behindSince) < time.Minute, "BackedUp stayed true while the bucket was behind")
	} else if !w.anyHost(w.isOutOfDate) {
		schedule := plan.SnapshotSchedule(*settings, d.Journal.Backup.ID)
		isRecent := func(snapshot v1.SavedSnapshot) bool {
			return !schedule.Due(snapshot.Time.Time, w.Now.Add(-30*time.Minute))
		}
		require(w.anyHost(func(h *model.Host) bool { return slices.ContainsFunc(h.Actual.Snapshots, isRecent) }), "BackedUp was true with no recent snapshot")
	}
}

// checkSameStepWithoutBackups requires that a backup in progress, or its failure, changes neither a step nor Ready.
func (w *world) checkSameStepWithoutBackups(observed cluster.Observation, d cluster.Decision) {
	if d.Journal.Cure != nil || w.plan.Order != nil {
		// The cure spares the history that the worker has yet to upload, and a recovery starts from the backups.
		return
	}
	observed.Journal.Backup, observed.Backup, observed.Hosts = nil, cluster.BackupObservation{}, slices.Clone(observed.Hosts)
	for i := range observed.Hosts {
		host := &observed.Hosts[i]
		host.Spec.Snapshot, host.Status.Snapshots, host.Status.SnapshotAnswer = nil, nil, nil
	}
	without := planner.Next(w.plan, observed, w.Now)
	require(reflect.DeepEqual(without.Journal.Step, d.Journal.Step) && reflect.DeepEqual(without.Call, d.Call), "a backup held up a step")
	require(without.Reason == d.Reason && strings.HasPrefix(d.Message, without.Message), "a backup affected Ready")
}

// bucketIsBehind reports whether the bucket that a journal names really lacks the writes of more than a minute.
func (w *world) bucketIsBehind(journal v1.EtcdJournalSpec) bool {
	record := journal.Backup
	if record == nil || record.Since == nil || record.Settings == nil || record.Settings.Bucket == nil {
		return false
	}
	return w.Now.Sub(w.Worker.Folder(record.Settings.Bucket.URL, record.ID).CurrentAt) > time.Minute
}

// noteBackups records that a decision has reached the journal.
func (w *world) noteBackups(p *pass) {
	switch {
	case !p.sawBucketBehind || !w.bucketIsBehind(p.Journal) || state.IsClusterWide(p.Journal.Step):
		w.behindSince = time.Time{}
	case w.behindSince.IsZero():
		w.behindSince = w.Now
	}
}

// forgetBackupID is for a restore of the controller's resources from before they had the ID.
func (w *world) forgetBackupID() {
	if w.backup.journal.Backup == nil {
		w.backupID = ""
	}
}

func (w *world) backupsMade() int { return w.ScheduledSnapshots + w.Worker.Snapshots + w.Worker.Tests }

// checkBackedUp requires that backups recover once the faults have stopped.
func (w *world) checkBackedUp(d cluster.Decision) {
	off := w.plan.Stopped || (w.plan.Bucket == nil && w.plan.Backup.Schedule == v1.ScheduleNever)
	require(apimeta.IsStatusConditionTrue(d.Status.Conditions, v1.BackedUpCondition) != off, "the backups did not recover")
	answered := d.Status.Backup != nil && d.Status.Backup.LastRequest != nil && d.Status.Backup.LastRequest.Request == w.plan.SnapshotRequest
	require(w.plan.SnapshotRequest == "" || answered || d.Journal.ClusterID == "", "a request for a snapshot got no answer")
}
