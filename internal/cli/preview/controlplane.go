package preview

import (
	"slices"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/plan"
)

// maxJoins is enough to replace every member of the largest cluster.
const maxJoins = 18

// controlPlane is a run on kubeadm nodes, which have API servers, and which are added with kubeadm join.
type controlPlane struct {
	run
	joins, nodes int
	strict       bool
}

// noteControlPlane runs the change again without a spare node, and adds notes on what the listed steps do not show.
func (p *Plan) noteControlPlane(ch change, listed run) {
	var cp controlPlane
	if ch.old == nil {
		cp = controlPlane{run: listed, nodes: int(ch.next.Spec.Scaling.Members)}
		p.noteAdoption(ch.next)
	} else {
		cp = transition(ch, ch.oldPlan())
	}

	external := ch.next.Spec.StaticPods.Membership == v1.MembershipExternal
	switch {
	case cp.joins > 0 && external:
		p.note("spec.staticPods.membership is External, so on a control plane this waits until your own tool has added %s.", Several(cp.joins, "member"))
	case cp.joins > 0:
		p.note("Unless the control plane has nodes without a member, this waits for %s from `kubeadm join --control-plane`. "+
			"A member that kubeadm adds is adopted, in place of AddLearner and Promote.", Several(cp.joins, "more node"))
	}
	if slices.ContainsFunc(cp.Last.Warnings, func(w cluster.Event) bool { return w.Reason == v1.ReasonNotReplaced }) {
		p.note("spec.staticPods.membership is External, so etcdplan replaces no listed member; replace it with the tool that manages the members.")
	}
	if !cp.Last.Ready() && cp.Last.Message != p.Message && cp.Last.Reason != v1.ReasonRecovered {
		p.note("On a control plane this waits with %s: %s.", cp.Last.Reason, cp.Last.Message)
		if ch.old != nil {
			// The remaining steps follow once a person has changed the membership.
			resized := ch.oldPlan()
			resized.Members, resized.Strategy = int(ch.next.Spec.Scaling.Members), ch.next.Spec.Scaling.Strategy
			cp = transition(change{old: ch.next, next: ch.next}, resized) // with no ID newly listed
		}
	}
	if ch.old != nil && slices.ContainsFunc(cp.Steps, func(step *v1.Claim) bool { return step.Secures }) {
		p.note("On a control plane the newest member restarts once after it has joined, so that it cannot return under its old ID from an empty data directory.")
	}
	cp.strict = ch.next.Spec.Rollout.Drain == v1.DrainStrict
	p.noteAPIServers(cp)
}

func (p *Plan) noteAdoption(object *v1.EtcdLifecyclePlan) {
	if object.Spec.Bootstrap.Join != nil {
		return
	}
	p.note("What the control plane runs cannot be known offline. The plan expects %s on %s, and whatever differs is rolled out.",
		Several(int(object.Spec.Scaling.Members), "member"), plan.Parse(object).Version)
	if object.Spec.Scaling.Members >= plan.SecuredFrom {
		p.note("Before the plan is Ready, each member that could start from an empty data directory restarts once, with no outage. " +
			"Those are the members of the first node and the newest node, or after a `kubeadm upgrade`, every member.")
	}
}

func (p *Plan) noteAPIServers(cp controlPlane) {
	if n := cp.count(v1.ActionDrain); n > 0 {
		p.note("On a control plane a node is drained before its member stops: %s in all.", Several(n, "drain"))
		if cp.strict {
			p.note("A Strict drain also deletes pods that have no controller, and emptyDir data.")
		}
	}
	switch n := cp.count(v1.ActionRestartAPIServer); {
	case slices.ContainsFunc(cp.Steps, func(step *v1.Claim) bool { return step.TrustedCAs != nil }):
		if cp.nodes == 1 {
			p.note("On a control plane the only API server restarts to read etcd's CAs, so the Kubernetes API is down meanwhile.")
		} else {
			p.note("On a control plane the API servers restart one at a time, to read etcd's CAs: %s in all.", Several(n, "restart"))
		}
	case n > 0 && cp.nodes == 1:
		p.note("On a control plane the only API server restarts with other endpoints, so the Kubernetes API is down meanwhile.")
	case n > 0 && cp.joins > 1:
		p.note("On a control plane the API servers restart one at a time, to change their endpoints: up to %d restarts, and fewer if the nodes join together.", n)
	case n > 0:
		p.note("On a control plane the API servers restart one at a time, to change their endpoints: %s in all.", Several(n, "restart"))
	}
	if cp.Balanced > 0 {
		p.note("On a control plane each API server that restarts gets time to return to its load balancer, which adds %s.", formatDuration(cp.Balanced))
	}
	if slices.ContainsFunc(cp.Steps, func(step *v1.Claim) bool { return step.Action == v1.ActionRestart && step.Tolerates < 0 }) {
		p.note("On a control plane the Kubernetes API is down while a member restarts.")
	}
}

// transition runs a change on a control plane without a spare node. A node joins whenever the plan waits for a node.
func transition(ch change, old plan.Plan) controlPlane {
	c := runningCluster(ch.next.Name, old, old.Members)
	c.BecomeKubeadm()
	ch.useCA(c)
	c.play(old)
	c.Now = c.Now.Add(c.BalancersNeed(old))

	var cp controlPlane
	for plan := ch.newPlan(c); ; cp.joins++ {
		r := c.play(plan)
		cp.Steps, cp.Balanced, cp.Last = append(cp.Steps, r.Steps...), cp.Balanced+r.Balanced, r.Last
		if cp.nodes = len(c.Hosts); r.Last.Reason != v1.ReasonWaitingForHosts || cp.joins == maxJoins {
			return cp
		}
		c.JoinWithEtcd(c.addHost())
		c.React()
	}
}
