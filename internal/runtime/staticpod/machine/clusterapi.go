package machine

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// clusterAPI is the api for Cluster API, which keeps hooks in annotations.
type clusterAPI struct{}

var hookAnnotations = map[stage]string{
	preDrain:     "pre-drain.delete.hook.machine.cluster.x-k8s.io/" + hookName,
	preTerminate: "pre-terminate.delete.hook.machine.cluster.x-k8s.io/" + hookName,
}

// pastTheDrain are the reasons of the condition Deleting at which the deletion no longer needs the kubelet. The
// kubelet is still needed while volumes detach.
var pastTheDrain = []any{
	"WaitingForPreTerminateHook", "WaitingForInfrastructureDeletion", "WaitingForBootstrapDeletion", "DeletingNode", "DeletionCompleted",
}

func (clusterAPI) kinds() []schema.GroupVersionKind {
	kind := schema.GroupKind{Group: "cluster.x-k8s.io", Kind: "Machine"}
	return []schema.GroupVersionKind{kind.WithVersion("v1beta2"), kind.WithVersion("v1beta1")}
}

func (clusterAPI) namedBy(machine *unstructured.Unstructured, node *corev1.Node) bool {
	return node.Annotations["cluster.x-k8s.io/machine"] == machine.GetName() &&
		node.Annotations["cluster.x-k8s.io/cluster-namespace"] == machine.GetNamespace()
}

// drained reads v1beta2's condition Deleting, or the condition that v1beta1 sets when it reaches the pre-terminate
// hook. The v1beta1 condition stays set if the Machine returns to a drain that it had skipped, so the conditions
// of the earlier stages are checked too.
func (clusterAPI) drained(machine *unstructured.Unstructured) bool {
	unfinished := slices.ContainsFunc([]string{"PreDrainDeleteHookSucceeded", "DrainingSucceeded", "VolumeDetachSucceeded"}, func(name string) bool {
		return condition(machine, name)["status"] == "False"
	})
	return slices.Contains(pastTheDrain, condition(machine, "Deleting")["reason"]) ||
		(condition(machine, "PreTerminateDeleteHookSucceeded") != nil && !unfinished)
}

func (clusterAPI) hasHook(machine *unstructured.Unstructured, at stage) bool {
	_, has := machine.GetAnnotations()[hookAnnotations[at]]
	return has
}

func (clusterAPI) setHook(machine *unstructured.Unstructured, at stage, owner string) error {
	path := []string{"metadata", "annotations", hookAnnotations[at]}
	if owner == "" {
		unstructured.RemoveNestedField(machine.Object, path...)
		return nil
	}
	return unstructured.SetNestedField(machine.Object, owner, path...)
}
