package cluster

import (
	"time"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
)

// DesiredState is what the platform applies to the objects around a cluster. Applying it is
// idempotent. The zero value only ends a drain and an upload.
type DesiredState struct {
	// Cordoned is the one host that etcdplan may keep cordoned.
	Cordoned string
	// Drain is set while a Drain step is in progress.
	Drain *Drain
	// Upload is set while a node has a snapshot that has not reached the bucket.
	Upload *Upload
	// Backup is nil if the worker and the restore test are to stay as they are.
	Backup *BackupWork
	// Budget is set if the members are pods.
	Budget *DisruptionBudget
	// Kubeadm is set if every voter runs the same configuration, and no other controller configures new members.
	Kubeadm *KubeadmSettings
	// KubeadmRevert is nil while the plan manages the API servers' endpoints.
	KubeadmRevert *KubeadmRevert
	// SnapshotUse, if set, replaces the stored record.
	SnapshotUse *SnapshotUse

	// Hooks holds the hooks for each Machine, by name. A Machine that is not listed keeps its hooks.
	Hooks map[string]LifecycleHooks
	// Guards is nil if the guards are to stay as they are.
	Guards *Guards
	// AvoidNodes are the nodes that an evicted controller pod should not be scheduled on again.
	AvoidNodes []string
}

// Drain is a request to evict the pods of a node.
type Drain struct {
	Sequence int64
	Host     string
	// Strict waits for every pod. Otherwise the drain waits up to Timeout, and only for the pods
	// whose eviction was accepted.
	Strict  bool
	Timeout time.Duration
}

// Upload is a request to copy a snapshot from a node to a bucket.
type Upload struct {
	Sequence              int64
	Host, File, ClusterID string
	Bucket                v1.Bucket
	Keep                  int32
}

// DisruptionBudget is the PodDisruptionBudget of members in pods.
type DisruptionBudget struct {
	// MinAvailable is 0 to delete the budget, and -1 to leave it as it is.
	MinAvailable int
	// UpdateOnly corrects a budget that exists, and creates none. A person may be deleting the cluster after its plan.
	UpdateOnly bool
}

// KubeadmSettings are what kubeadm-config must hold, so that the next member that kubeadm writes
// matches the running members.
type KubeadmSettings struct {
	Version, Image string
	// Flags are the plan's flags, with the values that they have on a node.
	Flags map[string]string
	// NodeFlags are all the flags on that node which a plan could set.
	NodeFlags map[string]string
	// CanBootstrap is true while some member would bootstrap a new cluster from an empty data directory.
	CanBootstrap bool
	// APIServerEndpoints is set if the plan manages the endpoints, and every API server has them.
	APIServerEndpoints []string
}

// KubeadmRevert says which settings in kubeadm-config can go back to what they were before the plan.
type KubeadmRevert struct {
	// Image is true if the plan is released, and every voter runs the minor version that kubeadm comes with.
	Image bool
	// Endpoints is true if each API server has a voter on its own node.
	Endpoints bool
}

// Guards are pods that stand for members under a PodDisruptionBudget, because a drain ignores
// static pods. The zero value means no budget and no guard.
type Guards struct {
	MinAvailable int
	// Wanted has the health URL of each host that is to have a guard. A host in neither list keeps what it has.
	Wanted map[string]string
	// Unwanted are the hosts whose guards are to be deleted.
	Unwanted []string
}
