package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// MemberState says whether a node or a member's pod runs etcd.
type MemberState string

// The member states. The state is empty until the first report.
const (
	StateAbsent  MemberState = "Absent"
	StateRunning MemberState = "Running"
	// StateStopped means that a member exists, but its process is not running.
	StateStopped MemberState = "Stopped"
)

// DataState describes a member's data directory.
type DataState string

// The data states.
const (
	DataNone    DataState = "None"
	DataPresent DataState = "Present"
	// DataLost means that the member had data, and has lost it. Such a member is never started again.
	DataLost DataState = "Lost"
)

// Outcome is the result of an instruction.
type Outcome string

// The outcomes.
const (
	OutcomeDone      Outcome = "Done"
	OutcomeWithdrawn Outcome = "Withdrawn"
	// OutcomeRefused means that the instruction was rejected, and the member runs what it ran before.
	OutcomeRefused Outcome = "Refused"
	// OutcomeFellBack means that the member was restarted, and that a local rollback then undid the restart.
	OutcomeFellBack Outcome = "FellBack"
	// OutcomeTimedOut means that the member was restarted, did not become healthy in time, and is left as it is.
	OutcomeTimedOut Outcome = "TimedOut"
)

// EtcdMemberStatus reports what runs on a node or in a member's pod. It is always derived from the node or the
// pod, and never from an earlier status.
type EtcdMemberStatus struct {
	// State says whether etcd runs here. It is empty until the first report.
	// - Absent: there is no member.
	// - Running: the member's process is running.
	// - Stopped: there is a member, but its process is not running.
	// +optional
	State MemberState `json:"state,omitempty"`
	// Incarnation identifies the stored record of the instructions that were handled here. If that record is lost,
	// the incarnation changes, so that an old instruction is not taken for a new instruction.
	// +optional
	Incarnation string `json:"incarnation,omitempty"`
	// ClusterID is the ID of the member's cluster, in hexadecimal.
	// +optional
	ClusterID string `json:"clusterID,omitempty"`
	// MemberID is the member's ID, in hexadecimal.
	// +optional
	MemberID string `json:"memberID,omitempty"`
	// Config is the configuration that the member is set to run.
	// +optional
	Config *MemberConfig `json:"config,omitempty"`

	// Data describes the data directory.
	// - None: there is no data.
	// - Present: the member has data.
	// - Lost: the member had data, and has lost it. etcdplan never starts such a member again.
	// +optional
	Data DataState `json:"data,omitempty"`
	// DataVersion is the lowest minor version that could read the data when etcd last stopped.
	// +optional
	DataVersion string `json:"dataVersion,omitempty"`
	// DataRevision is the highest revision of the data that the member is known to have had. It is set only while
	// etcd is stopped or does not answer, so that client traffic does not change this status.
	// +optional
	DataRevision int64 `json:"dataRevision,omitempty"`
	// BeforeRestore is the configuration that the member had before it was restored from a snapshot.
	// +optional
	BeforeRestore *MemberConfig `json:"beforeRestore,omitempty"`
	// KeptData describes old data that etcdplan never deletes, such as the backup that a restore made. Delete that
	// data when you no longer need it.
	// +optional
	KeptData *KeptData `json:"keptData,omitempty"`

	// Fenced is true once the member has stopped because of spec.fence.
	// +optional
	Fenced bool `json:"fenced,omitempty"`
	// Log says how far the member's log reaches. It is set only while the member is fenced, if spec.fence asks for it.
	// +optional
	Log *LogPosition `json:"log,omitempty"`
	// Prepared describes the data that the task Prepare has built, until the task Recover starts that data.
	// +optional
	Prepared *PreparedData `json:"prepared,omitempty"`
	// Recovered describes the latest recovery or restore that the node's agent knows of. A member's pod reports only
	// the recovery that started that member.
	// +optional
	Recovered *RecoveryReport `json:"recovered,omitempty"`
	// Cure describes the latest time that the node's agent cured the alarm NOSPACE. It is set only on a node.
	// +optional
	Cure *CureReport `json:"cure,omitempty"`
	// RaisedQuota is the quota, in bytes, that `etcdplan quota` has given the member, until the plan declares at least
	// as much. It is set only on a node.
	// +optional
	RaisedQuota int64 `json:"raisedQuota,omitempty"`

	// Snapshots are the snapshots on the member's disk, oldest first.
	// +listType=atomic
	// +optional
	Snapshots []SavedSnapshot `json:"snapshots,omitempty"`
	// SnapshotAnswer is the result of the latest spec.snapshot that has ended.
	// +optional
	SnapshotAnswer *SnapshotAnswer `json:"snapshotAnswer,omitempty"`
	// BackupDir is the directory on the node that a backup worker mounts. Its subdirectory client has an etcd client
	// certificate, and its subdirectory spool is for snapshots that wait for their upload. It is set only on a node,
	// and only while both are ready.
	// +optional
	BackupDir string `json:"backupDir,omitempty"`

	// Sequence is the number of the last instruction that was handled.
	// +optional
	Sequence int64 `json:"sequence,omitempty"`
	// Outcome is the result of that instruction.
	// - Done: the instruction was carried out.
	// - Withdrawn: the controller withdrew the instruction before it was carried out.
	// - Refused: the instruction was rejected, and the member runs what it ran before.
	// - FellBack: the member was restarted, and a local rollback then undid the restart.
	// - TimedOut: the restart did not succeed in time, and the member is left as it is.
	// +optional
	Outcome Outcome `json:"outcome,omitempty"`
	// Detail says why the instruction was rejected or failed. After a snapshot, it is the snapshot's location.
	// +optional
	Detail string `json:"detail,omitempty"`

	// Restarting is true while a restart is in progress, even if another tool began it. A restart lasts from the
	// stop until the member or the API server is healthy again, or until etcdplan stops waiting for it.
	// +optional
	Restarting bool `json:"restarting,omitempty"`

	// Joining is true while a new learner may still be restarted. The controller does not promote the learner
	// during that time.
	// +optional
	Joining bool `json:"joining,omitempty"`

	// Exits is how many times etcd has exited unexpectedly since etcdplan last restarted it.
	// +optional
	Exits int32 `json:"exits,omitempty"`
	// CrashLooping is true while etcd keeps exiting before it serves clients.
	// +optional
	CrashLooping bool `json:"crashLooping,omitempty"`
	// LastExit says how etcd last exited, with its last log lines.
	// +optional
	LastExit string `json:"lastExit,omitempty"`

	// Error describes a fault of the node or the member's pod, such as a full disk.
	// +optional
	Error string `json:"error,omitempty"`
	// Waiting says what keeps the member or its instruction from starting, such as a missing volume. Unlike a
	// fault in the field error, another configuration may fix it.
	// +optional
	Waiting string `json:"waiting,omitempty"`
	// CertificateNotAfter is the earliest expiry time of the member's certificates.
	// +optional
	CertificateNotAfter *metav1.Time `json:"certificateNotAfter,omitempty"`

	// Certificates describes the CAs on the node, or in the cluster's Secrets.
	// +optional
	Certificates *CertificatesStatus `json:"certificates,omitempty"`

	// Checks are the results so far for the configurations in spec.checks.
	// +listType=atomic
	// +optional
	Checks []CheckResult `json:"checks,omitempty"`

	// NoStandby is set while the node needs the static pod etcdplan-standby, and that pod does not run. After a
	// reboot, only that pod could make a local rollback, or stop a member whose cluster was replaced.
	// +optional
	NoStandby *NoStandby `json:"noStandby,omitempty"`

	// UnreachedAgents names the members whose agents have not answered this node's agent for two minutes. A recovery
	// on this node could not stop those members.
	// +listType=atomic
	// +optional
	UnreachedAgents []string `json:"unreachedAgents,omitempty"`

	// Address is the address on which a new static pod would listen. The agent chooses it as kubeadm would.
	// +optional
	Address string `json:"address,omitempty"`
	// Manifest describes the member's manifest. It is set only if the member is a static pod.
	// +optional
	Manifest *ManifestStatus `json:"manifest,omitempty"`
	// Pod describes the member's pod and volume. It is set only if the member is an ordinary pod.
	// +optional
	Pod PodStatus `json:"pod,omitzero"`
	// APIServer describes the Kubernetes API server on the node. It is set only if the node runs an API server.
	// +optional
	APIServer *APIServerStatus `json:"apiServer,omitempty"`
	// Signed is the agent's answer to spec.signingRequest. It contains no private key.
	// +optional
	Signed *SignedCertificate `json:"signed,omitempty"`

	// ReportedAt is when the node's agent last reported, either because something changed or to show that it is
	// running.
	// +optional
	ReportedAt *metav1.Time `json:"reportedAt,omitempty"`
}

