//go:build e2e

package e2e

import (
	"fmt"
	"net/url"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/test/must"
	"github.com/etcdplan/etcdplan/test/s3server"
)

// TestRecoverOnASurvivor follows docs/guides/disaster-recovery.md, with kubeadm's default endpoints.
func TestRecoverOnASurvivor(t *testing.T) {
	c := newCluster(t, 3, v36, loopback)
	c.adoptWith()
	n1, n2, n3 := c.nodes[0], c.nodes[1], c.nodes[2]

	c.scenario("AClusterWithAQuorumIsRefused", func(t *testing.T) {
		c.awaitStandbys()
		untouched := c.untouched(c.nodes)
		_, err := n1.runRecover("--yes", "--stopped=n2,n3")
		expectText(t, fmt.Sprint(err), "has a quorum")
		must.Check(t, untouched())
	})

	c.scenario("TwoNodesAreLostAndEveryStageIsKilled", func(t *testing.T) {
		old := c.loseAllBut(n1, "two-lost")
		_, err := n1.runRecover("--yes")
		expectText(t, fmt.Sprint(err), "--stopped=", n2.name, n3.name)
		for _, stage := range []string{"Asking the nodes", "Stopping", "Asking the nodes again", "Reading the log", "Preparing", "Moving", "Starting etcd", "Waiting for etcd"} {
			t.Logf("killed at %q:\n%s", stage, n1.killRecoverAt(stage, "--yes", "--stopped=n2,n3"))
			// After a few kills, the agent waits out a back-off, and the standby stands in.
			if len(n1.containers(agentPods)) > 0 {
				n1.killContainers(agentPods)
			}
		}
		t.Log(must.Have(n1.runRecover("--yes", "--stopped=n2,n3"))(t))
		must.Check(t, n1.query())
		expect(t, "backup directories", len(strings.Fields(n1.sh(`ls -d /var/lib/etcd/before-restore-*`))), 1)

		untouched := c.untouched([]*node{n1})
		expectText(t, must.Have(n1.runRecover("--yes", "--stopped=n2,n3"))(t), "Nothing changed")
		c.expectRecovered(old, "two-lost", n1, c.join("n4"), c.join("n5"))
		must.Check(t, untouched())
	})

	c.scenario("TheSurvivorHasRebooted", func(t *testing.T) {
		n4, n5 := c.node("n4"), c.node("n5")
		c.awaitStandbys()
		old := c.loseAllBut(n1, "rebooted")
		n1.cutPower()
		n1.boot()
		c.within(promptly, func() error {
			_, err := n1.try("", `pgrep -f '^etcd .*--data-dir' && pgrep -f '^kube-apiserver '`)
			return err
		})
		began := time.Now()
		t.Log(must.Have(n1.runRecover("--yes", "--stopped=n4,n5"))(t))
		t.Logf("the recovery took %s", time.Since(began).Round(100*time.Millisecond))
		must.Check(t, n1.query())

		untouched := c.untouched([]*node{n1})
		n4.boot()
		n5.boot()
		c.expectRecovered(old, "rebooted", n1, n4, n5)
		must.Check(t, untouched())
	})
}

