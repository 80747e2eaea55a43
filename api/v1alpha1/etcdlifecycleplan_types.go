package v1alpha1

import (
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// EtcdLifecyclePlan declares an etcd cluster's size, version and replacement policy.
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

	// +required
	Spec EtcdLifecyclePlanSpec `json:"spec"`

	// The default keeps kstatus from reading a new plan as finished.
	// +kubebuilder:default={"observedGeneration":-1}
	// +optional
	Status EtcdLifecyclePlanStatus `json:"status,omitzero"`
}

// Server-side apply turns an object that loses its last field into null, which the schema rejects.
// So each object and map in the spec is required, has a default, or is atomic. An object whose
// fields go together is atomic too, or two appliers could each leave a part of it. Server-side
// apply also keeps a key that has no value, as when its last entry is commented out. So each optional
// object, map and list has a default or is nullable, but for the two runtimes.

// EtcdLifecyclePlanSpec is what a team commits. The controller never writes it.
//
// +kubebuilder:validation:XValidation:rule="has(self.staticPods) || has(self.pods)",message="say where members run: add `staticPods: {}` or `pods: {}` (the braces matter; an empty key is dropped)"
// +kubebuilder:validation:XValidation:rule="!(has(self.staticPods) && has(self.pods))",message="staticPods and pods exclude each other; remove one"
// +kubebuilder:validation:XValidation:rule="!has(self.staticPods) || self.managementState != 'Stopped'",fieldPath=".managementState",message="Stopped is only for pods, since nothing could start a control plane's etcd again; use suspend, or Released"
// +kubebuilder:validation:XValidation:rule="!has(self.staticPods) || !has(self.bootstrap) || !has(self.bootstrap.snapshot)",fieldPath=".bootstrap.snapshot",message="is only for pods; restore a control plane on its hosts, with `etcdplan restore`"
type EtcdLifecyclePlanSpec struct {
	// StaticPods runs members as static pods on control-plane nodes.
	// +optional
	StaticPods *StaticPods `json:"staticPods,omitempty"`

	// Pods runs members as ordinary pods.
	// +optional
	Pods *Pods `json:"pods,omitempty"`

	// Scaling sets the cluster's size.
	// +required
	Scaling Scaling `json:"scaling"`

	// Upgrade sets the version of etcd.
	// +required
	Upgrade Upgrade `json:"upgrade"`

	// Rollout governs the restarts that a new version or new flags need.
	// +kubebuilder:default={}
	// +optional
	Rollout Rollout `json:"rollout,omitzero"`

	// Replacement says which members are replaced.
	// +kubebuilder:default={}
	// +optional
	Replacement Replacement `json:"replacement,omitzero"`

	// Flags are extra etcd flags, with strings, numbers or booleans as values.
	// Flags that the controller owns, or that put data at risk, are refused.
	// +kubebuilder:default={}
	// +kubebuilder:validation:MaxProperties=128
	// +optional
	Flags map[string]apiextensionsv1.JSON `json:"flags,omitempty"`

	// Bootstrap says where the cluster comes from. It is read only while there is none.
	// +kubebuilder:default={}
	// +optional
	Bootstrap Bootstrap `json:"bootstrap,omitzero"`

	// Snapshots governs the snapshot taken before each version change.
	// +kubebuilder:default={}
	// +optional
	Snapshots Snapshots `json:"snapshots,omitzero"`

	// Windows are the times at which a planned step may begin. With none, any time will do.
	// Repairs do not wait for them.
	// +kubebuilder:validation:MaxItems=32
	// +listType=atomic
	// +nullable
	// +optional
	Windows []Window `json:"windows,omitempty"`

	// ManagementState is Managed, Released to hand the cluster back, running, or Stopped.
	// +kubebuilder:default=Managed
	// +optional
	ManagementState ManagementState `json:"managementState,omitempty"`

	// Suspend starts no new step, not even a repair. Status stays current.
	// +optional
	Suspend bool `json:"suspend,omitempty"`
}

