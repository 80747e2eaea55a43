//go:build e2e

package e2e

import (
	"context"
	"fmt"
	"testing"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/test/must"
)

// TestBadInput gives the controller invalid plans and faulty nodes. The controller must restart no member.
func TestBadInput(t *testing.T) {
	c := newCluster(t, 3, v36, allMembers)
	c.lab("etcd", v37)
	victim := c.nodes[2]
	// Mount a small disk that the test can fill. The disk must be there before the agent mounts the directory.
	victim.sh(`mkdir -p "$1"; [ -n "$(ls -A "$1")" ] || mount -t tmpfs -o size=200m tmpfs "$1"`, stateDir)
	c.adopt()

	c.scenario("LeastPrivilege", func(*testing.T) { c.expectLeastPrivilege() })
	c.scenario("AgentReportsOnlyForItsNode", func(*testing.T) { c.expectAgentConfined() })

	for _, key := range []client.ObjectKey{{Namespace: "default", Name: planName}, {Namespace: namespace, Name: "another"}} {
		c.scenario("ExtraPlan_"+key.Namespace+"_"+key.Name, func(t *testing.T) {
			untouched, noStep := c.untouched(c.nodes), c.noNewStep()
			extra := &v1.EtcdLifecyclePlan{Spec: c.plan().Spec}
			extra.Namespace, extra.Name, extra.Spec.Upgrade.Version = key.Namespace, key.Name, v37
			c.api(func(ctx context.Context, api client.Client) error { return api.Create(ctx, extra) })
			c.within(promptly, func() error { return reports(get(c, key.Namespace, key.Name, extra), v1.ReasonInvalidPlan) })
			expect(t, "Stalled", isStalled(extra), true)
			c.throughout(aWhile, untouched)
			must.Check(t, reports(c.plan(), v1.ReasonReconciled))
			c.api(func(ctx context.Context, api client.Client) error { return api.Delete(ctx, extra) })
			must.Check(t, noStep())
		})
	}

	for _, bad := range []struct{ scenario, flag, value string }{
		{"UnknownFlag", "no-such-flag", "1"},
		{"NewlineInFlag", freeTextFlag, "one\n--force-new-cluster"},
	} {
		c.scenario(bad.scenario, func(t *testing.T) {
			untouched, noStep := c.untouched(c.nodes), c.noNewStep()
			before := c.edit(flag(bad.flag, bad.value))
			c.awaitStalled(v1.ReasonInvalidFlags, bad.flag)
			c.edit(revertTo(before))
			c.awaitReady()
			must.Check(t, noStep())
			must.Check(t, untouched())
		})
	}

	c.scenario("FullDisk", func(t *testing.T) {
		untouched := c.untouched(c.nodes)
		// Make sure that the test fills the small disk, and never the machine's own disk.
		expectText(t, victim.sh(`stat -f -c %T "$1"`, stateDir), "tmpfs")
		if t.Failed() {
			return
		}
		victim.sh(`head -c 200m /dev/zero >"$1/filler" || true`, stateDir)
		c.expectUpgradeBlocked(v1.ReasonHostError, victim.name, "space")
		victim.sh(`rm "$1/filler"`, stateDir)
		c.awaitReady()
		must.Check(t, untouched())
	})

	c.scenario("NoAgent", func(t *testing.T) {
		untouched := c.untouched(c.nodes)
		// OnDelete keeps the other nodes' agents running.
		patch := func(affinity string) {
			c.kubectl("", "-n", namespace, "patch", "daemonset/etcdplan-agent", "--type=merge", "-p",
				`{"spec": {"updateStrategy": {"type": "OnDelete", "rollingUpdate": null}, "template": {"spec": {"affinity": `+affinity+`}}}}`)
		}
		patch(fmt.Sprintf(`{"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms":
			[{"matchFields": [{"key": "metadata.name", "operator": "NotIn", "values": [%q]}]}]}}}`, victim.name))
		c.expectUpgradeBlocked(v1.ReasonAgentUnavailable, victim.name)
		patch("null")
		c.kubectl("", "apply", "-k", "config/default")
		c.kubectl("", "-n", namespace, "patch", "daemonset/etcdplan-agent", "-p", `{"spec": {"updateStrategy": {"type": "RollingUpdate"}}}`)
		c.awaitWorkloads()
		c.awaitReady()
		must.Check(t, untouched())
	})

	c.scenario("ExpiredCertificate", func(t *testing.T) {
		untouched, ids := c.untouched(c.nodes), victim.memberIDs()
		expiry := time.Now().UTC().Add(-48 * time.Hour)
		expired := victim.aged("peer", expiry)
		victim.sh(`mv "$1/ca.key" "$1/../ca.key.away"`, pkiDir)
		victim.write(pkiDir+"/peer.crt", expired)
		c.expectUpgradeBlocked(v1.ReasonCertificateExpired, victim.name, expiry.Format(time.DateOnly))

		victim.sh(`mv "$1/../ca.key.away" "$1/ca.key"`, pkiDir)
		victim.awaitRenewed("peer")
		c.awaitReady()
		expect(t, "member IDs", victim.memberIDs(), ids)
		must.Check(t, untouched())
	})

	c.scenario("CertificatesAreRenewed", func(t *testing.T) {
		untouched, n := c.untouched(c.nodes), c.nodes[1]
		before := map[string]string{}
		for _, name := range leafCertificates {
			before[name] = identity(must.Have(n.keyPair(name))(t).Leaf)
			n.write(pkiDir+"/"+name+".crt", n.aged(name, time.Now().Add(year/10)))
		}
		for _, name := range leafCertificates {
			expect(t, "the identity in "+name+".crt", identity(n.awaitRenewed(name)), before[name])
		}
		expect(t, "etcd serves the new certificate", n.served().Equal(n.awaitRenewed("server")), true)
		c.awaitReady()
		must.Check(t, untouched())
	})

	c.scenario("KubeadmCertsRenew", func(t *testing.T) {
		untouched, n := c.untouched(c.nodes), c.nodes[1]
		old := n.served()
		n.sh(`kubeadm certs renew all`)
		expect(t, "etcd serves the old certificate", n.served().Equal(old), false)
		c.throughout(2*aWhile, c.sameFile([]*node{n}, pkiDir+"/server.crt"))
		c.awaitReady()
		must.Check(t, untouched())
	})

	// In the last two scenarios, the kubelet itself restarts or stops the victim's etcd.

	c.scenario("BackupBesideManifest", func(t *testing.T) {
		others, manifest := c.untouched(c.running(victim)), c.sameFile(c.nodes, etcdManifest)
		victim.write(etcdManifest+".backup", victim.read(etcdManifest))
		c.expectUpgradeBlocked(v1.ReasonHostError, victim.name, "etcd.yaml.backup")
		victim.sh(`rm "$1.backup"`, etcdManifest)
		c.awaitReady()
		c.expectAllOn(v36)
		must.Check(t, manifest())
		must.Check(t, others())
	})

	c.scenario("UnparsableManifest", func(t *testing.T) {
		others, good := c.untouched(c.running(victim)), victim.read(etcdManifest)
		bad := good + "\t{ this is not YAML\n"
		victim.write(etcdManifest, bad)
		c.expectUpgradeBlocked(v1.ReasonHostError, victim.name, "etcd.yaml")
		expect(t, "the manifest", victim.read(etcdManifest), bad)
		victim.write(etcdManifest, good)
		c.awaitReady()
		c.expectAllOn(v36)
		must.Check(t, others())
	})
}

// expectUpgradeBlocked waits for the plan to report a fault, checks that an upgrade takes no step while the fault
// lasts, and reverts the upgrade.
func (c *testCluster) expectUpgradeBlocked(reason string, parts ...string) {
	c.t.Helper()
	noStep := c.noNewStep()
	c.awaitWaiting(reason, parts...)
	before := c.edit(toVersion(v37))
	c.awaitWaiting(reason, parts...)
	c.throughout(aWhile, noStep)
	c.edit(revertTo(before))
	c.awaitWaiting(reason, parts...)
}
