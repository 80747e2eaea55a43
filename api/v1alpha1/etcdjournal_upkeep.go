package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// DefragmentationRecord describes the latest attempt to defragment one member. It keeps a member whose file grows
// straight back from being restarted again and again.
type DefragmentationRecord struct {
	// At is when the member was last restarted for a defragmentation. It is not set if every attempt was refused.
	// +optional
	At *metav1.MicroTime `json:"at,omitempty"`
	// Bytes is the size of the member's file before that restart.
	// +optional
	Bytes int64 `json:"bytes,omitempty"`
	// Failure says why the latest attempt has not shrunk the file.
	// +optional
	Failure string `json:"failure,omitempty"`
	// Failures is how many attempts in a row have failed.
	// +optional
	Failures int32 `json:"failures,omitempty"`
	// RetryAt is when etcdplan may try again after the failure.
	// +optional
	RetryAt *metav1.MicroTime `json:"retryAt,omitempty"`
	Attempt `json:",inline"`
}

// CureRecord is the progress of the controller's cure of the alarm NOSPACE.
type CureRecord struct {
	// BeganAt is when the controller found the alarm.
	BeganAt metav1.MicroTime `json:"beganAt"`
	// Bytes is the size that the largest database had then.
	Bytes int64 `json:"bytes"`
	// Revision is etcd's revision when it stopped accepting writes.
	Revision int64 `json:"revision"`
	// CompactedTo is the revision of the cure's latest compaction.
	// +optional
	CompactedTo int64 `json:"compactedTo,omitempty"`
	// CompactedAt is when that compaction began.
	// +optional
	CompactedAt *metav1.MicroTime `json:"compactedAt,omitempty"`
	// Compactions is the number of the cure's compactions.
	// +optional
	Compactions int32 `json:"compactions,omitempty"`
	// OutranBackup is true if a compaction has deleted changes that the backup worker had yet to upload.
	// +optional
	OutranBackup bool `json:"outranBackup,omitempty"`
	// Disarmed is true once the cure has made room, and has begun to disarm the alarm.
	// +optional
	Disarmed bool `json:"disarmed,omitempty"`
}
