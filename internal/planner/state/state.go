package state

import (
	"cmp"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/plan"
	"github.com/etcdplan/etcdplan/internal/planner/gate"
)

// State is one observation of a cluster, interpreted. Package journal builds it and keeps it
// current. Every other package only reads it.
type State struct {
	Plan     plan.Plan
	Observed cluster.Observation
	// Journal is a copy of the observed journal, with this decision's changes so far.
	Journal *v1.EtcdJournalSpec
	Now     time.Time

	// RaisedQuota is the quota that Plan has from `etcdplan quota`, in place of its own, or zero.
	RaisedQuota int64

	Membership
	Path     UpgradePath
	Rotation Rotation
	// PausedID is the member that the step in progress stops for a while, if any.
	PausedID string
	// Hashing is set once this decision has asked for the members' data to be compared.
	Hashing *cluster.Hashing
}

// Timestamp returns the current time, at the precision that the journal stores.
func (s *State) Timestamp() *metav1.MicroTime {
	return new(metav1.NewMicroTime(s.Now.Truncate(time.Microsecond)))
}

// Elapsed reports whether a timer that started at since has run for d. A nil timer has not started.
func (s *State) Elapsed(since *metav1.MicroTime, d time.Duration) bool {
	return since != nil && !s.Now.Before(since.Add(d))
}

// Host returns the host of that name, or nil.
func (s *State) Host(name string) *cluster.Host {
	for i := range s.Observed.Hosts {
		if s.Observed.Hosts[i].Name == name {
			return &s.Observed.Hosts[i]
		}
	}
	return nil
}

// Hosts yields every host, in order of preference.
func (s *State) Hosts(yield func(*cluster.Host) bool) {
	for i := range s.Observed.Hosts {
		if !yield(&s.Observed.Hosts[i]) {
			return
		}
	}
}

// StatusAt returns the status of the etcd at a client URL, or nil if none answered there. The answer of a
// replaced cluster does not count.
func (s *State) StatusAt(clientURL string) *cluster.EndpointStatus {
	if status, probed := s.Observed.Statuses[clientURL]; probed && status.Error == "" && !s.IsReplaced(status.ClusterID) {
		return &status
	}
	return nil
}

// InProgress reports whether the journal holds a step with this action for this member.
func (s *State) InProgress(action v1.Action, memberID string) bool {
	claim := s.Journal.Step
	return claim != nil && claim.Action == action && claim.MemberID == memberID
}

// StepOverdue reports whether the step in progress has used up rollout.memberTimeout.
func (s *State) StepOverdue() bool {
	claim := s.Journal.Step
	return s.Elapsed(cmp.Or(claim.TakenAt, &claim.StartedAt), s.Plan.MemberTimeout+s.stepAllowance())
}

// FailedAs reports whether the journal holds a failed rollout with this reason.
func (s *State) FailedAs(reason string) bool {
	return s.Journal.Failure != nil && s.Journal.Failure.Reason == reason
}

// FailedOn reports whether the latest harmless failure was of this action, on this host.
func (s *State) FailedOn(action v1.Action, host *cluster.Host) bool {
	backoff := s.Journal.Setback
	return backoff != nil && backoff.Action == action && backoff.Host == host.Name
}

// Backoff is closed while an action waits to be tried again after a harmless failure.
func (s *State) Backoff(action v1.Action) gate.Result {
	backoff := s.Journal.Setback
	if backoff == nil || backoff.Action != action || !s.Now.Before(backoff.RetryAt.Time) {
		return gate.Open()
	}
	return gate.Closed(backoff.Reason, "%s; trying again at %s", backoff.Message, gate.Time(backoff.RetryAt.Time))
}
