package v1alpha1

import (
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// EtcdLifecyclePlan declares the size, the version and the configuration of one etcd cluster. etcdplan changes the
// cluster one step at a time until the cluster matches the plan.
//
// +kubebuilder:object:root=true
// +kubebuilder:subresource:status
// +kubebuilder:resource:shortName=etcdplan;etcdplans;elp
// +kubebuilder:validation:XValidation:rule="self.metadata.name.size() <= 63",message="metadata.name is used as a label value; shorten it to 63 characters"
// +kubebuilder:printcolumn:name="Ready",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].status`
// +kubebuilder:printcolumn:name="Reason",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].reason`
// +kubebuilder:printcolumn:name="Phase",type=string,JSONPath=`.status.phase`
// +kubebuilder:printcolumn:name="Healthy",type=string,JSONPath=`.status.healthy`
// +kubebuilder:printcolumn:name="Version",type=string,JSONPath=`.status.version`
// +kubebuilder:printcolumn:name="Target",type=string,JSONPath=`.spec.upgrade.version`
// +kubebuilder:printcolumn:name="Leader",type=string,JSONPath=`.status.leader`,priority=1
// +kubebuilder:printcolumn:name="Tolerant",type=string,JSONPath=`.status.conditions[?(@.type=="FaultTolerant")].status`,priority=1
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
// +kubebuilder:printcolumn:name="Status",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].message`
type EtcdLifecyclePlan struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// Spec describes the cluster that you want. It needs scaling.members, upgrade.version, and exactly one of
	// staticPods and pods.
	// +required
	Spec EtcdLifecyclePlanSpec `json:"spec"`

	// Status reports the state of the cluster, and what etcdplan is doing or waiting for. A new plan starts with
	// observedGeneration -1, so that tools such as Flux do not take it for a finished plan.
	// +kubebuilder:default={"observedGeneration":-1}
	// +optional
	Status EtcdLifecyclePlanStatus `json:"status,omitzero"`
}

// The spec's markers follow three rules, because of server-side apply:
//
// - Each object and map is required, has a default, or is atomic. Server-side apply turns an object that loses its
//   last field into null, which the schema rejects.
// - An object whose fields belong together is atomic. Otherwise two appliers could each leave a part of it.
// - Each optional object, map and list has a default or is nullable, except staticPods and pods. Server-side apply
//   keeps a key that has no value, for example when its last entry is commented out.

