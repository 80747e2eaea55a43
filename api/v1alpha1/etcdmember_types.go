package v1alpha1

import (
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// EtcdMember carries the controller's instruction to one node or member's pod, and carries a report back. It has
// the name of that node or member. On a node, the agent carries out the instruction and reports. For a member's
// pod, the controller does both.
//
// Do not edit an EtcdMember. It exists before its etcd does, and deleting it stops no member.
//
// +kubebuilder:object:root=true
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name="Cluster",type=string,JSONPath=`.metadata.labels.etcdplan\.dev/cluster`
// +kubebuilder:printcolumn:name="ID",type=string,JSONPath=`.status.memberID`
// +kubebuilder:printcolumn:name="State",type=string,JSONPath=`.status.state`
// +kubebuilder:printcolumn:name="Version",type=string,JSONPath=`.status.config.version`
// +kubebuilder:printcolumn:name="Revision",type=string,JSONPath=`.status.config.revision`
// +kubebuilder:printcolumn:name="Data",type=string,JSONPath=`.status.data`
// +kubebuilder:printcolumn:name="Exits",type=integer,JSONPath=`.status.exits`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
// +kubebuilder:printcolumn:name="Error",type=string,JSONPath=`.status.error`,priority=1
type EtcdMember struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// Spec is what the controller asks of the node or the member's pod.
	// +optional
	Spec EtcdMemberSpec `json:"spec,omitzero"`
	// Status reports what runs on the node or in the member's pod, and the result of the last instruction.
	// +optional
	Status EtcdMemberStatus `json:"status,omitzero"`
}

// EtcdMemberSpec is what the controller asks of a node or a member's pod.
type EtcdMemberSpec struct {
	// Checks are configurations to test before a restart, without affecting the running etcd. The results are in
	// status.checks.
	// +listType=atomic
	// +optional
	Checks []MemberConfig `json:"checks,omitempty"`

	// Baseline is the configuration that a rollback would restore. It is set during a rollout, so that the agent
	// keeps that image on the node.
	// +optional
	Baseline *MemberConfig `json:"baseline,omitempty"`

	// Instruction is the latest task to carry out. Without an instruction, the member stays as it is.
	// +optional
	Instruction *Instruction `json:"instruction,omitempty"`

	// Snapshot asks for a scheduled snapshot on the member's own disk. It is no step, so it blocks no instruction.
	// If the request is removed or replaced, a snapshot in progress is cancelled.
	// +optional
	Snapshot *SnapshotRequest `json:"snapshot,omitempty"`

	// Fence keeps the member stopped, with its data, while a recovery replaces its cluster. If the fence is removed,
	// the member starts again. It is not set on a control plane, where the agents stop each other.
	// +optional
	Fence *Fence `json:"fence,omitempty"`

	// NoCure is true if the node's agent must leave the alarm NOSPACE to a person. The agent remembers it, because
	// no EtcdMember can be written during the alarm.
	// +optional
	NoCure bool `json:"noCure,omitempty"`

	// RaisedQuota is a quota, in bytes, that `etcdplan quota` has set and that the plan does not declare yet. The
	// controller keeps it here so that it outlasts the nodes on which it was raised, and the agent ignores it.
	// +optional
	RaisedQuota int64 `json:"raisedQuota,omitempty"`
	// CommittedQuota lets the node's agent forget a status.raisedQuota of at most this many bytes, because the plan
	// has declared that much.
	// +optional
	CommittedQuota int64 `json:"committedQuota,omitempty"`

	// BackupLocation is the URL of the cluster's backups. The node's agent remembers it, so that `etcdplan recover`
	// finds the backups with no API server.
	// +optional
	BackupLocation string `json:"backupLocation,omitempty"`

	// Released is true if etcdplan no longer manages this node or member's pod.
	// +optional
	Released bool `json:"released,omitempty"`

	// AdoptedFlags are the flags that the cluster had before any plan's flags. If a node joined with the plan's
	// flags already set, they tell its agent which value to restore when you remove a flag from the plan.
	// +optional
	AdoptedFlags map[string]string `json:"adoptedFlags,omitempty"`

	// Vacancy holds the image and the flags that make a new static pod like the other members. It is set while the
	// node has no member, but could get one.
	// +optional
	Vacancy *Vacancy `json:"vacancy,omitempty"`

	// Pod holds the settings of a member in a pod that can change without a restart. It is set only for a plan
	// with spec.pods.
	// +optional
	Pod *PodSettings `json:"pod,omitempty"`

	// Stall is a copy of the parts of the EtcdJournal that wait for you to act. The controller uses the copy to
	// rebuild a deleted EtcdJournal, and the agent ignores it.
	// +optional
	Stall *Stall `json:"stall,omitempty"`

	// BackupID is a copy of the EtcdJournal's spec.backup.id. The controller uses the copy to rebuild a deleted
	// EtcdJournal, and the agent ignores it.
	// +optional
	BackupID string `json:"backupID,omitempty"`

	// Order is a copy of the EtcdJournal's spec.order, so that an order stays refused if the EtcdJournal is restored.
	// The agent ignores it.
	// +optional
	Order *OrderRecord `json:"order,omitempty"`

	// Recovered is a copy of the EtcdJournal's spec.recovered. The controller uses the copy to rebuild a deleted
	// EtcdJournal, and the agent ignores it.
	// +optional
	Recovered *RecoveredCluster `json:"recovered,omitempty"`

	// CompactsByDefault is a copy of that field of the EtcdJournal. The controller uses the copy to rebuild a deleted
	// EtcdJournal.
	// +optional
	CompactsByDefault bool `json:"compactsByDefault,omitempty"`

	// CARotation is the stage of a CA rotation to reach. It is no instruction, because no stage stops a member.
	// +optional
	CARotation *CARotation `json:"caRotation,omitempty"`

	// SigningRequest is the controller's request for an etcd client certificate, in PEM. The agent answers in
	// status.signed.
	// +kubebuilder:validation:MaxLength=4096
	// +optional
	SigningRequest string `json:"signingRequest,omitempty"`
}

