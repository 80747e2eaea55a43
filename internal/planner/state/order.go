package state

import (
	"fmt"
	"slices"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/plan"
	"github.com/etcdplan/etcdplan/internal/planner/gate"
)

// orderForCluster reports whether spec.recovery is meant for the journal's cluster.
func (s *State) orderForCluster() bool {
	return s.Plan.Order != nil && s.Journal.Order != nil && !s.Journal.Order.Ignored && s.Plan.Order.ClusterID == s.Journal.ClusterID
}

// OpenOrder returns spec.recovery if it names the journal's cluster, and has not been refused. Otherwise it returns nil.
func (s *State) OpenOrder() *plan.Order {
	if !s.orderForCluster() || s.Journal.Order.Refusal != "" {
		return nil
	}
	return s.Plan.Order
}

// OrderNotRefused is closed while the plan holds a refused order for this cluster.
func (s *State) OrderNotRefused() gate.Result {
	if !s.orderForCluster() || s.Journal.Order.Refusal == "" {
		return gate.Open()
	}
	return gate.Closed(v1.ReasonRecoveryRefused,
		"spec.recovery is refused, and nothing was given up: %s. The order stays refused until you edit the block. Correct it, remove it, or repeat it with attempt: %d",
		s.Journal.Order.Refusal, s.Plan.Order.Attempt+1)
}

// IsGone reports whether a member is known not to vote, because its data or its node is gone.
func IsGone(m *Member) bool {
	return m.DataLost || m.OtherCluster || (m.Host != nil && (m.Host.Removed() || m.Host.Status.Pod.NodeGone))
}

// IsFenced reports whether a member's runner keeps it stopped for a recovery.
func IsFenced(m *Member) bool { return m.Config != nil && m.Host.Status.Fenced }

// Unaccounted returns the members that do not answer, and that may still be running. A learner counts, because it
// may have been promoted just before the quorum was lost.
func (s *State) Unaccounted() Members {
	return s.Members.Where(func(m *Member) bool { return m.Status == nil && !IsGone(m) && !IsFenced(m) })
}

// CouldBeQuorum reports whether these members could accept writes by themselves. A removal may have
// taken effect unseen, and lowered the quorum.
func (s *State) CouldBeQuorum(members Members) bool {
	mayBeRemoved := func(m *Member) bool { return s.mayBeRemoved(m.KnownMember) }
	return len(members) >= Quorum(len(s.Voters)) || len(members.Without(mayBeRemoved)) >= Quorum(len(s.Voters.Without(mayBeRemoved)))
}

// NamedAsStopped selects the members that the order names in its field stopped.
func NamedAsStopped(order *plan.Order) Filter {
	return func(m *Member) bool {
		return slices.ContainsFunc(order.Stopped, func(name string) bool {
			return name == m.String() || name == m.ID || (m.Host != nil && name == m.Host.Name)
		})
	}
}

// HasLog reports whether a member may have a log of this cluster that a runner could read.
func HasLog(m *Member) bool {
	return m.Config != nil && !IsGone(m) && m.Host.Reporting && m.Host.Status.Data == v1.DataPresent
}

// howToRecover tells a person how to give a lost quorum up.
func (s *State) howToRecover() string {
	if s.Observed.StoresPlan {
		return "run `etcdplan recover` on one control-plane node"
	}
	if s.Journal.ClusterID == "" {
		return "restore a snapshot"
	}
	from, stopped, first := v1.FromBackup, "", ""
	if s.Members.Any(HasLog) {
		from = v1.FromSurvivor
	}
	if silent := s.Unaccounted(); s.CouldBeQuorum(silent) {
		names := silent.Join(", ", (*Member).String)
		stopped, first = ", stopped: ["+names+"]", "make sure that the members which do not answer are stopped, and "
	}
	return fmt.Sprintf("give up the writes that only the lost members have: %scommit `recovery: {clusterID: %q, from: %s%s}` under spec", first, s.Journal.ClusterID, from, stopped)
}
