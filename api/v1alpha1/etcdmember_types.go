package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// EtcdMember is the controller's line to the runner on one host, which it is named
// after. It exists before the host has an etcd, and deleting it stops nothing.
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

	// +optional
	Spec EtcdMemberSpec `json:"spec,omitzero"`
	// +optional
	Status EtcdMemberStatus `json:"status,omitzero"`
}

// EtcdMemberSpec is what the controller asks of a runner.
type EtcdMemberSpec struct {
	// Checks are configurations to try out, without touching the running etcd.
	// +listType=atomic
	// +optional
	Checks []MemberConfig `json:"checks,omitempty"`

	// Instruction is the latest thing to do. Without one, the runner keeps what it has.
	// +optional
	Instruction *Instruction `json:"instruction,omitempty"`
}

// MemberConfig is what a plan declares for a member. Membership is no part of it.
type MemberConfig struct {
	// Revision is the hash of the other fields.
	Revision string `json:"revision"`
	Version  string `json:"version"`
	// Image is empty for the runtime's default.
	// +optional
	Image string `json:"image,omitempty"`
	// Flags are spelt as Version knows them.
	// +optional
	Flags map[string]string `json:"flags,omitempty"`
}

// Task is what an instruction asks for.
type Task string

// The tasks.
const (
	// TaskFound starts the first member of a new cluster.
	TaskFound Task = "Found"
	// TaskJoin starts a learner that etcd already lists.
	TaskJoin Task = "Join"
	// TaskRestart stops the member gracefully and starts it with another configuration.
	TaskRestart Task = "Restart"
	// TaskRetire stops a removed member for good and sets its data aside.
	TaskRetire Task = "Retire"
	// TaskSnapshot saves and verifies a snapshot beside the member's data.
	TaskSnapshot Task = "Snapshot"
	// TaskNone withdraws the instruction of the same sequence number.
	TaskNone Task = "None"
)

// Instruction is carried out at most once, and only while it fits the host.
type Instruction struct {
	// Sequence is the step's number. A runner ignores one that is not above its last.
	Sequence int64 `json:"sequence"`
	Task     Task  `json:"task"`

	// Incarnation, ClusterID and MemberID say who is meant.
	// +optional
	Incarnation string `json:"incarnation,omitempty"`
	// +optional
	ClusterID string `json:"clusterID,omitempty"`
	// +optional
	MemberID string `json:"memberID,omitempty"`

	// FromRevision is the revision that a restart expects to find.
	// +optional
	FromRevision string `json:"fromRevision,omitempty"`

	// Config is what to run.
	// +optional
	Config *MemberConfig `json:"config,omitempty"`

	// Peers are the other members. They stay current until a joiner has data.
	// +listType=atomic
	// +optional
	Peers []Peer `json:"peers,omitempty"`

	// RequiredVoters is how many other voters must answer the runner just before it
	// stops a healthy etcd.
	// +optional
	RequiredVoters int32 `json:"requiredVoters,omitempty"`

	// FallbackAfter arms a fallback: if etcd has not returned this long after the
	// restart, the runner restores FromRevision by itself, where the data allows.
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:Pattern=`^([0-9]{1,6}(\.[0-9]{1,9})?(ms|s|m|h)){1,3}$`
	// +kubebuilder:validation:MaxLength=64
	// +optional
	FallbackAfter *metav1.Duration `json:"fallbackAfter,omitempty"`

	// Keep is how many snapshots stay after a new one.
	// +optional
	Keep int32 `json:"keep,omitempty"`
}

// Peer is a member as etcd lists it.
type Peer struct {
	ID string `json:"id"`
	// +optional
	Name    string `json:"name,omitempty"`
	PeerURL string `json:"peerURL"`
	// +optional
	ClientURL string `json:"clientURL,omitempty"`
	// +optional
	Learner bool `json:"learner,omitempty"`
}

// MemberState says whether a host runs an etcd.
type MemberState string

// The member states. A host whose runner has not reported has none.
const (
	StateAbsent  MemberState = "Absent"
	StateRunning MemberState = "Running"
	// StateStopped means that the host has a member, whose process is not running.
	StateStopped MemberState = "Stopped"
)

// DataState describes a host's data directory.
type DataState string

// The data states.
const (
	DataNone    DataState = "None"
	DataPresent DataState = "Present"
	// DataLost means that the member had data. It is never started again.
	DataLost DataState = "Lost"
)

// Outcome is what became of an instruction.
type Outcome string

// The outcomes.
const (
	OutcomeDone      Outcome = "Done"
	OutcomeWithdrawn Outcome = "Withdrawn"
	// OutcomeRefused means that the host runs what it ran before.
	OutcomeRefused Outcome = "Refused"
	// OutcomeFellBack means that the restart was done, and then undone by the fallback.
	OutcomeFellBack Outcome = "FellBack"
)

// EtcdMemberStatus is what the runner sees. Its source is the host, not this object.
type EtcdMemberStatus struct {
	// +optional
	State MemberState `json:"state,omitempty"`
	// Incarnation changes when the host loses its memory, and with it Sequence, so that it
	// cannot take an old instruction for a new one.
	// +optional
	Incarnation string `json:"incarnation,omitempty"`
	// +optional
	ClusterID string `json:"clusterID,omitempty"`
	// +optional
	MemberID string `json:"memberID,omitempty"`
	// Config is what the host is set to run.
	// +optional
	Config *MemberConfig `json:"config,omitempty"`

	// +optional
	Data DataState `json:"data,omitempty"`
	// DataVersion is the lowest minor that could read the data when etcd last stopped.
	// +optional
	DataVersion string `json:"dataVersion,omitempty"`

	// Sequence is the number of the last instruction that the runner has dealt with.
	// +optional
	Sequence int64 `json:"sequence,omitempty"`
	// +optional
	Outcome Outcome `json:"outcome,omitempty"`
	// Detail is why the instruction was refused, or where its snapshot is.
	// +optional
	Detail string `json:"detail,omitempty"`

	// Restarting is true from the stop of a restart, whoever began it, until its
	// fallback is disarmed.
	// +optional
	Restarting bool `json:"restarting,omitempty"`

	// Exits counts how often etcd has ended unasked since the last restart.
	// +optional
	Exits int32 `json:"exits,omitempty"`
	// CrashLooping is true while etcd keeps ending before it serves.
	// +optional
	CrashLooping bool `json:"crashLooping,omitempty"`
	// LastExit says how etcd last ended, with its last words.
	// +optional
	LastExit string `json:"lastExit,omitempty"`

	// Error is a fault of the host, such as a full disk.
	// +optional
	Error string `json:"error,omitempty"`
	// CertificateNotAfter is when the first of the member's certificates expires.
	// +optional
	CertificateNotAfter *metav1.Time `json:"certificateNotAfter,omitempty"`

	// Checks are the results for spec.checks, so far.
	// +listType=atomic
	// +optional
	Checks []CheckResult `json:"checks,omitempty"`
}

// CheckResult says whether a host can run a configuration.
type CheckResult struct {
	Revision string `json:"revision"`
	// Reason is ImageUnavailable or InvalidFlags, and empty if the check passed.
	// +optional
	Reason string `json:"reason,omitempty"`
	// +optional
	Message string `json:"message,omitempty"`
}

// EtcdMemberList is a list of members.
// +kubebuilder:object:root=true
type EtcdMemberList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []EtcdMember `json:"items"`
}
