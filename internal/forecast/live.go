package forecast

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/fluxcd/pkg/apis/meta"
	apimeta "k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/model"
	"github.com/etcdplan/etcdplan/internal/reconcile"
	"github.com/etcdplan/etcdplan/internal/redact"
)

// Complete adds the remaining steps and the time left to a decision's status, and the step's number to its message.
// Call it once the decision has been carried out. stored is the plan as it was observed.
//
// It does nothing for a plan at rest. It runs the model only when a step begins, or when the status changes between
// two steps, and otherwise keeps the stored forecast. After an error, the status has only the current step.
func Complete(decision *cluster.Decision, in *reconcile.Input, stored *v1.EtcdLifecyclePlan, now time.Time) (err error) {
	status := &decision.Status
	number := numberOf(*decision)
	if number == 0 {
		return nil
	}
	if stillHolds(stored, *decision) {
		status.Progress = stored.Status.Progress.DeepCopy()
	} else if status.Progress, err = foresee(*decision, in, now); err != nil {
		status.Progress = onlyCurrent(*decision, number)
	}
	progress := status.Progress
	if progress == nil {
		return err
	}

	if decision.Reason != v1.ReasonProgressing || in.Plan.Suspend {
		progress.EstimatedEnd = nil
	} else if progress.EstimatedEnd == nil && progress.TimeLeft != nil {
		progress.EstimatedEnd = new(metav1.NewTime(now.Add(progress.TimeLeft.Duration).Round(time.Second)))
	}
	if decision.Reason == v1.ReasonProgressing {
		decision.Message = place(*decision) + decision.Message
	}
	if i := slices.IndexFunc(progress.Remaining, isIrreversible); i >= 0 && status.Revert != nil && status.Revert.Possible {
		status.Revert.Message += fmt.Sprintf("; step %d is the point of no return", progress.Remaining[i].Number)
	}
	return err
}

func isIrreversible(step v1.NumberedStep) bool { return step.Irreversible }

// stillHolds reports whether the stored status was written about the same step, or about the same wait.
func stillHolds(stored *v1.EtcdLifecyclePlan, decision cluster.Decision) bool {
	was, is := &stored.Status, &decision.Status
	ready := apimeta.FindStatusCondition(was.Conditions, meta.ReadyCondition)
	switch {
	case decision.Claimed || ready == nil || was.ObservedGeneration != stored.Generation || !reflect.DeepEqual(was.NextStep, is.NextStep):
		return false
	case was.Progress == nil && is.NextStep != nil, was.Progress != nil && was.Progress.Step != is.Progress.Step:
		return false
	case decision.Journal.Step != nil:
		// The middle of a step is the worst time to model a cluster, and the forecast from its beginning is still right.
		return true
	default:
		return was.Healthy == is.Healthy && was.Leader == is.Leader && ready.Reason == decision.Reason &&
			strings.HasSuffix(ready.Message, redact.Text(decision.Message))
	}
}

// foresee returns the progress of the change, or nil if no step remains.
func foresee(decision cluster.Decision, in *reconcile.Input, now time.Time) (progress *v1.Progress, err error) {
	defer func() {
		// The model gets whatever a real cluster reports, and a fault in the model must not end the reconcile.
		if fault := recover(); fault != nil {
			err = fmt.Errorf("the model has failed, which is a bug in etcdplan; report it: %v", fault)
		}
	}()
	p, first := in.Plan, numberOf(decision)
	p.Suspend = false

	var r Run
	if claim := decision.Journal.Step; claim != nil {
		r.Steps, r.numbers = []*v1.Claim{claim}, []int32{first}
	}
	c := model.Resume(p, in.Observation, decision, now)
	if r.play(c, p); !r.Last.Ready() {
		c.Heal()
		r.play(c, p)
	}

	progress = &v1.Progress{Step: first}
	reachesEnd := r.Last.Ready() || (r.Last.Stalled() && r.Last.Journal.Step == nil)
	for i, claim := range r.Steps {
		if !cluster.IsNumbered(claim) {
			continue
		}
		if r.numbers[i] != first+int32(len(progress.Remaining)) {
			// A step has failed in the model, or the count has started again, as after a control plane's recovery.
			reachesEnd = false
			break
		}
		progress.Remaining = append(progress.Remaining, v1.NumberedStep{Number: r.numbers[i], Step: claim.Step})
	}
	if len(progress.Remaining) == 0 {
		return onlyCurrent(decision, first), nil
	}
	if reachesEnd {
		progress.Total = first + int32(len(progress.Remaining)) - 1
		progress.TimeLeft = &metav1.Duration{Duration: r.timeLeft(decision, now)}
	}
	return progress, nil
}

// onlyCurrent returns the progress of a change whose steps cannot be foreseen, or nil if no step is due.
func onlyCurrent(decision cluster.Decision, number int32) *v1.Progress {
	switch next, claim := decision.Status.NextStep, decision.Journal.Step; {
	case next == nil:
		return nil
	case claim != nil && !cluster.IsNumbered(claim):
		return &v1.Progress{Step: number}
	default:
		return &v1.Progress{Step: number, Remaining: []v1.NumberedStep{{Number: number, Step: *next}}}
	}
}
