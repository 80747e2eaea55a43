package planner

import (
	"time"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/plan"
	"github.com/etcdplan/etcdplan/internal/planner/gate"
	"github.com/etcdplan/etcdplan/internal/planner/state"
	"github.com/etcdplan/etcdplan/internal/planner/step"
)

// stepMayFinish is how long an order waits for the step in progress, while the cluster has a quorum.
const stepMayFinish = time.Minute

// recoverOnOrder carries out spec.recovery. No other step begins while the order waits.
func recoverOnOrder(s *state.State) ([]step.Step, bool) {
	if s.OpenOrder() == nil {
		return nil, false
	}
	return only(step.Recover(s)), true
}

// retireReplacedMembers sets aside the data of a member whose cluster was replaced. An agent does that by itself.
func retireReplacedMembers(s *state.State) (steps []step.Step, final bool) {
	var retried []step.Step
	for host := range s.Hosts {
		switch {
		case !s.HasQuorum || s.Observed.HasAgents || !host.Reporting || !s.IsReplaced(host.Status.ClusterID):
		case s.FailedOn(v1.ActionStopMember, host):
			// A host that has failed goes last, so that it does not hold the others up.
			retried = only(step.RetireReplacedMember(host))
		default:
			steps = append(steps, step.RetireReplacedMember(host))
		}
	}
	return append(steps, retried...), false
}

// judgeOrder refuses an order that cannot act now. For an order that can, it ends the step in progress, which may be
// stuck for the very reason that the order was given. It reports whether that step must now be left alone.
func (t *turn) judgeOrder() (holdsStep bool) {
	if t.OpenOrder() == nil || t.Recovery() != nil {
		return false
	}
	result, seenAt := step.OrderMayAct(t.State), &t.Journal.Order.SeenAt
	if result.IsOpen() {
		_, result = step.Recover(t.State).Evaluate(t.State)
	}
	claim := t.Journal.Step
	switch {
	case result.IsClosed():
		t.RefuseOrder("%s", result.Message)
	case t.Elapsed(seenAt, plan.OrderPatience):
		t.RefuseOrder("it could not begin within %s%s", plan.OrderPatience, gate.Aside(result.Message))
	case claim == nil || (t.HasQuorum && !t.Elapsed(seenAt, stepMayFinish)):
	case !t.HasQuorum && !step.LossIsLasting(t.State).IsOpen():
	case claim.HeldUntil != nil && !t.Now.After(claim.HeldUntil.Time):
		// A call may still be on its way to etcd, and polling the step would send another.
		t.show(claim)
		t.wait = gate.Pending("the recovery waits for the end of the call to %s", claim.Summary)
		return true
	default:
		// A runner that still carries the step out changes only a member that is about to be stopped.
		t.cancel("spec.recovery replaces the cluster")
	}
	return false
}

// fenceFor returns the fence that a host's EtcdMember should hold, or nil.
func fenceFor(s *state.State, host *cluster.Host) *v1.Fence {
	switch {
	case s.Observed.HasAgents:
		return nil
	case s.IsReplaced(host.Status.ClusterID):
		return &v1.Fence{ClusterID: host.Status.ClusterID}
	case s.IsFencing() && host.Status.Config != nil:
		task := s.Recovery().Task
		return &v1.Fence{ClusterID: task.Replaces, ReadLog: task.From == v1.FromSurvivor}
	case mayStillRecover(s):
		return host.Spec.Fence
	default:
		return nil
	}
}

// mayStillRecover reports whether a runner has yet to answer the task Recover of a journal that is gone. Until then,
// the old members must not start.
func mayStillRecover(s *state.State) bool {
	for host := range s.Hosts {
		if in := host.Spec.Instruction; host.HasPendingInstruction() && in.Recovery != nil && (in.Task == v1.TaskRecover || in.Task == v1.TaskNone) {
			return true
		}
	}
	return false
}

// backupLocationFor tells an agent where `etcdplan recover` finds the backups. The copy stays while a journal is being rebuilt.
func backupLocationFor(s *state.State, host *cluster.Host) string {
	switch record := s.Journal.Backup; {
	case !s.Observed.HasAgents:
		return ""
	case record == nil || record.Settings == nil:
		return host.Spec.BackupLocation
	case record.Settings.Bucket == nil:
		return ""
	default:
		return plan.BackupLocation(record.Settings.Bucket.URL, record.ID)
	}
}

// aboutOrder warns of an order that names no cluster of this plan, as after a typing error. An order that has been
// carried out may stay in git.
func (w *warner) aboutOrder() {
	switch order := w.Plan.Order; {
	case order == nil || w.Journal.ClusterID == "" || w.IsReplaced(order.ClusterID):
	case order.ClusterID != w.Journal.ClusterID:
		w.warn(v1.ReasonRecoveryIgnored, "spec.recovery is ignored, because it names the cluster %q, and this cluster is %q; correct the ID, or remove the block",
			order.ClusterID, w.Journal.ClusterID)
	case w.Journal.Order.Ignored:
		w.warn(v1.ReasonRecoveryIgnored, "spec.recovery is ignored, because it was in the plan before this cluster was; remove the block, or edit it to order a recovery now")
	}
}
