package v1alpha1

import (
	"github.com/fluxcd/pkg/apis/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// EtcdLifecyclePlanStatus reports the state of a cluster. The controller never bases a decision on it. It holds
// nothing that changes while a cluster only serves its clients.
type EtcdLifecyclePlanStatus struct {
	meta.ReconcileRequestStatus `json:",inline"`

	// ObservedGeneration is the generation of the spec that this status is about. It is -1 until the controller
	// first reports.
	// +kubebuilder:default=-1
	// +optional
	ObservedGeneration int64 `json:"observedGeneration,omitempty"`

	// Conditions describe the plan and the cluster. The first three follow the kstatus conventions.
	// - Ready: the cluster matches the spec. While it is false, its reason and message say what etcdplan waits
	//   for.
	// - Reconciling: etcdplan is taking a step, or is waiting.
	// - Stalled: the plan cannot continue until you act.
	// - Available: a linearizable read succeeds.
	// - FaultTolerant: one voting member can fail without the loss of the quorum.
	// - RevisionStable: the members have one configuration hash, and no member is restarting or joining.
	// - Bootstrapped: the cluster has reached its strategy's minimum of voting members. Once true, it stays true.
	// - BackedUp: the backups are current. This condition does not affect Ready.
	// +listType=map
	// +listMapKey=type
	// +optional
	Conditions []metav1.Condition `json:"conditions,omitempty"`

	// Phase is the kind of work in progress.
	// - Pending: the plan has no cluster yet, or etcdplan cannot begin to manage the cluster.
	// - Bootstrapping: etcdplan is creating or adopting the cluster.
	// - Scaling: etcdplan is changing the number of members.
	// - Upgrading: etcdplan is changing the version.
	// - Reconfiguring: etcdplan is changing other settings, such as flags.
	// - Replacing: etcdplan is replacing a member.
	// - RollingBack: etcdplan is undoing a failed rollout.
	// - Recovering: etcdplan is replacing the cluster, or is adding members after a recovery.
	// - Defragmenting: etcdplan is making the database smaller.
	// - Steady: no work is in progress.
	// - Released, Stopped: spec.managementState has that value.
	// +optional
	Phase Phase `json:"phase,omitempty"`

	// ClusterID is etcd's cluster ID, in hexadecimal.
	// +optional
	ClusterID string `json:"clusterID,omitempty"`

	// Version is the lowest version that a member runs.
	// +optional
	Version string `json:"version,omitempty"`

	// ClusterVersion is the minor version that etcd's members have agreed on, such as 3.6.
	// +optional
	ClusterVersion string `json:"clusterVersion,omitempty"`

	// Healthy is the number of healthy voting members and the planned number, such as 2/3.
	// +optional
	Healthy string `json:"healthy,omitempty"`

	// Leader is the name of the member that is etcd's leader.
	// +optional
	Leader string `json:"leader,omitempty"`

	// Gates are the safety checks of the next step. If no step is due, they are the checks that always apply.
	// +listType=atomic
	// +optional
	Gates []GateStatus `json:"gates,omitempty"`

	// NextStep is the step that is in progress, or that waits at a gate.
	// +optional
	NextStep *Step `json:"nextStep,omitempty"`

	// Progress says how far the change has come. It is set only while steps remain.
	// +optional
	Progress *Progress `json:"progress,omitempty"`

	// Revert says whether a revert of the plan still undoes the change. It is set only while a rollout, a change of
	// size or a recovery is due or under way, and after a rollout has failed.
	// +optional
	Revert *Revert `json:"revert,omitempty"`

	// Members are etcd's voting members and learners.
	// +listType=atomic
	// +optional
	Members []MemberStatus `json:"members,omitempty"`

	// Snapshot is the location of the latest snapshot that etcdplan took before a version change. It is a URL, or
	// NAME:PATH, where NAME is the node or the member that holds the file.
	// +optional
	Snapshot string `json:"snapshot,omitempty"`

	// CA describes the CA that issues etcd's certificates.
	// +optional
	CA *CAStatus `json:"ca,omitempty"`

	// Backup says what can be restored.
	// +optional
	Backup *BackupStatus `json:"backup,omitempty"`

	// Warnings describe problems that block no step yet, but that you should fix soon.
	// +listType=atomic
	// +optional
	Warnings []string `json:"warnings,omitempty"`
}

// GateStatus is the result of one safety check.
type GateStatus struct {
	// Name is the name of the gate, such as Quorum or Image.
	Name Gate `json:"name"`
	// Open is true if the check passes.
	Open bool `json:"open"`
	// Reason is set while the gate is not open. Progressing means that the gate is pending, and opens by itself.
	// +optional
	Reason string `json:"reason,omitempty"`
	// Message says why the gate is not open, and what would open it.
	// +optional
	Message string `json:"message,omitempty"`
}

// Step is one action on a cluster.
type Step struct {
	// Action is what the step does, such as Snapshot, Restart, MoveLeader, AddLearner, Promote or RemoveMember.
	Action Action `json:"action"`
	// Member is the name of the member that the step acts on. It is the new leader for MoveLeader, and empty for a
	// step of the whole cluster.
	Member string `json:"member"`
	// Version is that member's version after the step.
	Version string `json:"version"`
	// Voters is the number of voting members after the step.
	Voters int32 `json:"voters"`
	// Tolerates is how many more failures the cluster survives during the step. It is -1 if the step is an outage.
	Tolerates int32 `json:"tolerates"`
	// Irreversible is true for the point of no return, which leaves no member on the old minor version. After that
	// step, etcdplan cannot roll back automatically.
	Irreversible bool `json:"irreversible"`
	// Description says in words what the step changes. It names flags, but never their values.
	// +optional
	Description string `json:"description"`
}

// MemberStatus describes one member of etcd.
type MemberStatus struct {
	// Name is the member's name.
	Name string `json:"name"`
	// ID is the member's ID in hexadecimal. To replace the member, add this ID to spec.replacement.members.
	ID string `json:"id"`
	// Version is the version of etcd that the member runs.
	// +optional
	Version string `json:"version,omitempty"`
	// Revision is the member's configuration hash, which covers its version, image, flags and pod template. It is
	// not etcd's revision of the data.
	// +optional
	Revision string `json:"revision,omitempty"`
	// ClientURL is the URL at which the member serves clients.
	// +optional
	ClientURL string `json:"clientURL,omitempty"`
	// Healthy says whether the member is healthy. A member that keeps failing, or whose data differs, is not
	// healthy even while it answers.
	Healthy bool `json:"healthy"`
	// Learner is true if the member receives the data, but does not vote yet.
	Learner bool `json:"learner"`
	// Leader is true if the member is etcd's leader.
	Leader bool `json:"leader"`
	// Message says what is wrong with the member.
	// +optional
	Message string `json:"message,omitempty"`
}