// KeptData describes copies of a cluster's former data.
type KeptData struct {
	// Where names the directories or the PVCs that hold the data.
	Where string `json:"where"`
	// Bytes is the size of the data, in bytes.
	Bytes int64 `json:"bytes"`
}

// NoStandby says why the static pod etcdplan-standby does not run.
type NoStandby struct {
	// Error says why the pod does not run. It is empty while the pod is starting.
	// +optional
	Error string `json:"error,omitempty"`
}

// PodStatus describes a member's pod and volume.
type PodStatus struct {
	// Node is the node that the pod runs on.
	// +optional
	Node string `json:"node,omitempty"`
	// Zone is the zone of that node.
	// +optional
	Zone string `json:"zone,omitempty"`
	// InService is true while the client Service may send new connections to the pod.
	// +optional
	InService bool `json:"inService,omitempty"`
	// Stopped is true once the member has stopped because of spec.pod.stopped.
	// +optional
	Stopped bool `json:"stopped,omitempty"`
	// Unreachable is true if the pod's node is not ready, or has not stopped the pod within its grace period.
	// +optional
	Unreachable bool `json:"unreachable,omitempty"`
	// NodeGone is true if the pod waits for a node, and the Node on which it last ran has been deleted.
	// +optional
	NodeGone bool `json:"nodeGone,omitempty"`
	// VolumeSize is how much of the requested storage the volume has.
	// +optional
	VolumeSize string `json:"volumeSize,omitempty"`
	// NotExpanded says why the volume stays smaller than the plan asks for.
	// +optional
	NotExpanded string `json:"notExpanded,omitempty"`
}

