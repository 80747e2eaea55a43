//go:build e2e

package e2e

import (
	"crypto/tls"
	"errors"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/test/must"
)

func TestWithoutAPlan(t *testing.T) {
	c := newCluster(t, 3, v36, loopback)
	c.adoptWith()
	machines := c.startDriver(clusterAPI{})
	machines.add(hooks{}, c.nodes...)
	machines.awaitHooks(etcdplanHooks, c.nodes...)
	c.awaitGuards(c.nodes...)
	noStep, kept := c.noNewStep(), c.sameMembers()

	c.scenario("DeletingARefusedPlanChangesNothing", func(*testing.T) {
		guards := c.sameGuards()
		c.key.Name = "second"
		c.apply(newSpec())
		c.awaitStalled(v1.ReasonInvalidPlan)
		c.kubectlInNamespace("delete", "etcdlifecycleplan", c.key.Name)
		c.key.Name = planName
		c.throughout(aWhile, func() error { return errors.Join(guards(), machines.hasHooks(etcdplanHooks, c.nodes...)) })
	})

	c.scenario("NodesAreDrainedInTurn", func(t *testing.T) {
		c.kubectlInNamespace("delete", "etcdlifecycleplan", planName)
		// A new controller pod has no certificate for etcd yet.
		c.kubectlInNamespace("delete", "pods", "-l", "app.kubernetes.io/component=manager")
		for i, n := range c.nodes[:2] {
			must.Check(t, c.drainGuard(n, promptly))
			expect(t, "a second drain is refused", c.drainGuard(c.nodes[i+1], time.Second) != nil, true)
			c.kubectl("", "uncordon", n.name, c.nodes[i+1].name)
			c.awaitGuards(c.nodes...)
		}
	})

	stays, waits, goes := c.nodes[0], c.nodes[1], c.nodes[2]
	c.scenario("MachinesGoWhileTheQuorumStays", func(t *testing.T) {
		machines.delete(goes)
		c.eventually(func() error { return same(machineOf(goes)+" is gone", machines.departure(goes).gone, true) })
		machines.delete(waits)
		c.within(promptly, func() error {
			return mentions(c.kubectlInNamespace("get", "events", "--field-selector=reason="+v1.ReasonPlanDeleted), machineOf(waits), "could cost the quorum")
		})
		must.Check(t, errors.Join(machines.holds(waits), noStep(), kept()))
	})

	c.scenario("GuardsAndHooksGoWithTheJournal", func(t *testing.T) {
		c.kubectlInNamespace("delete", "etcdjournal", planName)
		c.awaitGuards()
		machines.awaitHooks(hooks{}, stays)
		must.Check(t, machines.holds(waits))
	})
}

func TestPodsWithoutAPlan(t *testing.T) {
	c := newPodCluster(t)
	c.createNamespace(t, "no-plan")
	c.apply(inPods(oneMember))
	c.awaitReady()
	undisturbed, soon := c.samePods(), time.Now().Add(24*time.Hour)
	renewed := func(end time.Time) bool { return end.After(soon.AddDate(0, 6, 0)) }
	c.kubectlInNamespace("delete", "etcdlifecycleplan", c.key.Name)

	c.scenario("CertificatesAreRenewedWithTheirNames", func(t *testing.T) {
		for _, suffix := range []string{"-server", "-client"} {
			c.ageCertificate(c.secret("-ca"), suffix, soon)
			c.within(promptly, func() error {
				secret := c.secret(suffix)
				leaf := must.Have(tls.X509KeyPair(secret.Data["tls.crt"], secret.Data["tls.key"]))(t).Leaf
				if suffix == "-server" {
					must.Check(t, leaf.VerifyHostname(nodePortAddress))
				}
				return same(secret.Name+" is renewed", renewed(leaf.NotAfter), true)
			})
		}
		must.Check(t, undisturbed())
	})

	c.scenario("WhatIsDeletedStaysDeleted", func(*testing.T) {
		c.kubectlInNamespace("delete", "etcdmembers,statefulsets,services,configmaps,pdb,secrets,pvc", "--selector=etcdplan.dev/cluster="+c.key.Name)
		c.throughout(2*aWhile, func() error {
			return errors.Join(c.isGone(c.key.Namespace, c.key.Name+"-ca", &corev1.Secret{}), c.isGone(c.key.Namespace, c.key.Name+"-client", &corev1.Service{}))
		})
	})
}