// SnapshotRequest asks for one snapshot on a member's own disk.
type SnapshotRequest struct {
	// ID identifies the request. A request is carried out once, and is answered in status.snapshotAnswer.
	ID string `json:"id"`
	// ClusterID is the ID of the cluster that the request is meant for.
	ClusterID string `json:"clusterID"`
	// Keep is how many snapshots stay after the new snapshot is saved.
	Keep int32 `json:"keep"`
	// Protect is the path of the snapshot from before the latest version change, if this disk has that snapshot.
	// A scheduled snapshot does not replace it.
	// +optional
	Protect string `json:"protect,omitempty"`
}

// Stall holds the parts of an EtcdJournal that wait for you to act.
type Stall struct {
	// Failure is a copy of the EtcdJournal's spec.failure, which records a rollout that has failed.
	// +optional
	Failure *Failure `json:"failure,omitempty"`
	// Baseline is the configuration to which the failed rollout is rolled back.
	// +optional
	Baseline *MemberConfig `json:"baseline,omitempty"`
	// Recovery is a copy of the EtcdJournal's spec.recovery, which records a restore from a snapshot.
	// +optional
	Recovery *Recovery `json:"recovery,omitempty"`
	// Rewind is a copy of the EtcdJournal's spec.rewind, which records the loss of acknowledged writes.
	// +optional
	Rewind *Rewind `json:"rewind,omitempty"`
}

// PodSettings are the settings of a member in a pod that are not part of its configuration hash.
type PodSettings struct {
	// Storage describes the member's PVC.
	Storage Storage `json:"storage"`
	// Serving is true if the client Service and the PodDisruptionBudget should include the member.
	// +optional
	Serving bool `json:"serving,omitempty"`
	// Leaving is true if the member is about to be removed, so that its replacement may be scheduled on the same
	// node.
	// +optional
	Leaving bool `json:"leaving,omitempty"`
	// Stopped is true if the member should be stopped, because the plan's spec.managementState is Stopped.
	// +optional
	Stopped bool `json:"stopped,omitempty"`
}

// Vacancy holds the settings that the plan does not declare, and that make a new static pod like the other
// members.
type Vacancy struct {
	// Image is the image of the other members. If it is empty, the agent uses kubeadm's image.
	// +optional
	Image string `json:"image,omitempty"`
	// Flags are the flags that the other members share, without the plan's flags. If image is empty, the agent
	// uses kubeadm's flags.
	// +optional
	Flags map[string]string `json:"flags,omitempty"`
}

