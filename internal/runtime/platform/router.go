package platform

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/types"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/plan"
)

// Router holds a Platform for each runtime, by the runtime's name. A nil Platform stands for a
// runtime that the controller knows, but that the flag of the same name has turned off.
type Router map[string]Platform

// For returns a Platform that sees only the members of its own runtime.
func (r Router) For(runtime string) (Platform, error) {
	target, known := r[runtime]
	if !known {
		return nil, fmt.Errorf("the deployment mode %q is unknown to this version of etcdplan", runtime)
	}
	if target == nil {
		target = disabled{runtime}
	}
	return route{Platform: target, runtime: runtime}, nil
}

// All returns the Platforms in the order of their names.
func (r Router) All() (all []Platform) {
	for _, runtime := range slices.Sorted(maps.Keys(r)) {
		if r[runtime] != nil {
			all = append(all, r[runtime])
		}
	}
	return all
}

// route rejects a plan whose cluster runs in another runtime, because the cluster would look empty in this one.
type route struct {
	Platform
	runtime string
}

func (r route) EnsureCredentials(ctx context.Context, key types.NamespacedName, p plan.Plan, members []v1.EtcdMember) error {
	if r.otherRuntime(key, members) != "" {
		return nil
	}
	return r.Platform.EnsureCredentials(ctx, key, p, r.ownMembers(members))
}

func (r route) Observe(ctx context.Context, key types.NamespacedName, p plan.Plan, members []v1.EtcdMember) (Observation, error) {
	if other := r.otherRuntime(key, members); other != "" {
		return Rejected(fmt.Sprintf("spec.%s: this cluster runs as %s, and cannot switch; restore spec.%[2]s", r.runtime, other)), nil
	}
	return r.Platform.Observe(ctx, key, p, r.ownMembers(members))
}

// otherRuntime returns another runtime in which the cluster has a member, or "". A host that has
// not reported yet may have a member.
func (r route) otherRuntime(key types.NamespacedName, members []v1.EtcdMember) string {
	for _, m := range members {
		if runtimeOf(m) != r.runtime && m.Labels[v1.ClusterLabel] == key.Name && (m.Status.Config != nil || m.Status.State == "") {
			return runtimeOf(m)
		}
	}
	return ""
}

func (r route) ownMembers(members []v1.EtcdMember) []v1.EtcdMember {
	return slices.DeleteFunc(slices.Clone(members), func(m v1.EtcdMember) bool { return runtimeOf(m) != r.runtime })
}

func runtimeOf(m v1.EtcdMember) string {
	if m.Spec.Pod != nil {
		return plan.RuntimePods
	}
	return plan.RuntimeStaticPods
}

// disabled is the Platform of a runtime that is turned off. It rejects every plan, and writes nothing.
type disabled struct{ runtime string }

func (d disabled) Observe(context.Context, types.NamespacedName, plan.Plan, []v1.EtcdMember) (Observation, error) {
	return Rejected(fmt.Sprintf("spec.%s: the controller runs with --%[1]s=false; turn that on, or use spec.staticPods", d.runtime)), nil
}

func (disabled) EnsureCredentials(context.Context, types.NamespacedName, plan.Plan, []v1.EtcdMember) error {
	return nil
}

func (disabled) Publish(context.Context, types.NamespacedName, []string) error { return nil }

func (disabled) Apply(context.Context, types.NamespacedName, cluster.DesiredState) error { return nil }

// Rejected returns the observation for a rejected plan. It lists no host, so nothing is written for the plan.
func Rejected(message string) Observation {
	return Observation{PlatformStatus: cluster.PlatformStatus{ObserveError: &cluster.Event{Reason: v1.ReasonInvalidPlan, Message: message}}}
}
