//go:build e2e

package e2e

import (
	"errors"
	"strings"
	"testing"
	"time"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/test/must"
)

const standbyManifest = manifests + "/etcdplan-standby.yaml"

// TestHosts covers unusual nodes, such as a node with a pull secret or with a disk that mounts late.
func TestHosts(t *testing.T) {
	// With allMembers, each API server keeps working without its own etcd. A kubelet whose API server hangs takes
	// minutes to start a stopped etcd again.
	c := newCluster(t, 3, v36, allMembers)
	c.adopt()
	n := c.nodes[2]
	status := func() v1.EtcdMemberStatus { return get(c, namespace, n.name, &v1.EtcdMember{}).Status }

	// A rollout waits for every standby pod, so a finished rollout shows that the standby pods ran.
	c.scenario("TheStandbyKeepsTheOldImage", func(t *testing.T) {
		c.edit(flag("log-level", "error"))
		expectText(t, c.awaitFirstManifestWith("--log-level=error").read(standbyManifest), "name: keep-image", "image: "+status().Manifest.Image)
		c.awaitReady()
		c.awaitOnlyKubeadmManifests()
	})

	c.scenario("WithAPullSecretTheStandbyRunsFromEtcdsImage", func(t *testing.T) {
		c.kubectl("", "-n", namespace, "patch", "daemonset/etcdplan-agent", "-p", `{"spec": {"template": {"spec": {"imagePullSecrets": [{"name": "registry"}]}}}}`)
		c.awaitWorkloads()
		c.edit(flag("log-level", "warn"))
		first := c.awaitFirstManifestWith("--log-level=warn")
		expectText(t, first.read(standbyManifest), "image: "+status().Manifest.Image, stateDir+"/standby/etcdplan-controller")
		c.awaitReady()
		c.awaitOnlyKubeadmManifests()
	})

	c.scenario("ADiskThatMountsLate", func(t *testing.T) {
		// The test simulates a disk with a new tmpfs that holds a copy of the saved data.
		const mount = `mkdir -p /run/disk; mount -t tmpfs e2e-disk /run/disk; cp -a "$1"/member /run/disk/; mount --bind /run/disk /var/lib/etcd; umount /run/disk`
		const saved = stateDir + "/saved"
		id, manifest, members := n.awaitQuorum().MemberID, n.read(etcdManifest), c.sameMembers()
		stopAndSave := func() {
			n.stopEtcd()
			n.sh(`rm -rf "$1"; mkdir "$1"; mv /var/lib/etcd/member "$1"`, saved)
		}
		stopAndSave()
		n.sh(mount, saved)
		n.write(etcdManifest, manifest)
		n.awaitQuorum()
		c.eventually(func() error { return mentions(n.read(stateDir+"/journal.json"), "ownDisk") })
		// Restart the agent, so that its container starts with the disk mounted, as it does after a boot.
		c.kubectl("", "-n", namespace, "delete", "pods", "--selector=app.kubernetes.io/component=agent", "--field-selector=spec.nodeName="+n.name)
		c.awaitWorkloads()

		stopAndSave()
		n.sh(`umount /var/lib/etcd`)
		c.eventually(func() error {
			return same("processes that keep the disk busy", n.sh(`grep -ls e2e-disk /proc/[0-9]*/mountinfo || true`), "")
		})
		// The new label makes this a new pod, which has no back-off from the earlier stops.
		n.write(etcdManifest, strings.Replace(manifest, "  labels:\n", "  labels:\n    e2e: late\n", 1))
		c.eventually(func() error { return mentions(status().Error, "is not mounted") })
		c.throughout(10*time.Second, func() error { return errors.Join(members(), same("the data", status().Data, "")) })

		n.sh(mount, saved)
		expect(t, "the member", n.awaitQuorum().MemberID, id)
		c.awaitReady()
		must.Check(t, members())
	})

	c.scenario("ANodeThatLosesItsAgentKeepsAStandby", func(*testing.T) {
		const label = "node-role.kubernetes.io/control-plane"
		c.kubectl("", "label", "node", n.name, label+"-")
		c.eventually(func() error {
			agents := n.sh(`pgrep -fa 'etcdplan-controller [a]gent' || true`)
			return errors.Join(mentions(agents, "--standby"), same("agents", strings.Count(agents, "controller agent"), 1))
		})
		c.awaitOnlyKubeadmManifests()
		c.kubectl("", "label", "node", n.name, label+"=")
		c.awaitReady()
	})
}
