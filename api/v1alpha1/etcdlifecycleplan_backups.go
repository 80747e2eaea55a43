package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// ScheduleNever is the schedule that turns snapshots or restore tests off.
const ScheduleNever = "Never"

// Snapshots configures backups, and the snapshot that etcdplan takes before each version change.
//
// +structType=atomic
// +kubebuilder:validation:XValidation:rule="has(self.url) == (has(self.secretRef) || has(self.serviceAccountName))",message="url needs secretRef or serviceAccountName, and they need url; give both, or neither to keep snapshots beside the members' data"
type Snapshots struct {
	// URL is the bucket for backups, as s3://BUCKET/PREFIX, gs://BUCKET/PREFIX or azblob://CONTAINER/PREFIX. Set it
	// together with secretRef or serviceAccountName. By default, snapshots stay on the members' disks.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=900
	// +optional
	URL string `json:"url,omitempty"`

	// SecretRef names a Secret in the plan's namespace with the bucket's keys. Add ca.crt if the store has a
	// private CA, and HTTPS_PROXY if the store is reached through a proxy.
	// +nullable
	// +optional
	SecretRef *SecretReference `json:"secretRef,omitempty"`

	// ServiceAccountName names a ServiceAccount in the plan's namespace, whose cloud identity reaches the bucket
	// in place of keys. The ServiceAccount must have the label etcdplan.dev/backups: "true".
	// +kubebuilder:validation:MaxLength=253
	// +kubebuilder:validation:XValidation:rule="self.matches('^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$')",message="must be the name of a ServiceAccount in the plan's namespace"
	// +optional
	ServiceAccountName string `json:"serviceAccountName,omitempty"`

	// Keep is how many snapshots stay on each node or volume, and how many snapshots from before a version change
	// stay in the bucket. The default is 5.
	// +kubebuilder:default=5
	// +kubebuilder:validation:XValidation:rule="self >= 1",message="must be at least 1, since a version change needs its snapshot"
	// +optional
	Keep int32 `json:"keep,omitempty"`

	// Schedule says when etcdplan takes a snapshot. It is a cron expression in UTC, or Never. The default is every
	// 6 hours, at a minute that differs from cluster to cluster.
	// +kubebuilder:validation:MaxLength=200
	// +optional
	Schedule string `json:"schedule,omitempty"`

	// ChangeInterval is the time within which every change is uploaded to the bucket. It is at least 1s. With 0s,
	// only snapshots are uploaded. The default is 5s.
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:MaxLength=64
	// +kubebuilder:validation:Pattern=`^([0-9]{1,5}(\.[0-9]{1,9})?(ms|s|m|h)){1,4}$`
	// +kubebuilder:validation:XValidation:rule="self.matches('^([0-9.]+(ms|s|m|h))+$') && (duration(self) == duration('0s') || duration(self) >= duration('1s'))",message="must be 0s or at least 1s, with a unit of s, m or h, such as 5s"
	// +optional
	ChangeInterval *metav1.Duration `json:"changeInterval,omitempty"`

	// Retention is how far back the bucket can restore. etcdplan deletes older backups, but never the last one
	// that can be restored. It is at least 1m. The default is 168h.
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:MaxLength=64
	// +kubebuilder:validation:Pattern=`^([0-9]{1,5}(\.[0-9]{1,9})?(ms|s|m|h)){1,4}$`
	// +kubebuilder:validation:XValidation:rule="self.matches('^([0-9.]+(ms|s|m|h))+$') && duration(self) >= duration('1m')",message="must be at least 1m, with a unit of m or h, such as 168h"
	// +optional
	Retention *metav1.Duration `json:"retention,omitempty"`

	// TestSchedule says when etcdplan restores the newest backup in the bucket, to check it. It is a cron
	// expression in UTC, or Never. The default is once a day.
	// +kubebuilder:validation:MaxLength=200
	// +optional
	TestSchedule string `json:"testSchedule,omitempty"`

	// Encryption encrypts everything with age, before it goes to the bucket.
	// +nullable
	// +optional
	Encryption *Encryption `json:"encryption,omitempty"`
}

// The rule below is on the whole object, because the API server would quote the value of a rule on one recipient.

// Encryption holds the age keys of backups.
//
// +kubebuilder:validation:XValidation:rule="!has(self.recipients) || self.recipients.all(r, !r.contains('AGE-SECRET-KEY-'))",message="a recipient is a secret key, which is now exposed; make a new key with age-keygen, and give only its public key here"
type Encryption struct {
	// Recipients are age public keys. The identity of any one recipient can decrypt a backup.
	// +kubebuilder:validation:MaxItems=16
	// +kubebuilder:validation:items:MaxLength=2048
	// +listType=atomic
	// +optional
	// +nullable
	Recipients []string `json:"recipients,omitempty"`

	// SecretRef names a Secret in the plan's namespace that holds age identities, for restore tests and for
	// restores by the plan. Without it, a restore test checks only the digests of the encrypted objects.
	// +nullable
	// +optional
	SecretRef *SecretReference `json:"secretRef,omitempty"`
}

