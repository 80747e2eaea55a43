package cluster

import (
	"time"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
)

// Decision is the planner's answer to one Observation: what to record, what to do and what to report.
type Decision struct {
	// Hashing, if set, asks for hashes. The rest of the decision is valid while they are computed.
	Hashing *Hashing

	Journal v1.EtcdJournalSpec
	// Claimed is true if this decision starts Journal.Step.
	Claimed bool
	// NeedsCurrentPlan is true if this decision takes the step in progress further than a later edit of the plan allows.
	NeedsCurrentPlan bool
	// Members holds the spec of each host's EtcdMember, by the host's name.
	Members map[string]v1.EtcdMemberSpec
	// Forget names the hosts whose EtcdMembers are to be deleted. They are not in Members.
	Forget []string
	// Call is the request to send to etcd for the step in progress.
	Call *Call
	// Endpoints are the voters' client URLs, sorted. They are nil while no quorum confirms them.
	Endpoints []string
	// DesiredState is for the platform to apply. It is nil if the observation has an ObserveError.
	DesiredState *DesiredState
	// HighestRevision goes into the next observation, whether or not this decision is carried out.
	HighestRevision *v1.RevisionMark
	// Measure, if set, is the client URL of a member whose Usage is wanted. The decision is valid without it.
	Measure string
	// Usage goes into the next observation. It is nil once the database has room again.
	Usage *Usage
	// PollOften asks for frequent observations, because a voter has recently failed, or a backup's result is awaited.
	PollOften bool
	// Events are recorded as Kubernetes Events, once Journal is written.
	Events []Event
	// Warnings are the warnings in Status, with their reasons.
	Warnings []Event

	// Reason and Message are those of the Ready condition.
	Reason, Message string
	// Status lacks only the conditions that follow from Reason.
	Status v1.EtcdLifecyclePlanStatus
	// Metrics is nil while there is no cluster, and while the cluster is stopped.
	Metrics *Metrics
	// Backup is nil until there is a snapshot, and while the plan turns backups off.
	Backup *BackupMetrics
}

// Event tells a person that something went wrong, or was given up.
type Event struct{ Reason, Message string }

// Ready reports whether the cluster matches the plan.
func (d Decision) Ready() bool { return d.Reason == v1.ReasonReconciled }

// Stalled reports whether only a person can move the plan on.
func (d Decision) Stalled() bool { return IsStalled(d.Reason) }

// IsStalled reports whether a reason lasts until a person acts.
func IsStalled(reason string) bool {
	switch reason {
	case v1.ReasonUnsupportedVersion, v1.ReasonDowngradeNotAllowed, v1.ReasonInvalidFlags, v1.ReasonInvalidPlan,
		v1.ReasonRolledBack, v1.ReasonHalted, v1.ReasonDataDiverged, v1.ReasonForeignCluster,
		v1.ReasonAccessDenied, v1.ReasonRevisionWentBack, v1.ReasonRecovered, v1.ReasonSnapshotOutdated, v1.ReasonRecoveryRefused:
		return true
	default:
		return false
	}
}

// Metrics are the numbers that change while a cluster only serves its clients. They stay out of
// the plan's status, so that client traffic causes no write to the Kubernetes API.
type Metrics struct {
	Voters, Unhealthy int
	// SpareVotes is how many more voters may fail, or -1 without a quorum.
	SpareVotes int
	Quota      int64
	// CertificateNotAfter is the earliest expiry on any host, or zero.
	CertificateNotAfter time.Time
	// Members has an entry for each member that answers.
	Members []MemberMetrics
}

// BackupMetrics are the numbers of a cluster's backups.
type BackupMetrics struct {
	// Location is the cluster's folder in the bucket, or empty for the members' disks.
	Location string
	// CurrentAt is the latest time at which the backups are known to have held every write.
	CurrentAt  time.Time
	SnapshotAt time.Time
	// LastTest is nil if there is no result, or if the plan turns restore tests off.
	LastTest *v1.RestoreTest
}

// MemberMetrics are the numbers of one member.
type MemberMetrics struct {
	Name, ID string
	// DBSize is the size of the database's file, and DBSizeInUse is the part of the file that holds data.
	DBSize, DBSizeInUse int64
	// Lag is how many of the leader's entries the member has not applied, or -1 if there is no leader.
	Lag int64
}
