package controllers

import (
	"context"
	"errors"
	"reflect"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/redact"
)

// The methods in this file are the writes that package reconcile asks for. That package keeps their order.

var errPlanChanged = errors.New("the plan has changed")

func (p *pass) Now() time.Time { return time.Now() }

func (p *pass) Publish(ctx context.Context, endpoints []string) error {
	err := p.platform.Publish(ctx, p.key, endpoints)
	if err != nil {
		ctrl.LoggerFrom(ctx).Error(err, "could not publish the endpoints")
	}
	return err
}

func (p *pass) PlanUnchanged(ctx context.Context) error {
	var current v1.EtcdLifecyclePlan
	err := client.IgnoreNotFound(p.r.client.Get(ctx, p.key, &current))
	if err == nil && (current.UID != p.object.UID || current.Generation != p.object.Generation) {
		return errPlanChanged
	}
	return err
}

// WriteJournal also records the decision's Events, which are true only once the journal is stored.
func (p *pass) WriteJournal(ctx context.Context, spec v1.EtcdJournalSpec) error {
	kept, err := p.keptPlan(spec)
	if err != nil {
		return err
	}
	if journal := p.journal; !equality.Semantic.DeepEqual(journal.Spec, spec) || journal.Annotations[keptPlanAnnotation] != kept {
		if journal.Spec = *spec.DeepCopy(); kept != "" {
			metav1.SetMetaDataAnnotation(&journal.ObjectMeta, keptPlanAnnotation, kept)
		}
		if err := p.compareAndSwap(ctx, journal); err != nil {
			return err
		}
	}
	p.recordEvents(ctx)
	return nil
}

func (p *pass) WriteMember(ctx context.Context, host string, spec v1.EtcdMemberSpec) error {
	member := p.members[host]
	spec.SigningRequest = p.signingRequest
	if member.Labels[v1.ClusterLabel] == p.key.Name && equality.Semantic.DeepEqual(member.Spec, spec) {
		return nil
	}
	metav1.SetMetaDataLabel(&member.ObjectMeta, v1.ClusterLabel, p.key.Name)
	member.Spec = spec
	return p.compareAndSwap(ctx, member)
}

func (p *pass) Call(ctx context.Context, call cluster.Call, deadline time.Time) error {
	ctx, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	return p.connection.etcd.Do(ctx, call)
}

func (p *pass) Apply(ctx context.Context, desired cluster.DesiredState) error {
	if p.Plan.Deleted && reflect.ValueOf(desired).IsZero() {
		return p.r.endWork(ctx, p.key, nil)
	}
	return p.platform.Apply(ctx, p.key, desired)
}

func (p *pass) DeleteMember(ctx context.Context, host string) error {
	member := p.members[host]
	if member.ResourceVersion == "" {
		return nil
	}
	return client.IgnoreNotFound(p.r.client.Delete(ctx, member, client.Preconditions{ResourceVersion: &member.ResourceVersion}))
}

// compareAndSwap fails if the object has changed since it was read, or has been created since it was found missing.
func (p *pass) compareAndSwap(ctx context.Context, object client.Object) error {
	if object.GetResourceVersion() == "" {
		return p.r.client.Create(ctx, object)
	}
	return p.r.client.Update(ctx, object)
}

func (p *pass) recordEvents(ctx context.Context) {
	decision := &p.decision
	if ended := p.Journal.Step; ended != nil && (decision.Claimed || decision.Journal.Step == nil) {
		p.r.Metrics.StepEnded(p.key, ended.Action, time.Since(ended.StartedAt.Time))
	}
	for _, event := range decision.Events {
		p.r.Recorder.Eventf(p.object, nil, corev1.EventTypeWarning, event.Reason, reconcileAction, "%s", redact.Text(event.Message))
	}
	if p.claimed = decision.Claimed; !p.claimed {
		return
	}
	// The step's Event waits for the forecast, and is lost if the controller dies first.
	ctrl.LoggerFrom(ctx).Info("beginning a step", "step", redact.Text(decision.Journal.Step.Summary))
	if p.r.BeforeStep != nil {
		p.r.BeforeStep(p.journal)
	}
}
