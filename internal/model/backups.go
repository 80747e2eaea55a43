package model

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/plan"
)

// Worker is the backup worker and the restore test, with their faults. Cluster.BucketFault applies to both.
type Worker struct {
	// Work is what the platform runs, or nil.
	Work *cluster.BackupWork
	// Problem, if set, keeps the worker from starting.
	Problem string
	// Down means that the worker does nothing, and does not report.
	Down bool
	// Stuck means that the worker uploads nothing, and reports no error.
	Stuck          bool
	RetentionFault string
	// ClockError is how far the worker's clock is ahead.
	ClockError time.Duration
	// TestFault, if set, fails every restore test. TestHangs keeps a test from ending.
	TestFault string
	TestHangs bool
	// Snapshots and Tests count what has been done.
	Snapshots, Tests int

	folders map[string]*cluster.WorkerReport
}

// Folder returns what a bucket holds for a cluster.
func (w *Worker) Folder(url, backupID string) *cluster.WorkerReport {
	location := plan.BackupLocation(url, backupID)
	if w.folders == nil {
		w.folders = map[string]*cluster.WorkerReport{}
	}
	w.folders[location] = cmp.Or(w.folders[location], &cluster.WorkerReport{Location: location})
	return w.folders[location]
}

func (c *Cluster) applyBackupWork(work *cluster.BackupWork) {
	switch {
	case work == nil:
	case work.Off:
		c.Worker.Work, c.Backup = nil, cluster.BackupObservation{}
	default:
		c.Worker.Work = work
	}
}

func (c *Cluster) runWorker() {
	w := &c.Worker
	if w.Work == nil {
		return
	}
	c.runRestoreTest()
	if c.Backup.Problem, c.Backup.Worker = w.Problem, nil; w.Down || w.Problem != "" {
		return
	}

	config := w.Work.Worker
	folder := w.Folder(config.URL, config.BackupID)
	if folder.Error, folder.RetentionError = c.BucketFault, w.RetentionFault; !c.HasQuorum() {
		folder.Error = "no member has a quorum"
	}
	requested := config.SnapshotRequest != "" && (folder.Answer == nil || folder.Answer.Request != config.SnapshotRequest)
	if requested && !w.Stuck {
		folder.Answer = &v1.SnapshotAnswer{Request: config.SnapshotRequest, Error: folder.Error}
	}
	if folder.Error == "" && !w.Stuck {
		schedule := plan.SnapshotSchedule(v1.BackupSettings{Schedule: config.Schedule}, config.BackupID)
		if folder.LastSnapshot == nil || requested || schedule.Due(folder.LastSnapshot.Time.Time, c.Now) {
			w.Snapshots++
			c.save(folder.Location)
			folder.LastSnapshot = new(c.snapshotAt(fmt.Sprintf("%s/snapshot-%d", folder.Location, w.Snapshots)))
			folder.Earliest, folder.CurrentAt = cmp.Or(folder.Earliest, c.Now), c.Now
		}
		if config.ChangeInterval > 0 {
			c.save(folder.Location)
			folder.Revision, folder.CurrentAt = c.Revision, c.Now.Add(w.ClockError)
		}
	}
	c.Backup.Worker = new(*folder)
}

func (c *Cluster) runRestoreTest() {
	w := &c.Worker
	if w.Work.Test == "" || w.Work.Test == c.Backup.Test || w.TestHangs {
		return
	}
	w.Tests++
	fault, encryption := cmp.Or(c.BucketFault, w.TestFault), w.Work.Bucket.Encryption
	c.Backup.Test, c.Backup.TestResult = w.Work.Test, &v1.RestoreTest{
		Time: metav1.NewTime(c.Now), Passed: fault == "", Duration: metav1.Duration{Duration: time.Second}, Revision: c.Revision,
		DigestsOnly: encryption != nil && encryption.SecretRef == nil, Message: fault,
	}
}

func (c *Cluster) snapshotAt(location string) v1.SavedSnapshot {
	return v1.SavedSnapshot{Location: location, ClusterID: c.ID, Time: metav1.NewTime(c.Now), Revision: c.Revision, Bytes: c.DBSize}
}

// saveScheduledSnapshot answers the host's spec.snapshot, once.
func (c *Cluster) saveScheduledSnapshot(host *Host) {
	request, actual := host.Spec.Snapshot, &host.Actual
	if request == nil || host.SlowDisk || (actual.SnapshotAnswer != nil && actual.SnapshotAnswer.Request == request.ID) {
		return
	}
	actual.SnapshotAnswer = &v1.SnapshotAnswer{Request: request.ID}
	switch {
	case host.DiskFull:
		actual.SnapshotAnswer.Error = "no space left on device"
	case !c.Serving(host):
		actual.SnapshotAnswer.Error = "etcd does not answer"
	default:
		c.ScheduledSnapshots++
		saved := c.snapshotAt(fmt.Sprintf("scheduled-%d.db", c.ScheduledSnapshots))
		c.save(saved.Location)
		saved.Time.Time = saved.Time.Add(host.ClockError)
		all := append(slices.Clone(actual.Snapshots), saved)
		actual.Snapshots = all[max(len(all)-int(request.Keep), 0):]
	}
}
