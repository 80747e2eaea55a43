package step

import (
	"time"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/plan"
	"github.com/etcdplan/etcdplan/internal/planner/gate"
	"github.com/etcdplan/etcdplan/internal/planner/state"
)

// The checks in this file guard a recovery. A closed gate refuses the order, so each message continues a refusal.

// lostFor is how long a quorum must stay lost after an order was given, so that an election is not taken for a loss.
const lostFor = 5 * time.Second

// sourceReady requires the data that the order asks for, and a host that can start from it.
func sourceReady(s *state.State, st Step) gate.Result {
	source, found := findSource(s, s.Plan.Order)
	if !found.IsOpen() || source.host == nil {
		return found
	}
	return s.HostReady(st.Host)
}

// membersCanBeStopped spares the cluster an outage that could not end in a recovery. An agent makes its own check.
func membersCanBeStopped(s *state.State, _ Step) gate.Result {
	for _, m := range s.Members.Answering() {
		switch {
		case s.Observed.HasAgents:
		case m.Host == nil:
			return gate.Closed(v1.ReasonHostError, "%s runs on no node or pod that this plan manages, so etcdplan cannot stop it; stop it yourself", m)
		case s.LosesVolume(m):
			return gate.Closed(v1.ReasonHostError,
				"the PVC of %s is being deleted, so its data would be lost as soon as it stopped; copy the data if you need it, and then delete the pod", m)
		}
	}
	return gate.Open()
}

// quorumMayBeReplaced is the Quorum gate of a recovery, which the other steps' gate would always close.
func quorumMayBeReplaced(s *state.State, st Step) gate.Result {
	return st.Action.Quorum(s, st, Votes{})
}

// notServing is open if the cluster accepts no write that the order is not meant to give up.
func notServing(s *state.State, order *plan.Order) gate.Result {
	switch {
	case s.HasQuorum && order.From == v1.FromSurvivor:
		return gate.Closed(v1.ReasonQuorumHeld, "the cluster has a quorum, so it needs no recovery from a survivor")
	case s.HasQuorum && !order.GoesBack():
		return gate.Closed(v1.ReasonQuorumHeld, "the cluster has a quorum; to go back in time, set time or revision")
	case s.HasQuorum:
		return gate.Open()
	case s.Observed.StoresPlan:
		return gate.Closed(v1.ReasonQuorumLost, "the controller finds no quorum, and a control plane without one is recovered on a node; run `etcdplan recover` there")
	}
	if lost := s.QuorumLost(); lost.Reason == v1.ReasonAccessDenied {
		return lost
	}
	if silent := s.Unaccounted(); s.CouldBeQuorum(silent.Without(state.NamedAsStopped(order))) {
		return gate.Closed(v1.ReasonQuorumAtRisk,
			"the members that do not answer may only be cut off, and may still accept writes. Make sure that they are stopped, and then set stopped: [%s]",
			silent.Join(", ", (*state.Member).String))
	}
	return gate.Open()
}

// LossIsLasting waits for lostFor, unless so many voters are gone that no quorum can return.
func LossIsLasting(s *state.State) gate.Result {
	mayReturn := len(s.Voters.Without(state.IsGone)) >= state.Quorum(len(s.Voters))
	if seenAt := &s.Journal.Order.SeenAt; !s.HasQuorum && mayReturn && !s.Elapsed(seenAt, lostFor) {
		return gate.Pending("the recovery begins at %s, unless the quorum returns", gate.Time(seenAt.Add(lostFor)))
	}
	return gate.Open()
}

// lossIsNoFence waits until the members that an earlier recovery has stopped may run again. They may have a quorum.
func lossIsNoFence(s *state.State) gate.Result {
	if m := s.Members.Where(state.IsFenced).First(state.HasLog); m != nil && !s.Plan.Order.GoesBack() {
		return gate.Pending("%s must first start again, because the earlier recovery has stopped it", m)
	}
	return gate.Open()
}

// noSuccessorAnswers keeps a journal that was restored with its EtcdMembers from recovering a cluster again. Every
// recovery raises the revision, which tells its cluster from a member that has started on an empty directory.
func noSuccessorAnswers(s *state.State) gate.Result {
	for host := range s.Hosts {
		if status := s.StatusAt(host.ClientURL); status != nil && status.ClusterID != s.ClusterID && status.Revision > state.RestoreGap {
			return gate.Closed(v1.ReasonForeignCluster, "the cluster %s answers on %s, and may have replaced this cluster already", status.ClusterID, host.Name)
		}
	}
	return gate.Open()
}

// OrderMayAct is closed if the order is invalid, or if the rest of the plan tells etcdplan to keep its hands off.
// Maintenance windows do not apply to a recovery.
func OrderMayAct(s *state.State) gate.Result {
	switch errs := s.Plan.OrderErrors(); {
	case len(errs) > 0:
		return gate.Closed(v1.ReasonInvalidPlan, "%s", plan.Describe(errs))
	case s.Path.Unmanaged:
		return s.Path.Accepted
	case s.Plan.Suspend:
		return gate.Closed(v1.ReasonSuspended, "the plan is suspended; unset spec.suspend")
	case s.Plan.Released:
		return gate.Closed(v1.ReasonInvalidPlan, "the cluster is released; set spec.managementState: Managed")
	case s.Plan.Stopped || s.Journal.Stopped:
		return gate.Closed(v1.ReasonStopped, "the cluster is stopped; first start it, with spec.managementState: Managed")
	default:
		return gate.Open()
	}
}
