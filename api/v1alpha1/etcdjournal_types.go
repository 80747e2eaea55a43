package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// EtcdJournal is the controller's record of one cluster, and has the name of its plan. Do not edit it. The
// controller writes it only by compare-and-swap. If you delete it, the controller rebuilds it from the
// EtcdMembers.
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

	// Spec holds what the controller cannot read from etcd, such as the step in progress and a rollout that has
	// failed.
	// +optional
	Spec EtcdJournalSpec `json:"spec,omitzero"`
}

// EtcdJournalSpec holds what the controller cannot read from etcd.
type EtcdJournalSpec struct {
	// ClusterID is etcd's cluster ID, in hexadecimal.
	// +optional
	ClusterID string `json:"clusterID,omitempty"`
	// Runtime is the deployment mode, staticPods or pods. It never changes for a cluster.
	// +optional
	Runtime string `json:"runtime,omitempty"`
	// Bootstrapped is true once the cluster has reached its strategy's minimum of voting members. It then stays
	// true.
	// +optional
	Bootstrapped bool `json:"bootstrapped,omitempty"`

	// Stopped is true from the step that stops every member until the step that starts them again.
	// +optional
	Stopped bool `json:"stopped,omitempty"`

	// Sequence identifies the latest step. It only grows, and is not the number that the plan's status shows.
	// +optional
	Sequence int64 `json:"sequence,omitempty"`
	// Step is the step in progress. While it is set, no other step begins.
	// +optional
	Step *Claim `json:"step,omitempty"`
	// Change counts the steps of the change that is under way.
	// +optional
	Change *ChangeRecord `json:"change,omitempty"`
	// StepDurations holds, for each action, how long its latest successful step took. It serves only to estimate the
	// time that a change has left.
	// +optional
	StepDurations map[Action]metav1.Duration `json:"stepDurations,omitempty"`

	// Members is etcd's member list, as a quorum last confirmed it, with the controller's timers for each member.
	// +listType=atomic
	// +optional
	Members []KnownMember `json:"members,omitempty"`
	// MembersUnconfirmed is true while Members comes only from the hosts' reports, because the cluster has had no
	// quorum since it was adopted. Members that the hosts report later are added.
	// +optional
	MembersUnconfirmed bool `json:"membersUnconfirmed,omitempty"`
	// Size is the number of voting members that repairs restore. Adding members beyond this number is a planned
	// change.
	// +optional
	Size int32 `json:"size,omitempty"`

	// Baseline is the last configuration on which every member was healthy. A rollback returns to the baseline.
	// +optional
	Baseline *MemberConfig `json:"baseline,omitempty"`
	// Snapshot is the latest verified snapshot.
	// +optional
	Snapshot *SnapshotRecord `json:"snapshot,omitempty"`
	// Backup holds the identity and the progress of the cluster's backups.
	// +optional
	Backup *BackupRecord `json:"backup,omitempty"`
	// Probation tracks the soak of the member that restarted last. That member must stay healthy for the plan's
	// spec.rollout.soak.
	// +optional
	Probation *Probation `json:"probation,omitempty"`
	// Failure records a rollout that has failed. It stays until you change what the plan rolls out, ask to replace
	// the member, or request a reconcile.
	// +optional
	Failure *Failure `json:"failure,omitempty"`
	// Recovery records that the cluster was restored from a snapshot. It stays until it is clear that no rollout
	// would undo the restore.
	// +optional
	Recovery *Recovery `json:"recovery,omitempty"`
	// Order says what has become of the plan's spec.recovery.
	// +optional
	Order *OrderRecord `json:"order,omitempty"`
	// Recovered records the latest recovery or restore, and the clusters that have been replaced.
	// +optional
	Recovered *RecoveredCluster `json:"recovered,omitempty"`
	// Rewind records that the quorum lacks writes that etcd had acknowledged. etcdplan takes no step until you
	// request a reconcile.
	// +optional
	Rewind *Rewind `json:"rewind,omitempty"`
	// Highest is the highest revision of the data that was known when a member last failed, or when a step last
	// began. Between those times, the controller tracks the revision only in memory.
	// +optional
	Highest *RevisionMark `json:"highest,omitempty"`
	// Setback records a step that failed without harm. etcdplan tries the step again after a delay that grows with
	// each failure.
	// +optional
	Setback *Setback `json:"setback,omitempty"`
	// Divergence records that the hashes of the members' data differed.
	// +optional
	Divergence *Divergence `json:"divergence,omitempty"`
	// Comparison is the latest comparison of the voting members' data during a change.
	// +optional
	Comparison *Comparison `json:"comparison,omitempty"`
	// CheckedCompaction is the revision of the latest compaction at which the members' hashes differed, and after
	// which the controller has compared their data.
	// +optional
	CheckedCompaction int64 `json:"checkedCompaction,omitempty"`

	// Drained is the node that etcdplan has cordoned for the restart or the removal of its member.
	// +optional
	Drained string `json:"drained,omitempty"`

	// ExhaustedQuota is the quota, in bytes, under which etcd raised the alarm NOSPACE.
	// +optional
	ExhaustedQuota int64 `json:"exhaustedQuota,omitempty"`
	// Cure is the progress of the controller's cure of the alarm NOSPACE.
	// +optional
	Cure *CureRecord `json:"cure,omitempty"`
	// ReportedCures holds, for each node, the end of its agent's latest cure that has had its Event.
	// +optional
	ReportedCures map[string]metav1.Time `json:"reportedCures,omitempty"`
	// CompactsByDefault is true for a cluster in pods that keeps one hour of history, unless its plan has an
	// auto-compaction flag. It is set when etcdplan creates the cluster.
	// +optional
	CompactsByDefault bool `json:"compactsByDefault,omitempty"`
}

