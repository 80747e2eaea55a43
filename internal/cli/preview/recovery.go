package preview

import (
	"fmt"
	"slices"
	"time"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/plan"
)

// orderIn returns a plan's spec.recovery, or nil. The plan may be nil.
func orderIn(object *v1.EtcdLifecyclePlan) *plan.Order {
	if object == nil {
		return nil
	}
	return plan.Parse(object).Order
}

// givesOrder reports whether the controller would see the new plan's spec.recovery for the first time. An order that
// the controller has seen before has been carried out, refused or ignored, and never acts later.
func (p pair) givesOrder() bool {
	seen := p.past.effective
	if p.old != nil && p.old.withheld(false) == "" {
		seen = p.old.Object
	}
	order, earlier := orderIn(p.next.Object), orderIn(seen)
	return order != nil && (earlier == nil || earlier.Digest != order.Digest)
}

// stageOrder gives the model a backup, and the lost quorum that the order expects. It returns the order as it reads for the model.
func (c modelCluster) stageOrder(p plan.Plan, given *plan.Order) *plan.Order {
	order := *given
	order.ClusterID, order.GivenAt = c.ID, c.Now
	c.BackUp(p)
	if order.GoesBack() {
		order.Time, order.Revision = c.Now, 0
		return &order
	}
	for _, member := range c.Members[1:] {
		c.HostOf(&member).Actual.Data = v1.DataLost
	}
	if first := c.HostOf(&c.Members[0]); len(c.Members) == 1 {
		first.Killed, order.Stopped = true, []string{first.Name}
	}
	c.React()
	return &order
}

// refusesOrder reports whether the change gives an order that no control plane can carry out, and records that.
func (p *Plan) refusesOrder(ch change) bool {
	if !ch.givesOrder || ch.next.Spec.StaticPods == nil || orderIn(ch.next).GoesBack() {
		return false
	}
	p.Verdict, p.Reason = Refused, v1.ReasonRecoveryRefused
	p.Message = "spec.recovery: this order is only for a cluster with no quorum, and a control plane with no quorum has no API server to read it from; " +
		"run `etcdplan recover` on one node. To go back in time, set from: Backup, and time or revision"
	return true
}

// noteOrder says what a change of spec.recovery means. r is the run that carries a new order out.
func (p *Plan) noteOrder(ch change, r run) {
	order := orderIn(ch.next)
	switch {
	case order == nil && orderIn(ch.old) != nil:
		p.note("Removing spec.recovery changes nothing once its order has been carried out or refused. A recovery that has not yet started its new cluster is withdrawn.")
	case order != nil && ch.old == nil:
		p.note("spec.recovery is ignored if it is in the plan before the cluster is created. If etcdplan adopts the cluster that it names, the order is refused.")
	case r.count(v1.ActionRecover) > 0:
		p.GivesUpWrites = true
		p.Notes = slices.Insert(p.Notes, 0, describeOrder(order, ch.next), orderConditions(order))
		if ch.next.Spec.StaticPods != nil {
			p.note("On a control plane every Kubernetes object goes back to that point, and the API is down meanwhile. " +
				"A member's own node starts the new cluster, and the agents set the old data aside, in place of StopMember.")
		}
	}
}

func describeOrder(order *plan.Order, object *v1.EtcdLifecyclePlan) string {
	source := "the bucket"
	if object.Spec.Snapshots.URL == "" {
		source = "a snapshot on a member's disk"
	}
	lost := "every write after the newest point in the backups"
	switch {
	case order.From == v1.FromSurvivor:
		source, lost = "the most complete log that remains", "every write that only the lost members have"
	case order.Revision != 0:
		lost = fmt.Sprintf("every write after revision %d", order.Revision)
	case order.GoesBack():
		lost = "every write after " + order.Time.Format(time.RFC3339)
	}
	return fmt.Sprintf("This replaces the cluster %s with a new cluster, from %s. It gives up %s. The old data is set aside, and is not deleted.", order.ClusterID, source, lost)
}

func orderConditions(order *plan.Order) string {
	const anotherID = "The order is ignored unless status.clusterID is that ID. It waits for no maintenance window, and "
	if order.GoesBack() {
		return anotherID + "acts even on a healthy cluster. It is refused if the backups lack that point."
	}
	return anotherID + "is refused if the cluster has a quorum. The steps assume that the quorum is lost."
}
