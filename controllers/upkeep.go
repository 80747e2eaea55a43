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
	"github.com/etcdplan/etcdplan/internal/planner"
	"github.com/etcdplan/etcdplan/internal/redact"
)

// keptPlanAnnotation holds, on a journal, the part of the plan's spec that upkeep needs once the plan is deleted.
const keptPlanAnnotation = "etcdplan.dev/kept-plan"

// keptPlan is what the journal should hold. A plan that is not honoured changes nothing.
func (seen *observation) keptPlan(journal v1.EtcdJournalSpec) (string, error) {
	if seen.plan.Deleted || seen.ObserveError != nil || journal.Runtime != seen.plan.Runtime {
		return seen.journal.Annotations[keptPlanAnnotation], nil
	}
	spec := seen.object.Spec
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

// keepUp looks after a cluster whose plan is deleted, for as long as its journal is there.
func (r *planReconciler) keepUp(ctx context.Context, key types.NamespacedName, seen *observation) error {
	if seen.journal.ResourceVersion == "" {
		r.connections.forget(key)
		r.Memory.forget(key)
		r.Metrics.Forget(key)
		return r.letGo(ctx, key)
	}
	memory := r.Memory.of(key, "")
	seen.memory = memory
	if memory.goneAt.IsZero() {
		memory.goneAt = time.Now()
	}

	var spec v1.EtcdLifecyclePlanSpec
	unknown := json.Unmarshal([]byte(seen.journal.Annotations[keptPlanAnnotation]), &spec)
	if seen.object, seen.plan = deletedPlan(key, spec); unknown != nil {
		seen.Journal, seen.ObserveError = seen.journal.Spec, &cluster.Event{Message: fmt.Sprintf(
			"Neither guards nor certificates in pods are kept up, since the journal's annotation %s cannot be read (%v)", keptPlanAnnotation, unknown)}
	} else if err := r.observeCluster(ctx, key, seen); err != nil {
		r.Metrics.RecordWithoutPlan(key, nil)
		return errors.Join(err, r.Platform.Arrange(ctx, key, cluster.DesiredState{}))
	}

	decision := planner.WithoutPlan(seen.plan, seen.Observation, time.Since(memory.goneAt), time.Now())
	r.Metrics.RecordWithoutPlan(key, decision.Metrics)
	if decision.Message != memory.announced {
		memory.announced = decision.Message
		r.Recorder.Eventf(seen.journal, nil, corev1.EventTypeWarning, decision.Reason, reconcileAction, "%s", redact.Text(decision.Message))
	}
	if err := r.writeJournal(ctx, seen, decision.Journal); err != nil {
		return err
	}
	return errors.Join(r.writeMembers(ctx, seen, &decision), r.arrange(ctx, seen, &decision))
}

// letGo takes guards and hooks away once the journal has gone too, since nobody would keep them true.
// The Platform refuses to show the nodes where they belong to another plan.
func (r *planReconciler) letGo(ctx context.Context, key types.NamespacedName) error {
	if err := r.Platform.Arrange(ctx, key, cluster.DesiredState{}); err != nil {
		return err
	}
	var members v1.EtcdMemberList
	if err := r.client.List(ctx, &members, client.InNamespace(key.Namespace)); client.IgnoreNotFound(err) != nil {
		return fmt.Errorf("reading the members: %w", err)
	}
	_, plan := deletedPlan(key, v1.EtcdLifecyclePlanSpec{StaticPods: &v1.StaticPods{}, ManagementState: v1.Released})
	nodes, err := r.Platform.Observe(ctx, key, plan, members.Items)
	if err != nil || !nodes.CanDrain {
		return err
	}
	if nodes.MachineError != "" {
		err = fmt.Errorf("reading the Machines: %s", nodes.MachineError)
	}
	decision := planner.WithoutPlan(plan, cluster.Observation{Hosts: nodes.Hosts, PlatformStatus: nodes.PlatformStatus}, 0, time.Now())
	return errors.Join(err, r.Platform.Arrange(ctx, key, *decision.DesiredState))
}
