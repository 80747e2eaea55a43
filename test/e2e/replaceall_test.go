//go:build e2e

package e2e

import (
	"errors"
	"slices"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/test/must"
)

// awaitReplaced waits until the plan is Ready on the fresh nodes, and nothing is left of the old nodes.
func (c *testCluster) awaitReplaced(old, fresh []*node) {
	c.t.Helper()
	c.awaitVoters(fresh...)
	expect(c.t, "healthy", c.awaitReady().Status.Healthy, "3/3")
	c.awaitGuards(fresh...)
	c.awaitForgotten(old...)
}

func (c *testCluster) awaitForgotten(nodes ...*node) {
	c.t.Helper()
	for _, n := range nodes {
		c.within(promptly, func() error { return c.isGone(namespace, n.name, &v1.EtcdMember{}) })
	}
}

// TestReplaceAllWithMachineAPI has the agents start the new members. Two of the old members are removed before their
// nodes are drained.
func TestReplaceAllWithMachineAPI(t *testing.T) {
	c := newCluster(t, 3, v36, allMembers)
	c.adoptWith(apiServerEndpoints(v1.EndpointsAllMembers))
	old := c.running()
	c.createWorkloads(old...)
	fresh := c.joinSpares("n4", "n5", "n6")
	machines := c.startDriver(machineAPI{})
	observer := c.observeGuards(machines)
	foreign := hooks{map[string]string{"backup": "another-operator"}, map[string]string{"audit": "another-operator"}}

	c.scenario("EveryMachineIsHooked", func(t *testing.T) {
		machines.add(hooks{PreDrain: map[string]string{hookName: "a-wrong-owner"}}, old...)
		machines.add(foreign, fresh...)
		machines.awaitHooks(etcdplanHooks, old...)
		machines.awaitHooks(foreign.plusEtcdplan(), fresh...)
		c.awaitWorkloads()
		c.awaitReady()
		c.awaitGuards(old...)
		must.Check(t, c.hasVoters(old...))
	})

	c.scenario("AllThreeAreDeleted", func(t *testing.T) {
		finish := c.watch(3)
		machines.delete(old...)
		expect(t, "members that outlived their node's drain", len(machines.awaitGone(old...)), 1)
		c.awaitReplaced(old, fresh)
		finish()
		observer.expectDeleted(2)
		c.expectEndpoints(fresh...)
		// All additions come first, so that each API server restarts only once.
		c.expectStepsAmongOthers("Promote Promote Promote RestartAPIServer RestartAPIServer RestartAPIServer")
	})

	c.scenario("ReleasedLiftsOnlyOurHooks", func(*testing.T) {
		c.release()
		machines.awaitHooks(foreign, fresh...)
		c.awaitGuards()
	})
}

// TestReplaceAllWithClusterAPI has kubeadm start the new members. Each kubelet depends on its node's own member, so the
// member must stay until the drain ends.
func TestReplaceAllWithClusterAPI(t *testing.T) {
	c := newCluster(t, 3, v36, loopback)
	c.adoptWith()
	old := c.running()
	c.createWorkloads(old...)
	machines := c.startDriver(clusterAPI{})

	c.scenario("FiveToThreeWaits", func(*testing.T) {
		c.join("n4")
		c.awaitWaiting(v1.ReasonUnplannedMember)
		c.join("n5")
		c.edit(members(5))
		c.awaitReady()
		kept := c.sameMembers()
		c.edit(members(3))
		c.awaitWaiting(v1.ReasonEndpointsInUse, string(v1.EndpointsAllMembers), "kubeadm reset")
		c.throughout(aWhile, kept)
	})

	c.join("n6")
	fresh := c.running(old...)
	machines.add(hooks{}, c.nodes...)
	machines.awaitHooks(etcdplanHooks, c.nodes...)
	c.awaitGuards(c.nodes...)
	finish, plan := c.watch(3), c.plan().Spec

	c.scenario("DeletingThePlanPowersNothingOff", func(*testing.T) {
		kept, guards := c.sameMembers(), c.sameGuards()
		// Otherwise the first drain would race the plan's deletion.
		c.edit(suspended(true))
		c.awaitObserved()
		machines.delete(old...)
		c.kubectl("", "-n", namespace, "delete", "etcdlifecycleplan", planName)
		// This spans more than one of the controller's polls for Machines.
		c.throughout(5*aWhile, func() error {
			return errors.Join(machines.holds(old...), machines.hasHooks(etcdplanHooks, fresh...), guards(), kept())
		})
	})

	c.scenario("ApplyingItAgainFinishes", func(t *testing.T) {
		c.apply(plan)
		expect(t, "members that outlived their node's drain", names(machines.awaitGone(old...)), names(old))
		c.awaitReplaced(old, fresh)
		finish()
	})

	c.scenario("ExternalLiftsTheHooks", func(*testing.T) {
		c.edit(membership(v1.MembershipExternal))
		machines.awaitHooks(hooks{}, fresh...)
		c.awaitReady()
	})
}

// TestReplaceAllInMidRollout deletes the Machines while restarts make members look unhealthy.
func TestReplaceAllInMidRollout(t *testing.T) {
	const value = "in-mid-rollout"
	c := newCluster(t, 3, v36, allMembers)
	c.adoptWith(apiServerEndpoints(v1.EndpointsAllMembers))
	old := c.running()
	c.createWorkloads(old...)
	fresh := c.joinSpares("n4", "n5", "n6")
	machines := c.startDriver(clusterAPI{})
	machines.add(hooks{}, c.nodes...)
	machines.awaitHooks(etcdplanHooks, c.nodes...)
	c.awaitWorkloads()
	c.awaitReady()
	restarted := func() int {
		return len(slices.DeleteFunc(slices.Clone(old), func(n *node) bool { return n.hasFlag(freeTextFlag, value) != nil || !n.probe().HasQuorum }))
	}
	// A rolling restart of three members leaves two.
	finishRollout := c.watch(2)

	c.scenario("NobodyGoesBeforeTheRevisionIsStable", func(t *testing.T) {
		c.edit(flag(freeTextFlag, value), func(s *spec) { s.Rollout.Soak = &metav1.Duration{Duration: 15 * time.Second} })
		c.eventually(func() error { return same("a member has restarted", restarted() > 0, true) })
		machines.delete(old...)
		if restarted() == len(old) {
			t.Fatal("the rollout was over before the Machines were deleted")
		}
		// Three members must join before any member is removed, so this loop cannot miss the end of the rollout.
		c.eventually(func() error {
			listed := c.awaitMemberList()
			for _, n := range old {
				must.Check(t, same(n.name+" has a member", listed.has(n), true))
			}
			must.Check(t, machines.holds(old...))
			return same("members that have restarted", restarted(), len(old))
		})
	})

	c.scenario("ThenAllAreReplaced", func(t *testing.T) {
		finish := c.watch(3)
		finishRollout()
		expect(t, "members that outlived their node's drain", len(machines.awaitGone(old...)), 1)
		c.awaitReplaced(old, fresh)
		finish()
		c.expectAllWith(freeTextFlag, value)
		c.expectEndpoints(fresh...)
	})

	c.scenario("WithNoSpareOnlyADeadMemberGoes", func(*testing.T) {
		leaving, kept := fresh[2], c.sameMembers()
		machines.delete(leaving)
		c.awaitWaiting(v1.ReasonWaitingForHosts)
		c.throughout(aWhile, func() error { return errors.Join(kept(), machines.holds(leaving)) })
		leaving.cutPower()
		c.awaitVoters(fresh[:2]...)
		machines.awaitHooks(hooks{}, leaving)
	})
}
