package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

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
	// DataRevision is the highest key-value revision that the runner knows the member to have had. It is
	// set only while etcd is stopped or silent, so client traffic does not change it.
	// +optional
	DataRevision int64 `json:"dataRevision,omitempty"`
	// BeforeRestore is what the member was last set to run before the host was restored from a snapshot.
	// +optional
	BeforeRestore *MemberConfig `json:"beforeRestore,omitempty"`
	// KeptData is what only a person deletes, such as what a restore has set aside.
	// +optional
	KeptData *KeptData `json:"keptData,omitempty"`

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

	// Joining is true while the runner may still restart a new learner, which must not be promoted until then.
	// +optional
	Joining bool `json:"joining,omitempty"`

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
	// Waiting is what keeps the member, or its instruction, from starting, such as a
	// missing volume. Unlike Error, another configuration may cure it.
	// +optional
	Waiting string `json:"waiting,omitempty"`
	// CertificateNotAfter is when the first of the member's certificates expires.
	// +optional
	CertificateNotAfter *metav1.Time `json:"certificateNotAfter,omitempty"`

	// Checks are the results for spec.checks, so far.
	// +listType=atomic
	// +optional
	Checks []CheckResult `json:"checks,omitempty"`

	// NoStandby is set while a node needs its standby, and that does not run.
	// +optional
	NoStandby *NoStandby `json:"noStandby,omitempty"`

	// Address is where a new static pod would listen, as kubeadm would choose it.
	// +optional
	Address string `json:"address,omitempty"`
	// Manifest is set where the member is a static pod.
	// +optional
	Manifest *ManifestStatus `json:"manifest,omitempty"`
	// Pod is set where the member is an ordinary pod.
	// +optional
	Pod PodStatus `json:"pod,omitzero"`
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

// KeptData describes copies of a cluster's former data.
type KeptData struct {
	// Where names the directories or the volumes' claims.
	Where string `json:"where"`
	Bytes int64  `json:"bytes"`
}

// NoStandby describes a standby that does not run. After a reboot, nothing else could undo a restart.
type NoStandby struct {
	// Error is empty while the standby is starting.
	// +optional
	Error string `json:"error,omitempty"`
}

// PodStatus describes a member's pod and volume.
type PodStatus struct {
	// +optional
	Node string `json:"node,omitempty"`
	// +optional
	Zone string `json:"zone,omitempty"`
	// InService is true while the client Service may send it new connections.
	// +optional
	InService bool `json:"inService,omitempty"`
	// Stopped is true once the member has stopped because it was asked to.
	// +optional
	Stopped bool `json:"stopped,omitempty"`
	// VolumeSize is what has been granted of the storage asked for.
	// +optional
	VolumeSize string `json:"volumeSize,omitempty"`
	// NotExpanded is why the volume stays smaller than is asked for.
	// +optional
	NotExpanded string `json:"notExpanded,omitempty"`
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
	// ReturnedAt is when it last became ready after an outage.
	// +optional
	ReturnedAt *metav1.Time `json:"returnedAt,omitempty"`
	// CertificateNotAfter is when the first of its certificates expires, which include its client certificate for etcd.
	// +optional
	CertificateNotAfter *metav1.Time `json:"certificateNotAfter,omitempty"`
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
	// Reason is ImageUnavailable, InvalidFlags, InvalidPlan or HostError, and empty if the check passed.
	// +optional
	Reason string `json:"reason,omitempty"`
	// +optional
	Message string `json:"message,omitempty"`
}
