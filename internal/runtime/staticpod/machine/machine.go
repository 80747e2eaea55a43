// Package machine reads the Machines of Cluster API and of OpenShift's Machine API, and sets the lifecycle hooks
// that delay their deletion. Neither API has to be installed.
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
	// ownerPrefix is followed by the plan's name in the owner of a hook.
	ownerPrefix = "etcdplan.dev/"
)

// stage is the part of a Machine's deletion that a hook blocks.
type stage int

const (
	preDrain stage = iota
	preTerminate
)

// api hides the differences between Cluster API and Machine API.
type api interface {
	// kinds returns the versions of the kind Machine, in order of preference.
	kinds() []schema.GroupVersionKind
	// namedBy reports whether the node's annotations name the Machine.
	namedBy(machine *unstructured.Unstructured, node *corev1.Node) bool
	// drained reports whether the deletion of the Machine has finished draining its node.
	drained(machine *unstructured.Unstructured) bool
	hasHook(machine *unstructured.Unstructured, at stage) bool
	// setHook sets etcdplan's hook, or removes it if owner is empty. It does not change other hooks.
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

// describe converts a Machine. It returns false if the Machine belongs to none of the nodes, and has none of
// etcdplan's hooks.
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
			// The Machine belongs to another node, unless this node has just registered again and has no provider
			// ID yet.
			if node.Spec.ProviderID != "" {
				found.Host = ""
			}
		}
	}
	return found, found.Hooks != cluster.LifecycleHooks{}
}

// SetHooks adds and removes etcdplan's hooks. The write fails if the Machine has changed since it was read. While
// a Machine is being deleted, SetHooks only removes hooks, because Machine API rejects any other change to them.
func (f Found) SetHooks(ctx context.Context, writer client.Writer, hooks cluster.LifecycleHooks) error {
	changed := f.object.DeepCopy()
	for at, wanted := range map[stage]bool{preDrain: hooks.PreDrain, preTerminate: hooks.PreTerminate} {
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

// condition returns the Machine's condition of a type, or nil.
func condition(machine *unstructured.Unstructured, conditionType string) map[string]any {
	conditions, _, _ := unstructured.NestedSlice(machine.Object, "status", "conditions")
	for _, entry := range conditions {
		if fields, _ := entry.(map[string]any); fields["type"] == conditionType {
			return fields
		}
	}
	return nil
}
