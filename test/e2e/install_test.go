//go:build e2e

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/etcdplan/etcdplan/internal/runtime/process/etcdbin"
	"github.com/etcdplan/etcdplan/test/must"
)

const namespace, planName = "etcdplan-system", "control-plane"

func (c *testCluster) install() {
	c.t.Helper()
	c.lab("load", "bin/etcdplan-controller.tar")
	c.kubectl("", "apply", "-k", "config/default")
	c.kubectl("", "wait", "--for=condition=Established", "crd", "--all")
	c.awaitWorkloads()
}

func (c *testCluster) awaitWorkloads() {
	c.t.Helper()
	for _, workload := range []string{"deployment/etcdplan-manager", "daemonset/etcdplan-agent"} {
		c.kubectl("", "-n", namespace, "rollout", "status", "--timeout=90s", workload)
	}
}

// importPlan returns the output of `etcdplan import`. It retries, because mirror pods may appear half a minute after
// their node.
func (c *testCluster) importPlan() (plan string) {
	c.t.Helper()
	c.within(promptly, func() (err error) {
		plan, err = execute("", "bin/etcdplan", "import", "--kubeconfig", os.Getenv("KUBECONFIG"))
		return err
	})
	return plan
}

// adopt installs etcdplan and applies the imported plan, as a new user does.
func (c *testCluster) adopt() {
	c.t.Helper()
	c.install()
	c.kubectl(c.importPlan(), "apply", "-f", "-")
	c.awaitReady()
}

// adoptWith applies a plan for three members of 3.6, with these changes.
func (c *testCluster) adoptWith(changes ...change) {
	c.t.Helper()
	c.install()
	c.apply(newSpec(changes...))
	c.awaitReady()
}

// pods returns the pods of a component, which is "manager" or "agent".
func (c *testCluster) pods(component string) []corev1.Pod {
	c.t.Helper()
	labels := client.MatchingLabels{"app.kubernetes.io/name": "etcdplan", "app.kubernetes.io/component": component}
	var pods []corev1.Pod
	for _, pod := range list(c, &corev1.PodList{}, client.InNamespace(namespace), labels).Items {
		if strings.HasPrefix(pod.Name, "etcdplan-"+component) {
			pods = append(pods, pod)
		}
	}
	if len(pods) == 0 {
		c.t.Fatalf("the %s has no pods", component)
	}
	return pods
}

// activeController returns the controller pod that holds the Lease.
func (c *testCluster) activeController() (active corev1.Pod) {
	c.t.Helper()
	c.within(promptly, func() error {
		holder := get(c, namespace, "etcdplan-manager", &coordinationv1.Lease{}).Spec.HolderIdentity
		for _, active = range c.pods("manager") {
			if holder != nil && strings.HasPrefix(*holder, active.Name) {
				return nil
			}
		}
		return fmt.Errorf("no controller pod holds the Lease")
	})
	return active
}

// crashingImages is the value of spec.upgrade.image that selects the images from loadCrashing.
const crashingImages = "e2e.invalid/crashing-etcd:{version}"

func crashingImage(version string) string {
	return strings.ReplaceAll(crashingImages, "{version}", version)
}

// loadCrashing loads an image on the nodes that reports the given version, but crashes when it starts. The image also
// holds the given files.
func (c *testCluster) loadCrashing(nodes []*node, version string, files ...string) {
	c.t.Helper()
	binary := filepath.Join(c.t.TempDir(), "etcd")
	c.run("env", "CGO_ENABLED=0", "go", "build", "-ldflags=-X main.version="+version, "-o", binary, "./test/e2e/testdata/crashing")
	for _, n := range nodes {
		c.lab(append([]string{"image", n.name, crashingImage(version), binary + "=/usr/local/bin/etcd"}, files...)...)
	}
}

func (c *testCluster) etcdBinary(version string) string {
	c.t.Helper()
	return must.Have(must.Have(etcdbin.Open())(c.t).Ensure(c.t.Context(), version))(c.t)
}