// EtcdLifecyclePlanSpec describes the cluster that you want. The controller never writes it.
//
// +kubebuilder:validation:XValidation:rule="has(self.staticPods) || has(self.pods)",message="say where members run: add `staticPods: {}` or `pods: {}` (the braces matter; an empty key is dropped)"
// +kubebuilder:validation:XValidation:rule="!(has(self.staticPods) && has(self.pods))",message="staticPods and pods exclude each other; remove one"
// +kubebuilder:validation:XValidation:rule="!has(self.staticPods) || self.managementState != 'Stopped'",fieldPath=".managementState",message="Stopped is only for pods, since nothing could start a control plane's etcd again; use suspend, or Released"
// +kubebuilder:validation:XValidation:rule="!has(self.staticPods) || !has(self.bootstrap) || !has(self.bootstrap.snapshot)",fieldPath=".bootstrap.snapshot",message="is only for pods; restore a control plane on its nodes, with `etcdplan restore`"
type EtcdLifecyclePlanSpec struct {
	// StaticPods runs the members as static pods on control-plane nodes, for the etcd under a kubeadm control
	// plane. For the defaults, write `staticPods: {}`, with the braces. A cluster cannot switch between staticPods
	// and pods.
	// +optional
	StaticPods *StaticPods `json:"staticPods,omitempty"`

	// Pods runs the members as ordinary pods, each with its own PVC. For the defaults, write `pods: {}`, with the
	// braces. A cluster cannot switch between staticPods and pods.
	// +optional
	Pods *Pods `json:"pods,omitempty"`

	// Scaling sets the number of members, and how much redundancy a change needs.
	// +required
	Scaling Scaling `json:"scaling"`

	// Upgrade sets the version and the image of etcd.
	// +required
	Upgrade Upgrade `json:"upgrade"`

	// Rollout controls how etcdplan restarts the members, one at a time, on a new version, image, flag or pod
	// template.
	// +kubebuilder:default={}
	// +optional
	Rollout Rollout `json:"rollout,omitzero"`

	// Replacement says which members etcdplan replaces, and when.
	// +kubebuilder:default={}
	// +optional
	Replacement Replacement `json:"replacement,omitzero"`

	// Flags are extra etcd flags. A key is a flag's name, with or without the leading dashes. A value is a string,
	// a number or a boolean. A change restarts the members, unless they already have the flag.
	// etcdplan rejects the flags for a member's identity, storage, addresses and certificates, and flags that put
	// the data or the quorum at risk.
	// +kubebuilder:default={}
	// +kubebuilder:validation:MaxProperties=128
	// +optional
	Flags map[string]apiextensionsv1.JSON `json:"flags,omitempty"`

	// Bootstrap says where the cluster comes from: a running cluster to migrate from, or a snapshot. Set at most
	// one of join and snapshot. etcdplan reads this field only while the plan has no cluster, so it can stay in
	// git.
	// +kubebuilder:default={}
	// +optional
	Bootstrap Bootstrap `json:"bootstrap,omitzero"`

	// Snapshots says when etcdplan backs the cluster up, where it keeps the backups, and for how long.
	// +kubebuilder:default={}
	// +optional
	Snapshots Snapshots `json:"snapshots,omitzero"`

	// Defragmentation says whether etcdplan keeps the database small, and cures the alarm NOSPACE.
	// +kubebuilder:default={}
	// +optional
	Defragmentation Defragmentation `json:"defragmentation,omitzero"`

	// Certificates says when etcdplan replaces etcd's CA, and when the trust in the previous CA ends.
	// +kubebuilder:default={}
	// +optional
	Certificates Certificates `json:"certificates,omitzero"`

	// Recovery orders etcdplan to replace the cluster with a new cluster, which starts from a surviving member or
	// from a backup. That is an outage, and gives up writes. The order names the cluster by its ID, so it acts only
	// once, and can stay in git.
	// +nullable
	// +optional
	Recovery *RecoveryOrder `json:"recovery,omitempty"`

	// Windows are the maintenance windows in which a planned step may begin. By default, a step may begin at any
	// time. Repairs do not wait for a window.
	// +kubebuilder:validation:MaxItems=32
	// +listType=atomic
	// +nullable
	// +optional
	Windows []Window `json:"windows,omitempty"`

	// ManagementState says whether etcdplan manages the cluster.
	// - Managed (the default): etcdplan makes the cluster match the plan.
	// - Released: the cluster keeps running without etcdplan, which removes its hooks and guards. If etcdplan took
	//   members over from another tool's manifests, it puts those manifests back.
	// - Stopped: etcdplan stops every member, and keeps the PVCs. This value is only for spec.pods.
	// +kubebuilder:default=Managed
	// +optional
	ManagementState ManagementState `json:"managementState,omitempty"`

	// Suspend pauses etcdplan. The step in progress finishes, and no other step begins, not even a repair. The
	// status stays current. The default is false.
	// +optional
	Suspend bool `json:"suspend,omitempty"`
}

// ManagementState says whether etcdplan manages the cluster.
// +kubebuilder:validation:Enum=Managed;Released;Stopped
type ManagementState string

// The management states.
const (
	// Managed makes the cluster match the plan.
	Managed ManagementState = "Managed"
	// Released leaves the cluster running without etcdplan, and puts back any manifest that etcdplan took over
	// from another tool.
	Released ManagementState = "Released"
	// Stopped stops every member, and keeps the PVCs. It is only for pods.
	Stopped ManagementState = "Stopped"
)

