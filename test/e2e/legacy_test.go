//go:build e2e

package e2e

import (
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/test/must"
)

const legacyManifest = manifests + "/etcd-member.yaml"

// TestLegacy takes a cluster over from another tool's manifests, and hands it back.
func TestLegacy(t *testing.T) {
	c := newCluster(t, 3, v36, allMembers)
	c.lab("etcd", v37)
	legacy := map[*node]string{}
	for _, n := range c.nodes {
		legacy[n] = n.becomeLegacy()
	}
	ids := c.nodes[0].memberIDs()
	c.install()

	// expectRunning checks that each member runs from the manifest file, and that the other manifest is gone.
	expectRunning := func(file, other, pod string) {
		c.t.Helper()
		for _, n := range c.nodes {
			n.sh(`test -f "$1" && test ! -e "$2"`, file, other)
			expect(c.t, "etcd's containers on "+n.name, len(n.containers(etcdPods)), 1)
			expect(c.t, "of which in the pod "+pod, len(n.containers(pod+"-"+n.name+"_")), 1)
		}
		expect(c.t, "member IDs", c.nodes[0].memberIDs(), ids)
	}

	c.scenario("Handover", func(t *testing.T) {
		finish := c.startTraffic()
		c.apply(newSpec())
		c.awaitReady()
		expect(t, "API servers down", finish().mostDown, 0)
		c.expectSteps("Adopt Restart Restart Restart")
		expectRunning(etcdManifest, legacyManifest, "etcd")
		for _, n := range c.nodes {
			expect(t, "the backup of the other tool's manifest on "+n.name, n.read(stateDir+"/legacy/etcd-member.yaml"), legacy[n])
			// Without these, kubeadm cannot find the member.
			expectText(t, n.read(etcdManifest), "component: etcd", "tier: control-plane", "etcd.advertise-client-urls: "+n.etcdURL)
		}
	})

	c.scenario("Reappearance", func(t *testing.T) {
		n, untouched := c.nodes[1], c.sameFile(c.nodes, etcdManifest)
		running := n.containers("etcd-" + n.name + "_")
		n.write(legacyManifest, legacy[n])
		c.awaitWarning(v1.ReasonLegacyReappeared, n.name)
		c.within(promptly, func() error { return same("etcd's containers", n.containers(etcdPods), running) })
		c.awaitReady()
		expectRunning(etcdManifest, legacyManifest, "etcd")
		must.Check(t, untouched())
	})

	c.scenario("HandBack", func(t *testing.T) {
		finish := c.startTraffic()
		c.release()
		expect(t, "API servers down", finish().mostDown, 0)
		expectRunning(legacyManifest, etcdManifest, "etcd-member")
		for _, n := range c.nodes {
			expect(t, "the manifest on "+n.name, n.read(legacyManifest), legacy[n])
		}
	})

	c.scenario("HandBackIsRefusedAfterAnUpgrade", func(*testing.T) {
		c.edit(state(v1.Managed), toVersion(v37))
		c.awaitReady()
		c.expectAllOn(v37)
		untouched := c.untouched(c.nodes)
		c.edit(state(v1.Released))
		c.awaitStalled(v1.ReasonDowngradeNotAllowed)
		c.throughout(aWhile, untouched)
		expectRunning(etcdManifest, legacyManifest, "etcd")
	})
}

// becomeLegacy restarts the member from a manifest that shares only its flags and paths with kubeadm's manifest. It
// returns the new manifest.
func (n *node) becomeLegacy() string {
	t := n.c.t
	t.Helper()
	if slices.Contains(n.list(manifests), "etcd-member.yaml") {
		return n.read(legacyManifest)
	}
	var pod corev1.Pod
	must.Check(t, yaml.Unmarshal([]byte(n.read(etcdManifest)), &pod))
	pod.Name, pod.Labels, pod.Annotations = "etcd-member", map[string]string{"k8s-app": "etcd"}, nil
	manifest := "# Written by another tool.\n" + string(must.Have(yaml.Marshal(pod))(t))
	n.replaceEtcd(legacyManifest, manifest)
	return manifest
}