// Claim is the step in progress. It acts as a lock, because no other step begins while it exists.
type Claim struct {
	Step `json:",inline"`

	// Phase is the kind of work that the step belongs to, as in the plan's status.phase.
	Phase Phase `json:"phase"`
	// Summary says what the step does, and why.
	Summary string `json:"summary"`
	// StartedAt is when the step began.
	StartedAt metav1.MicroTime `json:"startedAt"`

	// Host names the EtcdMember that receives the step's instruction.
	// +optional
	Host string `json:"host,omitempty"`
	// MemberID is the ID of the member that the step acts on.
	// +optional
	MemberID string `json:"memberID,omitempty"`
	// FromRevision is the member's configuration hash before a restart.
	// +optional
	FromRevision string `json:"fromRevision,omitempty"`
	// Config is the configuration that the member will run, or that a snapshot or a downgrade prepares for.
	// +optional
	Config *MemberConfig `json:"config,omitempty"`
	// Secures is true for a restart whose only purpose is that the member can no longer start
	// from an empty data directory.
	// +optional
	Secures bool `json:"secures,omitempty"`
	// Defragment has the sizes of the member's database before its defragmentation.
	// +optional
	Defragment *Defragment `json:"defragment,omitempty"`
	// Endpoints are the client URLs that an API server will use.
	// +listType=atomic
	// +optional
	Endpoints []string `json:"endpoints,omitempty"`
	// TrustedCAs is set if an API server restarts to trust these CAs.
	// +optional
	TrustedCAs *string `json:"trustedCAs,omitempty"`
	// CAStage is the stage to which the step RotateCA brings the members.
	// +optional
	CAStage CAStage `json:"caStage,omitempty"`
	// Restore is the snapshot from which the first member of a new cluster is restored.
	// +optional
	Restore *Bucket `json:"restore,omitempty"`
	// Recovery says how far the step Recover has come.
	// +optional
	Recovery *RecoveryProgress `json:"recovery,omitempty"`
	// TakenAt is when the controller first saw that the instruction had been carried out.
	// +optional
	TakenAt *metav1.MicroTime `json:"takenAt,omitempty"`

	// Holder identifies the only controller process that may call etcd for this step, until heldUntil.
	// +optional
	Holder string `json:"holder,omitempty"`
	// HeldUntil is when the holder's right to call etcd ends. After that, another controller process may continue
	// the same step.
	// +optional
	HeldUntil *metav1.MicroTime `json:"heldUntil,omitempty"`
}