// ManagementState says whether the controller looks after the cluster.
// +kubebuilder:validation:Enum=Managed;Released;Stopped
type ManagementState string

// The management states.
const (
	Managed ManagementState = "Managed"
	// Released gives each member back to the manifest that it was taken from, if any.
	Released ManagementState = "Released"
	// Stopped runs no member, and keeps the volumes. It is only for pods.
	Stopped ManagementState = "Stopped"
)

// EndpointsPolicy says who decides which members an API server talks to.
// +kubebuilder:validation:Enum=Unmanaged;AllMembers
type EndpointsPolicy string

// The endpoints policies.
const (
	EndpointsUnmanaged EndpointsPolicy = "Unmanaged"
	// EndpointsAllMembers keeps each API server's --etcd-servers equal to the voters.
	EndpointsAllMembers EndpointsPolicy = "AllMembers"
)

// Membership says who adds and removes members.
// +kubebuilder:validation:Enum=Managed;External
type Membership string

// The owners of membership.
const (
	MembershipManaged Membership = "Managed"
	// MembershipExternal leaves it to another controller. Members are only restarted.
	MembershipExternal Membership = "External"
)

// StaticPods selects the static-pod runtime.
//
// +structType=atomic
type StaticPods struct {
	// NodeSelector holds the labels of the eligible nodes. The default is the control plane.
	// +kubebuilder:validation:MaxProperties=32
	// +nullable
	// +optional
	NodeSelector map[string]string `json:"nodeSelector,omitempty"`

	// APIServerEndpoints is Unmanaged or AllMembers. With either, an API server stays up while
	// its node's etcd restarts. AllMembers also lets a node run with no member of its own, and
	// restarts each API server whenever the voters change.
	// +kubebuilder:default=Unmanaged
	// +optional
	APIServerEndpoints EndpointsPolicy `json:"apiServerEndpoints,omitempty"`

	// Membership is Managed, or External where another controller, such as Cluster API's
	// for a KubeadmControlPlane, adds and removes members.
	// +kubebuilder:default=Managed
	// +optional
	Membership Membership `json:"membership,omitempty"`
}

// Strategy says how much redundancy a change needs.
// +kubebuilder:validation:Enum=HA;DelayedHA;Unsafe
type Strategy string

// The scaling strategies.
const (
	// StrategyHA needs three hosts, and a spare vote for every planned change.
	StrategyHA Strategy = "HA"
	// StrategyDelayedHA bootstraps on two hosts, then is HA for good.
	StrategyDelayedHA Strategy = "DelayedHA"
	// StrategyUnsafe allows one or two members, and an outage during a restart.
	StrategyUnsafe Strategy = "Unsafe"
)

// Scaling sets the cluster's size.
//
// +kubebuilder:validation:XValidation:rule="self.members >= 1 && self.members <= 9",fieldPath=".members",message="must be from 1 to 9; most clusters want 3 or 5"
// +kubebuilder:validation:XValidation:rule="self.strategy == 'Unsafe' || self.members >= 3 || self.members < 1",fieldPath=".members",messageExpression="(self.strategy == 'HA' ? 'HA' : 'DelayedHA') + ' needs at least 3 members, not ' + (self.members == 1 ? '1' : '2') + '; raise it, or set strategy: Unsafe'"
type Scaling struct {
	// Members is the number of voters, from 1 to 9.
	// +required
	Members int32 `json:"members"`

	// Strategy is HA, DelayedHA or Unsafe.
	// +kubebuilder:default=HA
	// +optional
	Strategy Strategy `json:"strategy,omitempty"`

	// JoinTimeout is the time for a learner to catch up before it is removed.
	// +kubebuilder:default="15m"
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:MaxLength=64
	// +kubebuilder:validation:Pattern=`^([0-9]{1,5}(\.[0-9]{1,9})?(ms|s|m|h)){1,4}$`
	// +kubebuilder:validation:XValidation:rule="self.matches('^([0-9.]+(ms|s|m|h))+$') && duration(self) >= duration('1s')",message="must be at least 1s, with a unit of s, m or h, such as 15m"
	// +optional
	JoinTimeout *metav1.Duration `json:"joinTimeout,omitempty"`
}

