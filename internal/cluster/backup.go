package cluster

import (
	"time"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
)

// BackupWork is what a platform runs for a cluster that has a bucket: one worker, and sometimes a restore test.
type BackupWork struct {
	// Off removes the worker and any restore test. The other fields are then empty.
	Off    bool
	Worker WorkerConfig
	// Bucket names the Secrets and the ServiceAccount.
	Bucket v1.Bucket
	// Config is a configuration that a member runs. A restore test runs that etcd. In pods, the worker and the test
	// take their pull secrets and placement from its template.
	Config v1.MemberConfig
	// Image is etcd's image on a control plane.
	Image string
	// DBSize is the size of the largest database among the members.
	DBSize int64
	// Test identifies the restore test that is due, or is empty. A test runs once for each value.
	Test string
}

// WorkerConfig is all that a backup worker is told, except for its credentials. It holds no secret.
type WorkerConfig struct {
	// BackupID is random, and names the cluster's folder in the bucket. Unlike ClusterID it is unique, and it
	// stays the same after a restore.
	BackupID  string `json:"backupID"`
	ClusterID string `json:"clusterID"`
	// Endpoints are the voters' client URLs. The worker also asks etcd for them, so it goes on without the controller.
	Endpoints []string `json:"endpoints"`

	URL        string   `json:"url"`
	Recipients []string `json:"recipients,omitempty"`
	// Schedule is a cron expression, or Never.
	Schedule string `json:"schedule"`
	// ChangeInterval is zero if only snapshots are uploaded.
	ChangeInterval time.Duration `json:"changeInterval"`
	Retention      time.Duration `json:"retention"`
	// KeepAll suspends retention, until a restore test passes, because an older backup may be the last good one. It
	// is also set while the worker's clock is ahead.
	KeepAll bool `json:"keepAll,omitempty"`
	// SnapshotRequest asks for a snapshot now. It is set until WorkerReport.Answer has answered it.
	SnapshotRequest string `json:"snapshotRequest,omitempty"`
}

// BackupObservation is what a platform knows about a cluster's BackupWork. The zero value means that the platform
// has not looked yet.
type BackupObservation struct {
	// Problem says why the worker cannot start or cannot be reached, with the fix. It is empty during a normal start.
	Problem string
	// Worker is the worker's latest report on the current WorkerConfig's bucket, or nil.
	Worker *WorkerReport
	// Test is the BackupWork.Test that TestResult belongs to. TestResult is nil until that test has ended.
	Test       string
	TestResult *v1.RestoreTest
}

// WorkerReport is a worker's summary of the bucket. It holds no secret.
type WorkerReport struct {
	// Location is the URL of the cluster's folder in the bucket.
	Location string `json:"location"`
	// Error says why the worker cannot back up, with the fix. Its text stays the same while the cause does.
	Error string `json:"error,omitempty"`
	// RetentionError says why old backups cannot be deleted. New backups continue.
	RetentionError string `json:"retentionError,omitempty"`

	// Earliest is the earliest time that can be restored.
	Earliest     time.Time         `json:"earliest,omitzero"`
	LastSnapshot *v1.SavedSnapshot `json:"lastSnapshot,omitempty"`
	// Revision is the newest revision that can be restored.
	Revision int64 `json:"revision,omitempty"`
	// CurrentAt is the latest time at which the bucket is known to have held every write that etcd had acknowledged
	// by then. It also advances while nobody writes. It is zero until the first snapshot is in the bucket.
	CurrentAt time.Time `json:"currentAt,omitzero"`

	Answer *v1.SnapshotAnswer `json:"answer,omitempty"`
}