// KnownMember is a member of etcd, with the controller's timers for it.
type KnownMember struct {
	Peer `json:",inline"`

	// LearnerSince is when the member was first seen as a learner. The plan's spec.scaling.joinTimeout counts from
	// this time.
	// +optional
	LearnerSince *metav1.MicroTime `json:"learnerSince,omitempty"`
	// UnhealthySince is when the member became unhealthy. The plan's spec.replacement.unhealthyFor counts from
	// this time, and only while the other members have a quorum.
	// +optional
	UnhealthySince *metav1.MicroTime `json:"unhealthySince,omitempty"`
	// Lapse records the member's recent failures, to detect a member that keeps failing.
	// +optional
	Lapse *Lapse `json:"lapse,omitempty"`
	// Exits is the value of status.exits in the member's EtcdMember, as the controller last saw it.
	// +optional
	Exits int32 `json:"exits,omitempty"`
	// DataLostSince is when the member's data was first reported as lost.
	// +optional
	DataLostSince *metav1.MicroTime `json:"dataLostSince,omitempty"`
	// Unplanned is true for a member that another tool added, until the plan has room for that member.
	// +optional
	Unplanned bool `json:"unplanned,omitempty"`
	// RemovalUnconfirmed is true if the step to remove the member was cancelled while no quorum could tell whether
	// it had taken effect.
	// +optional
	RemovalUnconfirmed bool `json:"removalUnconfirmed,omitempty"`
	// Temporary is true for a member of the cluster that the plan's spec.bootstrap.join migrates from.
	// +optional
	Temporary bool `json:"temporary,omitempty"`
	// Foreign is set once another cluster's etcd has answered at the member's address. It stays until you request
	// a reconcile.
	// +optional
	Foreign *Sighting `json:"foreign,omitempty"`
	// Defragmentation describes the latest attempt to defragment the member.
	// +optional
	Defragmentation *DefragmentationRecord `json:"defragmentation,omitempty"`
}

// Lapse is a series of failures of one voting member.
type Lapse struct {
	// Failures is the number of failures in the series.
	Failures int32 `json:"failures"`
	// Since is when the first failure began. Like unhealthySince, it counts only while the other members have a
	// quorum.
	// +optional
	Since *metav1.MicroTime `json:"since,omitempty"`
	// FailedAt is when the latest failure began.
	FailedAt metav1.MicroTime `json:"failedAt"`
	// RecoveredAt is when the latest failure ended. It is not set while the member is down.
	// +optional
	RecoveredAt *metav1.MicroTime `json:"recoveredAt,omitempty"`
	// ExitPending is true until the EtcdMember reports an exit of etcd. That exit then counts as part of the
	// latest failure, and not as a new failure.
	// +optional
	ExitPending bool `json:"exitPending,omitempty"`
}

// RevisionMark is a revision of the data that a member was seen to have.
type RevisionMark struct {
	// ClusterID is the ID of the member's cluster.
	ClusterID string `json:"clusterID"`
	// MemberID is the ID of the member that had the revision.
	MemberID string `json:"memberID"`
	// Revision is etcd's revision of the data.
	Revision int64 `json:"revision"`
	// At is when the controller saw the revision.
	At metav1.MicroTime `json:"at"`
}

