package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// BackupRecord is what the controller remembers about a cluster's backups.
type BackupRecord struct {
	// ID is random, and names the cluster's folder in a bucket. It never changes, and each EtcdMember has a copy.
	ID string `json:"id"`
	// Settings are the plan's last valid spec.snapshots. Backups continue with them while that field is invalid.
	// +optional
	Settings *BackupSettings `json:"settings,omitempty"`
	// Since is when backups were last turned on, or got another bucket or schedule. It is not set while the cluster
	// is released or stopped.
	// +optional
	Since *metav1.MicroTime `json:"since,omitempty"`
	// Serial is the number of the latest restore test, or of the latest request to a member for a snapshot.
	// +optional
	Serial int64 `json:"serial,omitempty"`
	// LastRequest is the answer to the latest value of the plan's annotation etcdplan.dev/snapshot-request.
	// +optional
	LastRequest *SnapshotAnswer `json:"lastRequest,omitempty"`

	// Bucket is the state of the backups in the bucket. It is empty if the plan names no bucket.
	// +optional
	Bucket BucketRecord `json:"bucket,omitzero"`
	// Disks is the state of the scheduled snapshots on the members' disks. It is empty if the plan names a bucket.
	// +optional
	Disks DisksRecord `json:"disks,omitzero"`
}

// BackupSettings are a plan's spec.snapshots, with the defaults filled in.
type BackupSettings struct {
	// Bucket is where backups go. Without it, snapshots stay on the members' disks.
	// +optional
	Bucket *Bucket `json:"bucket,omitempty"`
	// Keep is how many snapshots stay on each node or volume.
	Keep int32 `json:"keep"`
	// Schedule is when a snapshot is taken. It is empty for the default, which depends on the backups' ID.
	// +optional
	Schedule string `json:"schedule,omitempty"`
	// TestSchedule is when a restore test runs. It is empty for the default, which depends on the backups' ID.
	// +optional
	TestSchedule string `json:"testSchedule,omitempty"`
	// ChangeInterval is the time within which every change is uploaded, or 0s.
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:Pattern=`^([0-9]{1,6}(\.[0-9]{1,9})?(ms|s|m|h)){1,3}$`
	// +kubebuilder:validation:MaxLength=64
	ChangeInterval metav1.Duration `json:"changeInterval"`
	// Retention is how far back the bucket can restore.
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:Pattern=`^([0-9]{1,6}(\.[0-9]{1,9})?(ms|s|m|h)){1,3}$`
	// +kubebuilder:validation:MaxLength=64
	Retention metav1.Duration `json:"retention"`
}

// BucketRecord holds what the backup worker and the restore tests have reported about one bucket. It does not
// change with each upload of changes.
type BucketRecord struct {
	// Location is the URL of the cluster's folder in the bucket.
	// +optional
	Location string `json:"location,omitempty"`
	// Earliest is the earliest time that can be restored.
	// +optional
	Earliest *metav1.Time `json:"earliest,omitempty"`
	// LastSnapshot is the newest verified snapshot.
	// +optional
	LastSnapshot *SavedSnapshot `json:"lastSnapshot,omitempty"`
	// RetentionError says why old backups cannot be deleted.
	// +optional
	RetentionError string `json:"retentionError,omitempty"`
	// Confirmed is true if the worker has reported a current backup since it was turned on.
	// +optional
	Confirmed bool `json:"confirmed,omitempty"`
	// Fault is set while the worker reports an error, is behind, or does not report.
	// +optional
	Fault *BackupFault `json:"fault,omitempty"`

	// Test is the restore test in progress.
	// +optional
	Test *BackupTask `json:"test,omitempty"`
	// LastTest is the result of the latest restore test.
	// +optional
	LastTest *RestoreTest `json:"lastTest,omitempty"`
	// TestFailures is how many restore tests in a row have failed. It sets the delay before the next test.
	// +optional
	TestFailures int32 `json:"testFailures,omitempty"`
	// TestedSettings is the hash of the settings with which the latest restore test began.
	// +optional
	TestedSettings string `json:"testedSettings,omitempty"`
	// TestedSnapshot is the location of the newest snapshot when the latest restore test began.
	// +optional
	TestedSnapshot string `json:"testedSnapshot,omitempty"`
}

// BackupFault is a fault of the backup worker.
type BackupFault struct {
	// Since is when the controller first saw the fault.
	Since metav1.MicroTime `json:"since"`
	// Reason is the reason of the condition BackedUp. It is empty until the fault has lasted long enough to report.
	// +optional
	Reason string `json:"reason,omitempty"`
	// Message is the message of the condition BackedUp.
	// +optional
	Message string `json:"message,omitempty"`
}

// DisksRecord holds the progress of the scheduled snapshots on the members' disks.
type DisksRecord struct {
	// Saving is the snapshot in progress.
	// +optional
	Saving *BackupTask `json:"saving,omitempty"`
	// Saved is the latest snapshot that succeeded. Its time is from the controller's clock, so that a node's wrong
	// clock causes no extra snapshots.
	// +optional
	Saved *BackupTask `json:"saved,omitempty"`
	// Failure is set from a failed snapshot until the next one succeeds.
	// +optional
	Failure *SnapshotFailure `json:"failure,omitempty"`
}

// BackupTask is one restore test, or one scheduled snapshot on a member's disk.
type BackupTask struct {
	// ID identifies the task.
	ID string `json:"id"`
	// StartedAt is when the task began.
	StartedAt metav1.MicroTime `json:"startedAt"`
	// Host names the EtcdMember that saves the snapshot.
	// +optional
	Host string `json:"host,omitempty"`
	// Request is the value of the plan's annotation etcdplan.dev/snapshot-request that the snapshot answers.
	// +optional
	Request string `json:"request,omitempty"`
}

// SnapshotFailure records that scheduled snapshots have failed. etcdplan tries each member in turn, and then waits.
type SnapshotFailure struct {
	// Message says why the last snapshot of the latest round failed.
	// +optional
	Message string `json:"message,omitempty"`
	// Hosts name the EtcdMembers that have failed in this round.
	// +listType=atomic
	// +optional
	Hosts []string `json:"hosts,omitempty"`
	// Rounds is how many times in a row every member has failed.
	// +optional
	Rounds int32 `json:"rounds,omitempty"`
	// RetryAt is when the next round may begin.
	// +optional
	RetryAt *metav1.MicroTime `json:"retryAt,omitempty"`
}
