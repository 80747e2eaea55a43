package planner_test

import (
	"testing"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/model"
	"github.com/etcdplan/etcdplan/internal/plan"
	"github.com/etcdplan/etcdplan/internal/planner"
)

// withEmptiedInitialMember returns a cluster whose initial member has restarted on an empty directory. Only that member
// claims a quorum, and it lacks m2 and the cluster's data.
func withEmptiedInitialMember() (plan.Plan, *model.Cluster) {
	plan := plan.Parse(&v1.EtcdLifecyclePlan{Spec: v1.EtcdLifecyclePlanSpec{
		StaticPods: &v1.StaticPods{}, Scaling: v1.Scaling{Members: 3}, Upgrade: v1.Upgrade{Version: "3.6.17"},
	}})
	c := model.Healthy(plan, 4)
	c.Hosts[0].Rebootstrapped, c.Hosts[2].Killed = true, true
	c.React()
	return plan, c
}

func expectMembersKept(t *testing.T, decision cluster.Decision) {
	t.Helper()
	if decision.Claimed {
		t.Errorf("it would %s", decision.Journal.Step.Summary)
	}
	if len(decision.Journal.Members) < 2 || decision.Journal.Members[len(decision.Journal.Members)-1].ID != "a3" || decision.Endpoints != nil {
		t.Errorf("got %s, with the members %v and the endpoints %v", decision.Reason, decision.Journal.Members, decision.Endpoints)
	}
}

func TestAMemberThatJoinsAnEmptiedInitialMemberIsIgnored(t *testing.T) {
	for name, step := range map[string]*v1.Claim{
		"at rest":                       nil,
		"while its host is being added": {Step: v1.Step{Action: v1.ActionAddLearner}, Host: "m4"},
	} {
		t.Run(name, func(t *testing.T) {
			plan, c := withEmptiedInitialMember()
			initial, joiner := c.Hosts[0], c.Hosts[3]
			c.Journal.Step = step

			observed := c.Observe()
			status := observed.Statuses[initial.ClientURL]
			status.Members = append(status.Members, v1.Peer{ID: "b1", Name: joiner.Name, PeerURL: joiner.PeerURL, ClientURL: joiner.ClientURL})
			observed.Statuses[initial.ClientURL] = status
			status.MemberID = "b1"
			observed.Statuses[joiner.ClientURL] = status

			decision := planner.Next(plan, observed, c.Now)
			expectMembersKept(t, decision)
			if decision.Reason != v1.ReasonForeignCluster || len(decision.Journal.Members) != 3 {
				t.Errorf("got %s, with the members %v", decision.Reason, decision.Journal.Members)
			}
		})
	}
}

func TestAnEmptiedInitialMemberIsNotTakenForANewMember(t *testing.T) {
	plan, c := withEmptiedInitialMember()
	c.Hosts[1].Killed = true
	c.React()
	c.Journal.Members = c.Journal.Members[1:]
	c.Journal.Step = &v1.Claim{Step: v1.Step{Action: v1.ActionAddLearner}, Host: "m1"}

	expectMembersKept(t, planner.Next(plan, c.Observe(), c.Now))
}
