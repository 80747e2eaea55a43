package controllers

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/plan"
	"github.com/etcdplan/etcdplan/internal/reconcile"
	"github.com/etcdplan/etcdplan/internal/redact"
)

// keptPlanAnnotation is on a journal. It holds the part of the plan's spec that the controller still needs after
// the plan is deleted.
const keptPlanAnnotation = "etcdplan.dev/kept-plan"

// keptPlan returns the value for keptPlanAnnotation. A deleted or rejected plan leaves the value as it is.
func (p *pass) keptPlan(journal v1.EtcdJournalSpec) (string, error) {
	if p.Plan.Deleted || p.ObserveError != nil || journal.Runtime != p.Plan.Runtime {
		return p.journal.Annotations[keptPlanAnnotation], nil
	}
	spec := p.object.Spec
	kept := v1.EtcdLifecyclePlanSpec{ManagementState: spec.ManagementState, StaticPods: spec.StaticPods, Scaling: v1.Scaling{Strategy: spec.Scaling.Strategy}}
	if spec.Pods != nil {
		kept.Pods = &v1.Pods{TLS: spec.Pods.TLS}
	}
	encoded, err := json.Marshal(kept)
	return string(encoded), err
}

func deletedPlan(key types.NamespacedName, spec v1.EtcdLifecyclePlanSpec) (*v1.EtcdLifecyclePlan, plan.Plan) {
	object := &v1.EtcdLifecyclePlan{ObjectMeta: metav1.ObjectMeta{Namespace: key.Namespace, Name: key.Name}, Spec: spec}
	plan := plan.Parse(object)
	plan.Deleted = true
	return object, plan
}

// reconcileWithoutPlan maintains a cluster whose plan is deleted, for as long as its journal exists.
func (p *pass) reconcileWithoutPlan(ctx context.Context) error {
	r, key := p.r, p.key
	if p.journal.ResourceVersion == "" {
		r.connections.forget(key)
		r.Memory.forget(key)
		r.Metrics.Forget(key)
		return r.releaseNodes(ctx, key)
	}
	memory := r.Memory.of(key, "")
	p.memory = memory
	if memory.goneAt.IsZero() {
		memory.goneAt = time.Now()
	}

	var spec v1.EtcdLifecyclePlanSpec
	unknown := json.Unmarshal([]byte(p.journal.Annotations[keptPlanAnnotation]), &spec)
	if p.object, p.Plan = deletedPlan(key, spec); unknown != nil {
		p.Journal, p.ObserveError = p.journal.Spec, &cluster.Event{Message: fmt.Sprintf(
			"The controller maintains neither guards nor the certificates of members in pods, since the EtcdJournal's annotation %s cannot be read (%v)", keptPlanAnnotation, unknown)}
	} else if err := r.asReader(ctx, p.readHosts); err != nil {
		r.Metrics.RecordWithoutPlan(key, nil)
		return errors.Join(err, r.endWork(ctx, key, nil))
	} else {
		p.probe(ctx)
	}

	decision := reconcile.DecideWithoutPlan(&p.Input, time.Since(memory.goneAt), time.Now())
	r.Metrics.RecordWithoutPlan(key, decision.Metrics)
	if decision.Message != memory.announced {
		memory.announced = decision.Message
		r.Recorder.Eventf(p.journal, nil, corev1.EventTypeWarning, decision.Reason, reconcileAction, "%s", redact.Text(decision.Message))
	}
	p.decision = decision
	return reconcile.Act(ctx, p, r.identity, &p.Input, &p.decision)
}

// endWork gives every platform a DesiredState with nothing but backup, which ends a drain and an upload. Every
// platform is told, because the runtime of a deleted plan may be unknown.
func (r *planReconciler) endWork(ctx context.Context, key types.NamespacedName, backup *cluster.BackupWork) (err error) {
	for _, platform := range r.Platform.All() {
		err = errors.Join(err, platform.Apply(ctx, key, cluster.DesiredState{Backup: backup}))
	}
	return err
}

// releaseNodes removes the guards, the Machines' hooks and the backup worker once the journal is deleted too, since
// nobody would keep them correct. If the nodes belong to another plan, the Platform lists no node, so nothing is removed.
func (r *planReconciler) releaseNodes(ctx context.Context, key types.NamespacedName) error {
	noBackups := &cluster.BackupWork{Off: true}
	if err := r.endWork(ctx, key, noBackups); err != nil {
		return err
	}
	var members v1.EtcdMemberList
	if err := r.client.List(ctx, &members, client.InNamespace(key.Namespace)); client.IgnoreNotFound(err) != nil {
		return fmt.Errorf("reading the EtcdMembers: %w", err)
	}
	_, plan := deletedPlan(key, v1.EtcdLifecyclePlanSpec{StaticPods: &v1.StaticPods{}, ManagementState: v1.Released})
	staticPods, err := r.Platform.For(plan.Runtime)
	if err != nil {
		return err
	}
	nodes, err := staticPods.Observe(ctx, key, plan, members.Items)
	if err != nil || !nodes.CanDrain {
		return err
	}
	if nodes.MachineError != "" {
		err = fmt.Errorf("reading the Machines: %s", nodes.MachineError)
	}
	decision := reconcile.DecideWithoutPlan(&reconcile.Input{Plan: plan, Observation: cluster.Observation{Hosts: nodes.Hosts, PlatformStatus: nodes.PlatformStatus}}, 0, time.Now())
	decision.DesiredState.Backup = noBackups
	return errors.Join(err, staticPods.Apply(ctx, key, *decision.DesiredState))
}
