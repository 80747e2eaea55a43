//go:build e2e

package e2e

import (
	"path/filepath"
	"slices"
	"strings"

	machinev1 "github.com/openshift/api/machine/v1beta1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

const machineNamespace = "machines"

// hooks map each hook's name to its owner.
type hooks struct{ PreDrain, PreTerminate map[string]string }

// stage is where a Machine is in its life.
type stage int

const (
	serving stage = iota
	heldBeforeDrain
	draining
	heldBeforeTermination
	terminating
)

// machineKind is what differs between the two machine controllers.
type machineKind interface {
	// crd returns the path of the real Machine CRD.
	crd(c *testCluster) string
	empty() client.Object
	build(object metav1.ObjectMeta, providerID string, initial hooks) client.Object
	nodeAnnotations(machine string) map[string]string
	hooks(machine client.Object) hooks
	// report sets the status as the real controller does.
	report(machine client.Object, node string, at stage)
	drainsOneAtATime() bool
}

// machineAPI is OpenShift's Machine API.
type machineAPI struct{}

func (machineAPI) empty() client.Object   { return &machinev1.Machine{} }
func (machineAPI) drainsOneAtATime() bool { return true }

func (machineAPI) crd(c *testCluster) string {
	c.t.Helper()
	module := strings.TrimSpace(c.run("go", "list", "-m", "-f", "{{.Dir}}", "github.com/openshift/api"))
	return filepath.Join(module, "machine/v1beta1/zz_generated.crd-manifests/0000_10_machine-api_01_machines-Default.crd.yaml")
}

func (machineAPI) build(object metav1.ObjectMeta, providerID string, initial hooks) client.Object {
	object.Finalizers = []string{machinev1.MachineFinalizer}
	object.Labels["machine.openshift.io/cluster-api-machine-role"] = "master"
	entries := func(owners map[string]string) (all []machinev1.LifecycleHook) {
		for name, owner := range owners {
			all = append(all, machinev1.LifecycleHook{Name: name, Owner: owner})
		}
		return all
	}
	return &machinev1.Machine{ObjectMeta: object, Spec: machinev1.MachineSpec{
		ProviderID:     &providerID,
		LifecycleHooks: machinev1.LifecycleHooks{PreDrain: entries(initial.PreDrain), PreTerminate: entries(initial.PreTerminate)},
	}}
}

func (machineAPI) nodeAnnotations(machine string) map[string]string {
	return map[string]string{"machine.openshift.io/machine": machineNamespace + "/" + machine}
}

func (machineAPI) hooks(machine client.Object) hooks {
	owners := func(entries []machinev1.LifecycleHook) map[string]string {
		all := map[string]string{}
		for _, hook := range entries {
			all[hook.Name] = hook.Owner
		}
		return all
	}
	held := machine.(*machinev1.Machine).Spec.LifecycleHooks
	return hooks{owners(held.PreDrain), owners(held.PreTerminate)}
}

func (machineAPI) report(machine client.Object, node string, at stage) {
	status := &machine.(*machinev1.Machine).Status
	status.NodeRef, status.Phase = &corev1.ObjectReference{Kind: "Node", Name: node}, new(machinev1.PhaseDeleting)
	set := func(kind machinev1.ConditionType, to corev1.ConditionStatus, reason string) {
		status.Conditions = append(slices.DeleteFunc(status.Conditions, func(old machinev1.Condition) bool { return old.Type == kind }),
			machinev1.Condition{Type: kind, Status: to, Reason: reason, LastTransitionTime: metav1.Now()})
	}
	switch at {
	case serving:
		status.Phase = new(machinev1.PhaseRunning)
	case heldBeforeDrain:
		set(machinev1.MachineDrainable, corev1.ConditionFalse, machinev1.MachineHookPresent)
		set(machinev1.MachineTerminable, corev1.ConditionFalse, machinev1.MachineHookPresent)
	case draining:
		set(machinev1.MachineDrainable, corev1.ConditionTrue, "")
		set(machinev1.MachineDrained, corev1.ConditionFalse, machinev1.MachineDrainError)
	case heldBeforeTermination:
		set(machinev1.MachineDrained, corev1.ConditionTrue, "")
	case terminating:
		set(machinev1.MachineTerminable, corev1.ConditionTrue, "")
	}
}

// clusterAPI is Cluster API, with Machines that no KubeadmControlPlane owns.
type clusterAPI struct{}

const (
	preDrainPrefix     = clusterv1.PreDrainDeleteHookAnnotationPrefix + "/"
	preTerminatePrefix = clusterv1.PreTerminateDeleteHookAnnotationPrefix + "/"
)

func (clusterAPI) empty() client.Object   { return &clusterv1.Machine{} }
func (clusterAPI) drainsOneAtATime() bool { return false }

// crd returns a file that `make lab` generates from Cluster API's Go types, because the module holds no YAML.
func (clusterAPI) crd(*testCluster) string { return "bin/crds/cluster.x-k8s.io_machines.yaml" }

func (clusterAPI) build(object metav1.ObjectMeta, providerID string, initial hooks) client.Object {
	object.Finalizers = []string{clusterv1.MachineFinalizer}
	object.Labels[clusterv1.ClusterNameLabel], object.Labels[clusterv1.MachineControlPlaneLabel] = "lab", ""
	for name, owner := range initial.PreDrain {
		metav1.SetMetaDataAnnotation(&object, preDrainPrefix+name, owner)
	}
	for name, owner := range initial.PreTerminate {
		metav1.SetMetaDataAnnotation(&object, preTerminatePrefix+name, owner)
	}
	return &clusterv1.Machine{ObjectMeta: object, Spec: clusterv1.MachineSpec{
		ClusterName: "lab", ProviderID: providerID, Bootstrap: clusterv1.Bootstrap{DataSecretName: &object.Name},
		InfrastructureRef: clusterv1.ContractVersionedObjectReference{APIGroup: "e2e.invalid", Kind: "LabMachine", Name: object.Name},
	}}
}

func (clusterAPI) nodeAnnotations(machine string) map[string]string {
	return map[string]string{clusterv1.MachineAnnotation: machine, clusterv1.ClusterNamespaceAnnotation: machineNamespace}
}

func (clusterAPI) hooks(machine client.Object) hooks {
	owners := func(prefix string) map[string]string {
		all := map[string]string{}
		for key, owner := range machine.GetAnnotations() {
			if name, found := strings.CutPrefix(key, prefix); found {
				all[name] = owner
			}
		}
		return all
	}
	return hooks{owners(preDrainPrefix), owners(preTerminatePrefix)}
}

var deletingReasons = map[stage]string{
	heldBeforeDrain:       clusterv1.MachineDeletingWaitingForPreDrainHookReason,
	draining:              clusterv1.MachineDeletingDrainingNodeReason,
	heldBeforeTermination: clusterv1.MachineDeletingWaitingForPreTerminateHookReason,
	terminating:           clusterv1.MachineDeletingWaitingForInfrastructureDeletionReason,
}

func (clusterAPI) report(machine client.Object, node string, at stage) {
	status := &machine.(*clusterv1.Machine).Status
	status.NodeRef.Name = node
	deleting := metav1.Condition{Type: clusterv1.MachineDeletingCondition, ObservedGeneration: machine.GetGeneration()}
	if at == serving {
		status.SetTypedPhase(clusterv1.MachinePhaseRunning)
		deleting.Status, deleting.Reason = metav1.ConditionFalse, clusterv1.MachineNotDeletingReason
	} else {
		status.SetTypedPhase(clusterv1.MachinePhaseDeleting)
		deleting.Status, deleting.Reason = metav1.ConditionTrue, deletingReasons[at]
	}
	meta.SetStatusCondition(&status.Conditions, deleting)
	if at == draining {
		status.Deletion = &clusterv1.MachineDeletionStatus{NodeDrainStartTime: metav1.Now()}
	}
}
