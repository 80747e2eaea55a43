package planner_test

import (
	"slices"
	"strings"
	"testing"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/etcd/etcdflags"
	"github.com/etcdplan/etcdplan/internal/model"
	"github.com/etcdplan/etcdplan/internal/plan"
)

const peerName = "store-server"

func planInPods(changes ...func(*v1.EtcdLifecyclePlanSpec)) plan.Plan {
	spec := v1.EtcdLifecyclePlanSpec{Pods: &v1.Pods{}, Scaling: v1.Scaling{Members: 3}, Upgrade: v1.Upgrade{Version: "3.6.17"}}
	for _, change := range changes {
		change(&spec)
	}
	return plan.Parse(&v1.EtcdLifecyclePlan{Spec: spec})
}

// expectPeerSteps runs the plan, and compares its steps with want. A + marks each step that restricts a member's peers.
func expectPeerSteps(t *testing.T, c *model.Cluster, plan plan.Plan, want, reason string) {
	t.Helper()
	var steps []string
	last := c.Run(plan, func(d cluster.Decision) bool {
		if step := d.Journal.Step; d.Claimed && step.Action != v1.ActionMoveLeader {
			steps = append(steps, string(step.Action))
			if step.Config != nil && step.Config.Flags[etcdflags.PeerName] == peerName {
				steps[len(steps)-1] += "+"
			}
		}
		return true
	})
	if got := strings.Join(steps, " "); got != want || last.Reason != reason {
		t.Fatalf("got %q and %s (%s), want %q and %s", got, last.Reason, last.Message, want, reason)
	}
}

func TestANewClusterRestrictsItsPeersFromTheStart(t *testing.T) {
	c := model.Empty(4)
	c.PeerName = peerName
	expectPeerSteps(t, c, planInPods(), "CreateCluster+ AddLearner+ Promote AddLearner+ Promote", v1.ReasonReconciled)
}

func TestARunningClusterRestrictsItsPeersByOneGatedRestart(t *testing.T) {
	c := model.Healthy(planInPods(), 4)
	c.PeerName = peerName
	expectPeerSteps(t, c, planInPods(func(s *v1.EtcdLifecyclePlanSpec) { s.Suspend = true }), "", v1.ReasonSuspended)
	expectPeerSteps(t, c, planInPods(), "Restart+ Restart+ Restart+", v1.ReasonReconciled)

	c.Journal = v1.EtcdJournalSpec{}
	joining := func(s *v1.EtcdLifecyclePlanSpec) {
		s.Bootstrap.Join = &v1.Join{Endpoints: []string{"https://gone:2379"}}
	}
	expectPeerSteps(t, c, planInPods(joining), "Adopt", v1.ReasonReconciled)
}

func TestPeersAreNotRestrictedWhileAMemberIsDown(t *testing.T) {
	c := model.Healthy(planInPods(), 4)
	c.PeerName, c.Hosts[2].Hung = peerName, true
	expectPeerSteps(t, c, planInPods(), "", v1.ReasonQuorumAtRisk)
}

func TestPeersAreRestrictedOnlyAfterAMigration(t *testing.T) {
	c := model.Running(planInPods(func(s *v1.EtcdLifecyclePlanSpec) { s.Scaling.Members = 1 }), 5)
	c.PeerName, c.Hosts[0].Outside = peerName, true
	plan := planInPods(func(s *v1.EtcdLifecyclePlanSpec) {
		s.Bootstrap.Join = &v1.Join{Endpoints: []string{c.Hosts[0].ClientURL}}
	})
	expectPeerSteps(t, c, plan, "Adopt AddLearner Promote AddLearner Promote AddLearner Promote RemoveMember Restart+ Restart+ Restart+", v1.ReasonReconciled)
}

func TestRestrictingPeersDoesNotRetryAFailedRollout(t *testing.T) {
	c, upgrade := model.Healthy(planInPods(), 4), planInPods(func(s *v1.EtcdLifecyclePlanSpec) { s.Upgrade.Version = "3.6.18" })
	c.Crashes = func(_ string, config v1.MemberConfig) bool { return config.Version == "3.6.18" }
	for range 3 {
		c.Run(upgrade, func(cluster.Decision) bool { return true })
		c.Now = c.Now.Add(2 * upgrade.MemberTimeout)
	}
	c.PeerName = peerName
	expectPeerSteps(t, c, upgrade, "", v1.ReasonRolledBack)
}

func TestMembersKeepThePeerNameThatAStoredPlanSets(t *testing.T) {
	c := model.Running(planInPods(), 4)
	for _, host := range c.Hosts[:3] {
		host.Actual.Config = new(plan.NewConfig("3.6.17", "", map[string]string{etcdflags.PeerName: peerName}))
	}
	c.PeerName = peerName
	stored := planInPods(func(s *v1.EtcdLifecyclePlanSpec) {
		s.Flags = map[string]apiextensionsv1.JSON{etcdflags.PeerName: {Raw: []byte(`"` + peerName + `"`)}}
	})
	expectPeerSteps(t, c, stored, "Adopt", v1.ReasonInvalidFlags)

	c.Hosts[2].Leaving = true
	c.Run(stored, func(cluster.Decision) bool { return true })
	if slices.ContainsFunc(c.Hosts, func(h *model.Host) bool {
		return h.Actual.Config != nil && h.Actual.Config.Flags[etcdflags.PeerName] != peerName
	}) {
		t.Error("a member has lost the flag")
	}
	c.Hosts[2].Leaving = false
	expectPeerSteps(t, c, planInPods(), "", v1.ReasonReconciled)
}
