//go:build e2e

package e2e

import (
	"os"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/test/must"
)

// TestAutomaticReplacement replaces members on four nodes, which take turns as the spare node. The first node stays up
// throughout, because kubeadm and the etcdplan command use its API server.
func TestAutomaticReplacement(t *testing.T) {
	// The short time is still longer than the second controller pod needs to become the leader.
	const short, long = time.Minute, 5 * time.Minute
	c := newCluster(t, 3, v36, allMembers)
	c.adoptWith(apiServerEndpoints(v1.EndpointsAllMembers), automaticAfter(long))
	n1, n2, n3 := c.nodes[0], c.nodes[1], c.nodes[2]
	c.awaitGuards(n1, n2, n3)

	c.scenario("OneGuardMayBeDrained", func(t *testing.T) {
		must.Check(t, c.drainGuard(n2, promptly))
		c.throughout(aWhile, func() error { return c.isGone(namespace, guardOn(n2), &corev1.Pod{}) })
		c.kubectl("", "uncordon", n2.name)
		c.awaitGuards(n1, n2, n3)
	})

	c.scenario("RebootKeepsItsMemberAndBlocksADrain", func(t *testing.T) {
		kept, finish := c.sameMembers(), c.watch(2)
		n3.cutPower()
		c.eventually(func() error {
			return same("ready guards", get(c, namespace, guardBudget, &policyv1.PodDisruptionBudget{}).Status.CurrentHealthy, 2)
		})
		err := c.drainGuard(n2, aWhile)
		if err == nil {
			t.Fatalf("%s was drained while %s was down", n2.name, n3.name)
		}
		expectText(t, err.Error(), "disruption budget")
		c.kubectl("", "uncordon", n2.name)
		c.eventually(func() error { return same("healthy", c.plan().Status.Healthy, "2/3") })

		n3.boot()
		c.awaitReady()
		c.awaitGuards(n1, n2, n3)
		finish()
		must.Check(t, kept())
	})

	c.scenario("LostDiskIsRebuiltInPlace", func(*testing.T) { c.expectRebuiltInPlace(n2, loseDisk) })

	n4 := c.joinSpares("n4")[0]
	c.awaitWorkloads()
	c.edit(automaticAfter(short))
	c.awaitReady()
	partitioned := n3.awaitQuorum().MemberID

	c.scenario("PartitionedNodeReturnsHarmlessly", func(t *testing.T) {
		finish := c.watch(2)
		heal := n3.partition()
		c.awaitVoters(n1, n2, n4)
		kept, running := c.sameMembers(), c.sameContainers([]*node{n1, n2}, etcdPods)
		heal()
		n3.awaitDecommissioned(partitioned)
		c.awaitReady()
		finish()
		must.Check(t, kept())
		must.Check(t, running())
		c.expectEndpoints(n1, n2, n4)
	})

	c.scenario("ReplaceByName", func(t *testing.T) {
		replaced, generation, finish := n4.awaitQuorum().MemberID, c.plan().Generation, c.watch(3)
		c.eventually(n1.query)
		c.run("bin/etcdplan", "replace", n4.name, "--kubeconfig", os.Getenv("KUBECONFIG"))
		expectText(t, c.plan().Annotations[v1.ReplaceAnnotation], replaced)
		c.awaitVoters(n1, n2, n3)
		n4.awaitDecommissioned(replaced)
		plan := c.awaitReady()
		finish()
		expect(t, "the plan's generation", plan.Generation, generation)
		c.expectStepsAmongOthers("AddLearner Promote RemoveMember")
		c.expectEndpoints(n1, n2, n3)
		// The spare was the node that came back from the partition. The new member must not use that node's old data.
		expect(t, n3.name+" has its old ID", n3.awaitQuorum().MemberID == partitioned, false)
		must.Check(t, n3.hasBackupOf(partitioned))
	})

	c.scenario("DeadNodeIsReplacedAfterUnhealthyFor", func(t *testing.T) {
		dead, finish := n2.awaitQuorum().MemberID, c.watch(2)
		lastHealthy := time.Now()
		n2.cutPower()
		c.awaitRemoved(dead)
		if waited := time.Since(lastHealthy); waited < short {
			t.Errorf("the member was removed after only %s", waited)
		}
		c.awaitVoters(n1, n3, n4)
		c.deleteNode(n2)
		c.awaitReplaced([]*node{n2}, []*node{n1, n3, n4})
		finish()
		c.expectEndpoints(n1, n3, n4)
	})

	c.scenario("ReleasedLiftsTheGuards", func(*testing.T) {
		c.release()
		c.awaitGuards()
	})
}
