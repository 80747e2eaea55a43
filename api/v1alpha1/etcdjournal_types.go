package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// EtcdJournal is the controller's memory of one cluster, named after its plan. Every
// write is a compare-and-swap. If it is deleted, it is rebuilt from the hosts.
//
// +kubebuilder:object:root=true
// +kubebuilder:printcolumn:name="Cluster",type=string,JSONPath=`.spec.clusterID`
// +kubebuilder:printcolumn:name="Sequence",type=integer,JSONPath=`.spec.sequence`
// +kubebuilder:printcolumn:name="Step",type=string,JSONPath=`.spec.step.action`
// +kubebuilder:printcolumn:name="Member",type=string,JSONPath=`.spec.step.member`
// +kubebuilder:printcolumn:name="Failure",type=string,JSONPath=`.spec.failure.reason`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
type EtcdJournal struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// +optional
	Spec EtcdJournalSpec `json:"spec,omitzero"`
}

// EtcdJournalSpec holds what cannot be observed.
type EtcdJournalSpec struct {
	// +optional
	ClusterID string `json:"clusterID,omitempty"`
	// Runtime is staticPods or pods. A cluster never changes it.
	// +optional
	Runtime string `json:"runtime,omitempty"`
	// Bootstrapped never turns false again.
	// +optional
	Bootstrapped bool `json:"bootstrapped,omitempty"`

	// Stopped is true from the step that stops every member until the one that starts them.
	// +optional
	Stopped bool `json:"stopped,omitempty"`

	// Sequence is the number of the latest step.
	// +optional
	Sequence int64 `json:"sequence,omitempty"`
	// Step is the step in flight.
	// +optional
	Step *Claim `json:"step,omitempty"`

	// Members is the member list as a quorum last confirmed it.
	// +listType=atomic
	// +optional
	Members []KnownMember `json:"members,omitempty"`
	// Size is the number of voters that repairs restore. Growth beyond it is planned work.
	// +optional
	Size int32 `json:"size,omitempty"`

	// Baseline is the last configuration on which every member was healthy.
	// +optional
	Baseline *MemberConfig `json:"baseline,omitempty"`
	// +optional
	Snapshot *SnapshotRecord `json:"snapshot,omitempty"`
	// +optional
	Probation *Probation `json:"probation,omitempty"`
	// +optional
	Failure *Failure `json:"failure,omitempty"`
	// +optional
	Recovery *Recovery `json:"recovery,omitempty"`
	// +optional
	Rewind *Rewind `json:"rewind,omitempty"`
	// Highest is the highest key-value revision that was known when a member last failed, or a
	// step last began. Between those times only the manager's memory follows the revision.
	// +optional
	Highest *RevisionMark `json:"highest,omitempty"`
	// +optional
	Setback *Setback `json:"setback,omitempty"`
	// +optional
	Divergence *Divergence `json:"divergence,omitempty"`
	// +optional
	Comparison *Comparison `json:"comparison,omitempty"`
	// CheckedCompaction is the revision of the latest compaction whose hashes differed, once a
	// comparison has followed that up.
	// +optional
	CheckedCompaction int64 `json:"checkedCompaction,omitempty"`

	// Drained is the host that is cordoned for its member's restart or removal.
	// +optional
	Drained string `json:"drained,omitempty"`

	// ExhaustedQuota is the quota, in bytes, under which NOSPACE was raised.
	// +optional
	ExhaustedQuota int64 `json:"exhaustedQuota,omitempty"`
}

