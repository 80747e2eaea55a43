package planner_test

import (
	"testing"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/model"
	"github.com/etcdplan/etcdplan/internal/planner"
)

// With the real cluster short of a quorum, the joiner's member list would be the only one, and lacks the member with the data.
func TestWhoeverJoinsAnEmptiedFounderSpeaksForNobody(t *testing.T) {
	plan := planner.NewPlan(&v1.EtcdLifecyclePlan{Spec: v1.EtcdLifecyclePlanSpec{
		StaticPods: &v1.StaticPods{}, Scaling: v1.Scaling{Members: 3}, Upgrade: v1.Upgrade{Version: "3.6.17"},
	}})
	c := model.Healthy(plan, 4)
	founder, joiner := c.Hosts[0], c.Hosts[3]
	founder.Refounded, c.Hosts[2].Killed = true, true
	c.React()

	seen := c.Observe()
	answer := seen.Answers[founder.ClientURL]
	answer.Members = append(answer.Members, v1.Peer{ID: "b1", Name: joiner.Name, PeerURL: joiner.PeerURL, ClientURL: joiner.ClientURL})
	seen.Answers[founder.ClientURL] = answer
	answer.MemberID = "b1"
	seen.Answers[joiner.ClientURL] = answer

	decision := planner.Next(plan, seen, c.Now)
	if decision.Claimed {
		t.Errorf("it would %s", decision.Journal.Step.Summary)
	}
	if decision.Reason != v1.ReasonForeignCluster || len(decision.Journal.Members) != 3 || decision.Endpoints != nil {
		t.Errorf("got %s, with the members %v and the endpoints %v", decision.Reason, decision.Journal.Members, decision.Endpoints)
	}
}