// TestRestoreFromOneNode restores a bucket on one node of a working cluster, and then on a new machine. Each API
// server lists every member.
func TestRestoreFromOneNode(t *testing.T) {
	c := newCluster(t, 3, v36, allMembers)
	store := s3server.StartSeaweedFS(t, hubAddress)
	bucket := []string{store.URL("control-plane"), "--credentials-dir=" + s3server.Mount(t, store.Secret())}
	c.install()
	c.putSecret("bucket", store.Secret())
	c.apply(newSpec(apiServerEndpoints(v1.EndpointsAllMembers), uploadingTo(store.URL("control-plane"), 5)))
	c.awaitReady()
	n1 := c.nodes[0]
	backUp := func(mark string) (clusterID string, revision int64) {
		c.kubectl("", "-n", "default", "create", "configmap", mark)
		status := n1.awaitQuorum()
		c.awaitInBucket(status.Revision, bucket)
		return status.ClusterID, status.Revision
	}

	c.scenario("AWorkingClusterGoesBack", func(t *testing.T) {
		c.awaitStandbys()
		old, revision := backUp("before")
		c.kubectl("", "-n", "default", "create", "configmap", "after")
		arguments := append([]string{"restore", fmt.Sprint("--revision=", revision)}, bucket...)
		_, err := n1.etcdplan(arguments...)
		expectText(t, fmt.Sprint(err), "add --force")

		t.Log(must.Have(n1.etcdplan(append(arguments, "--force")...))(t))
		expectText(t, n1.read(apiServerManifest), "--etcd-servers="+n1.etcdURL+"\n")
		c.expectRecovered(old, "before", c.nodes...)
		must.Check(t, c.isGone("default", "after", &corev1.ConfigMap{}))
		c.expectAllEndpoints()
	})

	c.scenario("AllNodesAreLost", func(t *testing.T) {
		old, _ := backUp("all-lost")
		saved := filepath.Join(t.TempDir(), "pki.tar")
		n1.sh(`tar -C /etc/kubernetes -cf "$1" pki`, saved)
		for _, n := range c.nodes {
			n.cutPower()
			c.lab("unplug", n.name)
		}

		c.lab("add", "n4")
		machine := &node{c: c, name: "n4"}
		machine.sh(`tar -C /etc/kubernetes -xf "$1"`, saved)
		said := must.Have(machine.etcdplan(append([]string{"restore"}, bucket...)...))(t)
		t.Log(said)
		endpoint := must.Have(url.Parse(n1.config.Host))(t)
		expectText(t, said, "Make the control plane's endpoint, "+endpoint.Host+", lead to this machine")
		machine.sh(`ip address add "$1/32" dev eth0`, endpoint.Hostname())
		c.run("ip", "neighbour", "flush", "all")

		// A node of the lab fails several of kubeadm's checks, and can pull no image.
		command := regexp.MustCompile(`run: (kubeadm init --config (\S+)) --ignore-preflight-errors=(\S+)`).FindStringSubmatch(said)
		if command == nil {
			t.Fatal("the restore has printed no command")
		}
		machine.sh(`sed -i 's/^nodeRegistration:$/&\n  imagePullPolicy: Never/' "$1"`, command[2])
		initialised := machine.sh(command[1] + ` --ignore-preflight-errors=all 2>&1`)
		var overridden []string
		for _, warning := range regexp.MustCompile(`\[WARNING ((?:DirAvailable|FileAvailable|Port)[^\]]*)\]`).FindAllStringSubmatch(initialised, -1) {
			overridden = append(overridden, warning[1])
		}
		expect(t, "the checks that the restore's files fail", sorted(overridden), sorted(strings.Split(command[3], ",")))

		n4 := c.connect("n4")
		c.mu.Lock()
		c.nodes = append(slices.Clone(c.nodes), n4)
		c.mu.Unlock()
		c.within(promptly, n4.query)
		must.Check(t, n4.hasEndpoints([]*node{n4}))
		c.expectRecovered(old, "all-lost", n4, c.join("n5"), c.join("n6"))
		c.awaitInBucket(n4.awaitQuorum().Revision, bucket)
	})
}

// loseAllBut creates a ConfigMap, and then cuts the power of the other nodes. It returns the cluster's ID.
func (c *testCluster) loseAllBut(survivor *node, mark string) (clusterID string) {
	c.t.Helper()
	c.kubectl("", "-n", "default", "create", "configmap", mark)
	// The survivor has the write once it has completed a linearizable read.
	clusterID = survivor.awaitQuorum().ClusterID
	for _, n := range c.running(survivor) {
		n.cutPower()
	}
	survivor.awaitNoQuorum()
	return clusterID
}

// expectRecovered waits until the plan is Ready on a new cluster of these voters, which has the ConfigMap named mark.
func (c *testCluster) expectRecovered(old, mark string, voters ...*node) {
	c.t.Helper()
	began := time.Now()
	c.awaitVoters(voters...)
	recovered := voters[0].awaitQuorum().ClusterID
	expect(c.t, "the cluster has its former ID", recovered == old, false)
	// The data holds the old cluster's status, which already says Ready.
	c.within(rejoinedWithin, func() error { return same("the plan's cluster", c.plan().Status.ClusterID, recovered) })
	c.awaitReady()
	c.t.Logf("the plan was Ready after %s", time.Since(began).Round(time.Second))
	for _, n := range voters {
		c.within(promptly, n.query)
		expect(c.t, "the cluster of "+n.name, n.awaitQuorum().ClusterID, recovered)
	}
	get(c, "default", mark, &corev1.ConfigMap{})
	c.awaitOnlyKubeadmManifests()
}

// etcdplan runs the command on the node, and returns all that it has printed.
func (n *node) etcdplan(arguments ...string) (string, error) {
	return n.try("", `"$@" 2>&1`, append([]string{must.Have(filepath.Abs(project + "/bin/etcdplan"))(n.c.t)}, arguments...)...)
}

// killRecoverAt runs `etcdplan recover`, and kills it when it prints a stage. It returns the output.
func (n *node) killRecoverAt(stage string, flags ...string) string {
	n.c.t.Helper()
	const script = `stage=$1; shift; rm -f /run/said; mkfifo /run/said
"$@" >/run/said 2>&1 &
while IFS= read -r line; do
  echo "$line"
  case $line in "$stage"*) kill -KILL $! || true ;; esac
done </run/said
wait $! || test $? = 137`
	return n.sh(script, append([]string{stage, must.Have(filepath.Abs(project + "/bin/etcdplan"))(n.c.t), "recover"}, flags...)...)
}

func (n *node) runRecover(flags ...string) (string, error) {
	command := must.Have(filepath.Abs(project + "/bin/etcdplan"))(n.c.t)
	return n.try("", `"$@" 2>&1`, append([]string{command, "recover"}, flags...)...)
}
