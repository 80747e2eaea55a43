package planner_test

import (
	"slices"
	"testing"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/model"
	"github.com/etcdplan/etcdplan/internal/plan"
	"github.com/etcdplan/etcdplan/internal/planner"
)

// The snapshot brings back reports of the former cluster, which outnumber the first report of the restored cluster.
func TestARestoredControlPlaneIsAdoptedFromItsFirstReport(t *testing.T) {
	plan := plan.Parse(&v1.EtcdLifecyclePlan{Spec: v1.EtcdLifecyclePlanSpec{
		StaticPods: &v1.StaticPods{}, Scaling: v1.Scaling{Members: 3}, Upgrade: v1.Upgrade{Version: "3.6.17"},
	}})
	c := model.Healthy(plan, 3)
	c.BecomeKubeadm()
	c.Run(plan, func(cluster.Decision) bool { return true })

	observed := c.Observe()
	for url, status := range observed.Statuses {
		status.ClusterID, status.MemberID, status.Leader, status.Members = "new", "f"+status.MemberID, "f"+status.Leader, slices.Clone(status.Members)
		for i := range status.Members {
			status.Members[i].ID = "f" + status.Members[i].ID
		}
		observed.Statuses[url] = status
	}

	var decision cluster.Decision
	for i := range observed.Hosts {
		report := &observed.Hosts[i].Status
		report.ClusterID, report.MemberID, report.Sequence = "new", "f"+report.MemberID, 1_000_000_900
		for range 4 {
			decision = planner.Next(plan, observed, c.Now)
			if observed.Journal = decision.Journal; decision.Claimed && decision.Journal.Step.Action != v1.ActionAdopt {
				t.Errorf("after %d reports, it would %s", i+1, decision.Journal.Step.Summary)
			}
		}
		if decision.Journal.ClusterID != "new" {
			t.Errorf("after %d reports, the cluster is %q: %s", i+1, decision.Journal.ClusterID, decision.Message)
		}
	}
	if !decision.Ready() {
		t.Errorf("got %s: %s", decision.Reason, decision.Message)
	}
}
