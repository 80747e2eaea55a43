//go:build e2e

package flux

import (
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/etcdplan/etcdplan/internal/runtime/process/child"
	"github.com/etcdplan/etcdplan/test/freeports"
	"github.com/etcdplan/etcdplan/test/kubeserver"
	"github.com/etcdplan/etcdplan/test/must"
)

const loopback = "127.0.0.1"

// run runs a command, and returns what it printed.
func (e *env) run(cmd *exec.Cmd) string {
	e.t.Helper()
	stdout, stderr, err := child.Output(e.t.Context(), cmd)
	if err != nil {
		e.t.Fatalf("%s: %v\n%s", cmd, err, stderr)
	}
	return strings.TrimSpace(string(stdout))
}

// start runs a server until the test ends. Every wait fails once it has exited.
func (e *env) start(name string, cmd *exec.Cmd) {
	e.t.Helper()
	log := must.Have(os.Create(e.logPath(name)))(e.t)
	e.t.Cleanup(func() { _ = log.Close() })
	cmd.Stdout, cmd.Stderr = log, log
	server := must.Have(child.Start(cmd))(e.t)
	e.servers[name] = server
	e.t.Cleanup(func() { server.Stop(0) })
}

func (e *env) logPath(name string) string { return filepath.Join(e.logs, name+".log") }

func (e *env) startAPIServer() {
	server := kubeserver.Start(e.t, e.logs)
	e.config, e.kubeconfig = server.Config, server.Kubeconfig
	maps.Copy(e.servers, server.Processes)
}

// startFlux installs Flux's CRDs, and runs its two controllers.
func (e *env) startFlux() {
	flux := e.run(exec.Command(filepath.Join(root, "hack/flux.sh")))
	for _, file := range must.Have(filepath.Glob(filepath.Join(flux, "crds/*.yaml")))(e.t) {
		e.installCRD(must.Have(os.ReadFile(file))(e.t))
	}

	controller := func(name string, args ...string) {
		cmd := exec.Command(filepath.Join(flux, "bin", name), append(args, "--metrics-addr=0", "--health-addr=0")...)
		home := e.t.TempDir()
		cmd.Env = []string{"KUBECONFIG=" + e.kubeconfig, "RUNTIME_NAMESPACE=" + fluxNamespace, "HOME=" + home, "TMPDIR=" + home}
		e.start(name, cmd)
	}
	artifacts := fmt.Sprintf("%s:%s", loopback, freeports.Reserve(e.t, 1)[0])
	controller("source-controller", "--storage-path="+e.t.TempDir(), "--storage-addr="+artifacts, "--storage-adv-addr="+artifacts)
	controller("kustomize-controller", "--no-remote-bases", "--requeue-dependency=1s")
}
