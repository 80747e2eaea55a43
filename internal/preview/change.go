package preview

import (
	"maps"
	"slices"
	"strings"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/planner"
)

// change is a valid plan, and the plan that its cluster meets, if there is one.
type change struct {
	old, next *v1.EtcdLifecyclePlan
}

// oldPlan describes the cluster. A suspended or released plan describes one as well as any.
func (ch change) oldPlan() planner.Plan {
	plan := withListed(ch.old, nil)
	plan.Suspend, plan.Released, plan.Stopped = false, false, false
	return plan
}

// newPlan lists members of the model in place of the IDs that the change adds.
func (ch change) newPlan(c paper) planner.Plan {
	var standIns []string
	for _, member := range c.Members[max(0, len(c.Members)-len(ch.newlyListed())):] {
		standIns = append(standIns, member.ID)
	}
	return withListed(ch.next, standIns)
}

func withListed(object *v1.EtcdLifecyclePlan, ids []string) planner.Plan {
	copied := *object
	copied.Annotations = maps.Clone(object.Annotations)
	delete(copied.Annotations, v1.ReplaceAnnotation)
	copied.Spec.Replacement.Members = ids
	return planner.NewPlan(&copied)
}

// newlyListed leaves out the old side's IDs: its cluster has replaced those members already.
func (ch change) newlyListed() []string {
	earlier := listedIn(ch.old)
	return slices.DeleteFunc(listedIn(ch.next), func(id string) bool { return slices.Contains(earlier, id) })
}

func listedIn(object *v1.EtcdLifecyclePlan) []string {
	if object == nil {
		return nil
	}
	requested := strings.Fields(strings.ReplaceAll(object.Annotations[v1.ReplaceAnnotation], ",", " "))
	ids := slices.Concat(object.Spec.Replacement.Members, requested)
	for i, id := range ids {
		ids[i] = strings.TrimLeft(strings.ToLower(id), "0")
	}
	slices.Sort(ids)
	return slices.Compact(ids)
}

// start is the cluster before the change, with as many hosts as a rehearsal has. The decision
// is Stalled if no cluster could meet the old plan.
func (ch change) start() (paper, planner.Decision) {
	members := int(ch.next.Spec.Scaling.Members)
	if ch.old == nil {
		return emptyCluster(ch.next.Name, members+1), planner.Decision{}
	}
	old := ch.oldPlan()
	c := runningCluster(ch.next.Name, old, max(old.Members, members)+1)
	last := c.play(old).last
	if old.Stopped = ch.old.Spec.ManagementState == v1.Stopped; old.Stopped && !last.Stalled() {
		last = c.play(old).last
	}
	return c, last
}

// refusalAtFirst is Stalled if the controller refuses the plan whatever cluster it finds.
func (ch change) refusalAtFirst() planner.Decision {
	c := emptyCluster(ch.next.Name, 0)
	c.CanJoin, c.CanCreate = true, ch.next.Spec.StaticPods == nil
	return c.Decide(ch.newPlan(c))
}
