// Package machine reads and holds the Machines of Cluster API and of OpenShift's Machine API.
// Neither has to be installed.
package machine

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/etcdplan/etcdplan/internal/cluster"
)

const (
	hookName = "etcdplan"
	// ownerPrefix comes before the plan's name.
	ownerPrefix = "etcdplan.dev/"
)

// stage is the part of a deletion that a hook holds up.
type stage int

const (
	preDrain stage = iota
	preTerminate
)

// api is what differs between the two.
type api interface {
	// kinds come in order of preference.
	kinds() []schema.GroupVersionKind
	// namedBy reports whether the node's annotations name the Machine.
	namedBy(machine *unstructured.Unstructured, node *corev1.Node) bool
	drained(machine *unstructured.Unstructured) bool
	hasHook(machine *unstructured.Unstructured, at stage) bool
	// setHook removes ours if the owner is empty, and leaves the others alone.
	setHook(machine *unstructured.Unstructured, at stage, owner string) error
}

var apis = []api{clusterAPI{}, machineAPI{}}

// Found is a Machine as it was read.
type Found struct {
	cluster.Machine
	api    api
	object *unstructured.Unstructured
	owner  string
}

// describe reports false for a Machine that is none of our business.
func describe(api api, object *unstructured.Unstructured, plan string, nodes []corev1.Node) (Found, bool) {
	found := Found{api: api, object: object, owner: ownerPrefix + plan, Machine: cluster.Machine{
		Name:     fmt.Sprintf("%s/%s (%s)", object.GetNamespace(), object.GetName(), object.GroupVersionKind().Group),
		Host:     text(object, "status", "nodeRef", "name"),
		Deleting: object.GetDeletionTimestamp() != nil,
		Hooks:    cluster.LifecycleHooks{PreDrain: api.hasHook(object, preDrain), PreTerminate: api.hasHook(object, preTerminate)},
	}}
	found.Drained = found.Deleting && api.drained(object)

	for i := range nodes {
		if node := &nodes[i]; node.Name == found.Host {
			// A management cluster holds other clusters' Machines, whose nodes may have the same names.
			if text(object, "spec", "providerID") == node.Spec.ProviderID || api.namedBy(object, node) {
				return found, true
			}
			// A node that has just registered again has no ID yet.
			if node.Spec.ProviderID != "" {
				found.Host = ""
			}
		}
	}
	return found, found.Hooks != cluster.LifecycleHooks{}
}

// SetHold writes only if the Machine is still as it was read. Once it is being deleted, hooks
// are only lifted: Machine API refuses any other change to them.
func (f Found) SetHold(ctx context.Context, writer client.Writer, hold cluster.LifecycleHooks) error {
	changed := f.object.DeepCopy()
	for at, wanted := range map[stage]bool{preDrain: hold.PreDrain, preTerminate: hold.PreTerminate} {
		var err error
		if !wanted {
			err = f.api.setHook(changed, at, "")
		} else if !f.Deleting {
			err = f.api.setHook(changed, at, f.owner)
		}
		if err != nil {
			return fmt.Errorf("the Machine %s: %w", f.Name, err)
		}
	}
	if equality.Semantic.DeepEqual(changed, f.object) {
		return nil
	}
	if err := writer.Patch(ctx, changed, client.MergeFromWithOptions(f.object, client.MergeFromWithOptimisticLock{})); client.IgnoreNotFound(err) != nil {
		return fmt.Errorf("changing the hooks of the Machine %s: %w", f.Name, err)
	}
	return nil
}

func text(object *unstructured.Unstructured, path ...string) string {
	value, _, _ := unstructured.NestedString(object.Object, path...)
	return value
}

// condition is nil if the Machine has none of that type.
func condition(machine *unstructured.Unstructured, conditionType string) map[string]any {
	conditions, _, _ := unstructured.NestedSlice(machine.Object, "status", "conditions")
	for _, entry := range conditions {
		if fields, _ := entry.(map[string]any); fields["type"] == conditionType {
			return fields
		}
	}
	return nil
}