// EndpointsPolicy says whether etcdplan manages the --etcd-servers of the API servers.
// +kubebuilder:validation:Enum=Unmanaged;AllMembers
type EndpointsPolicy string

// The endpoints policies.
const (
	// EndpointsUnmanaged leaves each API server's --etcd-servers as it is.
	EndpointsUnmanaged EndpointsPolicy = "Unmanaged"
	// EndpointsAllMembers keeps each API server's --etcd-servers equal to the voting members.
	EndpointsAllMembers EndpointsPolicy = "AllMembers"
)

// Membership says who adds and removes members.
// +kubebuilder:validation:Enum=Managed;External
type Membership string

// The owners of membership.
const (
	// MembershipManaged lets etcdplan add and remove members.
	MembershipManaged Membership = "Managed"
	// MembershipExternal leaves adding and removing members to another controller. etcdplan only restarts members.
	MembershipExternal Membership = "External"
)

// StaticPods holds the settings for members that run as static pods on control-plane nodes.
//
// +structType=atomic
type StaticPods struct {
	// NodeSelector holds the labels of the nodes that may run a member. Each selected node needs an agent. A
	// member on any other node counts as leaving. By default, the control-plane nodes are selected.
	// +kubebuilder:validation:MaxProperties=32
	// +nullable
	// +optional
	NodeSelector map[string]string `json:"nodeSelector,omitempty"`

	// APIServerEndpoints says whether etcdplan manages the --etcd-servers flag of each API server.
	// - Unmanaged (the default): etcdplan leaves the flag as it is.
	// - AllMembers: etcdplan keeps the flag equal to the voting members, so that a node can run without a member
	//   of its own. It restarts each API server whenever the voting members change.
	// Upgrades do not need AllMembers. With either value and three or more members, an API server keeps working
	// while the member on its node restarts.
	// +kubebuilder:default=Unmanaged
	// +optional
	APIServerEndpoints EndpointsPolicy `json:"apiServerEndpoints,omitempty"`

	// Membership says who adds and removes members.
	// - Managed (the default): etcdplan does.
	// - External: another controller does, such as Cluster API's for a KubeadmControlPlane. etcdplan only restarts
	//   members.
	// +kubebuilder:default=Managed
	// +optional
	Membership Membership `json:"membership,omitempty"`
}

// Strategy says how much redundancy a change needs.
// +kubebuilder:validation:Enum=HA;DelayedHA;Unsafe
type Strategy string

// The scaling strategies.
const (
	// StrategyHA needs three nodes, and makes a planned change only while the cluster can tolerate a failure.
	StrategyHA Strategy = "HA"
	// StrategyDelayedHA bootstraps a cluster on two nodes, and from then on acts as StrategyHA.
	StrategyDelayedHA Strategy = "DelayedHA"
	// StrategyUnsafe allows one or two members, and an outage during a restart.
	StrategyUnsafe Strategy = "Unsafe"
)

