// Package cluster holds the data that the planner exchanges with the rest of etcdplan: an
// Observation of one etcd cluster goes in, and a Decision comes out. It has no logic of its own.
package cluster

import (
	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/etcd/version"
)

// Observation is everything that was read about one cluster in one reconcile. It is raw data:
// the planner decides which members exist, and which of them are healthy.
type Observation struct {
	Journal v1.EtcdJournalSpec
	// Hosts are in order of preference. A former host stays in the list until a decision forgets it.
	Hosts []Host
	// Statuses holds the result of probing each client URL of a host or a member.
	Statuses map[string]EndpointStatus
	// Hashes is the result of a decision's Hashing. It is set in one observation only.
	Hashes *Hashes
	// CachedHashes holds, by client URL, the hash that each member kept from its latest compaction.
	CachedHashes map[string]Hash
	// HighestRevision comes from the decision on an earlier observation. It is nil in a controller that has just started.
	HighestRevision *v1.RevisionMark
	// EarlierBackup is the Backup of the latest decision that had one. It is nil in a controller that has just started.
	EarlierBackup *BackupMetrics
	// Usage is the result of a decision's Measure, or comes from the decision on an earlier observation.
	Usage *Usage
	// Random is 16 random hexadecimal digits. It becomes the ID of the cluster's backups, if they have none.
	Random string
	// Endpoints are the client URLs that are published now, sorted.
	Endpoints []string
	PlatformStatus
}

// PlatformStatus is what a runtime reports besides its hosts.
type PlatformStatus struct {
	Capabilities

	// ObserveError says why nothing else could be observed. If it is set, the planner decides nothing.
	ObserveError *Event
	// Degraded blocks planned changes and keeps the plan from being Ready. Repairs continue.
	Degraded *Event
	// WindowsOpen treats every maintenance window as open, for a preview or a rehearsal.
	WindowsOpen bool

	// CanJoin is false if bootstrap.join must be ignored, as in a rehearsal.
	CanJoin bool
	// JoinSecretError says why the credentials for bootstrap.join cannot be read.
	JoinSecretError string
	// JoinPeerError says why the members at bootstrap.join and the new members could not reach each other.
	JoinPeerError string
	// SnapshotUse is set if a cluster of this name has run while its plan had a bootstrap.snapshot.
	SnapshotUse *SnapshotUse
	// PeerName, if set, is the common name in every member's certificates. No client certificate has it.
	PeerName string

	// NamedCA is the ID of the CA in the Secret that the plan names, if the members' CA is from another Secret.
	NamedCA string
	// ProvidedCA is set if a person provides the controller's certificate. It is the ID of the CA that has issued that
	// certificate, or another text if the controller does not trust that CA.
	ProvidedCA string

	// Drain is the progress of the latest drain.
	Drain DrainProgress
	// Upload is the progress of the latest upload of a snapshot from a node.
	Upload UploadProgress
	// Export is the progress of the latest export of a point in the bucket to a node.
	Export ExportProgress
	// Backup is the state of the backup worker and of the restore test.
	Backup BackupObservation

	// Machines lists the hosts' Machines, and any other Machine that has etcdplan's hooks.
	Machines []Machine
	// MachineError says why Machines may be incomplete.
	MachineError string
	// MembershipOwner names another controller that adds and removes members, if one is known.
	MembershipOwner string
	// Kubeadm is the Kubernetes release that kubeadm-config names, if there is one.
	Kubeadm version.Kubeadm
}

// DrainProgress is the state of one Drain step.
type DrainProgress struct {
	Sequence int64
	Done     bool
	// Remaining names the pods that are still on the node, each with the cause.
	Remaining []string
}

// UploadProgress is the state of one Snapshot step's upload. At most one of its strings is set.
type UploadProgress struct {
	Sequence                   int64
	Location, Waiting, Failure string
}

// ExportProgress is the state of the export for one task Prepare. At most one of its strings is set.
type ExportProgress struct {
	Sequence         int64
	Waiting, Failure string
}

// Machine is a Cluster API or Machine API object. When it is deleted, its own controller drains
// the node and powers it off.
type Machine struct {
	Name string
	// Host is the node's name. It is empty if that name now belongs to another Machine.
	Host              string
	Deleting, Drained bool
	Hooks             LifecycleHooks
}

// LifecycleHooks says which of etcdplan's hooks a Machine has. PreDrain blocks the drain of a
// deleted Machine, and PreTerminate blocks its power-off.
type LifecycleHooks struct{ PreDrain, PreTerminate bool }

// SnapshotUse records that a cluster has run while its plan had a bootstrap.snapshot, which means
// that the snapshot lacks the cluster's later writes. The record outlives the cluster, its plan
// and its namespace.
type SnapshotUse struct {
	// Source is the hash of the snapshot's URL, with its time or revision.
	Source      string `json:"source"`
	ClusterID   string `json:"clusterID"`
	RequestedAt string `json:"requestedAt,omitempty"`
	// Retired is true if a person has labelled a PVC of that cluster as retired.
	Retired bool `json:"-"`
}
