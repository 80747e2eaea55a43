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

// installRelease packs this source as `make dist` does, for this machine alone, and applies
// one of its manifests over what runs.
func (c *cluster) installRelease(manifest string) {
	c.t.Helper()
	binaries, out := c.t.TempDir(), c.t.TempDir()
	platform := filepath.Join(binaries, "linux_"+runtime.GOARCH) + "/"
	c.run("go", "build", "-ldflags=-s -w -X github.com/etcdplan/etcdplan/internal/buildinfo.stamped="+nextRelease, "-o", platform, "./cmd/etcdplan-controller")
	c.run("cp", "bin/etcdplan", platform)
	c.run("go", "run", "./hack/dist", "-version", nextRelease, "-repository", "e2e.invalid/controller", "-binaries", binaries, "-o", out)
	c.lab("load", filepath.Join(out, "etcdplan-controller_"+nextRelease+".tar"))
	c.kubectl("", "apply", "-f", filepath.Join(out, manifest))
}

// awaitRelease returns once only the release runs, and its manager has found the plan met.
func (c *cluster) awaitRelease(components ...string) {
	c.t.Helper()
	for _, component := range components {
		c.eventually(func() error {
			for _, pod := range c.pods(component) {
				log, _ := c.tryKubectl("", "-n", namespace, "logs", pod.Name) // it may be starting, or gone
				if err := same(pod.Name+" runs the release", strings.Contains(log, nextRelease), true); err != nil {
					return err
				}
			}
			return nil
		})
	}
	request := time.Now().Format(time.RFC3339Nano)
	c.inside("annotate", "--overwrite", "etcdlifecycleplan", c.key.Name, meta.ReconcileRequestAnnotation+"="+request)
	c.eventually(func() error { return same("the request handled", c.plan().Status.LastHandledReconcileAt, request) })
	c.awaitReady()
}