// Scaling sets the number of members, and how much redundancy a change needs.
//
// +kubebuilder:validation:XValidation:rule="self.members >= 1 && self.members <= 9",fieldPath=".members",message="must be from 1 to 9; most clusters want 3 or 5"
// +kubebuilder:validation:XValidation:rule="self.strategy == 'Unsafe' || self.members >= 3 || self.members < 1",fieldPath=".members",messageExpression="(self.strategy == 'HA' ? 'HA' : 'DelayedHA') + ' needs at least 3 members, not ' + (self.members == 1 ? '1' : '2') + '; raise it, or set strategy: Unsafe'"
type Scaling struct {
	// Members is the number of voting members, from 1 to 9.
	// +required
	Members int32 `json:"members"`

	// Strategy says how much redundancy a planned change needs.
	// - HA (the default): the plan needs at least 3 members. etcdplan makes a planned change only if there are 3
	//   nodes, and the cluster can tolerate a failure.
	// - DelayedHA: like HA, but 2 nodes are enough until the condition Bootstrapped is true.
	// - Unsafe: the plan may have 1 or 2 members, and a restart may be an outage.
	// With spec.pods, the members' pods count in place of nodes.
	// +kubebuilder:default=HA
	// +optional
	Strategy Strategy `json:"strategy,omitempty"`

	// JoinTimeout is how long a new member may take to catch up as a learner before etcdplan removes it. A voting
	// member that another tool adds has the same time to appear on its node. The default is 15m.
	// +kubebuilder:default="15m"
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:MaxLength=64
	// +kubebuilder:validation:Pattern=`^([0-9]{1,5}(\.[0-9]{1,9})?(ms|s|m|h)){1,4}$`
	// +kubebuilder:validation:XValidation:rule="self.matches('^([0-9.]+(ms|s|m|h))+$') && duration(self) >= duration('1s')",message="must be at least 1s, with a unit of s, m or h, such as 15m"
	// +optional
	JoinTimeout *metav1.Duration `json:"joinTimeout,omitempty"`
}

// Upgrade sets the version and the image of etcd.
type Upgrade struct {
	// Version is the version of etcd, with three parts, such as 3.6.17. A leading v is allowed.
	// +kubebuilder:validation:MaxLength=64
	// +kubebuilder:validation:XValidation:rule="self.matches('^v?(0|[1-9][0-9]{0,3})([.](0|[1-9][0-9]{0,3})){2}$')",message="must be an exact version with three parts, such as 3.6.17"
	// +required
	Version string `json:"version"`

	// Image is the name of etcd's container image, in which etcdplan fills in {version}. A change restarts the
	// members. The default is the repository of the adopted members, or else registry.k8s.io/etcd:{version}-0.
	// +kubebuilder:validation:MaxLength=512
	// +kubebuilder:validation:XValidation:rule="self.matches('^[A-Za-z0-9][A-Za-z0-9._/:@{}-]*$')",message="must be an image name, such as example.com/etcd:v{version}"
	// +kubebuilder:validation:XValidation:rule="self.matches('^([^{}]|[{]version[}])*$')",message="can have no placeholder but {version}; correct its spelling"
	// +optional
	Image string `json:"image,omitempty"`

	// Images maps a version to its exact image, for example to pin a digest or to use a mirror. An upgrade across
	// several minor versions prefers these versions as its intermediate versions.
	// +mapType=atomic
	// +kubebuilder:validation:MaxProperties=32
	// +kubebuilder:validation:XValidation:rule="self.all(v, v.matches('^v?(0|[1-9][0-9]{0,3})([.](0|[1-9][0-9]{0,3})){2}$'))",message="each key must be a version with three parts, such as 3.6.17"
	// +kubebuilder:validation:XValidation:rule="self.all(v, !(('v' + v) in self))",message="a version is given twice, with and without a leading v; remove one"
	// +nullable
	// +optional
	Images map[string]Image `json:"images,omitempty"`

	// AllowDowngrade permits a lower minor version, which etcdplan reaches with etcd's downgrade protocol. A lower
	// patch version needs no permission. The default is false.
	// +optional
	AllowDowngrade bool `json:"allowDowngrade,omitempty"`
}

// Image is an exact container image.
// +kubebuilder:validation:MaxLength=512
// +kubebuilder:validation:XValidation:rule="self.matches('^[A-Za-z0-9][A-Za-z0-9._/:@-]*$')",message="must be an exact image name, such as example.com/etcd:v3.6.17"
type Image string

// FailurePolicy says what etcdplan does if a restarted member does not become healthy.
// +kubebuilder:validation:Enum=Rollback;Halt
type FailurePolicy string

// The failure policies.
const (
	// FailureRollback returns every member to what it ran before.
	FailureRollback FailurePolicy = "Rollback"
	// FailureHalt takes no further step, so that you can inspect the failure.
	FailureHalt FailurePolicy = "Halt"
)

