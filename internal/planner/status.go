package planner

import (
	"cmp"
	"fmt"
	"slices"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/planner/gate"
	"github.com/etcdplan/etcdplan/internal/planner/state"
)

// report adds the status and the Ready condition to a decision. Their text stays the same while nothing changes.
func (t *turn) report(decision *cluster.Decision) {
	s, ready := t.State, t.readyCondition()
	decision.Reason, decision.Message = ready.Reason, ready.Message

	status := v1.EtcdLifecyclePlanStatus{
		Phase:          cmp.Or(t.phase, phaseWithNoStep(s)),
		ClusterID:      s.Journal.ClusterID,
		Version:        s.Members.LowestVersion().String(),
		ClusterVersion: s.Path.ClusterVersion.Series(),
		Healthy:        fmt.Sprintf("%d/%d", len(s.GoodVoters().Without(s.IsFlapping)), s.Plan.Members),
		Gates:          withRejection(t.gates, s.Path.Accepted),
		NextStep:       t.shown,
		CA:             s.CAStatus(),
		Conditions:     clusterConditions(s),
	}
	for _, warning := range decision.Warnings {
		status.Warnings = append(status.Warnings, warning.Message)
	}
	switch {
	case s.Plan.Released && decision.Ready():
		status.Phase = v1.PhaseReleased
	case s.IsStopped():
		status.Phase = v1.PhaseStopped
	case s.Journal.ClusterID == "" && s.Journal.Step == nil:
		status.Phase = v1.PhasePending
	}
	if s.Leader != nil {
		status.Leader = s.Leader.String()
	}
	if s.Journal.Snapshot != nil {
		status.Snapshot = s.Journal.Snapshot.Location
	}
	for _, m := range s.Members {
		status.Members = append(status.Members, memberStatus(s, m))
	}
	decision.Status = status
}

// readyCondition returns the reason and the message of the Ready condition. It is never open.
func (t *turn) readyCondition() gate.Result {
	if stalled := t.stalled(); !stalled.IsOpen() {
		if t.Plan.Stopped && t.StopIsBlocked() {
			// The stop waits for a replacement, and whatever stalls the plan may hold that up.
			stalled.Message += fmt.Sprintf(". The cluster stops only once %s has been replaced, because its PVC is being deleted", t.Voters.First(t.LosesVolume))
		}
		return stalled
	}
	claim, wait := t.Journal.Step, t.wait
	switch {
	case t.readyDuringUpkeep():
		return inUpkeep(t.State)
	case claim != nil && wait.IsOpen():
		return gate.Pending("%s", claim.Summary)
	case claim != nil && t.Plan.Suspend && !wait.IsPending():
		return gate.Closed(wait.Reason, "%s. No repair begins until you unset spec.suspend", wait.Message)
	case claim != nil || cluster.IsStalled(wait.Reason) || wait.Reason == v1.ReasonBootstrapUnavailable:
		return wait
	case t.Plan.Suspend && t.shown != nil:
		return gate.Closed(v1.ReasonSuspended, "the plan is suspended, with %s as its next step; unset spec.suspend to go on", t.shown.Action)
	case t.Plan.Stopped && t.shown == nil && !wait.IsOpen():
		return wait
	case t.Plan.Stopped && t.shown == nil:
		return gate.Closed(v1.ReasonReconciled, "the cluster is stopped, and its volumes are kept")
	case t.Plan.Released && t.shown == nil && wait.IsOpen():
		return gate.Closed(v1.ReasonReconciled, "the cluster is released, and keeps running without etcdplan")
	}
	if blocked := gate.MostSevere(wait, t.NoOutsideChange()); !blocked.IsOpen() {
		return blocked
	}
	if t.shown != nil {
		return gate.Pending("%s is next", t.shown.Action)
	}
	return gate.Closed(v1.ReasonReconciled, "%s on %s, all healthy", gate.Count(len(t.Voters), "member"), t.Plan.Version)
}