// Claim is a step in flight.
type Claim struct {
	Step `json:",inline"`

	Phase Phase `json:"phase"`
	// Summary says what the step does, and why.
	Summary   string           `json:"summary"`
	StartedAt metav1.MicroTime `json:"startedAt"`

	// Host is the host whose runner takes part.
	// +optional
	Host string `json:"host,omitempty"`
	// +optional
	MemberID string `json:"memberID,omitempty"`
	// +optional
	FromRevision string `json:"fromRevision,omitempty"`
	// Config is what the member is to run, or what a snapshot or downgrade prepares for.
	// +optional
	Config *MemberConfig `json:"config,omitempty"`
	// Secures marks a restart that only takes away the member's ability to found a cluster.
	// +optional
	Secures bool `json:"secures,omitempty"`
	// Endpoints are those that an API server is to use.
	// +listType=atomic
	// +optional
	Endpoints []string `json:"endpoints,omitempty"`
	// Restore is the snapshot that a founder starts from.
	// +optional
	Restore *Bucket `json:"restore,omitempty"`
	// TakenAt is when the runner was first seen to have carried the instruction out.
	// +optional
	TakenAt *metav1.MicroTime `json:"takenAt,omitempty"`

	// Holder is the one manager that may call etcd for this step, until HeldUntil.
	// Then another may carry the same step on.
	// +optional
	Holder string `json:"holder,omitempty"`
	// +optional
	HeldUntil *metav1.MicroTime `json:"heldUntil,omitempty"`
}

// KnownMember is a member, with the clocks that run for it.
type KnownMember struct {
	Peer `json:",inline"`

	// LearnerSince starts joinTimeout.
	// +optional
	LearnerSince *metav1.MicroTime `json:"learnerSince,omitempty"`
	// UnhealthySince starts unhealthyFor. It runs only while the rest hold a quorum.
	// +optional
	UnhealthySince *metav1.MicroTime `json:"unhealthySince,omitempty"`
	// +optional
	Lapse *Lapse `json:"lapse,omitempty"`
	// Exits is its runner's count, as last seen.
	// +optional
	Exits int32 `json:"exits,omitempty"`
	// DataLostSince is when its runner first found its data gone.
	// +optional
	DataLostSince *metav1.MicroTime `json:"dataLostSince,omitempty"`
	// Unplanned marks a member that someone else added, until the plan has room for it.
	// +optional
	Unplanned bool `json:"unplanned,omitempty"`
	// Temporary marks a member that bootstrap.join takes over from.
	// +optional
	Temporary bool `json:"temporary,omitempty"`
	// Foreign is set once another cluster's etcd has answered at the member's address.
	// +optional
	Foreign *Sighting `json:"foreign,omitempty"`
}

// Lapse is a voter's latest failure, together with the earlier ones that led up to it.
type Lapse struct {
	Failures int32 `json:"failures"`
	// Since is when the first of them began. Like UnhealthySince, it runs only while the rest hold a quorum.
	// +optional
	Since *metav1.MicroTime `json:"since,omitempty"`
	// FailedAt is when the latest began. RecoveredAt is when it ended, and is not set while the voter is down.
	FailedAt metav1.MicroTime `json:"failedAt"`
	// +optional
	RecoveredAt *metav1.MicroTime `json:"recoveredAt,omitempty"`
	// ExitPending is true until its runner reports an exit, which is then taken for the latest failure's.
	// +optional
	ExitPending bool `json:"exitPending,omitempty"`
}

// RevisionMark is a key-value revision that a member was seen to have.
type RevisionMark struct {
	ClusterID string           `json:"clusterID"`
	MemberID  string           `json:"memberID"`
	Revision  int64            `json:"revision"`
	At        metav1.MicroTime `json:"at"`
}

// Rewind records that the quorum lacks writes that had been acknowledged. No step is taken until
// a person requests a reconcile.
type Rewind struct {
	// From is the revision that had been reached, and To is the one that the quorum then had.
	From int64 `json:"from"`
	To   int64 `json:"to"`
	// Ahead are the IDs of the voters that were not seen to go back, and so may still have those writes.
	// +listType=atomic
	// +optional
	Ahead []string `json:"ahead,omitempty"`
	// +optional
	RequestedAt string `json:"requestedAt,omitempty"`
	// AcceptedAt is when a person gave those writes up.
	// +optional
	AcceptedAt *metav1.MicroTime `json:"acceptedAt,omitempty"`
	// GivenUp are the revisions of those writes that runners still report of their members' data.
	// +listType=atomic
	// +optional
	GivenUp []int64 `json:"givenUp,omitempty"`
}

// Recovery records that the cluster was restored from a snapshot, until it is clear that no
// rollout would undo the restore.
type Recovery struct {
	// +optional
	RequestedAt string `json:"requestedAt,omitempty"`
	// Holding is true once a rollout has been held.
	// +optional
	Holding bool `json:"holding,omitempty"`
	// Matched is true once the members have run what the plan asks for.
	// +optional
	Matched bool `json:"matched,omitempty"`
}