// MemberConfig is the configuration that a plan declares for a member. It does not include the member list.
type MemberConfig struct {
	// Revision is the configuration hash, which covers the other fields. It is not etcd's revision of the data.
	Revision string `json:"revision"`
	// Version is the version of etcd.
	Version string `json:"version"`
	// Image is etcd's container image. It is empty if the plan uses the default image.
	// +optional
	Image string `json:"image,omitempty"`
	// Flags are the plan's flags, in the spelling of this version of etcd.
	// +optional
	Flags map[string]string `json:"flags,omitempty"`
	// Template is the plan's spec.pods.template, as JSON.
	// +optional
	Template string `json:"template,omitempty"`
	// TrustedCAs has the IDs of the previous CA and the new CA, separated by a comma, while the member trusts both.
	// If it is empty, the member trusts only the CA that issues its certificates.
	// +optional
	TrustedCAs string `json:"trustedCAs,omitempty"`
	// Legacy is true if the configuration is another tool's manifest, unchanged. That manifest then takes the
	// place of image and flags.
	// +optional
	Legacy bool `json:"legacy,omitempty"`
}

// Task is what an instruction asks for.
type Task string

// The tasks.
const (
	// TaskFound bootstraps a new cluster, by starting its first member.
	TaskFound Task = "Found"
	// TaskJoin starts a learner that etcd already lists.
	TaskJoin Task = "Join"
	// TaskRestart stops the member gracefully and starts it with another configuration.
	TaskRestart Task = "Restart"
	// TaskRestartAPIServer restarts the node's API server with other endpoints.
	TaskRestartAPIServer Task = "RestartAPIServer"
	// TaskRetire stops a removed member permanently, and keeps its data as a backup.
	TaskRetire Task = "Retire"
	// TaskSnapshot saves and verifies a snapshot, in a bucket or beside the member's data.
	TaskSnapshot Task = "Snapshot"
	// TaskPrepare builds and verifies a new cluster's data beside the member's data, and changes nothing else.
	TaskPrepare Task = "Prepare"
	// TaskRecover sets the member's data aside, and starts the prepared data as the only member of a new cluster.
	TaskRecover Task = "Recover"
	// TaskNone withdraws the instruction of the same sequence number.
	TaskNone Task = "None"
)

