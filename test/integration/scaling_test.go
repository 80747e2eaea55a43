package integration

import (
	"strings"
	"testing"
	"time"

	"github.com/fluxcd/pkg/runtime/conditions"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cli/rehearsal"
)

func TestScalingRestartsNobodyAndSparesTheLeader(t *testing.T) {
	c := newEnv(t).begin("main", planned(3, v35))
	c.awaitReady()
	c.expectSteps("CreateCluster AddLearner Promote AddLearner Promote")

	c.edit(toMembers(5))
	c.awaitReady()
	c.expectSteps("AddLearner Promote AddLearner Promote")

	// The last member is the one that a scale-down would pick.
	c.makeLeader("main-5")
	before := c.ids()
	c.edit(toMembers(3))
	c.awaitReady()
	taken := c.steps()
	expect(t, "steps", len(taken), 2)

	after := c.ids()
	for _, removal := range taken.only(v1.ActionRemoveMember) {
		if _, runs := after[removal.Member]; runs || removal.Member == "main-5" {
			t.Errorf("%s was removed, but it leads or still runs", removal.Member)
		}
		expectText(t, strings.Join(c.backups(removal.Member), " "), "data.removed-"+before[removal.Member])
	}
	for name, id := range after {
		expect(t, name+"'s ID", id, before[name])
		expect(t, name+"'s starts", len(c.starts(name)), 1)
	}
}

func TestHAWaitsOnTwoHosts(t *testing.T) {
	c := newEnv(t, withHosts(2)).begin("main", planned(3, v35))
	c.awaitReason(v1.ReasonWaitingForHosts, "the strategy HA needs 3 selected nodes, and has 2")
	expect(t, "phase", c.reconcileNow().Status.Phase, v1.PhasePending)
	expect(t, "members", len(c.members()), 0)

	c.Runtime.AddHost()
	c.awaitReady()
}

func TestDelayedHABootstrapsOnTwoHostsThenWaitsForAThird(t *testing.T) {
	c := newEnv(t, withHosts(2)).begin("main", planned(3, v35, func(s *spec) { s.Scaling.Strategy = v1.StrategyDelayedHA }))
	c.awaitReason(v1.ReasonWaitingForHosts, "has bootstrapped the cluster on 2 nodes", "until you add a third node")
	c.expectSteps("CreateCluster AddLearner Promote")
	expect(t, "Bootstrapped", conditions.IsTrue(c.reconcileNow(), v1.BootstrappedCondition), true)

	c.edit(flag("log-level", "warn"))
	c.awaitReason(v1.ReasonWaitingForHosts, "has bootstrapped the cluster on 2 nodes", "until you add a third node")
	c.reconcileNow()
	c.expectSteps("")

	c.Runtime.AddHost()
	c.awaitReady()
	c.expectSteps("AddLearner Promote Restart Restart Restart")
}

func TestUnsafeRunsOneOrTwoMembers(t *testing.T) {
	c := newEnv(t, withHosts(2)).running(planned(1, v35))
	c.edit(toVersion(v36))
	c.awaitReady()
	restart := c.expectSteps("Snapshot Restart")[1]
	expect(t, "the restart", restart, v1.Step{Action: v1.ActionRestart, Member: "main-1", Version: v36, Voters: 1, Tolerates: -1, Irreversible: true, Description: "upgrade from " + v35})

	c.edit(toMembers(2), flag("log-level", "warn"))
	c.awaitReady()
	c.expectSteps("AddLearner Promote Restart Restart")

	c.edit(toMembers(1))
	c.awaitReady()
	c.expectSteps("RemoveMember")
}

func TestLearnerThatCannotJoinIsRemovedAndAnotherHostTried(t *testing.T) {
	c := newEnv(t, withHosts(5)).running(planned(3, v35))
	c.crashOn(v35, "main-4")
	c.edit(toMembers(4), func(s *spec) { s.Scaling.JoinTimeout = &metav1.Duration{Duration: 12 * time.Second} })
	c.awaitReason(v1.ReasonJoinFailed, "main-4", "told to crash")
	c.awaitReady()

	taken := c.expectSteps("AddLearner RemoveMember AddLearner Promote")
	expect(t, "the promoted member", taken.only(v1.ActionPromote)[0].Member, "main-5")
}

func TestScaleAndUpgradeOnIPv6Only(t *testing.T) {
	c := newEnv(t, func(o *rehearsal.SandboxOptions) { o.Address = "::1" }).running(planned(3, v35))
	c.edit(toMembers(4), toVersion(v36))
	c.awaitReady()
	for _, m := range c.members() {
		expectText(t, c.lastStart(m.Name), "--listen-peer-urls=https://[::1]:", "--listen-client-urls=https://[::1]:")
	}
}
