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

// WelcomesManager reports whether a controller pod should run on a node: the node is ready, is not cordoned, and
// does not have avoidLabel.
func WelcomesManager(node *corev1.Node) bool {
	return nodeIsReady(node) && !node.Spec.Unschedulable && !metav1.HasLabel(node.ObjectMeta, avoidLabel)
}

func nodeIsReady(node *corev1.Node) bool {
	return slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
	})
}
