package preview

import (
	"maps"
	"slices"
	"strings"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/plan"
)

// change is a valid new plan, and the plan that its cluster matches, if there is a cluster.
type change struct {
	old, next *v1.EtcdLifecyclePlan
	// stopped is true if the cluster's members do not run.
	stopped bool
	// givesOrder is true if the controller would see the new plan's spec.recovery for the first time.
	givesOrder bool
}

// oldPlan returns the plan that describes the existing cluster. It clears the settings that would keep the model from reaching it.
func (ch change) oldPlan() plan.Plan {
	plan := withListed(ch.old, nil)
	plan.Suspend, plan.Released, plan.Stopped = false, false, false
	return plan
}

// newPlan returns the new plan. Each member ID that the change lists for replacement becomes the ID of a member of the model.
// If the change gives an order to recover, the model gets the failure that the order is for.
func (ch change) newPlan(c modelCluster) plan.Plan {
	if ch.old == nil {
		return withListed(ch.next, nil)
	}
	var standIns []string
	for _, member := range c.Members[max(0, len(c.Members)-len(ch.newlyListed())):] {
		standIns = append(standIns, member.ID)
	}
	next := withListed(ch.next, standIns)
	if next.CASecret != plan.Parse(ch.old).CASecret && ch.old.Spec.Pods != nil && next.Runtime == plan.RuntimePods {
		c.NamedCA = "named"
	}
	if ch.givesOrder {
		next.Order = c.stageOrder(next, orderIn(ch.next))
	}
	return next
}

// withListed leaves spec.recovery out, because the model's IDs are not those of the real cluster.
func withListed(object *v1.EtcdLifecyclePlan, ids []string) plan.Plan {
	copied := *object
	copied.Annotations = maps.Clone(object.Annotations)
	delete(copied.Annotations, v1.ReplaceAnnotation)
	copied.Spec.Replacement.Members, copied.Spec.Recovery = ids, nil
	return plan.Parse(&copied)
}

// newlyListed returns the member IDs that only the new plan lists. The cluster has replaced the old plan's members already.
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

// start returns the cluster before the change, with as many hosts as a rehearsal has.
func (ch change) start() modelCluster {
	if ch.old == nil {
		c := ch.initialCluster()
		ch.useCA(c)
		return c
	}
	old := ch.oldPlan()
	nodes := max(old.Members, int(ch.next.Spec.Scaling.Members))
	c := runningCluster(ch.next.Name, old, nodes+1)
	if ch.managesEndpoints() {
		c.addAPIServers(nodes + min(1, len(ch.newlyListed())))
	} else if ch.next.Spec.StaticPods != nil && ch.editsCertificates() {
		c.addAPIServers(old.Members)
	}
	ch.useCA(c)
	c.play(old)
	c.Now = c.Now.Add(c.BalancersNeed(old))
	if old.Stopped = ch.stopped; old.Stopped {
		c.play(old)
	}
	return c
}

func (ch change) managesEndpoints() bool {
	return ch.next.Spec.StaticPods != nil && ch.next.Spec.StaticPods.APIServerEndpoints == v1.EndpointsAllMembers
}

// initialCluster returns what a new plan finds: a cluster to migrate from, a control plane, or nothing. An existing cluster is assumed
// to run exactly what the plan declares.
func (ch change) initialCluster() modelCluster {
	plan := withListed(ch.next, nil)
	switch {
	case len(plan.Join) > 0:
		return clusterToJoin(ch.next.Name, plan)
	case ch.next.Spec.StaticPods != nil:
		c := runningCluster(ch.next.Name, plan, plan.Members)
		c.BecomeKubeadm()
		c.Hosts[0].Actual.Manifest.CanFound = true
		c.Hosts[plan.Members-1].Actual.Manifest.InitialMembers = int32(plan.Members)
		c.React()
		return c
	default:
		return emptyCluster(ch.next.Name, plan.Members+1)
	}
}

// rejectionWhenNew returns a Stalled decision if the controller rejects the new plan, whatever cluster it finds.
func (ch change) rejectionWhenNew() cluster.Decision {
	c := emptyCluster(ch.next.Name, 0)
	c.CanJoin, c.CanCreate = true, ch.next.Spec.StaticPods == nil
	return c.Decide(ch.newPlan(c))
}
