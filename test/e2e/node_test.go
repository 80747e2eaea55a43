//go:build e2e

package e2e

import (
	"fmt"
	"maps"
	"net"
	"path"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"

	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/etcdplan/etcdplan/test/must"
)

const (
	manifests         = "/etc/kubernetes/manifests"
	etcdManifest      = manifests + "/etcd.yaml"
	apiServerManifest = manifests + "/kube-apiserver.yaml"
	pkiDir            = "/etc/kubernetes/pki/etcd"
	stateDir          = "/var/lib/etcdplan"
)

// node is a control-plane node. Its methods read the node's files and processes without an API server.
type node struct {
	c       *testCluster
	name    string
	etcdURL string
	config  *rest.Config
	client  client.Client
	// off is true while the node has no power. noAPI is true while the test must not use the node's API server.
	off, noAPI atomic.Bool
}

var advertisedEndpoint = regexp.MustCompile(`kube-apiserver.advertise-address.endpoint: ['"]?([^\s'"]+)`)

func (c *testCluster) connect(name string) *node {
	c.t.Helper()
	n := &node{c: c, name: name}
	endpoint := advertisedEndpoint.FindStringSubmatch(n.read(apiServerManifest))
	if endpoint == nil {
		c.t.Fatalf("%s on %s advertises no address", apiServerManifest, name)
	}
	host, _, err := net.SplitHostPort(endpoint[1])
	must.Check(c.t, err)
	n.etcdURL = "https://" + net.JoinHostPort(host, "2379")
	n.config = c.restConfig("https://" + endpoint[1])
	n.client = c.newClient(n.config)
	return n
}

func (n *node) try(input, script string, arguments ...string) (string, error) {
	return execute(input, labCommand(slices.Concat([]string{"on", n.name, "sh", "-ec", script, "sh"}, arguments)...)...)
}

func (n *node) sh(script string, arguments ...string) string {
	n.c.t.Helper()
	return must.Have(n.try("", script, arguments...))(n.c.t)
}

func (n *node) read(file string) string {
	n.c.t.Helper()
	return n.sh(`cat "$1"`, file)
}

// write writes a hidden file and renames it, so that the kubelet never reads a partial file.
func (n *node) write(file, content string) {
	n.c.t.Helper()
	must.Have(n.try(content, `umask 077; cat >"$1"; mv "$1" "$2"`, path.Dir(file)+"/.e2e", file))(n.c.t)
}

func (n *node) list(dir string) []string {
	n.c.t.Helper()
	return strings.Fields(n.sh(`LC_ALL=C ls -A "$1"`, dir))
}

func (n *node) cutPower() {
	n.c.t.Helper()
	n.c.lab("kill", n.name)
	n.off.Store(true)
}

func (n *node) boot() {
	n.c.t.Helper()
	n.c.lab("boot", n.name)
	n.off.Store(false)
}

// partition cuts the node off from every other node, and from the test. The node keeps running.
func (n *node) partition() (heal func()) {
	n.c.t.Helper()
	n.noAPI.Store(true)
	n.c.lab("unplug", n.name)
	return func() {
		n.c.t.Helper()
		n.c.lab("plug", n.name)
		n.noAPI.Store(false)
	}
}

func names(nodes []*node) []string {
	var all []string
	for _, n := range nodes {
		all = append(all, n.name)
	}
	return sorted(all)
}

// etcdArguments returns the arguments of the running etcd, or nothing if etcd is not running.
func (n *node) etcdArguments() []string {
	n.c.t.Helper()
	line := n.sh(`for pid in $(pgrep -f '^etcd .*--data-dir' || true); do cat "/proc/$pid/cmdline" || true; done`)
	return strings.FieldsFunc(line, func(r rune) bool { return r == 0 })
}

func (n *node) hasFlag(name, value string) error {
	n.c.t.Helper()
	if arguments := n.etcdArguments(); !slices.Contains(arguments, "--"+name+"="+value) {
		return fmt.Errorf("etcd on %s lacks --%s=%s: %q", n.name, name, value, arguments)
	}
	return nil
}

// stopEtcd removes etcd.yaml, and waits for the kubelet to forget the pod. If a new manifest arrived any earlier, the
// kubelet would delay its pod for ten seconds.
func (n *node) stopEtcd() {
	n.c.t.Helper()
	n.sh(`rm "$1"`, etcdManifest)
	n.c.eventually(func() error {
		return same("etcd's pod on "+n.name, n.sh(`find /var/lib/kubelet/pods -maxdepth 3 -path '*/containers/etcd' 2>/dev/null || true`), "")
	})
}