// DrainPolicy says whether a node is drained before its static pod restarts.
// +kubebuilder:validation:Enum=Auto;None;BestEffort;Strict
type DrainPolicy string

// The drain policies.
const (
	// DrainAuto acts as DrainBestEffort if there is only one control-plane node, and otherwise as DrainNone.
	DrainAuto DrainPolicy = "Auto"
	// DrainNone does not drain.
	DrainNone DrainPolicy = "None"
	// DrainBestEffort tries once to evict each pod, except those whose eviction could lose data or block the step.
	DrainBestEffort DrainPolicy = "BestEffort"
	// DrainStrict also evicts the pods that DrainBestEffort skips, and waits until every pod is gone.
	DrainStrict DrainPolicy = "Strict"
)

// Rollout controls how etcdplan restarts the members on a new configuration.
type Rollout struct {
	// OnFailure says what etcdplan does if a restarted member does not become healthy within memberTimeout.
	// - Rollback (the default): etcdplan returns every member to what it ran before, unless the upgrade has passed
	//   its point of no return.
	// - Halt: etcdplan takes no further step, not even a repair, so that you can inspect the failure.
	// +kubebuilder:default=Rollback
	// +optional
	OnFailure FailurePolicy `json:"onFailure,omitempty"`

	// MemberTimeout is how long a restarted member may take to become healthy, counted from its start. The default
	// is 5m.
	// +kubebuilder:default="5m"
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:MaxLength=64
	// +kubebuilder:validation:Pattern=`^([0-9]{1,5}(\.[0-9]{1,9})?(ms|s|m|h)){1,4}$`
	// +kubebuilder:validation:XValidation:rule="self.matches('^([0-9.]+(ms|s|m|h))+$') && duration(self) >= duration('1s')",message="must be at least 1s, with a unit of s, m or h, such as 5m"
	// +optional
	MemberTimeout *metav1.Duration `json:"memberTimeout,omitempty"`

	// Soak is how long a restarted member must stay healthy before the next member restarts, like minReadySeconds.
	// An API server that was down gets the same time, and at least a minute. The default is 0s.
	// +kubebuilder:default="0s"
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:MaxLength=64
	// +kubebuilder:validation:Pattern=`^([0-9]{1,5}(\.[0-9]{1,9})?(ms|s|m|h)){1,4}$`
	// +kubebuilder:validation:XValidation:rule="self.matches('^([0-9.]+(ms|s|m|h))+$')",message="must have a unit of s, m or h, such as 30s"
	// +optional
	Soak *metav1.Duration `json:"soak,omitempty"`

	// Drain says whether etcdplan drains a node before the node's member restarts. Rollbacks and repairs never
	// drain. The field is ignored with spec.pods.
	// - Auto (the default): BestEffort if there is only one control-plane node, and otherwise None.
	// - None: etcdplan does not drain.
	// - BestEffort: etcdplan tries once to evict each pod, and waits up to memberTimeout for the evicted pods to
	//   end. It skips the pods whose eviction could lose data or block the step.
	// - Strict: etcdplan also evicts those pods, and keeps trying until every pod is gone.
	// +kubebuilder:default=Auto
	// +optional
	Drain DrainPolicy `json:"drain,omitempty"`
}

// ReplacementPolicy says which members etcdplan replaces without being asked.
// +kubebuilder:validation:Enum=Manual;OnDelete;Automatic
type ReplacementPolicy string

// The replacement policies. Each policy also replaces the members that the policy before it replaces.
const (
	// ReplaceManual replaces only the members in spec.replacement.members.
	ReplaceManual ReplacementPolicy = "Manual"
	// ReplaceOnDelete also replaces a member whose node or PVC is being removed, whose data is lost, or that has
	// no node and stays unhealthy.
	ReplaceOnDelete ReplacementPolicy = "OnDelete"
	// ReplaceAutomatic also replaces any member that stays unhealthy.
	ReplaceAutomatic ReplacementPolicy = "Automatic"
)

