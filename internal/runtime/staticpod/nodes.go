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
	// cordonedBy names the plan that has cordoned a node. It is written with the cordon, so that
	// a manager that has lost all memory still tells its own from a person's.
	cordonedBy = "etcdplan.dev/cordoned-by"
	// shunnedBy turns the scheduler away. The manager tolerates a cordon, and would otherwise
	// return to the node that is being drained, as often as it is evicted.
	shunnedBy = "etcdplan.dev/shunned-by"
)

func (p *Platform) arrangeNodes(ctx context.Context, seen *sight, arrangement cluster.DesiredState) error {
	plan := seen.plan.Name
	for i, before := range slices.Concat(seen.selected, seen.former) {
		node := before.DeepCopy()
		switch selected := i < len(seen.selected); {
		case node.Name == arrangement.Cordoned && !node.Spec.Unschedulable:
			node.Spec.Unschedulable = true
			metav1.SetMetaDataAnnotation(&node.ObjectMeta, cordonedBy, plan)
		case node.Name != arrangement.Cordoned && node.Annotations[cordonedBy] == plan && selected:
			// One that is no longer selected loses its etcd, and stays cordoned.
			node.Spec.Unschedulable = false
			delete(node.Annotations, cordonedBy)
		}
		if slices.Contains(arrangement.AvoidNodes, node.Name) {
			metav1.SetMetaDataLabel(&node.ObjectMeta, shunnedBy, plan)
		} else if node.Labels[shunnedBy] == plan {
			delete(node.Labels, shunnedBy)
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

// WelcomesManager reports whether a node is ready, and is neither cordoned nor leaving.
func WelcomesManager(node *corev1.Node) bool {
	return nodeIsReady(node) && !node.Spec.Unschedulable && !metav1.HasLabel(node.ObjectMeta, shunnedBy)
}

func nodeIsReady(node *corev1.Node) bool {
	return slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
	})
}
