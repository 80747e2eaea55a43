package cli

import (
	"encoding/json"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"go.etcd.io/etcd/client/pkg/v3/transport"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/etcdplan/etcdplan/internal/runtime/process"
)

// held is a rehearsal that was started with --hold in the directory "held".
type held struct {
	*user
	cmd *exec.Cmd
}

func (u *user) hold(args ...string) held {
	u.t.Helper()
	h := u.startHolding(args...)
	h.awaitLog("Holding until interrupted")
	return h
}

func (h held) awaitLog(text string) {
	h.t.Helper()
	h.eventually(text, func() bool { return strings.Contains(h.read("held.log"), text) })
}

func (u *user) startHolding(args ...string) held {
	u.t.Helper()
	log, err := os.Create(filepath.Join(u.dir, "held.log"))
	u.check(err)
	h := held{u, u.command(append([]string{"rehearse", "--hold", "--dir", "held"}, args...)...)}
	h.cmd.Stdout, h.cmd.Stderr = log, log
	u.check(h.cmd.Start())
	u.check(log.Close())
	u.t.Cleanup(func() { _ = h.cmd.Wait() }) // the test's context has killed it
	return h
}

func (h held) read(name string) string {
	content, err := os.ReadFile(filepath.Join(h.dir, name))
	h.check(err)
	return string(content)
}

func (h held) members() (members []process.Member) {
	h.check(json.Unmarshal([]byte(h.read("held/members.json")), &members))
	return members
}

// client connects to the first member, with the certificates in the directory. The caller closes the client.
func (h held) client() *clientv3.Client {
	pki := filepath.Join(h.dir, "held", "pki")
	config, err := transport.TLSInfo{
		TrustedCAFile: filepath.Join(pki, "ca.crt"), CertFile: filepath.Join(pki, "client.crt"), KeyFile: filepath.Join(pki, "client.key"),
	}.ClientConfig()
	h.check(err)
	client, err := clientv3.New(clientv3.Config{Endpoints: []string{h.members()[0].ClientURL}, TLS: config, Logger: zap.NewNop()})
	h.check(err)
	return client
}

// writers returns the key prefix of each writer that has keys in etcd.
func (h held) writers() map[string]bool {
	client := h.client()
	defer func() { _ = client.Close() }()
	keys, err := client.Get(h.t.Context(), "/etcdplan/", clientv3.WithPrefix(), clientv3.WithKeysOnly())
	h.check(err)
	prefixes := map[string]bool{}
	for _, pair := range keys.Kvs {
		prefixes[filepath.Dir(string(pair.Key))] = true
	}
	return prefixes
}

func (h held) kubeconfig() *rest.Config {
	config, err := clientcmd.BuildConfigFromFlags("", filepath.Join(h.dir, "held", "kubeconfig"))
	h.check(err)
	return config
}

// requestPlan sends a request for the plan to the API server, and returns the HTTP status.
func (h held) requestPlan(method string, config *rest.Config) int {
	client, err := rest.HTTPClientFor(config)
	h.check(err)
	request, err := http.NewRequest(method, config.Host+"/apis/etcdplan.dev/v1alpha1/namespaces/default/etcdlifecycleplans/main", nil)
	h.check(err)
	response, err := client.Do(request)
	h.check(err)
	h.check(response.Body.Close())
	return response.StatusCode
}

// running reports whether a process runs. A zombie does not count, because a machine with no init may never reap it.
func running(pid int) bool {
	state, _ := exec.Command("ps", "-o", "state=", "-p", strconv.Itoa(pid)).Output()
	return len(state) > 0 && !strings.HasPrefix(string(state), "Z")
}

func TestHoldKeepsEverythingRunningUntilInterrupted(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	plan := u.plan("a.yaml", lone, on35)
	h := u.hold(plan)

	for _, secret := range []string{"held/kubeconfig", "held/pki/client.key"} {
		info, err := os.Stat(filepath.Join(u.dir, secret))
		u.check(err)
		u.expect("the mode of "+secret, info.Mode().Perm(), os.FileMode(0o600))
	}
	u.expect("with the token", h.requestPlan(http.MethodGet, h.kubeconfig()), http.StatusOK)
	u.expect("without it", h.requestPlan(http.MethodGet, rest.AnonymousClientConfig(h.kubeconfig())), http.StatusUnauthorized)
	u.expectText(u.run(2, "rehearse", "--dir", "held", plan).stderr, "another rehearsal is using")

	status := u.run(0, "status", "--kubeconfig", "held/kubeconfig").stdout
	u.expectText(status, "Ready: 1 member on 3.5.36", "Quorum     open")
	u.expect(status+"has the leader's lag and size", regexp.MustCompile(`leader +3.5.36 +\d+ +[\d.]+ [KM]iB`).MatchString(status), true)

	killed := h.members()[0].PID
	u.check(syscall.Kill(killed, syscall.SIGKILL))
	u.eventually("a new process", func() bool { pid := h.members()[0].PID; return pid != killed && pid != 0 })
	u.expect("writers whose keys are there", len(h.writers()), 1)

	pid := h.members()[0].PID
	u.expect("etcd runs", running(pid), true)
	u.check(h.cmd.Process.Signal(os.Interrupt))
	u.check(h.cmd.Wait())
	u.expect("etcd runs after the command", running(pid), false)
	u.expect("its pid", h.members()[0].PID, 0)

	// The directory can be used again, and the earlier run's data is neither used nor lost.
	data := h.members()[0].DataDir
	u.expect("writers whose keys are there", len(u.hold(plan).writers()), 1)
	_, err := os.Stat(data)
	u.check(err)
}

func TestPlanDeletedInMidStageEndsItAndStillHolds(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	// The initial member cannot start, so the stage waits for as long as the test needs.
	h := u.startHolding("--timeout", "1s", u.plan("a.yaml", lone, on35, "flags: {election-timeout: 1}"))
	h.awaitLog("rollout.memberTimeout gives it until")
	u.expect("the deletion", h.requestPlan(http.MethodDelete, h.kubeconfig()), http.StatusOK)
	h.awaitLog("Holding until interrupted")
	u.expectText(h.read("held.log"), "Timeout, PlanDeleted")
}

func TestNoProcessOutlivesAKilledCommand(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	h := u.hold(u.plan("a.yaml", lone, on35))
	pid := h.members()[0].PID
	u.expect("etcd runs", running(pid), true)
	u.check(syscall.Kill(pid, syscall.SIGSTOP))
	u.check(h.cmd.Process.Kill())
	u.eventually("etcd to end", func() bool { return !running(pid) })
}
