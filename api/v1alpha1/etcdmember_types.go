package v1alpha1

import (
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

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

	// Baseline is what a rollback would restore, while a rollout is under way. A node keeps its image.
	// +optional
	Baseline *MemberConfig `json:"baseline,omitempty"`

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

	// Pod is set where the member runs in a pod.
	// +optional
	Pod *PodSettings `json:"pod,omitempty"`

	// Stall is not for the runner. It is a copy from the journal, for when that must be rebuilt.
	// +optional
	Stall *Stall `json:"stall,omitempty"`

	// SigningRequest is the manager's request, in PEM, for a client certificate of etcd.
	// +kubebuilder:validation:MaxLength=4096
	// +optional
	SigningRequest string `json:"signingRequest,omitempty"`
}

// Stall is the part of a journal that waits for a person.
type Stall struct {
	// +optional
	Failure *Failure `json:"failure,omitempty"`
	// Baseline is what the failed rollout goes back to.
	// +optional
	Baseline *MemberConfig `json:"baseline,omitempty"`
	// +optional
	Recovery *Recovery `json:"recovery,omitempty"`
	// +optional
	Rewind *Rewind `json:"rewind,omitempty"`
}

// PodSettings are what changes for a member in a pod without being a revision.
type PodSettings struct {
	Storage Storage `json:"storage"`
	// Serving puts the member behind the client Service, and under the disruption budget.
	// +optional
	Serving bool `json:"serving,omitempty"`
	// Leaving lets its successor have its node.
	// +optional
	Leaving bool `json:"leaving,omitempty"`
	// +optional
	Stopped bool `json:"stopped,omitempty"`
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
	// Template is the plan's pods.template, as JSON.
	// +optional
	Template string `json:"template,omitempty"`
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
	// TaskSnapshot saves and verifies a snapshot, in a bucket or beside the member's data.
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

	// FromRevision is the revision that a restart expects to find. If it is Config's own, the
	// restart is for a manifest that could found a cluster.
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

	// RelayTo are the client URLs of the voters, best first, that can serve the host's API
	// server while its own member restarts.
	// +listType=atomic
	// +optional
	RelayTo []string `json:"relayTo,omitempty"`
	// StopAPIServer has the host's API server stop before its member does, and start after it.
	// +optional
	StopAPIServer bool `json:"stopAPIServer,omitempty"`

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

	// Bucket is where a snapshot goes, or the one that a founder is restored from.
	// +optional
	Bucket *Bucket `json:"bucket,omitempty"`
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
	// OtherPeerURLs are the rest of a member that has several, with commas between them.
	// +optional
	OtherPeerURLs string `json:"otherPeerURLs,omitempty"`
	// +optional
	ClientURL string `json:"clientURL,omitempty"`
	// +optional
	Learner bool `json:"learner,omitempty"`
}

// PeerURLs are all that etcd lists for the member.
func (p Peer) PeerURLs() []string {
	if p.OtherPeerURLs == "" {
		return []string{p.PeerURL}
	}
	return append([]string{p.PeerURL}, strings.Split(p.OtherPeerURLs, ",")...)
}

// EtcdMemberList is a list of members.
// +kubebuilder:object:root=true
type EtcdMemberList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []EtcdMember `json:"items"`
}