// ManifestStatus describes a static pod's manifest, including the settings that the plan does not declare.
type ManifestStatus struct {
	// File is the manifest's file.
	File string `json:"file"`
	// PeerURL is the URL that the member advertises to the other members.
	PeerURL string `json:"peerURL"`
	// ClientURL is the URL that the member advertises to clients.
	ClientURL string `json:"clientURL"`
	// Image is the container image in the manifest.
	Image string `json:"image"`
	// HealthURL is the URL at which the node's kubelet can check etcd's health. It is empty if there is no such
	// URL.
	// +optional
	HealthURL string `json:"healthURL,omitempty"`
	// Flags are all the flags in the manifest that a plan could set.
	// +optional
	Flags map[string]string `json:"flags,omitempty"`
	// AdoptedFlags are the flags that the manifest would have without the plan's flags.
	// +optional
	AdoptedFlags map[string]string `json:"adoptedFlags,omitempty"`
	// CanFound is true while the member would bootstrap a new cluster if its data directory were empty.
	// +optional
	CanFound bool `json:"canFound,omitempty"`
	// InitialMembers is the number of members in the manifest's --initial-cluster. While the cluster has that many
	// members, etcd may let the member return under its old ID from an empty data directory.
	// +optional
	InitialMembers int32 `json:"initialMembers,omitempty"`

	// Changing is true while a change that another tool made to the manifest takes effect.
	// +optional
	Changing bool `json:"changing,omitempty"`

	// SetAside describes another tool's manifest that etcdplan has taken over, and has moved to a backup
	// directory. If you release the cluster, etcdplan puts that manifest back.
	// +optional
	SetAside *SetAsideManifest `json:"setAside,omitempty"`
}

// SetAsideManifest is another tool's manifest that etcdplan keeps in a backup directory, and puts back if you
// release the cluster.
type SetAsideManifest struct {
	// Path is where the agent keeps the manifest on the node.
	Path string `json:"path"`
	// Config is the configuration that the manifest runs.
	Config MemberConfig `json:"config"`
	// ReappearedAt is when the agent last found that the manifest was back in the manifests directory.
	// +optional
	ReappearedAt *metav1.Time `json:"reappearedAt,omitempty"`
}

// APIServerStatus describes the Kubernetes API server on a node.
type APIServerStatus struct {
	// URL is the API server's URL, with the address that it is bound to.
	URL string `json:"url"`
	// Endpoints are the API server's --etcd-servers, sorted. A loopback URL is shown as the client URL of the
	// node's own member.
	// +listType=atomic
	Endpoints []string `json:"endpoints"`
	// TrustedCAs are the CAs with which the API server has started, as in a member's configuration.
	// +optional
	TrustedCAs string `json:"trustedCAs,omitempty"`
	// Ready is true if the API server reports that it is ready, and has answered a query.
	// +optional
	Ready bool `json:"ready,omitempty"`
	// ReturnedAt is when the API server last became ready after an outage.
	// +optional
	ReturnedAt *metav1.Time `json:"returnedAt,omitempty"`
	// CertificateNotAfter is the earliest expiry time of the API server's certificates, including its client
	// certificate for etcd.
	// +optional
	CertificateNotAfter *metav1.Time `json:"certificateNotAfter,omitempty"`
}

// SignedCertificate is a client certificate that an agent has signed for the controller. It contains no private
// key.
type SignedCertificate struct {
	// Certificate is the signed client certificate, in PEM.
	// +optional
	Certificate string `json:"certificate,omitempty"`
	// Authority is the certificate of etcd's CA, in PEM.
	// +optional
	Authority string `json:"authority,omitempty"`
	// Error says why the agent could not sign.
	// +optional
	Error string `json:"error,omitempty"`
}

// CheckResult says whether a node or a member's pod can run a configuration.
type CheckResult struct {
	// Revision is the hash of the configuration that was checked.
	Revision string `json:"revision"`
	// Reason is empty if the check passed.
	// - ImageUnavailable: the image is missing, or does not run.
	// - InvalidFlags: the flags are rejected.
	// - InvalidPlan: another part of the plan, such as the pod template, is rejected.
	// - HostError: the node or the member's pod has a fault.
	// +optional
	Reason string `json:"reason,omitempty"`
	// Message says why the check failed.
	// +optional
	Message string `json:"message,omitempty"`
}
