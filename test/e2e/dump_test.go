//go:build e2e

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

// dump saves diagnostics for a failed test under bin/e2e, and prints the end of each file. It must not fail the test
// again, even if the Kubernetes API is down.
func (c *testCluster) dump() {
	dir := filepath.Join(project, "bin", "e2e", strings.ReplaceAll(c.t.Name(), "/", "-"))
	_ = os.RemoveAll(dir)
	save := func(name string, lines int, text string, err error) {
		if err != nil {
			text = err.Error()
		}
		if os.MkdirAll(dir, 0o755) == nil {
			_ = os.WriteFile(filepath.Join(dir, name), []byte(text), 0o644)
		}
		all := strings.Split(strings.TrimSpace(text), "\n")
		fmt.Fprintf(c.t.Output(), "===== %s\n%s\n", name, strings.Join(all[max(0, len(all)-lines):], "\n"))
	}

	for _, n := range c.running() {
		if n.noAPI.Load() || n.query() != nil {
			continue
		}
		get := func(name string, arguments ...string) {
			text, err := execute("", append([]string{"kubectl", "--server", n.config.Host, "--request-timeout=5s", "-n", c.key.Namespace, "get"}, arguments...)...)
			save(name, 150, text, err)
		}
		get("plans.yaml", "etcdlifecycleplans", "-A", "-o", "yaml")
		get("journal.yaml", "etcdjournals", "-o", "yaml")
		if c.key.Namespace == namespace {
			for _, member := range c.nodes {
				get("member-"+member.name+".yaml", "etcdmember", member.name, "-o", "yaml")
			}
		} else {
			get("members.yaml", "etcdmembers", "-o", "yaml")
			get("objects.txt", "statefulsets,jobs,persistentvolumeclaims,services,endpointslices", "--show-labels")
			get("pod-events.txt", "events", "--sort-by=.metadata.creationTimestamp", "--field-selector=involvedObject.kind=Pod")
		}
		get("pods.txt", "pods", "-A", "-o", "wide")
		get("nodes.txt", "nodes")
		get("budgets.txt", "poddisruptionbudgets")
		for _, resource := range []string{"machines.cluster.x-k8s.io", "machines.machine.openshift.io"} {
			if text, err := execute("", "kubectl", "--server", n.config.Host, "--request-timeout=5s", "get", resource, "-A", "-o", "yaml"); err == nil {
				save("machines.yaml", 150, text, nil)
			}
		}
		get("events.txt", "events", "--sort-by=.metadata.creationTimestamp", "--field-selector=involvedObject.kind!=Pod")
		break
	}
	for _, n := range append(c.running(), c.workers...) {
		text, err := n.try("", `ls -lA "$1"; cat "$2/journal.json" "$2/nodes.json" "$2/epoch.json" "$1/.etcdplan-stopped.json" || true; ls -lR /var/log/pods/kube-system_etcd* /var/log/pods/kube-system_kube-api* || true`, manifests, stateDir)
		save(n.name+"-files.txt", 15, text, err)
		// Save the last log lines of each pod, because one busy log would hide the others.
		text, err = n.try("", `tail -v -n 20 /var/log/pods/"$1"_*/*/*.log || true`, namespace)
		save(n.name+"-last-log-lines.txt", 150, text, err)
		// The lab's daemons log beside the node's disk. A static pod that does not start shows its cause only there.
		text, _ = n.try("", `cd "$LAB/nodes/$1"; tail -v -n +1 "$2"/*.yaml; grep -hv -e reconstruct.go -e 'from lister' kubelet.log containerd.log`, n.name, manifests)
		_ = os.WriteFile(filepath.Join(dir, n.name+"-kubelet.log"), []byte(text), 0o644)
		_ = os.WriteFile(filepath.Join(dir, n.name+".log"), []byte(n.logs()), 0o644)
	}
	c.t.Logf("these, and the full logs, are in %s", strings.TrimPrefix(dir, project+"/"))
}
