package controllers

import (
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/etcd"
	"github.com/etcdplan/etcdplan/internal/redact"
)

const (
	// clockSkew is how far apart two managers' clocks may be.
	clockSkew = time.Second
	// holdFor is how long a manager alone may call etcd, and so how long its successor waits.
	holdFor = etcd.CallTimeout + clockSkew + time.Second
)

// act claims, then acts: nothing reaches a runner or etcd unless the journal was swapped first.
func (r *planReconciler) act(ctx context.Context, seen *observation, decision *cluster.Decision) error {
	if decision.Claimed {
		if err := r.planStands(ctx, seen.object); err != nil {
			return err
		}
	}
	callBy, mayCall := time.Time{}, false
	if decision.Call != nil {
		callBy, mayCall = r.hold(decision.Journal.Step, time.Now())
	}
	if err := r.writeJournal(ctx, seen, decision.Journal); err != nil {
		return err
	}
	r.announce(seen, decision)
	if err := r.writeMembers(ctx, seen, decision); err != nil {
		return err
	}

	if mayCall {
		ctx, cancel := context.WithDeadline(ctx, callBy)
		defer cancel()
		// The next observation tells whether it took effect, so an error is only news.
		if err := seen.connection.etcd.Do(ctx, *decision.Call); err != nil && decision.Reason == v1.ReasonProgressing {
			decision.Message += fmt.Sprintf(" (%s)", err)
		} else if err != nil {
			decision.Message += fmt.Sprintf(". The step %s has yet to succeed (%s)", decision.Call.Action, err)
		}
	}
	// Last, so that a failure holds up no repair.
	return r.arrange(ctx, seen, decision)
}

func (r *planReconciler) writeMembers(ctx context.Context, seen *observation, decision *cluster.Decision) error {
	for _, host := range seen.Hosts {
		spec, kept := decision.Members[host.Name]
		if !kept {
			continue
		}
		spec.SigningRequest = seen.signingRequest
		if err := r.writeMember(ctx, seen.members[host.Name], seen.object.Name, spec); err != nil {
			return fmt.Errorf("writing the EtcdMember %s: %w", host.Name, err)
		}
	}
	return nil
}

func (r *planReconciler) arrange(ctx context.Context, seen *observation, decision *cluster.Decision) (err error) {
	if decision.DesiredState != nil {
		err = r.Platform.Arrange(ctx, client.ObjectKeyFromObject(seen.object), *decision.DesiredState)
	}
	for _, name := range decision.Forget {
		if member := seen.members[name]; member.ResourceVersion != "" {
			err = errors.Join(err, client.IgnoreNotFound(r.client.Delete(ctx, member, client.Preconditions{ResourceVersion: &member.ResourceVersion})))
		}
	}
	return err
}

// planStands keeps a manager that has stalled from beginning what a later commit has taken
// back, which the journal alone would not show.
func (r *planReconciler) planStands(ctx context.Context, observed *v1.EtcdLifecyclePlan) error {
	var current v1.EtcdLifecyclePlan
	err := client.IgnoreNotFound(r.client.Get(ctx, client.ObjectKeyFromObject(observed), &current))
	if err == nil && (current.UID != observed.UID || current.Generation != observed.Generation) {
		return errPlanChanged
	}
	return err
}

// hold takes or renews the sole right to call etcd for the step, unless another manager
// has it. The call must end by the returned time, however long this process is paused.
func (r *planReconciler) hold(step *v1.Claim, now time.Time) (callBy time.Time, held bool) {
	callBy = now.Add(etcd.CallTimeout)
	running := step.HeldUntil != nil && now.Before(step.HeldUntil.Time)
	if running && step.Holder != r.identity {
		return time.Time{}, false
	}
	if !running || step.HeldUntil.Time.Before(callBy.Add(clockSkew)) {
		step.Holder, step.HeldUntil = r.identity, new(metav1.NewMicroTime(now.Add(holdFor)))
	}
	return callBy, true
}

func (r *planReconciler) writeJournal(ctx context.Context, seen *observation, spec v1.EtcdJournalSpec) error {
	journal := seen.journal
	kept, err := seen.keptPlan(spec)
	if err != nil || equality.Semantic.DeepEqual(journal.Spec, spec) && journal.Annotations[keptPlanAnnotation] == kept {
		return err
	}
	if journal.Spec = *spec.DeepCopy(); kept != "" {
		metav1.SetMetaDataAnnotation(&journal.ObjectMeta, keptPlanAnnotation, kept)
	}
	if err := r.swap(ctx, journal); err != nil {
		return fmt.Errorf("writing the journal: %w", err)
	}
	return nil
}

func (r *planReconciler) writeMember(ctx context.Context, member *v1.EtcdMember, cluster string, spec v1.EtcdMemberSpec) error {
	if member.Labels[v1.ClusterLabel] == cluster && equality.Semantic.DeepEqual(member.Spec, spec) {
		return nil
	}
	metav1.SetMetaDataLabel(&member.ObjectMeta, v1.ClusterLabel, cluster)
	member.Spec = spec
	return r.swap(ctx, member)
}

// swap fails if the object is not as it was read, even if that was absent.
func (r *planReconciler) swap(ctx context.Context, object client.Object) error {
	if object.GetResourceVersion() == "" {
		return r.client.Create(ctx, object)
	}
	return r.client.Update(ctx, object)
}

func (r *planReconciler) announce(seen *observation, decision *cluster.Decision) {
	if ended := seen.Journal.Step; ended != nil && (decision.Claimed || decision.Journal.Step == nil) {
		r.Metrics.StepEnded(client.ObjectKeyFromObject(seen.object), ended.Action, time.Since(ended.StartedAt.Time))
	}
	for _, notice := range decision.Events {
		r.Recorder.Eventf(seen.object, nil, corev1.EventTypeWarning, notice.Reason, reconcileAction, "%s", redact.Text(notice.Message))
	}
	if step := decision.Journal.Step; decision.Claimed {
		r.Recorder.Eventf(seen.object, seen.journal, corev1.EventTypeNormal, string(step.Action), string(step.Action), "%s", step.Summary)
	}
}