// Upgrade sets the version of etcd.
type Upgrade struct {
	// Version has three parts, such as 3.6.17. A leading v is allowed.
	// +kubebuilder:validation:MaxLength=64
	// +kubebuilder:validation:XValidation:rule="self.matches('^v?(0|[1-9][0-9]{0,3})([.](0|[1-9][0-9]{0,3})){2}$')",message="must be an exact version with three parts, such as 3.6.17"
	// +required
	Version string `json:"version"`

	// Image is the container image, in which {version} is filled in.
	// The default is the runtime's.
	// +kubebuilder:validation:MaxLength=512
	// +kubebuilder:validation:XValidation:rule="self.matches('^[A-Za-z0-9][A-Za-z0-9._/:@{}-]*$')",message="must be an image name, such as example.com/etcd:v{version}"
	// +kubebuilder:validation:XValidation:rule="self.matches('^([^{}]|[{]version[}])*$')",message="can have no placeholder but {version}; correct its spelling"
	// +optional
	Image string `json:"image,omitempty"`

	// Images maps versions to exact images, for digests and mirrors. An upgrade
	// across minors prefers these versions to the built-in patches on its way.
	// +mapType=atomic
	// +kubebuilder:validation:MaxProperties=32
	// +kubebuilder:validation:XValidation:rule="self.all(v, v.matches('^v?(0|[1-9][0-9]{0,3})([.](0|[1-9][0-9]{0,3})){2}$'))",message="each key must be a version with three parts, such as 3.6.17"
	// +kubebuilder:validation:XValidation:rule="self.all(v, !(('v' + v) in self))",message="a version is given twice, with and without a leading v; remove one"
	// +nullable
	// +optional
	Images map[string]Image `json:"images,omitempty"`

	// AllowDowngrade permits a lower minor, by etcd's downgrade protocol.
	// +optional
	AllowDowngrade bool `json:"allowDowngrade,omitempty"`
}

// Image is an exact container image.
// +kubebuilder:validation:MaxLength=512
// +kubebuilder:validation:XValidation:rule="self.matches('^[A-Za-z0-9][A-Za-z0-9._/:@-]*$')",message="must be an exact image name, such as example.com/etcd:v3.6.17"
type Image string

// FailurePolicy says what follows when a restarted member does not return.
// +kubebuilder:validation:Enum=Rollback;Halt
type FailurePolicy string

// The failure policies.
const (
	// FailureRollback returns every member to what it ran before.
	FailureRollback FailurePolicy = "Rollback"
	// FailureHalt leaves everything as it is, for inspection.
	FailureHalt FailurePolicy = "Halt"
)

// DrainPolicy says whether a node is drained before its static pod restarts.
// +kubebuilder:validation:Enum=Auto;None;BestEffort;Strict
type DrainPolicy string

// The drain policies.
const (
	// DrainAuto is BestEffort on a lone control-plane node, and else None.
	DrainAuto DrainPolicy = "Auto"
	DrainNone DrainPolicy = "None"
	// DrainBestEffort tries each pod once, and goes on. It leaves the pods whose eviction would lose data or block the step.
	DrainBestEffort DrainPolicy = "BestEffort"
	// DrainStrict evicts those too, and waits until every pod has gone.
	DrainStrict DrainPolicy = "Strict"
)

