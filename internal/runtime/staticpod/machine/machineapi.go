package machine

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// machineAPI is the api for OpenShift's Machine API, which keeps hooks in lists in the spec.
type machineAPI struct{}

var hookLists = map[stage][]string{
	preDrain:     {"spec", "lifecycleHooks", "preDrain"},
	preTerminate: {"spec", "lifecycleHooks", "preTerminate"},
}

func (machineAPI) kinds() []schema.GroupVersionKind {
	return []schema.GroupVersionKind{{Group: "machine.openshift.io", Version: "v1beta1", Kind: "Machine"}}
}

func (machineAPI) namedBy(machine *unstructured.Unstructured, node *corev1.Node) bool {
	return node.Annotations["machine.openshift.io/machine"] == machine.GetNamespace()+"/"+machine.GetName()
}

func (machineAPI) drained(machine *unstructured.Unstructured) bool {
	return condition(machine, "Drained")["status"] == "True"
}

// hooksAt returns the hooks of a stage, and the index of etcdplan's hook among them, or -1.
func hooksAt(machine *unstructured.Unstructured, at stage) (hooks []any, own int) {
	hooks, _, _ = unstructured.NestedSlice(machine.Object, hookLists[at]...)
	return hooks, slices.IndexFunc(hooks, func(hook any) bool {
		fields, _ := hook.(map[string]any)
		return fields["name"] == hookName
	})
}

func (machineAPI) hasHook(machine *unstructured.Unstructured, at stage) bool {
	_, own := hooksAt(machine, at)
	return own >= 0
}

func (machineAPI) setHook(machine *unstructured.Unstructured, at stage, owner string) error {
	hooks, own := hooksAt(machine, at)
	hook := map[string]any{"name": hookName, "owner": owner}
	switch {
	case owner == "" && own < 0:
		return nil
	case owner == "":
		hooks = slices.Delete(hooks, own, own+1)
	case own < 0:
		hooks = append(hooks, hook)
	default:
		hooks[own] = hook
	}
	return unstructured.SetNestedSlice(machine.Object, hooks, hookLists[at]...)
}