// Rewind records that the quorum lacks writes that etcd had acknowledged. etcdplan takes no step until you request
// a reconcile.
type Rewind struct {
	// From is the revision that the cluster had reached.
	From int64 `json:"from"`
	// To is the lower revision that the quorum had afterwards.
	To int64 `json:"to"`
	// Ahead are the IDs of the voting members whose revision was not seen to go back. They may still have the lost
	// writes.
	// +listType=atomic
	// +optional
	Ahead []string `json:"ahead,omitempty"`
	// RequestedAt is the value that the plan's annotation reconcile.fluxcd.io/requestedAt had when this was
	// recorded. A different value means that you have requested a reconcile since.
	// +optional
	RequestedAt string `json:"requestedAt,omitempty"`
	// AcceptedAt is when you accepted the loss of the writes, by requesting a reconcile.
	// +optional
	AcceptedAt *metav1.MicroTime `json:"acceptedAt,omitempty"`
	// GivenUp are the revisions of lost writes that EtcdMembers still report in status.dataRevision. The
	// controller ignores those reports.
	// +listType=atomic
	// +optional
	GivenUp []int64 `json:"givenUp,omitempty"`
}

// Recovery records that the cluster was restored from a snapshot, until it is clear that no
// rollout would undo the restore.
type Recovery struct {
	// RequestedAt is the value that the plan's annotation reconcile.fluxcd.io/requestedAt had when this was
	// recorded. A different value means that you have requested a reconcile since.
	// +optional
	RequestedAt string `json:"requestedAt,omitempty"`
	// Spec is the hash of the plan's spec, as the controller last saw it. A request to reconcile that arrives with
	// another spec has come from git, unless a rollout was being held.
	// +optional
	Spec string `json:"spec,omitempty"`
	// Holding is true once etcdplan has held back a rollout because of the restore.
	// +optional
	Holding bool `json:"holding,omitempty"`
	// Matched is true once the members have run what the plan asks for since the restore.
	// +optional
	Matched bool `json:"matched,omitempty"`
}

// Sighting records that another cluster's etcd answered at a member's address. It stays until you request a
// reconcile.
type Sighting struct {
	// RequestedAt is the value that the plan's annotation reconcile.fluxcd.io/requestedAt had when this was
	// recorded. A different value means that you have requested a reconcile since.
	// +optional
	RequestedAt string `json:"requestedAt,omitempty"`
}

// SnapshotRecord is the latest verified snapshot.
type SnapshotRecord struct {
	// Location is the snapshot's URL, or its path with the node or the member that holds it.
	Location string `json:"location"`
	// TakenAt is when the snapshot was taken.
	TakenAt metav1.MicroTime `json:"takenAt"`
	// MemberID is the ID of the member whose data the snapshot holds.
	// +optional
	MemberID string `json:"memberID,omitempty"`
	// Before is the target version of the change that the snapshot was taken for. It is empty once that change is
	// over.
	// +optional
	Before string `json:"before,omitempty"`
}

// Probation tracks the soak of the member that restarted last.
type Probation struct {
	// MemberID is the ID of the member that is soaking.
	MemberID string `json:"memberID"`
	// Exits is the value of status.exits in the member's EtcdMember when the soak began.
	// +optional
	Exits int32 `json:"exits,omitempty"`
	// HealthySince is when the member last became healthy. The soak counts from this time.
	// +optional
	HealthySince *metav1.MicroTime `json:"healthySince,omitempty"`
	// FirstLapse is when the member first became unhealthy during the soak. If that happens again more than the
	// plan's spec.rollout.memberTimeout later, the rollout fails.
	// +optional
	FirstLapse *metav1.MicroTime `json:"firstLapse,omitempty"`
}

