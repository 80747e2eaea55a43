package platform

import (
	"context"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/types"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/plan"
)

// Router gives each plan to the Platform of its runtime, with that runtime's members.
type Router struct {
	Endpoints
	// Pods is nil for a manager that runs none.
	Pods, StaticPods Platform
}

// Observe refuses a plan whose cluster is in the other runtime, where it would look empty.
func (r Router) Observe(ctx context.Context, key types.NamespacedName, p plan.Plan, members []v1.EtcdMember) (Observation, error) {
	chosen, other := r.StaticPods, plan.RuntimePods
	if p.Runtime == plan.RuntimePods {
		chosen, other = r.Pods, plan.RuntimeStaticPods
	}
	elsewhere := func(m v1.EtcdMember) bool { return (m.Spec.Pod != nil) != (p.Runtime == plan.RuntimePods) }
	stranded := func(m v1.EtcdMember) bool {
		return elsewhere(m) && m.Labels[v1.ClusterLabel] == key.Name && (m.Status.Config != nil || m.Status.State == "")
	}
	switch {
	case slices.ContainsFunc(members, stranded):
		return Refused(fmt.Sprintf("spec.%s: this cluster runs as %s, and cannot switch; restore spec.%[2]s", p.Runtime, other)), nil
	case chosen == nil:
		return Refused("spec.pods: the manager runs with --pods=false; turn that on, or use spec.staticPods"), nil
	default:
		return chosen.Observe(ctx, key, p, slices.DeleteFunc(slices.Clone(members), elsewhere))
	}
}

// Apply tells both of a plan that is gone.
func (r Router) Apply(ctx context.Context, key types.NamespacedName, arrangement cluster.DesiredState) error {
	if r.Pods != nil {
		if err := r.Pods.Apply(ctx, key, arrangement); err != nil || arrangement.Budget != nil {
			return err
		}
	}
	return r.StaticPods.Apply(ctx, key, arrangement)
}

// Refused lists no host, so that nothing is written for the plan.
func Refused(message string) Observation {
	return Observation{PlatformStatus: cluster.PlatformStatus{ObserveError: &cluster.Event{Reason: v1.ReasonInvalidPlan, Message: message}}}
}
