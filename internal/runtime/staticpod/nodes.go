package staticpod

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/kube"
)

const (
	// cordonedByAnnotation names the plan that has cordoned a node. It is written together with the cordon, so
	// that even a controller with no journal can tell its own cordon from a user's.
	cordonedByAnnotation = "etcdplan.dev/cordoned-by"
	// avoidLabel makes the scheduler prefer other nodes for the controller. The controller tolerates a cordon, so
	// it would otherwise return to a node that is being drained after each eviction.
	avoidLabel = "etcdplan.dev/shunned-by"
)

// applyNodes cordons and uncordons nodes, and sets or removes avoidLabel.
func (p *Platform) applyNodes(ctx context.Context, state *kubeState, desired cluster.DesiredState) error {
	plan := state.plan.Name
	for i, before := range slices.Concat(state.selected, state.former) {
		node := before.DeepCopy()
		switch selected := i < len(state.selected); {
		case node.Name == desired.Cordoned && !node.Spec.Unschedulable:
			node.Spec.Unschedulable = true
			metav1.SetMetaDataAnnotation(&node.ObjectMeta, cordonedByAnnotation, plan)
		case node.Name != desired.Cordoned && node.Annotations[cordonedByAnnotation] == plan && selected:
			// Only a selected node is uncordoned. A deselected node loses its member, and stays cordoned.
			node.Spec.Unschedulable = false
			delete(node.Annotations, cordonedByAnnotation)
		}
		if slices.Contains(desired.AvoidNodes, node.Name) {
			metav1.SetMetaDataLabel(&node.ObjectMeta, avoidLabel, plan)
		} else if node.Labels[avoidLabel] == plan {
			delete(node.Labels, avoidLabel)
		}

		if equality.Semantic.DeepEqual(node, &before) {
			continue
		}
		var options []client.MergeFromOption
		if node.Spec.Unschedulable != before.Spec.Unschedulable {
			options = append(options, client.MergeFromWithOptimisticLock{})
		}
		if err := p.client.Patch(ctx, node, client.MergeFromWithOptions(&before, options...)); client.IgnoreNotFound(err) != nil {
			return fmt.Errorf("changing the node %s: %w", node.Name, err)
		}
	}
	return nil
}

// CouldTakeManager reports whether a controller pod's replacement should run on this node instead of the pod's own: the
// node is ready, is not cordoned, does not have avoidLabel, and has no taint that keeps the pod away.
func CouldTakeManager(node *corev1.Node, pod *corev1.Pod) bool {
	return node.Name != pod.Spec.NodeName && kube.NodeIs(node, corev1.NodeReady) && !node.Spec.Unschedulable &&
		!metav1.HasLabel(node.ObjectMeta, avoidLabel) && len(kube.Repelling(node, pod.Spec.Tolerations)) == 0
}
