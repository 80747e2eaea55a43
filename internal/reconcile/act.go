package reconcile

import (
	"context"
	"errors"
	"fmt"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
)

const (
	// clockSkew is how far apart two controllers' clocks may be.
	clockSkew = time.Second
	// leaseDuration is how long one controller alone may call etcd for a step, and so how long its successor waits.
	leaseDuration = cluster.CallTimeout + clockSkew + time.Second
)

// Writer makes the writes of one reconcile. The controller may stall, or die, before any of them.
type Writer interface {
	Now() time.Time
	// PlanUnchanged returns an error if the plan is no longer the one that was observed.
	PlanUnchanged(ctx context.Context) error
	// WriteJournal stores the journal if it differs from the observed one. It fails if anyone has written the journal since.
	WriteJournal(ctx context.Context, spec v1.EtcdJournalSpec) error
	// WriteMember does the same for a host's EtcdMember.
	WriteMember(ctx context.Context, host string, spec v1.EtcdMemberSpec) error
	// Call sends a request to etcd. The request must not arrive after the deadline.
	Call(ctx context.Context, call cluster.Call, deadline time.Time) error
	// Apply brings the objects around the cluster to the desired state.
	Apply(ctx context.Context, desired cluster.DesiredState) error
	// DeleteMember deletes a host's EtcdMember, unless it has changed since it was observed.
	DeleteMember(ctx context.Context, host string) error
}

// Act carries a decision out. Nothing reaches a runner or etcd unless the journal was written
// first. identity names this controller process. A failed call is added to the decision's message.
func Act(ctx context.Context, w Writer, identity string, in *Input, decision *cluster.Decision) error {
	// A controller that has stalled must not start what a later commit has reverted. The journal alone would not show that.
	if decision.Claimed || decision.NeedsCurrentPlan {
		if err := w.PlanUnchanged(ctx); err != nil {
			return err
		}
	}
	deadline, mayCall := time.Time{}, false
	if decision.Call != nil {
		deadline, mayCall = takeLease(decision.Journal.Step, identity, w.Now())
	}
	if err := w.WriteJournal(ctx, decision.Journal); err != nil {
		return fmt.Errorf("writing the EtcdJournal: %w", err)
	}
	err := writeMembers(ctx, w, in.Hosts, decision.Members)
	// Without a plan there is no step, and the guards and the hooks must stay correct whatever else fails.
	if err != nil && !in.Plan.Deleted {
		return err
	}

	if mayCall {
		// The next observation shows whether the call took effect, so an error is only reported.
		if err := w.Call(ctx, *decision.Call, deadline); err != nil && decision.Reason == v1.ReasonProgressing {
			decision.Message += fmt.Sprintf(" (%s)", err)
		} else if err != nil {
			decision.Message += fmt.Sprintf(". The step %s has not succeeded yet (%s)", decision.Call.Action, err)
		}
	}

	// These come last, so that their failure blocks no repair.
	if decision.DesiredState != nil {
		err = errors.Join(err, w.Apply(ctx, *decision.DesiredState))
	}
	for _, host := range decision.Forget {
		err = errors.Join(err, w.DeleteMember(ctx, host))
	}
	return err
}

func writeMembers(ctx context.Context, w Writer, hosts []cluster.Host, specs map[string]v1.EtcdMemberSpec) error {
	for _, host := range hosts {
		if spec, kept := specs[host.Name]; kept {
			if err := w.WriteMember(ctx, host.Name, spec); err != nil {
				return fmt.Errorf("writing the EtcdMember %s: %w", host.Name, err)
			}
		}
	}
	return nil
}

// takeLease takes or renews the sole right to call etcd for a step, unless another controller has
// it. The call must end by the returned deadline, however long this process is paused.
func takeLease(claim *v1.Claim, identity string, now time.Time) (deadline time.Time, taken bool) {
	deadline = now.Add(cluster.CallTimeout)
	held := claim.HeldUntil != nil && now.Before(claim.HeldUntil.Time)
	if held && claim.Holder != identity {
		return time.Time{}, false
	}
	if !held || claim.HeldUntil.Time.Before(deadline.Add(clockSkew)) {
		claim.Holder, claim.HeldUntil = identity, new(metav1.NewMicroTime(now.Add(leaseDuration)))
	}
	return deadline, true
}
