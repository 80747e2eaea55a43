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

func (c *cluster) install() {
	c.t.Helper()
	c.lab("load", "bin/etcdplan-controller.tar")
	c.kubectl("", "apply", "-k", "config/default")
	c.kubectl("", "wait", "--for=condition=Established", "crd", "--all")
	c.awaitWorkloads()
}

func (c *cluster) awaitWorkloads() {
	c.t.Helper()
	for _, workload := range []string{"deployment/etcdplan-manager", "daemonset/etcdplan-agent"} {
		c.kubectl("", "-n", namespace, "rollout", "status", "--timeout=90s", workload)
	}
}

// importPlan allows for mirror pods, which may trail their node by half a minute.
func (c *cluster) importPlan() (plan string) {
	c.t.Helper()
	c.within(promptly, func() (err error) {
		plan, err = execute("", "bin/etcdplan", "import", "--kubeconfig", os.Getenv("KUBECONFIG"))
		return err
	})
	return plan
}

// adopt does what a new user does.
func (c *cluster) adopt() {
	c.t.Helper()
	c.install()
	c.kubectl(c.importPlan(), "apply", "-f", "-")
	c.awaitReady()
}

// adoptWith applies a plan for three members of 3.6, with these changes.
func (c *cluster) adoptWith(changes ...change) {
	c.t.Helper()
	c.install()
	c.apply(newSpec(changes...))
	c.awaitReady()
}

// pods are those of the manager or the agent.
func (c *cluster) pods(component string) []corev1.Pod {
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

// activeManager is the pod that holds the lease.
func (c *cluster) activeManager() (active corev1.Pod) {
	c.t.Helper()
	c.within(promptly, func() error {
		holder := get(c, namespace, "etcdplan-manager", &coordinationv1.Lease{}).Spec.HolderIdentity
		for _, active = range c.pods("manager") {
			if holder != nil && strings.HasPrefix(*holder, active.Name) {
				return nil
			}
		}
		return fmt.Errorf("no manager holds the lease")
	})
	return active
}

// crashingImages are loaded by loadCrashing, and serve as upgrade.image.
const crashingImages = "e2e.invalid/crashing-etcd:{version}"

func crashingImage(version string) string {
	return strings.ReplaceAll(crashingImages, "{version}", version)
}

// loadCrashing gives the nodes an image that passes for that version, with any further files.
func (c *cluster) loadCrashing(nodes []*node, version string, files ...string) {
	c.t.Helper()
	binary := filepath.Join(c.t.TempDir(), "etcd")
	c.run("env", "CGO_ENABLED=0", "go", "build", "-ldflags=-X main.version="+version, "-o", binary, "./test/e2e/testdata/crashing")
	for _, n := range nodes {
		c.lab(append([]string{"image", n.name, crashingImage(version), binary + "=/usr/local/bin/etcd"}, files...)...)
	}
}

func (c *cluster) etcdBinary(version string) string {
	c.t.Helper()
	return must.Have(must.Have(etcdbin.Open())(c.t).Ensure(c.t.Context(), version))(c.t)
}
