package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// Fence keeps the members of one cluster stopped during a recovery.
type Fence struct {
	// ClusterID is the ID of the cluster that is being replaced. A member of any other cluster ignores the fence.
	ClusterID string `json:"clusterID"`
	// ReadLog asks for status.log once the member has stopped.
	// +optional
	ReadLog bool `json:"readLog,omitempty"`
}

// RecoveryTask describes the recovery that an instruction belongs to.
type RecoveryTask struct {
	// ID identifies one attempt at the recovery. The task Recover starts only data that was prepared under the same ID.
	ID string `json:"id"`
	// Replaces is the ID of the cluster that the recovery replaces.
	Replaces string `json:"replaces"`
	// From says where the data comes from. It is not set for the task Retire.
	// - Survivor: this member's own log.
	// - Backup: the instruction's bucket, or the field snapshot.
	// +optional
	From RecoverySource `json:"from,omitempty"`
	// Snapshot is the path of a snapshot on this member's disk, as status.snapshots lists it.
	// +optional
	Snapshot string `json:"snapshot,omitempty"`
	// HighestRevision is the highest revision that the replaced cluster is known to have reached. The new cluster
	// starts far above it.
	// +optional
	HighestRevision int64 `json:"highestRevision,omitempty"`
}

// LogPosition says how far a stopped member's log reaches. The most complete log has the highest term, and then the
// highest index.
type LogPosition struct {
	// Term is the raft term of the last entry.
	// +optional
	Term int64 `json:"term,omitempty"`
	// Index is the raft index of the last entry.
	// +optional
	Index int64 `json:"index,omitempty"`
	// Revision is etcd's revision in the member's database. The log may hold later revisions.
	// +optional
	Revision int64 `json:"revision,omitempty"`
	// Error says why the log cannot be read.
	// +optional
	Error string `json:"error,omitempty"`
}

// PreparedData describes the verified data of a new cluster, which lies beside the member's own data.
type PreparedData struct {
	// ID is the ID of the attempt for which the data was prepared.
	ID string `json:"id"`
	// ClusterID is the ID that the new cluster will have.
	ClusterID string `json:"clusterID"`
	// Revision is the last revision of the replaced cluster that the data holds.
	Revision int64 `json:"revision"`
	// Version is the minor version of etcd that the data is from, such as 3.6, if the data records it.
	// +optional
	Version string `json:"version,omitempty"`
	// Time is when the replaced cluster had that revision, if the source records it.
	// +optional
	Time *metav1.Time `json:"time,omitempty"`
}

// RecoveryReport describes the latest recovery or restore that a node knows of.
type RecoveryReport struct {
	// Epoch rises with each recovery.
	Epoch int64 `json:"epoch"`
	// ClusterID is the ID of the cluster that the recovery started.
	ClusterID string `json:"clusterID"`
	// Replaced are the IDs of the clusters that this recovery and the earlier recoveries have replaced, oldest first.
	// +listType=atomic
	// +optional
	Replaced []string `json:"replaced,omitempty"`
	// Source says where the data came from.
	Source string `json:"source"`
	// Revision is the last revision of the replaced cluster that the new cluster holds.
	Revision int64 `json:"revision"`
	// HighestRevision is the highest revision that the replaced cluster is known to have reached. If it is above
	// revision, the recovery gave up at least the writes between the two.
	// +optional
	HighestRevision int64 `json:"highestRevision,omitempty"`
	// At is when the recovery happened.
	At metav1.Time `json:"at"`
}