// Instruction is one task for a node or a member's pod. It is carried out at most once, and only if the member is
// still in the state that the instruction expects.
type Instruction struct {
	// Sequence is the number of the step. The instruction is ignored unless this number is higher than
	// status.sequence.
	Sequence int64 `json:"sequence"`
	// Task says what to do.
	// - Found: bootstrap a new cluster, by starting its first member.
	// - Join: start a learner that etcd already lists.
	// - Restart: stop the member gracefully, and start it with another configuration.
	// - RestartAPIServer: restart the node's API server with other endpoints.
	// - Retire: stop a removed member permanently, and keep its data as a backup.
	// - Snapshot: save and verify a snapshot, in a bucket or beside the member's data.
	// - Prepare: build and verify a new cluster's data beside the member's data.
	// - Recover: set the member's data aside, and start the prepared data as the only member of a new cluster.
	// - None: withdraw the instruction that has the same sequence number.
	Task Task `json:"task"`

	// Incarnation is the value of status.incarnation that the instruction is meant for.
	// +optional
	Incarnation string `json:"incarnation,omitempty"`
	// ClusterID is the ID of the cluster that the instruction is meant for.
	// +optional
	ClusterID string `json:"clusterID,omitempty"`
	// MemberID is the ID of the member that the instruction is meant for.
	// +optional
	MemberID string `json:"memberID,omitempty"`

	// PeerURL is the peer URL under which etcd lists the learner that will join.
	// +optional
	PeerURL string `json:"peerURL,omitempty"`

	// FromRevision is the configuration hash that the member must have before a restart. If it equals
	// config.revision, the restart only replaces a manifest that lets etcd start from an empty data directory.
	// +optional
	FromRevision string `json:"fromRevision,omitempty"`

	// Defragment makes a restart defragment the member's database, while the member serves no client.
	// +optional
	Defragment *Defragment `json:"defragment,omitempty"`

	// Recovery is set for the tasks Prepare and Recover. With the task Retire, it says that the member's cluster was
	// replaced, so only a person deletes the member's data.
	// +optional
	Recovery *RecoveryTask `json:"recovery,omitempty"`

	// Config is the configuration that the member will run.
	// +optional
	Config *MemberConfig `json:"config,omitempty"`

	// Peers are the other members. The controller keeps the list current until a joining member has data.
	// +listType=atomic
	// +optional
	Peers []Peer `json:"peers,omitempty"`

	// RequiredVoters is how many other voting members must answer just before a healthy member is stopped.
	// +optional
	RequiredVoters int32 `json:"requiredVoters,omitempty"`

	// OtherAPIServers are the URLs of the API servers that must be ready just before the agent interrupts the API
	// server on its own node.
	// +listType=atomic
	// +optional
	OtherAPIServers []string `json:"otherAPIServers,omitempty"`

	// RelayTo are the client URLs of the voting members to which the agent can relay the node's API server while
	// the node's member restarts. The preferred member comes first.
	// +listType=atomic
	// +optional
	RelayTo []string `json:"relayTo,omitempty"`
	// StopAPIServer tells the agent to stop the node's API server before the member stops, and to start it after
	// the member has started.
	// +optional
	StopAPIServer bool `json:"stopAPIServer,omitempty"`

	// Endpoints are the client URLs that the node's API server will use.
	// +listType=atomic
	// +optional
	Endpoints []string `json:"endpoints,omitempty"`

	// TrustedCAs, if set, makes the API server restart with these CAs, as in a member's configuration. Its endpoints
	// then stay as they are.
	// +optional
	TrustedCAs *string `json:"trustedCAs,omitempty"`

	// Timeout is how long a restarted member or API server may take to become healthy.
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:Pattern=`^([0-9]{1,6}(\.[0-9]{1,9})?(ms|s|m|h)){1,3}$`
	// +kubebuilder:validation:MaxLength=64
	// +optional
	Timeout *metav1.Duration `json:"timeout,omitempty"`
	// FallBack permits a local rollback. If the restart has not succeeded within timeout, the agent restores the
	// previous configuration by itself, provided that the member's data allows it.
	// +optional
	FallBack bool `json:"fallBack,omitempty"`
	// Snapshot is the location of the latest snapshot. The agent logs it, so that you can find the snapshot while
	// no API server works.
	// +optional
	Snapshot string `json:"snapshot,omitempty"`

	// Bucket is where the task Snapshot stores the snapshot, or the object from which the task Found restores the
	// first member.
	// +optional
	Bucket *Bucket `json:"bucket,omitempty"`
	// Keep is how many snapshots stay after a new snapshot is saved.
	// +optional
	Keep int32 `json:"keep,omitempty"`
}

// Peer is a member as etcd lists it.
type Peer struct {
	// ID is the member's ID, in hexadecimal.
	ID string `json:"id"`
	// Name is the member's name. It is empty until the member has started for the first time.
	// +optional
	Name string `json:"name,omitempty"`
	// PeerURL is the URL at which the other members reach the member.
	PeerURL string `json:"peerURL"`
	// OtherPeerURLs are the remaining peer URLs of a member that has several, separated by commas.
	// +optional
	OtherPeerURLs string `json:"otherPeerURLs,omitempty"`
	// ClientURL is the URL at which the member serves clients.
	// +optional
	ClientURL string `json:"clientURL,omitempty"`
	// Learner is true if the member receives the data, but does not vote yet.
	// +optional
	Learner bool `json:"learner,omitempty"`
}

// PeerURLs returns every peer URL that etcd lists for the member.
func (p Peer) PeerURLs() []string {
	if p.OtherPeerURLs == "" {
		return []string{p.PeerURL}
	}
	return append([]string{p.PeerURL}, strings.Split(p.OtherPeerURLs, ",")...)
}

// EtcdMemberList is a list of EtcdMembers.
// +kubebuilder:object:root=true
type EtcdMemberList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []EtcdMember `json:"items"`
}
