package planner

import (
	"k8s.io/utils/ptr"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/planner/gate"
	"github.com/etcdplan/etcdplan/internal/planner/step"
)

// pollStep asks the action of the step in progress how far it has come, and acts on the answer.
func (t *turn) pollStep() {
	claim := t.Journal.Step
	t.show(claim)
	action := step.ActionOf(claim)
	if action == nil {
		t.wait = gate.Closed(v1.ReasonHalted, "the EtcdJournal holds the step %q, which only a newer controller knows; upgrade the controller", claim.Action)
		return
	}

	progress := action.Poll(t.Writer, step.InProgress{
		Claim: claim, Member: t.Members.ByID(claim.MemberID), Host: t.Host(claim.Host),
		Candidates: func() []step.Step { return candidates(t.State) },
	})
	switch progress.Outcome {
	case step.Running:
		t.wait = ptr.Deref(progress.Waiting, gate.Open())
		t.requestPreflights(t.wait.Needs)
		if progress.SupersedeBy != nil && !t.Plan.Suspend {
			t.supersede(*progress.SupersedeBy)
		}
	case step.Done:
		if !progress.KeepsBackoff {
			t.ClearBackoff(claim.Action)
		}
		t.CountStep()
		t.endStep()
	case step.Cancelled:
		t.cancel(progress.Cause)
	case step.Failed:
		t.endStep()
	case step.RetryIfStillNext:
		t.retryCall()
	}
}

func (t *turn) endStep() { t.Journal.Step, t.PausedID = nil, "" }

func (t *turn) cancel(cause string) {
	t.Event(v1.ReasonStepCancelled, "cancelled the step to %s: %s", t.Journal.Step.Summary, cause)
	if m := t.Members.ByID(t.Journal.Step.MemberID); m != nil && !t.HasQuorum && t.Journal.Step.Action == v1.ActionRemoveMember {
		m.RemovalUnconfirmed = true
	}
	t.endStep()
}

// retryCall sends a call to etcd again, but only if the planner would choose the same step now. So
// neither a lost reply nor an old journal replays a call blindly.
func (t *turn) retryCall() {
	claim, steps := t.Journal.Step, candidates(t.State)
	for i := range steps {
		steps[i].Retry = true
	}
	next, open := t.firstOpen(steps)
	open = open && !t.Plan.Suspend
	caller, isCall := next.Action.(step.Caller)
	// Once the call's lease has ended, no call can still be on its way to etcd.
	leaseEnded := claim.HeldUntil == nil || t.Now.After(claim.HeldUntil.Time)
	switch {
	case t.Hashing != nil:
	case open && isCall && next.Matches(claim):
		t.wait = caller.Call(t.Writer, next)
	case leaseEnded && t.HasQuorum:
		t.cancel("it is no longer the next step")
		return
	case leaseEnded && open && next.Intent.CancelsUnconfirmedCall() != "":
		// Only a quorum can tell whether the call arrived, so the claim must not block the step that restores the quorum.
		t.cancel(next.Intent.CancelsUnconfirmedCall())
		return
	case !t.HasQuorum:
		t.wait = t.QuorumLost()
	}
	t.show(claim)
}

// supersede replaces the step in progress with the removal of its own member, if that removal's gates are open.
func (t *turn) supersede(removal step.Step) {
	claim, wait := t.Journal.Step, t.wait
	st, open := t.firstOpen([]step.Step{removal})
	if !open || st.Action.Disruption() != step.RemovesMember {
		t.show(claim)
		t.wait = gate.MostSevere(wait, t.wait)
		return
	}
	t.cancel("its member is being removed")
	t.Instruction = nil
	t.claim(st)
}
