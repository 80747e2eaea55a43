//go:build e2e

package e2e

import (
	"errors"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/test/must"
)

// TestPlainKubeadmReplacement has no Machines, and API servers that use only their own member.
func TestPlainKubeadmReplacement(t *testing.T) {
	// kubeadm sets this label together with the control-plane role, so the plan selects a new node at once. Removing
	// the role would also remove the node's agent, but removing this label does not.
	const selected = corev1.LabelNodeExcludeBalancers
	c := newCluster(t, 3, v36, loopback)
	_, newest := c.joiners()
	c.adoptWith(selecting(map[string]string{selected: ""}))
	n1, n2, n3 := c.nodes[0], c.nodes[1], c.nodes[2]

	c.scenario("LostDiskIsRebuiltInPlace", func(*testing.T) { c.expectRebuiltInPlace(newest, loseDiskUnseen) })

	c.scenario("DeselectedNodeWaitsForItsReplacement", func(*testing.T) {
		kept := c.sameMembers()
		c.createWorkloads(n3)
		c.kubectl("", "label", "node", n3.name, selected+"-")
		c.awaitWaiting(v1.ReasonWaitingForHosts)
		c.throughout(aWhile, func() error { return errors.Join(kept(), same("cordoned", c.isCordoned(n3), false)) })
	})

	c.scenario("ThenItIsDrainedAndRemoved", func(t *testing.T) {
		leaving, finish := n3.awaitQuorum().MemberID, c.watch(3)
		n4 := c.join("n4")
		c.awaitVoters(n1, n2, n4)
		n3.noAPI.Store(true)
		// The node's kubelet has lost its API server by now, so the pod can be gone only if it was evicted earlier.
		c.within(aWhile, func() error { return c.isGone("default", workloadOn(n3), &corev1.Pod{}) })
		n3.awaitDecommissioned(leaving)
		c.awaitReady()
		finish()
		c.expectStepsAmongOthers("Drain RemoveMember")
		expect(t, "cordoned", c.isCordoned(n3), true)

		n3.cutPower()
		c.deleteNode(n3)
		c.awaitReplaced([]*node{n3}, []*node{n1, n2, n4})
	})

	dying, managed := c.node("n4"), c.plan().Spec

	c.scenario("KubeadmControlPlaneOwnsTheMembers", func(t *testing.T) {
		kept, noStep := c.sameMembers(), c.noNewStep()
		c.kubectl("", "annotate", "nodes", "--all", clusterv1.OwnerKindAnnotation+"=KubeadmControlPlane")
		expectText(t, c.importPlan(), "membership: External")
		c.awaitStalled(v1.ReasonInvalidPlan, "staticPods.membership")
		c.edit(membership(v1.MembershipExternal))
		c.awaitReady()

		// With Managed membership, either of these changes would make etcdplan remove the member.
		c.edit(replacing(dying.awaitQuorum().MemberID), automaticAfter(time.Second))
		c.awaitObserved()
		dying.cutPower()
		c.eventually(func() error { return same("healthy", c.plan().Status.Healthy, "2/3") })
		c.throughout(3*aWhile, kept)
		must.Check(t, noStep())
	})

	c.scenario("DeadMemberGoesWithItsNode", func(*testing.T) {
		kept, finish := c.sameMembers(), c.watch(2)
		c.kubectl("", "annotate", "nodes", "--all", clusterv1.OwnerKindAnnotation+"-")
		c.edit(revertTo(managed))
		c.awaitObserved()
		c.throughout(aWhile, kept)

		c.deleteNode(dying)
		c.within(promptly, func() error { return c.hasVoters(n1, n2) })
		c.awaitWaiting(v1.ReasonWaitingForHosts)
		c.awaitForgotten(dying)
		finish()
	})
}
