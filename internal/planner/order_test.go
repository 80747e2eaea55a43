package planner_test

import (
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/model"
	"github.com/etcdplan/etcdplan/internal/plan"
	"github.com/etcdplan/etcdplan/internal/planner"
	"github.com/etcdplan/etcdplan/test/must"
)

// goingBack returns a plan with an order that can act on the healthy cluster.
func goingBack(c *model.Cluster, attempt int32, managers ...metav1.ManagedFieldsEntry) plan.Plan {
	return plan.Parse(&v1.EtcdLifecyclePlan{ObjectMeta: metav1.ObjectMeta{ManagedFields: managers}, Spec: v1.EtcdLifecyclePlanSpec{
		StaticPods: &v1.StaticPods{}, Scaling: v1.Scaling{Members: 3}, Upgrade: v1.Upgrade{Version: "3.6.17"},
		Snapshots: v1.Snapshots{URL: "s3://backups/etcd"},
		Recovery:  &v1.RecoveryOrder{ClusterID: c.ID, From: v1.FromBackup, Revision: c.Revision, Attempt: attempt},
	}})
}

func backedUpControlPlane() *model.Cluster {
	c := kubeadmOn("3.6.17")
	p := goingBack(c, 0)
	p.Order = nil
	c.BackUp(p)
	play(c, p, func(cluster.Decision) {})
	return c
}

// expectOrder plays the plan, whose order must be refused with these words. With no words, it must act.
func expectOrder(t *testing.T, c *model.Cluster, p plan.Plan, refusal string) {
	t.Helper()
	acted := false
	last := play(c, p, func(d cluster.Decision) {
		acted = acted || (d.Claimed && d.Journal.Step.Action == v1.ActionRecover)
	})
	if acted != (refusal == "") || !strings.Contains(last.Message, refusal) {
		t.Errorf("whether the order acted is %t, and the plan says %q; want the refusal %q", acted, last.Message, refusal)
	}
}

func TestAnOrderThatTheControllerSeesLateIsRefused(t *testing.T) {
	const block, attempt, other = `{"f:recovery":{}}`, `{"f:recovery":{"f:attempt":{}}}`, `{"f:suspend":{}}`
	type ages = map[string]time.Duration
	for name, test := range map[string]struct {
		written ages
		refusal string
	}{
		"no managedFields":            {},
		"in time":                     {ages{block: 14 * time.Minute}, ""},
		"late":                        {ages{block: 16 * time.Minute}, "did not see it within 15m0s"},
		"late, beside another's edit": {ages{block: 48 * time.Hour, other: 0}, "repeat it with attempt: 1"},
		"repeated by another manager": {ages{block: 48 * time.Hour, attempt: 0}, ""},
	} {
		t.Run(name, func(t *testing.T) {
			c := backedUpControlPlane()
			var managers []metav1.ManagedFieldsEntry
			for fields, age := range test.written {
				entry := metav1.ManagedFieldsEntry{Time: new(metav1.NewTime(c.Now.Add(-age))), FieldsV1: &metav1.FieldsV1{}}
				must.Check(t, entry.FieldsV1.UnmarshalJSON([]byte(`{"f:spec":`+fields+`}`)))
				managers = append(managers, entry)
			}
			expectOrder(t, c, goingBack(c, 0, managers...), test.refusal)
		})
	}
}

func TestAnOrderAgesWhileTheClusterCannotBeObserved(t *testing.T) {
	for blindFor, refusal := range map[time.Duration]string{time.Minute: "", 48 * time.Hour: "could not begin within 15m0s"} {
		c := backedUpControlPlane()
		p, observed := goingBack(c, 0), c.Observe()
		observed.ObserveError = &cluster.Event{Reason: v1.ReasonProgressing, Message: "no certificate"}
		c.Journal = planner.Next(p, observed, c.Now).Journal
		c.Now = c.Now.Add(blindFor)
		expectOrder(t, c, p, refusal)
	}
}

func TestARefusedOrderStaysRefusedWhenARevertBringsItBack(t *testing.T) {
	for name, meanwhile := range map[string]func(c *model.Cluster, before v1.EtcdJournalSpec){
		"the journal stays":       func(*model.Cluster, v1.EtcdJournalSpec) {},
		"the journal is restored": func(c *model.Cluster, before v1.EtcdJournalSpec) { c.Journal = before },
	} {
		t.Run(name, func(t *testing.T) {
			c := backedUpControlPlane()
			before := *c.Journal.DeepCopy()
			for attempt := range int32(3) {
				suspended := goingBack(c, attempt)
				suspended.Suspend = true
				expectOrder(t, c, suspended, "is refused")
			}
			meanwhile(c, before)

			expectOrder(t, c, goingBack(c, 1), "the same block was in the plan before")
			expectOrder(t, c, goingBack(c, 0), "the same block was in the plan before")
			expectOrder(t, c, goingBack(c, 3), "")
		})
	}
}
