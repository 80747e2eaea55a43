//go:build e2e

package e2e

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/etcdplan/etcdplan/internal/runtime/staticpod/peer"
	"github.com/etcdplan/etcdplan/test/must"
)

const (
	// fencedWithin is the longest that a replaced cluster may serve once it can reach the new one.
	fencedWithin = 20 * time.Second
	// rejoinedWithin is the time for two nodes to go from their fence to being voters.
	rejoinedWithin = 4 * time.Minute
)

// TestOldMembersAreFenced recovers on one node, while the other two could still form a quorum of the old cluster.
func TestOldMembersAreFenced(t *testing.T) {
	c := newCluster(t, 3, v36, loopback)
	c.adoptWith()
	n1, n2, n3 := c.nodes[0], c.nodes[1], c.nodes[2]
	stopped := "--stopped=" + n2.name + "," + n3.name

	c.scenario("BothOldNodesBootTogether", func(t *testing.T) {
		c.awaitStandbys()
		old := n1.awaitQuorum().ClusterID
		n2.cutPower()
		n3.cutPower()
		n1.awaitNoQuorum()
		t.Log(must.Have(n1.etcdplan("recover", "--yes", stopped))(t))
		n1.markNewCluster("boot")

		served := c.watchOldCluster(old, "boot", n2, n3)
		n2.boot()
		n3.boot()
		c.expectRejoined(old, "boot", n2, n3)
		last := served()
		t.Logf("after the boot, the old etcd served for %s, and an old API server for %s", last.etcd.since(last.etcd.first), last.api.since(last.api.first))
		expect(t, "the old cluster stopped in time", max(last.etcd.since(last.etcd.first), last.api.since(last.api.first)) < fencedWithin, true)
	})

	c.scenario("APartitionLooksLikeALoss", func(t *testing.T) {
		c.awaitStandbys()
		old := n1.awaitQuorum().ClusterID
		heal := n1.partition()
		n2.awaitQuorum()
		c.kubectl("", "-n", "default", "create", "configmap", "old-side")

		untouched := c.untouched([]*node{n2, n3})
		_, err := n1.etcdplan("recover", "--yes")
		expectText(t, fmt.Sprint(err), "--stopped", n2.name, n3.name)
		t.Log(must.Have(n1.etcdplan("recover", "--yes", stopped))(t))
		n1.markNewCluster("partition")
		must.Check(t, untouched())

		served := c.watchOldCluster(old, "partition", n2, n3)
		heal()
		healedAt := time.Now()
		c.expectRejoined(old, "partition", n2, n3)
		last := served()
		t.Logf("after the partition ended, the old etcd served for %s, and an old API server for %s", last.etcd.since(healedAt), last.api.since(healedAt))
		expect(t, "the old cluster was seen", last.etcd.last.IsZero(), false)
		expect(t, "the old cluster stopped in time", max(last.etcd.since(healedAt), last.api.since(healedAt)) < fencedWithin, true)
		must.Check(t, c.isGone("default", "old-side", &corev1.ConfigMap{}))
	})
}

// TestAStopIsUndone stops a node as a recovery on another node does, under a kubelet that has had no API server since
// it started, and then lets the node run again.
func TestAStopIsUndone(t *testing.T) {
	c := newCluster(t, 3, v36, loopback)
	c.adoptWith()
	n1, n2, n3 := c.nodes[0], c.nodes[1], c.nodes[2]
	c.awaitStandbys()
	cluster := n1.awaitQuorum().ClusterID
	caller := peer.Client{PKIDir: t.TempDir(), Port: peer.DefaultPort}
	for _, file := range []string{"ca.crt", "peer.crt", "peer.key"} {
		must.Have(execute(n1.read(pkiDir+"/"+file), "sh", "-c", `cat >"$1"`, "sh", filepath.Join(caller.PKIDir, file)))(t)
	}
	order := func(call peer.Call[map[string]any, struct{}], n *node) {
		t.Helper()
		began := time.Now()
		_, err := call.Do(t.Context(), caller, must.Have(url.Parse(n.etcdURL))(t).Hostname(), map[string]any{"by": "test", "replaces": []string{cluster}})
		must.Check(t, err)
		t.Logf("%s on %s took %s", call, n.name, time.Since(began).Round(100*time.Millisecond))
	}
	isStopped := func(n *node) error {
		return same("processes on "+n.name, n.sh(`pgrep -af '^(etcd|kube-apiserver) ' || true`), "")
	}

	// The kubelet of n3 has its API server.
	order("stop", n3)
	must.Check(t, isStopped(n3))
	order("resume", n3)
	began := time.Now()
	c.within(promptly, n3.query)
	t.Logf("n3 served %s later", time.Since(began).Round(100*time.Millisecond))
	expect(t, "a manifest on n3 is pinned", strings.Contains(n3.read(etcdManifest)+n3.read(apiServerManifest), "uid:"), false)

	for _, n := range c.nodes {
		n.cutPower()
	}
	n2.boot()
	c.within(4*time.Minute, func() error {
		_, err := n2.try("", `test "$(ls /var/log/pods/kube-system_kube-apiserver-*/kube-apiserver | sort -n | tail -n 1 | cut -d. -f1)" -ge 3`)
		return err
	})
	order("stop", n2)
	must.Check(t, isStopped(n2))
	n1.boot()
	n3.boot()
	n1.awaitQuorum()
	must.Check(t, isStopped(n2))
	order("resume", n2)
	began = time.Now()
	c.within(promptly, n2.query)
	t.Logf("n2 served %s later", time.Since(began).Round(100*time.Millisecond))
	t.Log(n2.sh(`grep -e uid: -e pinned "$@" || true`, etcdManifest, apiServerManifest))
	c.awaitReady()
	c.awaitOnlyKubeadmManifests()
}

