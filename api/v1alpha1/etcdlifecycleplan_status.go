package v1alpha1

import (
	"github.com/fluxcd/pkg/apis/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// EtcdLifecyclePlanStatus is a report. The controller never decides from it, and it
// holds nothing that changes while a cluster merely serves its clients.
type EtcdLifecyclePlanStatus struct {
	meta.ReconcileRequestStatus `json:",inline"`

	// ObservedGeneration is the generation that this report is about.
	// +kubebuilder:default=-1
	// +optional
	ObservedGeneration int64 `json:"observedGeneration,omitempty"`

	// Conditions are Ready, Reconciling and Stalled, as kstatus reads them, and
	// Available, FaultTolerant, RevisionStable and Bootstrapped.
	// +listType=map
	// +listMapKey=type
	// +optional
	Conditions []metav1.Condition `json:"conditions,omitempty"`

	// Phase is the kind of work in hand.
	// +optional
	Phase Phase `json:"phase,omitempty"`

	// ClusterID is etcd's cluster ID, in hex.
	// +optional
	ClusterID string `json:"clusterID,omitempty"`

	// Version is the lowest version that a member runs.
	// +optional
	Version string `json:"version,omitempty"`

	// ClusterVersion is the minor that etcd's members have agreed on.
	// +optional
	ClusterVersion string `json:"clusterVersion,omitempty"`

	// Healthy is healthy voters over planned voters, such as 2/3.
	// +optional
	Healthy string `json:"healthy,omitempty"`

	// Leader is the name of the leading member.
	// +optional
	Leader string `json:"leader,omitempty"`

	// Gates are those of the next step, or with none, those that always apply.
	// +listType=atomic
	// +optional
	Gates []GateStatus `json:"gates,omitempty"`

	// NextStep is the step in flight, or the one that waits at a gate.
	// +optional
	NextStep *Step `json:"nextStep,omitempty"`

	// Members are etcd's voters and learners.
	// +listType=atomic
	// +optional
	Members []MemberStatus `json:"members,omitempty"`

	// Snapshot is where the latest snapshot before a version change is.
	// +optional
	Snapshot string `json:"snapshot,omitempty"`

	// Warnings close no gate yet, but need a person soon.
	// +listType=atomic
	// +optional
	Warnings []string `json:"warnings,omitempty"`
}

// GateStatus is one gate's verdict.
type GateStatus struct {
	Name Gate `json:"name"`
	Open bool `json:"open"`
	// Reason is set while the gate is closed. Progressing means that it opens by itself.
	// +optional
	Reason string `json:"reason,omitempty"`
	// Message says why the gate is closed, and what would open it.
	// +optional
	Message string `json:"message,omitempty"`
}

// Step is one change to a cluster.
type Step struct {
	Action Action `json:"action"`
	// Member is the member's name: the new leader for MoveLeader, and empty for a
	// step that concerns the whole cluster.
	Member string `json:"member"`
	// Version is that member's version after the step.
	Version string `json:"version"`
	// Voters is the number of voters after the step.
	Voters int32 `json:"voters"`
	// Tolerates is how many further failures the cluster survives during the step,
	// or -1 in an outage.
	Tolerates int32 `json:"tolerates"`
	// Irreversible marks the point of no return: no member stays on the old minor.
	Irreversible bool `json:"irreversible"`
}

// MemberStatus describes one member of etcd.
type MemberStatus struct {
	Name string `json:"name"`
	// ID is the member's ID in hex, as replacement.members takes it.
	ID string `json:"id"`
	// +optional
	Version string `json:"version,omitempty"`
	// Revision is the configuration revision that the member runs.
	// +optional
	Revision string `json:"revision,omitempty"`
	// +optional
	ClientURL string `json:"clientURL,omitempty"`
	Healthy   bool   `json:"healthy"`
	Learner   bool   `json:"learner"`
	Leader    bool   `json:"leader"`
	// Message says what is wrong with the member.
	// +optional
	Message string `json:"message,omitempty"`
}
