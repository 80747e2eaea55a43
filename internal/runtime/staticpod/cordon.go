package staticpod

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// cordonedBy names the plan that has cordoned a node. It is written with the cordon, so that
// a manager that has lost all memory still tells its own from a person's.
const cordonedBy = "etcdplan.dev/cordoned-by"

func (p *Platform) arrangeCordons(ctx context.Context, key types.NamespacedName, nodes []corev1.Node, cordoned string) error {
	for _, before := range nodes {
		node := before.DeepCopy()
		switch {
		case node.Name == cordoned && !node.Spec.Unschedulable:
			node.Spec.Unschedulable = true
			metav1.SetMetaDataAnnotation(&node.ObjectMeta, cordonedBy, key.Name)
		case node.Name != cordoned && node.Annotations[cordonedBy] == key.Name:
			node.Spec.Unschedulable = false
			delete(node.Annotations, cordonedBy)
		default:
			continue
		}
		if err := p.client.Patch(ctx, node, client.MergeFromWithOptions(&before, client.MergeFromWithOptimisticLock{})); client.IgnoreNotFound(err) != nil {
			return fmt.Errorf("changing the cordon of %s: %w", node.Name, err)
		}
	}
	return nil
}