// awaitStandbys waits until each node's standby runs, and the node knows every member.
func (c *testCluster) awaitStandbys() {
	c.t.Helper()
	for _, n := range c.running() {
		c.within(promptly, func() error {
			known, err := n.try("", `pgrep -f 'agent --[s]tandby' && cat "$1/nodes.json"`, stateDir)
			return errors.Join(err, mentions(known, etcdURLs(c.running())...))
		})
	}
}

// markNewCluster creates a ConfigMap through the node's own API server, which may be cut off from the test.
func (n *node) markNewCluster(name string) {
	n.c.t.Helper()
	n.c.within(promptly, func() error {
		_, err := n.try("", `kubectl --kubeconfig /etc/kubernetes/admin.conf --request-timeout=5s --server "$1" -n default create configmap "$2" 2>&1 | grep -e created -e exists`, n.config.Host, name)
		return err
	})
}

// period is the first and the last time that something was seen.
type period struct{ first, last time.Time }

func (p period) since(moment time.Time) time.Duration {
	return max(0, p.last.Sub(moment)).Round(100 * time.Millisecond)
}

// oldService says when the old cluster's etcd confirmed a quorum, and when an API server answered from its data.
type oldService struct{ etcd, api period }

// watchOldCluster polls the nodes until the function that it returns is called. Only the new cluster has the ConfigMap
// named mark.
func (c *testCluster) watchOldCluster(clusterID, mark string, nodes ...*node) (finish func() oldService) {
	ctx, cancel := context.WithCancel(c.t.Context())
	var polling sync.WaitGroup
	var mu sync.Mutex
	var seen oldService
	watch := func(p *period, serves func() bool) {
		look := func() {
			if serves() {
				mu.Lock()
				defer mu.Unlock()
				if p.last = time.Now(); p.first.IsZero() {
					p.first = p.last
				}
			}
		}
		look()
		polling.Go(func() {
			for ; ctx.Err() == nil; time.Sleep(poll) {
				look()
			}
		})
	}
	for _, n := range nodes {
		watch(&seen.etcd, func() bool {
			status := n.probe()
			return status.HasQuorum && status.ClusterID == clusterID
		})
		watch(&seen.api, func() bool {
			return apierrors.IsNotFound(n.client.Get(ctx, client.ObjectKey{Namespace: "default", Name: mark}, &corev1.ConfigMap{}))
		})
	}
	return func() oldService {
		cancel()
		polling.Wait()
		return seen
	}
}

// expectRejoined waits until the nodes are voters of the new cluster, with the old cluster's data set aside.
func (c *testCluster) expectRejoined(old, mark string, nodes ...*node) {
	c.t.Helper()
	began, first := time.Now(), c.nodes[0]
	for _, n := range nodes {
		c.within(promptly, func() error {
			return n.client.Get(c.t.Context(), client.ObjectKey{Namespace: "default", Name: mark}, &corev1.ConfigMap{})
		})
		c.t.Logf("the API server on %s served the new cluster after %s", n.name, time.Since(began).Round(time.Second))
	}
	c.within(rejoinedWithin, func() error { return c.hasVoters(c.nodes...) })
	c.t.Logf("the cluster had three voters after %s", time.Since(began).Round(time.Second))
	recovered := first.awaitQuorum().ClusterID
	expect(c.t, "the cluster has its former ID", recovered == old, false)
	c.within(promptly, func() error { return same("the plan's cluster", c.plan().Status.ClusterID, recovered) })
	c.awaitReady()
	c.awaitOnlyKubeadmManifests()
	for _, n := range nodes {
		expect(c.t, "the cluster of "+n.name, n.awaitQuorum().ClusterID, recovered)
		expectText(c.t, n.sh(`ls /var/lib/etcd/before-restore-*/snap`), "db")
		expectText(c.t, n.read(apiServerManifest), "--etcd-servers=https://127.0.0.1:2379\n")
	}
}
