//go:build e2e

package e2e

import (
	"path/filepath"
	"runtime"
	"strings"
	"time"

	"github.com/fluxcd/pkg/apis/meta"
)

const nextRelease = "v99.0.0"

// installRelease builds a release of this source as `make dist` does, but only for this platform. It then applies one
// of the release's manifests over the running installation.
func (c *testCluster) installRelease(manifest string) {
	c.t.Helper()
	binaries := c.t.TempDir()
	platform := filepath.Join(binaries, "linux_"+runtime.GOARCH) + "/"
	c.run("go", "build", "-ldflags=-s -w -X github.com/etcdplan/etcdplan/internal/buildinfo.stamped="+nextRelease, "-o", platform, "./cmd/etcdplan-controller")
	c.run("cp", "bin/etcdplan", platform)
	c.kubectl("", "apply", "-f", filepath.Join(c.loadRelease(nextRelease, binaries), manifest))
}

// loadRelease packs the binaries as a release, loads its image on the nodes, and returns the release's directory.
func (c *testCluster) loadRelease(version, binaries string) string {
	c.t.Helper()
	out := c.t.TempDir()
	c.run("go", "run", "./hack/dist", "-version", version, "-repository", "e2e.invalid/controller", "-binaries", binaries, "-o", out)
	c.lab("load", filepath.Join(out, "etcdplan-controller_"+version+".tar"))
	return out
}

// awaitRelease waits until every pod of the components runs the release, and the new controller reports the plan as
// Ready.
func (c *testCluster) awaitRelease(components ...string) {
	c.t.Helper()
	for _, component := range components {
		c.eventually(func() error {
			for _, pod := range c.pods(component) {
				log, _ := c.tryKubectl("", "-n", namespace, "logs", pod.Name) // The pod may be starting, or gone.
				if err := same(pod.Name+" runs the release", strings.Contains(log, nextRelease), true); err != nil {
					return err
				}
			}
			return nil
		})
	}
	c.awaitFreshReport()
}

// awaitFreshReport waits until the controller that runs now reports the plan as Ready.
func (c *testCluster) awaitFreshReport() {
	c.t.Helper()
	request := time.Now().Format(time.RFC3339Nano)
	c.kubectlInNamespace("annotate", "--overwrite", "etcdlifecycleplan", c.key.Name, meta.ReconcileRequestAnnotation+"="+request)
	c.eventually(func() error { return same("the request handled", c.plan().Status.LastHandledReconcileAt, request) })
	c.awaitReady()
}