// replaceEtcd does what another tool would: it puts a manifest in the place of etcd.yaml.
func (n *node) replaceEtcd(file, content string) {
	n.c.t.Helper()
	n.stopEtcd()
	n.write(file, content)
	n.awaitQuorum()
}

// awaitManifestWith waits until etcd.yaml contains the text. The file may be missing for a moment while the agent
// replaces it.
func (n *node) awaitManifestWith(text string) {
	n.c.t.Helper()
	n.c.eventually(func() error { return n.hasInManifest(text) })
}

func (n *node) hasInManifest(text string) error {
	_, err := n.try("", `grep -qF -e "$1" "$2"`, text, etcdManifest)
	return err
}

// edited returns etcd.yaml with the old text replaced. It fails the test if the old text is missing.
func (n *node) edited(old, replacement string) string {
	n.c.t.Helper()
	manifest := n.read(etcdManifest)
	must.Check(n.c.t, mentions(manifest, old))
	return strings.ReplaceAll(manifest, old, replacement)
}

var containerLog = regexp.MustCompile(`(?m)^(\S+)-([0-9a-f]{64})\.log$`)

// containers maps POD_NAMESPACE_CONTAINER to the ID that is running, for pods with the prefix.
func (n *node) containers(prefix string) map[string]string {
	n.c.t.Helper()
	logs, cgroups, _ := strings.Cut(n.sh(`ls /var/log/containers; echo ===; cat /proc/[0-9]*/cgroup 2>/dev/null | sort -u`), "===")
	running := map[string]string{}
	for _, log := range containerLog.FindAllStringSubmatch(logs, -1) {
		if strings.HasPrefix(log[1], prefix) && strings.Contains(cgroups, log[2]) {
			running[log[1]] = log[2]
		}
	}
	return running
}

// These are prefixes of pod names.
const etcdPods, apiServerPods, agentPods, controllerPods = "etcd-", "kube-apiserver-", "etcdplan-agent-", "etcdplan-manager-"

// sameContainers records the running containers, and returns a check that the same containers still run.
func (c *testCluster) sameContainers(nodes []*node, prefixes ...string) func() error {
	c.t.Helper()
	running := func(prefix string) map[string]string {
		all := map[string]string{}
		for _, n := range nodes {
			maps.Copy(all, n.containers(prefix))
		}
		return all
	}
	before := map[string]map[string]string{}
	for _, prefix := range prefixes {
		if before[prefix] = running(prefix); len(before[prefix]) == 0 {
			c.t.Fatalf("no container of a pod %s* is running", prefix)
		}
	}
	return func() error {
		for _, prefix := range prefixes {
			if err := same("containers of "+prefix+"*", running(prefix), before[prefix]); err != nil {
				return err
			}
		}
		return nil
	}
}

// sameFile notes a file on each node, and returns a check that it is unchanged.
func (c *testCluster) sameFile(nodes []*node, file string) func() error {
	c.t.Helper()
	read := func() map[string]string {
		contents := map[string]string{}
		for _, n := range nodes {
			contents[n.name] = n.read(file)
		}
		return contents
	}
	before := read()
	return func() error { return same(file, read(), before) }
}

// untouched returns a check that no etcd or API server was restarted, and no etcd.yaml changed.
func (c *testCluster) untouched(nodes []*node) func() error {
	c.t.Helper()
	containers, files := c.sameContainers(nodes, etcdPods, apiServerPods), c.sameFile(nodes, etcdManifest)
	return func() error {
		if err := files(); err != nil {
			return err
		}
		return containers()
	}
}

// awaitOnlyKubeadmManifests waits until no preflight pod or temporary file is left beside kubeadm's manifests and the
// standby's.
func (c *testCluster) awaitOnlyKubeadmManifests() {
	c.t.Helper()
	c.awaitManifests(path.Base(standbyManifest))
}

// awaitManifests waits until each node has kubeadm's manifests and these, and no other file beside them.
func (c *testCluster) awaitManifests(others ...string) {
	c.t.Helper()
	want := sorted(append(others, "etcd.yaml", "kube-apiserver.yaml", "kube-controller-manager.yaml", "kube-scheduler.yaml"))
	for _, n := range c.running() {
		c.within(promptly, func() error { return same("manifests on "+n.name, n.list(manifests), want) })
	}
}

// logs returns the logs of etcdplan's pods on this node, oldest first for each pod.
func (n *node) logs() string {
	text, err := n.try("", `for log in $(ls /var/log/pods/"$1"_*/*/*.log /var/log/pods/"$2"_*/*/*.log | sort -u); do echo "--- $log"; cat "$log" || true; done`,
		namespace, n.c.key.Namespace)
	if err != nil {
		return err.Error()
	}
	return text
}
