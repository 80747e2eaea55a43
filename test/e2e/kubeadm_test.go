//go:build e2e

package e2e

import (
	"context"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/etcdplan/etcdplan/test/must"
)

const clusterConfiguration = "ClusterConfiguration"

func (c *testCluster) kubeadmConfig() *corev1.ConfigMap {
	c.t.Helper()
	return get(c, "kube-system", "kubeadm-config", &corev1.ConfigMap{})
}

// configureKubeadm sets one field of the ClusterConfiguration.
func (c *testCluster) configureKubeadm(value any, path ...string) {
	c.t.Helper()
	before := c.kubeadmConfig()
	var fields map[string]any
	must.Check(c.t, yaml.Unmarshal([]byte(before.Data[clusterConfiguration]), &fields))
	must.Check(c.t, unstructured.SetNestedField(fields, value, path...))
	after := before.DeepCopy()
	after.Data[clusterConfiguration] = string(must.Have(yaml.Marshal(fields))(c.t))
	c.api(func(ctx context.Context, api client.Client) error {
		return api.Patch(ctx, after, client.MergeFrom(before))
	})
}

// unpinEtcd leaves etcd's version to kubeadm, as most clusters do.
func (c *testCluster) unpinEtcd() {
	c.t.Helper()
	c.configureKubeadm(map[string]any{"dataDir": "/var/lib/etcd"}, "etcd", "local")
}

// kubeadmUpgrade regenerates the node's manifests, and waits for its API server.
func (n *node) kubeadmUpgrade() {
	n.c.t.Helper()
	n.sh(`kubeadm upgrade node phase control-plane --certificate-renewal=false`)
	n.c.eventually(n.query)
}

// kubeadmUpgradeApply upgrades one node. Unlike `kubeadm upgrade node`, it also writes kubeadm-config, and renews certificates.
func (n *node) kubeadmUpgradeApply() {
	n.c.t.Helper()
	n.sh(`kubeadm upgrade apply "$(kubeadm version -o short)" --force --yes --ignore-preflight-errors=all`)
}

// kubeadmUpgrade upgrades every node to its current Kubernetes version, because the lab has no other version. It skips
// the preflight checks, which would pull images, and the add-ons, which the lab runs itself.
func (c *testCluster) kubeadmUpgrade() {
	c.t.Helper()
	for i, n := range c.nodes {
		command := "node"
		if i == 0 {
			command = `apply "$(kubeadm version -o short)" --yes`
		}
		n.sh(`kubeadm upgrade ` + command + ` --certificate-renewal=false --skip-phases=preflight,addon`)
		c.eventually(n.query)
	}
}

// join adds a control-plane node, or rebuilds one that has lost power, on an empty disk.
func (c *testCluster) join(name string, options ...string) *node {
	c.t.Helper()
	c.lab(append([]string{"join", name}, options...)...)
	joined := c.connect(name)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.nodes = append(slices.DeleteFunc(slices.Clone(c.nodes), func(n *node) bool { return n.name == name }), joined)
	return joined
}

// joinSpares adds control-plane nodes that have no etcd.
func (c *testCluster) joinSpares(names ...string) (spares []*node) {
	c.t.Helper()
	for _, name := range names {
		spares = append(spares, c.join(name, "no-etcd"))
	}
	return spares
}

func (c *testCluster) tryDeleteNode(n *node) error {
	return c.tryAPI(func(ctx context.Context, api client.Client) error {
		return client.IgnoreNotFound(api.Delete(ctx, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: n.name}}))
	})
}

func (c *testCluster) deleteNode(n *node) {
	c.t.Helper()
	c.eventually(func() error { return c.tryDeleteNode(n) })
}

var etcdServers = regexp.MustCompile(`--etcd-servers=(\S+)`)

// hasEndpoints checks the --etcd-servers of the running API server. The loopback address counts as the node's own
// member.
func (n *node) hasEndpoints(voters []*node) error {
	n.c.t.Helper()
	var servers []string
	if flag := etcdServers.FindStringSubmatch(n.sh(`pgrep -af '^kube-apiserver ' || true`)); flag != nil {
		servers = strings.Split(strings.ReplaceAll(flag[1], "https://127.0.0.1:2379", n.etcdURL), ",")
	}
	return same("--etcd-servers on "+n.name, sorted(servers), sorted(etcdURLs(voters)))
}

// expectEndpoints checks that the API servers on the voters' nodes use exactly these voters.
func (c *testCluster) expectEndpoints(voters ...*node) {
	c.t.Helper()
	for _, n := range voters {
		if err := n.hasEndpoints(voters); err != nil {
			c.t.Error(err)
		}
	}
}

func (c *testCluster) expectAllEndpoints() {
	c.t.Helper()
	c.expectEndpoints(c.nodes...)
}

func sorted(words []string) []string { return slices.Sorted(slices.Values(words)) }
