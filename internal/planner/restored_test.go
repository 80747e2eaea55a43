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

// The snapshot brings back reports of the former cluster, which outnumber the first fresh one.
func TestARestoredControlPlaneIsAdoptedFromItsFirstReport(t *testing.T) {
	plan := plan.Parse(&v1.EtcdLifecyclePlan{Spec: v1.EtcdLifecyclePlanSpec{
		StaticPods: &v1.StaticPods{}, Scaling: v1.Scaling{Members: 3}, Upgrade: v1.Upgrade{Version: "3.6.17"},
	}})
	c := model.Healthy(plan, 3)
	c.BecomeKubeadm()
	c.Run(plan, func(cluster.Decision) bool { return true })

	seen := c.Observe()
	for url, answer := range seen.Statuses {
		answer.ClusterID, answer.MemberID, answer.Leader, answer.Members = "new", "f"+answer.MemberID, "f"+answer.Leader, slices.Clone(answer.Members)
		for i := range answer.Members {
			answer.Members[i].ID = "f" + answer.Members[i].ID
		}
		seen.Statuses[url] = answer
	}

	var decision cluster.Decision
	for i := range seen.Hosts {
		report := &seen.Hosts[i].Status
		report.ClusterID, report.MemberID, report.Sequence = "new", "f"+report.MemberID, 1_000_000_900
		for range 4 {
			decision = planner.Next(plan, seen, c.Now)
			if seen.Journal = decision.Journal; decision.Claimed && decision.Journal.Step.Action != v1.ActionAdopt {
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