// Replacement says which members etcdplan replaces, and when.
type Replacement struct {
	// Policy says which members etcdplan replaces without being asked.
	// - Manual: none. etcdplan replaces only the members in spec.replacement.members.
	// - OnDelete (the default): a member whose node is being deleted or deselected, whose PVC is being deleted, or
	//   that has lost its data. Also a member that matches no node, and has been unhealthy for unhealthyFor.
	// - Automatic: the same members as OnDelete, and any member that has been unhealthy, or has kept failing, for
	//   unhealthyFor.
	// +kubebuilder:default=OnDelete
	// +optional
	Policy ReplacementPolicy `json:"policy,omitempty"`

	// UnhealthyFor is how long a member must be unhealthy before etcdplan replaces it. With the policy Automatic,
	// it applies to every member. With OnDelete, it applies to a member that matches no node. With either policy,
	// a member that has lost its data is replaced after two minutes, or after this time if that is shorter.
	// A member counts as unhealthy for this purpose only while the other members have a quorum. The default is
	// 10m.
	// +kubebuilder:default="10m"
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:MaxLength=64
	// +kubebuilder:validation:Pattern=`^([0-9]{1,5}(\.[0-9]{1,9})?(ms|s|m|h)){1,4}$`
	// +kubebuilder:validation:XValidation:rule="self.matches('^([0-9.]+(ms|s|m|h))+$') && duration(self) >= duration('1s')",message="must be at least 1s, with a unit of s, m or h, such as 10m"
	// +optional
	UnhealthyFor *metav1.Duration `json:"unhealthyFor,omitempty"`

	// Members are the hexadecimal IDs of members to replace, from status.members. etcdplan ignores an ID that is
	// no longer a member, so the line can stay in git.
	// +kubebuilder:validation:MaxItems=256
	// +kubebuilder:validation:items:MaxLength=253
	// +kubebuilder:validation:items:XValidation:rule="self.matches('^[0-9a-fA-F]{1,16}$')",message="must be a member's hex ID, such as 8e9e05c52164694d; copy it from status.members"
	// +listType=atomic
	// +nullable
	// +optional
	Members []string `json:"members,omitempty"`
}

// Window is a recurring time in which a planned step may begin.
type Window struct {
	// Schedule is when the window opens, as cron's five fields (minute, hour, day, month and weekday), or a word
	// such as @daily.
	// +kubebuilder:validation:MaxLength=128
	// +required
	Schedule string `json:"schedule"`

	// Duration is how long the window stays open, such as 4h. The minimum is 1m.
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:MaxLength=64
	// +kubebuilder:validation:Pattern=`^([0-9]{1,5}(\.[0-9]{1,9})?(ms|s|m|h)){1,4}$`
	// +kubebuilder:validation:XValidation:rule="self.matches('^([0-9.]+(ms|s|m|h))+$') && duration(self) >= duration('1m')",message="must be at least 1m, with a unit of m or h, such as 4h"
	// +required
	Duration metav1.Duration `json:"duration"`

	// TimeZone is the time zone of the schedule, as an IANA name such as Europe/Berlin. The default is UTC.
	// +kubebuilder:validation:MaxLength=64
	// +optional
	TimeZone string `json:"timeZone,omitempty"`
}

// GetConditions returns the plan's conditions.
func (in *EtcdLifecyclePlan) GetConditions() []metav1.Condition { return in.Status.Conditions }

// SetConditions replaces the plan's conditions.
func (in *EtcdLifecyclePlan) SetConditions(conditions []metav1.Condition) {
	in.Status.Conditions = conditions
}

// EtcdLifecyclePlanList is a list of plans.
// +kubebuilder:object:root=true
type EtcdLifecyclePlanList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []EtcdLifecyclePlan `json:"items"`
}
