package controllers

import (
	"context"
	"errors"
	"slices"

	"github.com/fluxcd/pkg/apis/meta"
	"github.com/fluxcd/pkg/runtime/conditions"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/redact"
)

// reconcileAction is the action of the Events that are not steps.
const reconcileAction = "Reconcile"

// failedDecision reports only a failure, and leaves the rest of the status as it was, since the decision may not have
// been carried out. But a runner may have its instruction already, so the status promises no revert that the decision ends.
func failedDecision(plan *v1.EtcdLifecyclePlan, attempted cluster.Decision, failure error) cluster.Decision {
	status := *plan.Status.DeepCopy()
	if status.ObservedGeneration != plan.Generation {
		status.Progress, status.Revert = nil, nil
	}
	if revert := attempted.Status.Revert; revert != nil && !revert.Possible {
		status.Revert = revert
	}
	return cluster.Decision{Reason: v1.ReasonProgressing, Message: "retrying after an error: " + failure.Error(), Status: status}
}

// report writes the plan's status, which nothing else does.
func (r *planReconciler) report(ctx context.Context, plan *v1.EtcdLifecyclePlan, decision cluster.Decision, failure error) error {
	before := plan.DeepCopy()
	if failure != nil {
		decision = failedDecision(plan, decision, failure)
	}
	redact.InPlace(&decision.Message, &decision.Status, &decision.Warnings)

	details := *decision.Status.DeepCopy()
	details.Conditions, details.ObservedGeneration = plan.Status.Conditions, plan.Generation
	details.ReconcileRequestStatus = plan.Status.ReconcileRequestStatus
	plan.Status = details
	setConditions(plan, decision)
	if requestedAt, requested := meta.ReconcileAnnotationValue(plan.Annotations); requested && failure == nil {
		plan.Status.SetLastHandledReconcileRequest(requestedAt)
	}
	err := r.patchStatus(ctx, before, plan)
	// A controller that has lost its lease must export no metrics, but a reconcile that has timed out still
	// counts.
	if !errors.Is(ctx.Err(), context.Canceled) {
		r.Metrics.Reported(plan, failure == nil && err == nil)
	}
	if err != nil {
		return err
	}
	r.announceChanges(before, plan, decision.Warnings)
	r.announceBackups(before, plan)
	return nil
}

// patchStatus writes the conditions and the rest of the status in one request. The request fails if the plan has
// changed since it was observed, so a late report cannot mark a newer plan as Ready. Flux's patcher would take up
// to three requests, and lock only one of them.
func (r *planReconciler) patchStatus(ctx context.Context, before, after *v1.EtcdLifecyclePlan) error {
	// The objects are compared as JSON, which rounds times as the API server does.
	if changes, err := client.MergeFrom(before).Data(after); err != nil || string(changes) == "{}" {
		return err
	}
	return r.client.Status().Patch(ctx, after, client.MergeFromWithOptions(before, client.MergeFromWithOptimisticLock{}))
}

func setConditions(plan *v1.EtcdLifecyclePlan, decision cluster.Decision) {
	for _, condition := range decision.Status.Conditions {
		conditions.Set(plan, &condition)
	}
	reason, message := decision.Reason, decision.Message

	switch {
	case decision.Stalled():
		conditions.MarkStalled(plan, reason, "%s", message)
	case decision.Ready() || reason == v1.ReasonSuspended:
		conditions.Delete(plan, meta.StalledCondition)
		conditions.Delete(plan, meta.ReconcilingCondition)
	default:
		conditions.MarkReconciling(plan, reason, "%s", message)
	}
	if decision.Ready() {
		conditions.MarkTrue(plan, meta.ReadyCondition, reason, "%s", message)
	} else {
		conditions.MarkFalse(plan, meta.ReadyCondition, reason, "%s", message)
	}
}

// announceChanges records an Event for each new warning, and for a new message of the Ready condition.
func (r *planReconciler) announceChanges(before, after *v1.EtcdLifecyclePlan, warnings []cluster.Event) {
	for _, warning := range warnings {
		if !slices.Contains(before.Status.Warnings, warning.Message) {
			r.Recorder.Eventf(after, nil, corev1.EventTypeWarning, warning.Reason, reconcileAction, "%s", warning.Message)
		}
	}

	ready := conditions.Get(after, meta.ReadyCondition)
	if ready.Reason == v1.ReasonProgressing || ready.Message == conditions.GetMessage(before, meta.ReadyCondition) {
		return
	}
	severity := corev1.EventTypeWarning
	if ready.Reason == v1.ReasonReconciled || ready.Reason == v1.ReasonSuspended || ready.Reason == v1.ReasonOutsideWindow {
		severity = corev1.EventTypeNormal
	}
	r.Recorder.Eventf(after, nil, severity, ready.Reason, reconcileAction, "%s", ready.Message)
}

// announceBackups records an Event when the condition BackedUp turns false, gets another reason while it is false, or
// turns true again. Backups that the plan has turned off are no cause for a warning.
func (r *planReconciler) announceBackups(before, after *v1.EtcdLifecyclePlan) {
	backedUp := conditions.Get(after, v1.BackedUpCondition)
	if backedUp == nil || backedUp.Reason == conditions.GetReason(before, v1.BackedUpCondition) {
		return
	}
	switch failing := conditions.IsFalse(after, v1.BackedUpCondition); {
	case failing && backedUp.Reason != v1.ReasonBackupsOff:
		r.Recorder.Eventf(after, nil, corev1.EventTypeWarning, backedUp.Reason, reconcileAction, "%s", backedUp.Message)
	case failing || (conditions.IsTrue(after, v1.BackedUpCondition) && conditions.IsFalse(before, v1.BackedUpCondition)):
		r.Recorder.Eventf(after, nil, corev1.EventTypeNormal, backedUp.Reason, reconcileAction, "%s", backedUp.Message)
	}
}