// Rollout governs restarts.
type Rollout struct {
	// OnFailure is Rollback or Halt.
	// +kubebuilder:default=Rollback
	// +optional
	OnFailure FailurePolicy `json:"onFailure,omitempty"`

	// MemberTimeout is the time for a restarted member to return.
	// +kubebuilder:default="5m"
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:MaxLength=64
	// +kubebuilder:validation:Pattern=`^([0-9]{1,5}(\.[0-9]{1,9})?(ms|s|m|h)){1,4}$`
	// +kubebuilder:validation:XValidation:rule="self.matches('^([0-9.]+(ms|s|m|h))+$') && duration(self) >= duration('1s')",message="must be at least 1s, with a unit of s, m or h, such as 5m"
	// +optional
	MemberTimeout *metav1.Duration `json:"memberTimeout,omitempty"`

	// Soak is the time that a restarted member stays healthy before the next restarts. An API
	// server that was down gets the same time, and at least a minute.
	// +kubebuilder:default="0s"
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:MaxLength=64
	// +kubebuilder:validation:Pattern=`^([0-9]{1,5}(\.[0-9]{1,9})?(ms|s|m|h)){1,4}$`
	// +kubebuilder:validation:XValidation:rule="self.matches('^([0-9.]+(ms|s|m|h))+$')",message="must have a unit of s, m or h, such as 30s"
	// +optional
	Soak *metav1.Duration `json:"soak,omitempty"`

	// Drain is Auto, None, BestEffort or Strict. Only static pods are drained for.
	// +kubebuilder:default=Auto
	// +optional
	Drain DrainPolicy `json:"drain,omitempty"`
}

// ReplacementPolicy says which members are replaced without being listed.
// +kubebuilder:validation:Enum=Manual;OnDelete;Automatic
type ReplacementPolicy string

// The replacement policies. Each includes the one before it.
const (
	// ReplaceManual replaces only listed members.
	ReplaceManual ReplacementPolicy = "Manual"
	// ReplaceOnDelete also replaces those whose host is leaving or whose data is gone.
	ReplaceOnDelete ReplacementPolicy = "OnDelete"
	// ReplaceAutomatic also replaces those that stay unhealthy.
	ReplaceAutomatic ReplacementPolicy = "Automatic"
)

// Replacement says which members are replaced.
type Replacement struct {
	// Policy is Manual, OnDelete or Automatic.
	// +kubebuilder:default=OnDelete
	// +optional
	Policy ReplacementPolicy `json:"policy,omitempty"`

	// UnhealthyFor is how long Automatic waits for an unhealthy member.
	// +kubebuilder:default="10m"
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:MaxLength=64
	// +kubebuilder:validation:Pattern=`^([0-9]{1,5}(\.[0-9]{1,9})?(ms|s|m|h)){1,4}$`
	// +kubebuilder:validation:XValidation:rule="self.matches('^([0-9.]+(ms|s|m|h))+$') && duration(self) >= duration('1s')",message="must be at least 1s, with a unit of s, m or h, such as 10m"
	// +optional
	UnhealthyFor *metav1.Duration `json:"unhealthyFor,omitempty"`

	// Members are the hex IDs of members to replace. An ID that is gone is
	// ignored, so the line can stay in git.
	// +kubebuilder:validation:MaxItems=256
	// +kubebuilder:validation:items:MaxLength=253
	// +kubebuilder:validation:items:XValidation:rule="self.matches('^[0-9a-fA-F]{1,16}$')",message="must be a member's hex ID, such as 8e9e05c52164694d; copy it from status.members"
	// +listType=atomic
	// +nullable
	// +optional
	Members []string `json:"members,omitempty"`
}

// Window is a recurring time for maintenance.
type Window struct {
	// Schedule is when it opens, as cron's minute, hour, day, month and weekday.
	// +kubebuilder:validation:MaxLength=128
	// +required
	Schedule string `json:"schedule"`

	// Duration is how long it stays open.
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:MaxLength=64
	// +kubebuilder:validation:Pattern=`^([0-9]{1,5}(\.[0-9]{1,9})?(ms|s|m|h)){1,4}$`
	// +kubebuilder:validation:XValidation:rule="self.matches('^([0-9.]+(ms|s|m|h))+$') && duration(self) >= duration('1m')",message="must be at least 1m, with a unit of m or h, such as 4h"
	// +required
	Duration metav1.Duration `json:"duration"`

	// TimeZone is an IANA name, such as Europe/Berlin. The default is UTC.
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
