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

	// Released tells the runner to stop looking after the host.
	// +optional
	Released bool `json:"released,omitempty"`

	// AdoptedFlags are what the cluster ran before any plan's flags. A host that joined
	// with those flags already set learns from them what removing one restores.
	// +optional
	AdoptedFlags map[string]string `json:"adoptedFlags,omitempty"`

	// Vacancy is set while etcd lists no member on a host that could get one.
	// +optional
	Vacancy *Vacancy `json:"vacancy,omitempty"`

	// SigningRequest is the manager's request, in PEM, for a client certificate of etcd.
	// +kubebuilder:validation:MaxLength=4096
	// +optional
	SigningRequest string `json:"signingRequest,omitempty"`
}

// Vacancy holds what no plan declares, for a new static pod to be like the others.
type Vacancy struct {
	// Image is empty for kubeadm's own.
	// +optional
	Image string `json:"image,omitempty"`
	// Flags are those that the members share, without the plan's. With no Image, kubeadm's own apply.
	// +optional
	Flags map[string]string `json:"flags,omitempty"`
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
	// Legacy stands for another tool's manifest, as it is, in place of Image and Flags.
	// +optional
	Legacy bool `json:"legacy,omitempty"`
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
	// TaskRestartAPIServer restarts the host's API server with other endpoints.
	TaskRestartAPIServer Task = "RestartAPIServer"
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

	// PeerURL is where etcd lists the member that is to join.
	// +optional
	PeerURL string `json:"peerURL,omitempty"`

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

	// OtherAPIServers must be ready just before the runner takes its own away.
	// +listType=atomic
	// +optional
	OtherAPIServers []string `json:"otherAPIServers,omitempty"`

	// Endpoints are those that the host's API server is to use.
	// +listType=atomic
	// +optional
	Endpoints []string `json:"endpoints,omitempty"`

	// Timeout is the time for what was restarted to return.
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:Pattern=`^([0-9]{1,6}(\.[0-9]{1,9})?(ms|s|m|h)){1,3}$`
	// +kubebuilder:validation:MaxLength=64
	// +optional
	Timeout *metav1.Duration `json:"timeout,omitempty"`
	// FallBack has the runner restore what ran before, by itself, once Timeout has passed,
	// where the data allows.
	// +optional
	FallBack bool `json:"fallBack,omitempty"`
	// Snapshot is where the latest snapshot is, for the log of a runner that has no API.
	// +optional
	Snapshot string `json:"snapshot,omitempty"`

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
	// OutcomeTimedOut means that the restart was done, did not return, and is left as it is.
	OutcomeTimedOut Outcome = "TimedOut"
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
	// Detail is why the instruction was refused or failed, or where its snapshot is.
	// +optional
	Detail string `json:"detail,omitempty"`

	// Restarting is true from the stop of a restart, whoever began it, until what
	// was restarted has returned, or the runner has given up on it.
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

	// Address is where a new static pod would listen, as kubeadm would choose it.
	// +optional
	Address string `json:"address,omitempty"`
	// Manifest is set where the member is a static pod.
	// +optional
	Manifest *ManifestStatus `json:"manifest,omitempty"`
	// APIServer is set where the host runs one.
	// +optional
	APIServer *APIServerStatus `json:"apiServer,omitempty"`
	// Signed answers spec.signingRequest.
	// +optional
	Signed *SignedCertificate `json:"signed,omitempty"`

	// ReportedAt is when a node's agent last had something new to report, or had to show
	// that it is there.
	// +optional
	ReportedAt *metav1.Time `json:"reportedAt,omitempty"`
}

// ManifestStatus describes a static pod's manifest, with what no plan declares.
type ManifestStatus struct {
	File      string `json:"file"`
	PeerURL   string `json:"peerURL"`
	ClientURL string `json:"clientURL"`
	Image     string `json:"image"`
	// HealthURL is where the node's kubelet can ask etcd for its health, if anywhere.
	// +optional
	HealthURL string `json:"healthURL,omitempty"`
	// Flags are all those that a plan could set.
	// +optional
	Flags map[string]string `json:"flags,omitempty"`
	// AdoptedFlags are Flags as they would be without the plan's.
	// +optional
	AdoptedFlags map[string]string `json:"adoptedFlags,omitempty"`
	// CanFound is true while an emptied member would start a cluster of its own.
	// +optional
	CanFound bool `json:"canFound,omitempty"`

	// Changing is true while a change that another tool made to it takes effect.
	// +optional
	Changing bool `json:"changing,omitempty"`

	// SetAside is the other tool's manifest that this one has replaced.
	// +optional
	SetAside *SetAsideManifest `json:"setAside,omitempty"`
}

// SetAsideManifest is a legacy manifest that a release would put back.
type SetAsideManifest struct {
	// Path is where it is kept on the host.
	Path   string       `json:"path"`
	Config MemberConfig `json:"config"`
	// ReappearedAt is when it was last found in the manifests directory again.
	// +optional
	ReappearedAt *metav1.Time `json:"reappearedAt,omitempty"`
}

// APIServerStatus describes the Kubernetes API server on a host.
type APIServerStatus struct {
	// URL has the address that it is bound to.
	URL string `json:"url"`
	// Endpoints are its --etcd-servers, sorted, with the host's own client URL for loopback.
	// +listType=atomic
	Endpoints []string `json:"endpoints"`
	// Ready means that it says so, and has answered a query.
	// +optional
	Ready bool `json:"ready,omitempty"`
}

// SignedCertificate holds no key.
type SignedCertificate struct {
	// Certificate and Authority are in PEM.
	// +optional
	Certificate string `json:"certificate,omitempty"`
	// +optional
	Authority string `json:"authority,omitempty"`
	// Error is why the host could not sign.
	// +optional
	Error string `json:"error,omitempty"`
}

// CheckResult says whether a host can run a configuration.
type CheckResult struct {
	Revision string `json:"revision"`
	// Reason is ImageUnavailable, InvalidFlags or HostError, and empty if the check passed.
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