// Sighting is a finding that stands until a reconcile is requested.
type Sighting struct {
	// +optional
	RequestedAt string `json:"requestedAt,omitempty"`
}

// SnapshotRecord is the latest verified snapshot.
type SnapshotRecord struct {
	Location string           `json:"location"`
	TakenAt  metav1.MicroTime `json:"takenAt"`
	// MemberID is the member whose data it holds.
	// +optional
	MemberID string `json:"memberID,omitempty"`
	// Before is the version that it was taken for, and empty once that change is over.
	// +optional
	Before string `json:"before,omitempty"`
}

// Probation follows the member that restarted last, until it has soaked.
type Probation struct {
	MemberID string `json:"memberID"`
	// Exits is the runner's count when the soak began.
	// +optional
	Exits int32 `json:"exits,omitempty"`
	// +optional
	HealthySince *metav1.MicroTime `json:"healthySince,omitempty"`
	// FirstLapse starts a memberTimeout in which the member must settle.
	// +optional
	FirstLapse *metav1.MicroTime `json:"firstLapse,omitempty"`
}

// Failure is a rollout that failed. It stands until the plan asks for another rollout, the
// member is listed for replacement, or a reconcile is requested.
type Failure struct {
	// Reason is RolledBack or Halted.
	Reason  string `json:"reason"`
	Message string `json:"message"`
	// +optional
	MemberID string `json:"memberID,omitempty"`
	// Rollout is the hash of the fields that decide what members run, on their way from the version From.
	// +optional
	Rollout string `json:"rollout,omitempty"`
	// +optional
	From string `json:"from,omitempty"`
	// Secures is true if a restart failed that only took away a member's ability to found a cluster.
	// +optional
	Secures bool `json:"secures,omitempty"`
	// OnFailure is the plan's, as last seen.
	// +optional
	OnFailure FailurePolicy `json:"onFailure,omitempty"`
	// Listed are the IDs that were listed for replacement already.
	// +listType=atomic
	// +optional
	Listed  []string `json:"listed,omitempty"`
	Attempt `json:",inline"`
}

// Attempt identifies what a person last asked for.
type Attempt struct {
	// Spec is the hash of the plan's spec, without suspend and windows.
	Spec string `json:"spec"`
	// +optional
	RequestedAt string `json:"requestedAt,omitempty"`
}

// Setback is a step that failed harmlessly, and is tried again after a growing pause.
type Setback struct {
	Action  Action           `json:"action"`
	Host    string           `json:"host"`
	Reason  string           `json:"reason"`
	Message string           `json:"message"`
	Count   int32            `json:"count"`
	RetryAt metav1.MicroTime `json:"retryAt"`
	Attempt `json:",inline"`
}

// Comparison is the latest comparison of the voters' data, while a change is under way.
type Comparison struct {
	At metav1.MicroTime `json:"at"`
	// Members are the IDs of the voters that were compared, and of those that have copied their data since.
	// +listType=atomic
	// +optional
	Members []string `json:"members,omitempty"`
	// Outdated is true once a member has been restarted, added or removed since.
	// +optional
	Outdated bool `json:"outdated,omitempty"`
	// Failure is why it gave no result. Failures counts those in a row, and sets the pause before the next try.
	// +optional
	Failure string `json:"failure,omitempty"`
	// +optional
	Failures int32 `json:"failures,omitempty"`
	Attempt  `json:",inline"`
}

// Divergence records that members' hashes differed.
type Divergence struct {
	// Suspects are the IDs outside the majority, or all of them where there is none.
	// +listType=atomic
	Suspects []string `json:"suspects"`
	// Revision is the key-value revision that was compared.
	Revision int64 `json:"revision"`
	// Voters is how many voters there were. When that changes, hashes are compared again.
	Voters int32 `json:"voters"`
	// +optional
	RequestedAt string `json:"requestedAt,omitempty"`
}

// EtcdJournalList is a list of journals.
// +kubebuilder:object:root=true
type EtcdJournalList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []EtcdJournal `json:"items"`
}
