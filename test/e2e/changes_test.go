//go:build e2e

package e2e

import (
	"strings"
	"testing"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/test/must"
)

// TestLivingWithOthers changes flags on a cluster that kubeadm and people change too.
func TestLivingWithOthers(t *testing.T) {
	const awkward = `$(PATH) $(NOPE) $$ $$(x) "double" 'single' a\b #: {}`
	c := newCluster(t, 3, v36, allMembers)
	c.lab("etcd", v37)
	c.adopt()

	c.scenario("WhatAlreadyHoldsRestartsNothing", func(t *testing.T) {
		untouched, noStep := c.untouched(c.nodes), c.noNewStep()
		c.edit(flag("snapshot-count", "10000"), apiServerEndpoints(v1.EndpointsAllMembers))
		c.awaitReady()
		must.Check(t, noStep())
		must.Check(t, untouched())
	})

	c.scenario("FlagReachesEtcdAsTyped", func(t *testing.T) {
		finish := c.startTraffic()
		c.edit(flag(freeTextFlag, awkward), flag("snapshot-count", "20000"))
		c.awaitReady()
		expect(t, "API servers down", finish().mostDown, 0)
		c.expectAllWith(freeTextFlag, awkward)
		c.expectAllWith("snapshot-count", "20000")
		c.expectSteps("Restart Restart Restart")
		expectText(t, c.kubeadmConfig().Data[clusterConfiguration], freeTextFlag, "20000")
	})

	c.scenario("KubeadmUpgradeUndoesNothing", func(t *testing.T) {
		n := c.nodes[1]
		others, noStep, before := c.untouched(c.running(n)), c.noNewStep(), n.read(etcdManifest)
		n.kubeadmUpgrade()
		expect(t, "kubeadm has rewritten the manifest", n.read(etcdManifest) != before, true)
		c.expectAllOn(v36)
		c.expectAllWith(freeTextFlag, awkward)
		c.expectAllWith("snapshot-count", "20000")
		c.expectAllEndpoints()
		c.awaitReady()
		c.throughout(aWhile, noStep)
		must.Check(t, others())
	})

	c.scenario("KubeadmUpgradeApplyUndoesNothing", func(t *testing.T) {
		n, noStep, before := c.nodes[2], c.noNewStep(), c.kubeadmConfig()
		n.kubeadmUpgradeApply()
		c.expectAllOn(v36)
		c.expectAllWith(freeTextFlag, awkward)
		c.expectAllWith("snapshot-count", "20000")
		c.expectAllEndpoints()
		c.awaitReady()
		c.throughout(aWhile, noStep)
		expect(t, "kubeadm-config's annotations", c.kubeadmConfig().Annotations, before.Annotations)
		expectText(t, c.kubeadmConfig().Data[clusterConfiguration], freeTextFlag, "20000", "imageTag: "+v36, "etcd-servers")
	})

	c.scenario("ControllerRestartRestartsNoEtcd", func(t *testing.T) {
		untouched, noStep := c.untouched(c.nodes), c.noNewStep()
		c.kubectl("", "-n", namespace, "delete", "pods", "-l", "app.kubernetes.io/name=etcdplan,app.kubernetes.io/component in (manager,agent)")
		c.awaitWorkloads()
		// Only a new controller pod can report on a new generation, so the edit shows that the controller runs.
		c.edit(func(s *spec) { s.Snapshots.Keep++ })
		c.awaitReady()
		c.throughout(aWhile, noStep)
		must.Check(t, untouched())
	})

	c.scenario("DeletingTheCRDsDestroysNothing", func(t *testing.T) {
		untouched, plan := c.untouched(c.nodes), c.plan()
		c.kubectl("", "delete", "-k", "config/crd")
		c.throughout(aWhile, untouched)
		c.install()
		c.apply(plan.Spec)
		expect(t, "cluster ID", c.awaitReady().Status.ClusterID, plan.Status.ClusterID)
		c.throughout(aWhile, untouched)
	})

	c.scenario("DriftIsCorrected", func(t *testing.T) {
		n := c.nodes[2]
		others := c.untouched(c.running(n))
		n.write(etcdManifest, n.edited("--snapshot-count=20000", "--snapshot-count=30000"))
		n.awaitManifestWith("--snapshot-count=20000")
		c.eventually(func() error { return n.hasFlag("snapshot-count", "20000") })
		c.awaitReady()
		c.expectAllWith("snapshot-count", "20000")
		c.expectSteps("Restart")
		must.Check(t, others())
	})

	c.scenario("StrictDrainWaitsAndKeepsAnotherCordon", func(*testing.T) {
		last, cordoned := c.nodes[0], c.nodes[1]
		last.makeLeader()
		remove := c.createPods(last, guarded)
		c.kubectl("", "cordon", cordoned.name)
		waiting := c.sameContainers([]*node{last}, etcdPods)
		c.edit(noFlag("snapshot-count"), drain(v1.DrainStrict))
		c.eventually(func() error { return mentions(readyMessage(c.plan()), guarded) })
		c.throughout(aWhile, waiting)
		c.expectCordon(last, true, true)

		c.kubectl("", "delete", "poddisruptionbudget", guarded)
		c.awaitReady()
		remove()
		c.expectAllWith("snapshot-count", "10000") // the adopted value
		c.expectCordon(cordoned, true, false)
		for _, n := range c.running(cordoned) {
			c.expectCordon(n, false, false)
		}
		c.kubectl("", "uncordon", cordoned.name)
		c.edit(drain(v1.DrainAuto))
		c.awaitReady()
	})

	c.scenario("DriftIsNeverCorrectedByADowngrade", func(t *testing.T) {
		c.edit(suspended(true))
		c.awaitReady()
		for _, n := range c.nodes {
			n.replaceEtcd(etcdManifest, n.edited("etcd:"+v36, "etcd:"+v37))
		}
		c.within(promptly, func() error {
			return same("the cluster version", c.nodes[0].probe().ClusterVersion.Series(), v37[:strings.LastIndex(v37, ".")])
		})
		untouched := c.untouched(c.nodes)
		c.edit(suspended(false))
		c.awaitStalled(v1.ReasonDowngradeNotAllowed)
		c.throughout(aWhile, untouched)
		c.edit(toVersion(v37))
		c.awaitReady()
		must.Check(t, untouched())
	})

	c.scenario("KubeadmJoinUndoesNothing", func(t *testing.T) {
		// Under AllMembers, a fourth voter would restart every API server.
		c.edit(apiServerEndpoints(v1.EndpointsUnmanaged), flag(freeTextFlag, awkward))
		c.awaitReady()
		untouched := c.untouched(c.nodes)
		joiner := c.join("n4")
		joined := c.untouched([]*node{joiner})
		c.awaitWaiting(v1.ReasonUnplannedMember)
		expect(t, "members", len(joiner.memberIDs()), 4)
		must.Check(t, joined())

		c.forgetEvents()
		c.edit(members(4))
		plan := c.awaitReady()
		// The newest member restarts only to lose its list of members, and already has the plan's configuration.
		c.expectSteps("Adopt Restart")
		expect(t, "the manifest lists another member", joiner.hasInManifest(c.nodes[0].name+"=https:") == nil, false)
		expect(t, "healthy", plan.Status.Healthy, "4/4")
		c.expectAllOn(plan.Spec.Upgrade.Version)
		c.expectAllWith(freeTextFlag, awkward)
		must.Check(t, untouched())
	})
}