// Bucket is a location in a store, with its credentials.
//
// +kubebuilder:validation:XValidation:rule="has(self.secretRef) || has(self.serviceAccountName)",message="needs secretRef or serviceAccountName; give one"
// +kubebuilder:validation:XValidation:rule="!(has(self.time) && has(self.revision))",message="time and revision exclude each other; remove one"
type Bucket struct {
	// URL names one snapshot, or a prefix that holds backups. It begins with s3://, gs:// or azblob://.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=1024
	// +required
	URL string `json:"url"`

	// SecretRef names a Secret in the plan's namespace with the bucket's keys. Add ca.crt if the store has a
	// private CA, and HTTPS_PROXY if the store is reached through a proxy.
	// +optional
	SecretRef SecretReference `json:"secretRef,omitzero"`

	// ServiceAccountName names a ServiceAccount in the plan's namespace, whose cloud identity reaches the bucket
	// in place of keys. The ServiceAccount must have the label etcdplan.dev/backups: "true".
	// +kubebuilder:validation:MaxLength=253
	// +kubebuilder:validation:XValidation:rule="self.matches('^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$')",message="must be the name of a ServiceAccount in the plan's namespace"
	// +optional
	ServiceAccountName string `json:"serviceAccountName,omitempty"`

	// Encryption holds the age keys for this location. The default is spec.snapshots.encryption.
	// +nullable
	// +optional
	Encryption *Encryption `json:"encryption,omitempty"`

	// Time is the moment to restore, if the URL names a prefix. It is in RFC 3339, such as
	// 2027-01-09T02:04:00Z. The default is the newest point.
	// +kubebuilder:validation:Format=date-time
	// +optional
	Time string `json:"time,omitempty"`

	// Revision is etcd's revision to restore, if the URL names a prefix. The default is the newest point.
	// +kubebuilder:validation:Minimum=1
	// +optional
	Revision int64 `json:"revision,omitempty"`
}

// BackupStatus says what can be restored. It changes with each snapshot and each restore test, and not with each
// upload of changes.
type BackupStatus struct {
	// Location is the URL of this cluster's backups. It is empty if the plan names no bucket.
	// +optional
	Location string `json:"location,omitempty"`
	// Earliest is the earliest time that can be restored.
	// +optional
	Earliest *metav1.Time `json:"earliest,omitempty"`
	// LastSnapshot is the newest verified snapshot.
	// +optional
	LastSnapshot *SavedSnapshot `json:"lastSnapshot,omitempty"`
	// LastTest is the result of the latest restore test.
	// +optional
	LastTest *RestoreTest `json:"lastTest,omitempty"`
	// LastRequest is the answer to the latest `etcdplan backup now`.
	// +optional
	LastRequest *SnapshotAnswer `json:"lastRequest,omitempty"`
}

// SavedSnapshot is a snapshot that has been saved and verified.
type SavedSnapshot struct {
	// Location is a URL, or NAME:PATH, where NAME is the node or the member that holds the file. In an EtcdMember,
	// it is only the path.
	Location string `json:"location"`
	// ClusterID is the ID of the snapshot's cluster, in hexadecimal.
	ClusterID string `json:"clusterID"`
	// Time is when the snapshot was taken.
	Time metav1.Time `json:"time"`
	// Revision is etcd's revision in the snapshot.
	Revision int64 `json:"revision"`
	// Bytes is the size of the file or the object.
	Bytes int64 `json:"bytes"`
}

// SnapshotAnswer is the result of a request for a snapshot.
type SnapshotAnswer struct {
	// Request identifies the request.
	Request string `json:"request"`
	// Error says why no snapshot was saved. It is empty after a success.
	// +optional
	Error string `json:"error,omitempty"`
}

// RestoreTest is the result of restoring the newest backup from the bucket.
type RestoreTest struct {
	// Time is when the test ended.
	Time metav1.Time `json:"time"`
	// Passed is true if the test found no fault.
	Passed bool `json:"passed"`
	// Duration is how long the test took.
	// +kubebuilder:validation:Type=string
	Duration metav1.Duration `json:"duration"`
	// Revision is etcd's revision that the test restored.
	// +optional
	Revision int64 `json:"revision,omitempty"`
	// HashRevision is the revision at which the restored data matched the source's hash. It is empty if the test
	// compared no hash.
	// +optional
	HashRevision int64 `json:"hashRevision,omitempty"`
	// DigestsOnly is true if the test had no age identity, and so checked only that each object is whole.
	// +optional
	DigestsOnly bool `json:"digestsOnly,omitempty"`
	// Message says what the test checked, or why it failed.
	// +optional
	Message string `json:"message,omitempty"`
}
