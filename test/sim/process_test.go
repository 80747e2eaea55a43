package sim_test

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/etcdplan/etcdplan/internal/model"
	"github.com/etcdplan/etcdplan/internal/runtime/process/etcdbin"
	"github.com/etcdplan/etcdplan/test/freeports"
)

func freeURL(t *testing.T) string { return "http://127.0.0.1:" + freeports.Reserve(t, 1)[0] }

// process is a real etcd that nothing restarts.
type process struct {
	t    *testing.T
	host *model.Host
	dir  string
	cmd  *exec.Cmd
}

func newProcess(t *testing.T, host *model.Host) *process {
	p := &process{t: t, host: host, dir: t.TempDir()}
	t.Cleanup(func() {
		p.stop(syscall.SIGKILL)
		if log, err := os.ReadFile(p.logPath()); err == nil && t.Failed() {
			lines := strings.Split(string(log), "\n")
			t.Logf("%s ends with\n%s", host.Name, strings.Join(lines[max(0, len(lines)-4):], "\n"))
		}
	})
	return p
}

func (p *process) logPath() string { return filepath.Join(p.dir, "etcd.log") }

func (p *process) start(version string, flags ...string) {
	store, err := etcdbin.Open()
	p.must(err)
	binary, err := store.Ensure(p.t.Context(), version)
	p.must(err)
	log, err := os.Create(p.logPath())
	p.must(err)

	// A slow disk would cause elections, which the model does not predict.
	p.cmd = exec.Command(binary, append(flags, "--unsafe-no-fsync",
		"--name="+p.host.Name, "--data-dir="+filepath.Join(p.dir, "data"),
		"--listen-peer-urls="+p.host.PeerURL, "--initial-advertise-peer-urls="+p.host.PeerURL,
		"--listen-client-urls="+p.host.ClientURL, "--advertise-client-urls="+p.host.ClientURL)...)
	// The environment is empty, so that neither a proxy nor an ETCD_ variable affects the test.
	p.cmd.Env, p.cmd.Stderr = []string{}, log
	p.must(errors.Join(p.cmd.Start(), log.Close()))
}

func (p *process) stop(signal syscall.Signal) {
	if p.cmd != nil && p.cmd.Process != nil {
		_ = p.cmd.Process.Signal(signal) // it may have exited, which the answers show
		_ = p.cmd.Wait()
		p.cmd = nil
	}
}

func (p *process) must(err error) {
	p.t.Helper()
	if err != nil {
		p.t.Fatal(err)
	}
}