// stalled is closed if a person must act. Repairs may continue meanwhile.
func (t *turn) stalled() gate.Result {
	s, failure := t.State, t.Journal.Failure
	const retry = "to try again, correct the change, or " + gate.RequestReconcile
	switch {
	case s.OpenOrder() != nil || s.Recovery() != nil:
		return gate.Open()
	case !s.OrderNotRefused().IsOpen():
		return s.OrderNotRefused()
	case !s.Path.Accepted.IsOpen():
		return s.Path.Accepted
	case s.Plan.Stopped && !s.StopIsBlocked():
		return gate.Open()
	case s.RevisionWentBack():
		return s.NoWritesMissing()
	case s.FailedAs(v1.ReasonHalted) && s.Journal.Baseline != nil && !s.BaselineCanRun():
		return gate.Closed(v1.ReasonHalted, "%s. The cluster is past the point of no return, so etcdplan rolls nothing back; fix or replace the member%s",
			failure.Message, snapshotHint(s))
	case s.FailedAs(v1.ReasonHalted):
		return gate.Closed(v1.ReasonHalted, "%s. etcdplan leaves every member as it is; %s%s", failure.Message, retry, snapshotHint(s))
	case failure != nil && t.phase != v1.PhaseRollingBack && len(s.Behind(s.Journal.Baseline)) == 0:
		return gate.Closed(v1.ReasonRolledBack, "%s. Every member is back on %s; %s", failure.Message, s.Journal.Baseline.Version, retry)
	case s.Plan.Released && t.shown == nil:
		return gate.Open()
	}

	if m := s.ForeignMember(); m != nil && s.IsStaying(m) && !s.HasQuorum {
		return gate.Closed(v1.ReasonForeignCluster,
			"the etcd at the address of %s belongs to another cluster, so etcdplan does not count it as a member, and %s. "+
				"If you bring the members back, replace %[1]s at once, which keeps its data: %[3]s", m, s.QuorumLost().Message, m.HowToReplace())
	} else if m != nil && s.IsStaying(m) {
		return gate.Closed(v1.ReasonForeignCluster,
			"the etcd at the address of %s belongs to another cluster, so etcdplan does not count it as a member. Replace it at once, which keeps its data: %s", m, m.HowToReplace())
	}
	if diverged := s.Voters.Where(s.HasDiverged); len(diverged) > 0 && diverged.All(s.IsStaying) {
		return s.DataDiverged()
	}
	return s.UserHasRoot()
}

func snapshotHint(s *state.State) string {
	if s.Journal.Snapshot == nil {
		return ""
	}
	return ". The latest snapshot is " + s.Journal.Snapshot.Location
}

func phaseWithNoStep(s *state.State) v1.Phase {
	switch baseline := s.Journal.Baseline; {
	case (s.Path.Settling && s.HasQuorum) || s.Path.Downgrading():
		return v1.PhaseUpgrading
	case !s.FailedAs(v1.ReasonHalted) || baseline == nil:
		return v1.PhaseSteady
	case s.Voters.All(func(m *state.Member) bool { return m.Version() == state.VersionOf(baseline) }):
		return v1.PhaseReconfiguring
	default:
		return v1.PhaseUpgrading
	}
}

// withRejection shows a rejected version or flag at the gate that it would close, although no step has reached that gate.
func withRejection(gates []v1.GateStatus, accepted gate.Result) []v1.GateStatus {
	name := v1.GateVersion
	switch accepted.Reason {
	case "", v1.ReasonInvalidPlan:
		return gates
	case v1.ReasonInvalidFlags:
		name = v1.GateImage
	}
	others := slices.DeleteFunc(gates, func(g v1.GateStatus) bool { return g.Name == name })
	return append(others, v1.GateStatus{Name: name, Reason: accepted.Reason, Message: accepted.Message})
}

func memberStatus(s *state.State, m *state.Member) v1.MemberStatus {
	status := v1.MemberStatus{
		Name: m.String(), ID: m.ID, Version: m.Version().String(), Revision: m.ConfigHash(), ClientURL: m.ClientURL,
		Learner: m.Learner, Leader: m == s.Leader,
	}
	switch {
	case !m.Healthy():
		status.Message = m.Problem()
	case s.HasBadData(m):
		status.Message = "has data that differs from the other members' data"
	case s.IsFlapping(m):
		status.Message = "keeps failing"
	default:
		status.Healthy = true
	}
	return status
}
