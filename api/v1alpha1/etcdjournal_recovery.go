package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// OrderRecord says what has become of the plan's spec.recovery.
type OrderRecord struct {
	// Digest is the hash of spec.recovery. A block with another hash is a new order.
	Digest string `json:"digest"`
	// SeenAt is when the controller first saw the order.
	SeenAt metav1.MicroTime `json:"seenAt"`
	// Ignored is true if the order did not name the plan's cluster at that time. Such an order never acts, even if a
	// later cluster gets the same ID.
	// +optional
	Ignored bool `json:"ignored,omitempty"`
	// Refusal says why the order does not act. It stays until you edit spec.recovery.
	// +optional
	Refusal string `json:"refusal,omitempty"`
	// Earlier has the hashes of the latest blocks before this block, newest first. If one of those blocks comes back,
	// as after a git revert, it is refused.
	// +optional
	Earlier []string `json:"earlier,omitempty"`
}

// RecoveredCluster records the latest recovery or restore.
type RecoveredCluster struct {
	// ClusterID is the ID of the cluster that the recovery started.
	ClusterID string `json:"clusterID"`
	// Replaced are the IDs of the clusters that this recovery and the earlier recoveries have replaced. No member of
	// those clusters counts any more.
	// +listType=atomic
	// +optional
	Replaced []string `json:"replaced,omitempty"`
	// Growing is true until the cluster has the planned number of voting members again. Until then, adding a member
	// is a repair.
	// +optional
	Growing bool `json:"growing,omitempty"`
}

// RecoveryStage is one part of the step Recover.
type RecoveryStage string

// The stages of the step Recover. A recovery from a survivor begins with Fence, and one from a backup with Prepare.
const (
	// StageFence stops the members.
	StageFence RecoveryStage = "Fence"
	// StagePrepare builds and verifies the new cluster's data.
	StagePrepare RecoveryStage = "Prepare"
	// StageStart has the task Recover carried out. Only that task's answer can end this stage.
	StageStart RecoveryStage = "Start"
	// StageServe waits for the new cluster's first member. The old cluster has been replaced.
	StageServe RecoveryStage = "Serve"
)

// RecoveryProgress says how far the step Recover has come.
type RecoveryProgress struct {
	// Task is what the instructions say about the recovery.
	Task RecoveryTask `json:"task"`
	// Order is the hash of the spec.recovery that the step carries out.
	Order string `json:"order"`
	// Stage is the part of the step that is in progress.
	// - Fence: the members are stopping.
	// - Prepare: the new cluster's data is being built and verified.
	// - Start: the new cluster's first member has been told to start.
	// - Serve: the old cluster has been replaced, and the first member is starting.
	Stage RecoveryStage `json:"stage"`
	// Since is when the stage began.
	Since metav1.MicroTime `json:"since"`
	// Source says where the data comes from.
	// +optional
	Source string `json:"source,omitempty"`
	// Prepared describes the new cluster's data, once that has been verified.
	// +optional
	Prepared *PreparedData `json:"prepared,omitempty"`
}
