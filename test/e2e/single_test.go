//go:build e2e

package e2e

import (
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/test/must"
)

// TestSingleNode has no API server whenever etcd is down, so the agent must act without the controller.
func TestSingleNode(t *testing.T) {
	// The timeout includes the time that the API server needs to come back.
	const timeout = 150 * time.Second
	// The timeout for a crashing etcd is shorter. The crash shows early, and the kubelet's back-off for the API server
	// grows while etcd is down.
	const untilCrashed = 45 * time.Second
	c := newCluster(t, 1, v36, loopback)
	c.lab("etcd", v37)
	c.adopt()
	c.awaitGuards() // A guard would block every drain of the only node.
	n := c.nodes[0]
	c.loadCrashing(c.nodes, v37)
	awaitCrashing := func() {
		c.t.Helper()
		c.eventually(func() error {
			return mentions(n.sh(`cat /var/log/pods/kube-system_etcd-*/etcd/*.log 2>/dev/null | tail -n 1`), "told to crash")
		})
		if n.query() == nil {
			c.t.Fatal("the API server answers without etcd")
		}
		// The port must refuse connections, so that the kubelet's calls fail instead of hanging.
		expect(c.t, "the API server's port takes connections", !refusesConnections(n.config.Host), false)
	}

	c.scenario("CrashIsRolledBackWithNoAPI", func(t *testing.T) {
		manifest, notRestarted := c.sameFile(c.nodes, etcdManifest), c.sameContainers(c.nodes, controllerPods, agentPods)
		finish := c.startTraffic()
		before := c.edit(toVersion(v37), toImage(crashingImages), memberTimeout(untilCrashed), drain(v1.DrainNone))
		awaitCrashing()
		c.awaitStalled(v1.ReasonRolledBack)
		must.Check(t, manifest())
		c.expectAllOn(v36)
		finish()
		must.Check(t, notRestarted()) // Neither the controller nor the agent has crashed in the outage.
		c.edit(revertTo(before))
		c.awaitReady()
		c.awaitOnlyKubeadmManifests()
	})

	c.scenario("CrashIsRolledBackAfterAReboot", func(t *testing.T) {
		manifest := c.sameFile(c.nodes, etcdManifest)
		finish := c.startTraffic()
		before := c.edit(toVersion(v37), toImage(crashingImages), memberTimeout(untilCrashed))
		n.awaitManifestWith(crashingImage(v37))
		awaitCrashing()
		n.cutPower()
		n.boot()
		// The API server starts and stops once before the step ends, so wait on the node for the journal to hold no step.
		c.eventually(func() error {
			return same("a step is in progress", strings.Contains(n.read(stateDir+"/journal.json"), `"step": {`), false)
		})
		c.awaitStalled(v1.ReasonRolledBack)
		must.Check(t, manifest())
		c.expectAllOn(v36)
		finish()
		c.expectCordon(n, false, false)
		c.edit(revertTo(before))
		c.awaitReady()
		c.awaitOnlyKubeadmManifests()
	})

	c.scenario("TheDrainLosesNothing", func(t *testing.T) {
		staying := []string{bare, guarded, policy, scratch, stranger}
		remove := c.createPods(n, append([]string{plain}, staying...)...)
		finish := c.startTraffic()
		c.edit(toVersion(v37), memberTimeout(timeout))
		c.awaitReady()
		t.Logf("the API was down for %s", finish().longestGaps[0].Round(time.Second))
		c.expectAllOn(v37)
		c.awaitWarning(v1.ReasonDrainIncomplete, staying...)
		c.expectCordon(n, false, false)
		c.within(promptly, func() error {
			var left []string
			for _, pod := range list(c, &corev1.PodList{}, client.InNamespace("default"), client.MatchingFields{"spec.nodeName": n.name}).Items {
				left = append(left, pod.Name)
			}
			return same("pods left", left, staying)
		})
		c.awaitWorkloads()
		remove()
	})
}