// Failure records a rollout that has failed. It stays until you change what the plan rolls out, ask to replace the
// member, or request a reconcile.
type Failure struct {
	// Reason is RolledBack if etcdplan returns the members to the baseline, or Halted if it leaves them as they
	// are.
	Reason string `json:"reason"`
	// Message says what failed.
	Message string `json:"message"`
	// MemberID is the ID of the member that failed.
	// +optional
	MemberID string `json:"memberID,omitempty"`
	// Rollout is a hash of the plan's fields that decide what the members run, on the upgrade path from the
	// version in the field from. An edit that changes this hash starts a new attempt.
	// +optional
	Rollout string `json:"rollout,omitempty"`
	// From is the version at which the failed rollout started.
	// +optional
	From string `json:"from,omitempty"`
	// Secures is true if the only purpose of the failed restart was that the member could no longer start
	// from an empty data directory.
	// +optional
	Secures bool `json:"secures,omitempty"`
	// OnFailure is the plan's spec.rollout.onFailure, as the controller last saw it. Rollback returns every member
	// to what it ran before, and Halt takes no further step.
	// +optional
	OnFailure FailurePolicy `json:"onFailure,omitempty"`
	// Listed are the member IDs whose replacement you had already asked for when the rollout failed.
	// +listType=atomic
	// +optional
	Listed  []string `json:"listed,omitempty"`
	Attempt `json:",inline"`
}

// Attempt identifies what the plan asked for when something failed, so that the controller can tell when you ask
// for another attempt.
type Attempt struct {
	// Spec is the hash of the plan's spec, without suspend, windows, defragmentation and recovery.
	Spec string `json:"spec"`
	// RequestedAt is the value that the plan's annotation reconcile.fluxcd.io/requestedAt had when this was
	// recorded. A different value means that you have requested a reconcile since.
	// +optional
	RequestedAt string `json:"requestedAt,omitempty"`
}

// Setback records a step that failed without harm. etcdplan tries the step again after a delay that grows with
// each failure.
type Setback struct {
	// Action is the action of the step that failed.
	Action Action `json:"action"`
	// Host names the node or the member's pod on which the step failed.
	Host string `json:"host"`
	// Reason is the reason that the plan reports for the failure.
	Reason string `json:"reason"`
	// Message says what failed.
	Message string `json:"message"`
	// Count is how many times in a row the step has failed.
	Count int32 `json:"count"`
	// RetryAt is when etcdplan may try the step again.
	RetryAt metav1.MicroTime `json:"retryAt"`
	Attempt `json:",inline"`
}

// Comparison is the latest comparison of the voting members' data during a change.
type Comparison struct {
	// At is when the controller compared the data, or tried to.
	At metav1.MicroTime `json:"at"`
	// Members are the IDs of the voting members that were compared, and of the members that have copied their data
	// since.
	// +listType=atomic
	// +optional
	Members []string `json:"members,omitempty"`
	// Alone is true if only one voting member was healthy, so that no data was read. Such a record no longer counts
	// once there are three voting members.
	// +optional
	Alone bool `json:"alone,omitempty"`
	// Outdated is true if a member has been restarted, added or removed since the comparison.
	// +optional
	Outdated bool `json:"outdated,omitempty"`
	// Failure says why the comparison gave no result.
	// +optional
	Failure string `json:"failure,omitempty"`
	// Failures is how many comparisons in a row gave no result. It sets the delay before the next attempt.
	// +optional
	Failures int32 `json:"failures,omitempty"`
	Attempt  `json:",inline"`
}

// Divergence records that the hashes of the members' data differed.
type Divergence struct {
	// Suspects are the IDs of the members whose data differs from the majority's. If there is no majority, every
	// compared member is listed.
	// +listType=atomic
	Suspects []string `json:"suspects"`
	// Revision is the revision of the data at which the hashes were compared.
	Revision int64 `json:"revision"`
	// Voters is the number of voting members at the comparison. When that number changes, the controller compares
	// the hashes again.
	Voters int32 `json:"voters"`
	// RequestedAt is the value that the plan's annotation reconcile.fluxcd.io/requestedAt had when this was
	// recorded. A different value means that you have requested a reconcile since.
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
