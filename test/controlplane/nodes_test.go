// Package controlplane runs `etcdplan recover`, `restore` and `doctor` against real etcd members and real standbys, on
// loopback addresses. The tests are the kubelets. test/e2e has real kubelets and API servers.
package controlplane

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"

	"github.com/etcdplan/etcdplan/internal/cli"
	"github.com/etcdplan/etcdplan/internal/cli/rehearsal/apiserver"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/daemon"
	"github.com/etcdplan/etcdplan/internal/etcd"
	"github.com/etcdplan/etcdplan/internal/etcd/version"
	"github.com/etcdplan/etcdplan/internal/pki"
	"github.com/etcdplan/etcdplan/internal/runtime/process/child"
	"github.com/etcdplan/etcdplan/internal/runtime/process/etcdbin"
	"github.com/etcdplan/etcdplan/internal/runtime/staticpod/agent"
	"github.com/etcdplan/etcdplan/internal/runtime/staticpod/manifest"
	"github.com/etcdplan/etcdplan/internal/runtime/staticpod/peer"
	"github.com/etcdplan/etcdplan/internal/snapshot"
	"github.com/etcdplan/etcdplan/test/backup/workertest"
	"github.com/etcdplan/etcdplan/test/freeports"
	"github.com/etcdplan/etcdplan/test/must"
)

const (
	etcdVersion = "3.6.17"
	// forbiddenRequests is how many requests a starting API server forbids.
	forbiddenRequests = 5
	// asCommand makes the test's binary run as etcdplan, so that it can be killed.
	asCommand = "RUN_AS_ETCDPLAN"
	// asAgent makes it run as the command in the agent's image.
	asAgent = "RUN_AS_AGENT"
	// lastStage names a stage. The command begins no stage after it.
	lastStage = "LAST_STAGE"
)

func TestMain(m *testing.M) {
	if os.Getenv(asAgent) != "" {
		if err := daemon.Command().Execute(); err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
		os.Exit(0)
	}
	if os.Getenv(asCommand) != "" {
		output := &stagedOutput{last: os.Getenv(lastStage)}
		os.Exit(cli.Run(context.Background(), os.Args[1:], os.Stdin, output, output))
	}
	// gRPC would log each call to a node that is off.
	apiserver.RedirectKlog(io.Discard)
	os.Exit(m.Run())
}

// stagedOutput is the command's output. Once it has named the last stage, it takes no more, which holds the command up.
type stagedOutput struct {
	last    string
	reached atomic.Bool
}

func (o *stagedOutput) Write(text []byte) (int, error) {
	if o.reached.Load() {
		time.Sleep(workertest.Patience)
	}
	if o.last != "" && strings.Contains(string(text), o.last) {
		o.reached.Store(true)
	}
	return os.Stdout.Write(text)
}

// plane is a control plane.
type plane struct {
	t         *testing.T
	authority *pki.Authority
	binary    string
	port      uint16
	nodes     []*node
	// id is the ID of the cluster that the nodes began with.
	id string
}

// node has kubeadm's files and ports, at a loopback address of its own.
type node struct {
	agent.Options
	plane *plane
	t     *testing.T
	// powerOff is nil while the node is off.
	powerOff func()
	// syncs makes etcd sync its files from its next start. Otherwise a slow disk causes no election and no late answer.
	syncs bool
	// apiRequests counts the requests to the running API server.
	apiRequests atomic.Int32
}

var lastAddress atomic.Int32

func newPlane(t *testing.T, size int) *plane {
	listener := must.Have(peer.Listen(t.Context(), "127.0.0.1:0"))(t)
	t.Cleanup(func() { _ = listener.Close() })
	p := &plane{t: t, authority: must.Have(pki.NewAuthority("etcd-ca"))(t), port: netip.MustParseAddrPort(listener.Addr().String()).Port()}
	p.binary = must.Have(must.Have(etcdbin.Open())(t).Ensure(t.Context(), etcdVersion))(t)
	var members, endpoints []string
	for range size {
		n := p.newMachine()
		members, endpoints = append(members, n.Node+"="+n.url(manifest.PeerPort)), append(endpoints, n.url(manifest.ClientPort))
	}
	for _, n := range p.nodes {
		pair := must.Have(p.authority.Issue(n.Node, []string{n.Node, n.Address, "127.0.0.1"}))(t)
		must.Check(t, errors.Join(pair.Write(n.PKIDir, "server"), pair.Write(n.PKIDir, "peer"), pair.Write(n.PKIDir, "healthcheck-client")))
		content := must.Have(manifest.New(manifest.Member{
			Name: n.Node, PeerURL: n.url(manifest.PeerPort), ClientURL: n.url(manifest.ClientPort), Version: version.Of(etcdVersion), DataDir: n.DataDir, PKIDir: n.PKIDir,
		}, "etcd:"+etcdVersion, map[string]string{"heartbeat-interval": "50", "election-timeout": "500", manifest.MetricsFlag: n.metricsURL()}))(t)
		program := must.Have(manifest.ParseProgram(content, manifest.Etcd))(t)
		program.Flags["initial-cluster"] = strings.Join(members, ",")
		n.write(n.ManifestsDir, "etcd.yaml", string(must.Have(manifest.Edit(content, manifest.Etcd, program.Container.Image, program.Flags))(t)))
		// The first node's API server lists every member. The others have an endpoint on 127.0.0.1, as by default.
		servers := strings.Join(endpoints, ",")
		if n != p.nodes[0] {
			servers = manifest.DefaultURL("127.0.0.1", freeports.Reserve(t, 1)[0])
		}
		n.write(n.ManifestsDir, "kube-apiserver.yaml", fmt.Sprintf(`---
{apiVersion: v1, kind: Pod, metadata: {name: kube-apiserver, namespace: kube-system}, spec: {containers: [
  {name: kube-apiserver, image: api, command: [kube-apiserver, --advertise-address=%s, "--etcd-servers=%s"]}]}}`, n.Address, servers))
		n.write(n.StateDir, "journal.json", `{"format": 1, "incarnation": "first", "managed": true}`)
		n.boot()
	}
	for _, n := range p.nodes {
		p.id = n.awaitQuorum().ClusterID
		workertest.Eventually(t, n.Node+" knows the members", func() bool {
			return strings.Contains(n.read(n.StateDir, "nodes.json"), p.id)
		})
	}
	return p
}

// newMachine returns a node that is off, and has only the CA.
func (p *plane) newMachine() *node {
	root := p.t.TempDir()
	// The process ID keeps two runs of the tests apart.
	n := &node{plane: p, t: p.t, Options: agent.Options{
		Node: fmt.Sprint("n", len(p.nodes)+1), Address: fmt.Sprintf("127.78.%d.%d", os.Getpid()%250, lastAddress.Add(1)), PeerPort: p.port, Pod: "standby",
	}}
	for _, dir := range n.Dirs() {
		*dir.Path = filepath.Join(root, dir.Default)
	}
	must.Check(p.t, os.MkdirAll(n.PKIDir, 0o700))
	must.Check(p.t, must.Have(p.authority.Export())(p.t).Write(n.PKIDir, "ca"))
	p.nodes = append(p.nodes, n)
	p.t.Cleanup(n.cutPower)
	return n
}

func (n *node) url(port string) string { return manifest.DefaultURL(n.Address, port) }

func (n *node) metricsURL() string { return "http://" + n.Address + ":2381" }

func (n *node) write(dir, file, content string) {
	must.Check(n.t, errors.Join(os.MkdirAll(dir, 0o700), os.WriteFile(filepath.Join(dir, file), []byte(content), 0o600)))
}

// read returns "" if there is no such file.
func (n *node) read(dir, file string) string {
	content, _ := os.ReadFile(filepath.Join(dir, file))
	return string(content)
}

// boot starts the kubelet and the standby.
func (n *node) boot() { n.start(true) }

func (n *node) start(withStandby bool) {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	n.powerOff = func() {
		cancel()
		running.Wait()
	}
	running.Go(func() {
		n.follow(ctx, "etcd.yaml", func(content string) (func(), error) {
			program, err := manifest.ParseProgram([]byte(content), manifest.Etcd)
			if err != nil {
				return nil, err
			}
			cmd := n.etcdCommand(program)
			cmd.Stderr = n.t.Output()
			process, err := child.Start(cmd)
			return func() { process.Stop(0) }, err
		})
	})
	running.Go(func() {
		n.follow(ctx, "kube-apiserver.yaml", func(string) (func(), error) {
			listener, err := net.Listen("tcp", net.JoinHostPort(n.Address, "6443"))
			if err != nil {
				return nil, err
			}
			// A real API server forbids every request until it has read the roles.
			n.apiRequests.Store(0)
			answer := http.HandlerFunc(func(response http.ResponseWriter, _ *http.Request) {
				if n.apiRequests.Add(1) <= forbiddenRequests {
					response.WriteHeader(http.StatusForbidden)
				}
			})
			server := &httptest.Server{Listener: listener, Config: &http.Server{Handler: answer, ErrorLog: zap.NewStdLog(zap.NewNop())}}
			server.StartTLS()
			return server.Close, nil
		})
	})
	if withStandby {
		running.Go(func() {
			if err := agent.RunStandby(ctx, n.Options); err != nil {
				n.t.Error(err)
			}
		})
		workertest.Eventually(n.t, "the port of "+n.Node+" is open", func() bool {
			conn, err := net.Dial("tcp", net.JoinHostPort(n.Address, fmt.Sprint(n.PeerPort)))
			return err == nil && conn.Close() == nil
		})
	}
}

// etcdCommand returns the command that runs a manifest's etcd. The nodes share 127.0.0.1, so etcd listens only at the
// node's own address.
func (n *node) etcdCommand(program *manifest.Program) *exec.Cmd {
	arguments := slices.DeleteFunc(program.Container.Command[1:], func(flag string) bool { return strings.Contains(flag, "127.0.0.1") })
	cmd := exec.Command(n.plane.binary, append(arguments, "--listen-client-urls="+n.url(manifest.ClientPort), "--listen-metrics-urls="+n.metricsURL(), "--log-level=fatal")...)
	cmd.Args, cmd.Env = append(cmd.Args, fmt.Sprint("--unsafe-no-fsync=", !n.syncs)), []string{}
	return cmd
}

// follow runs a program for as long as its manifest stays the same.
func (n *node) follow(ctx context.Context, file string, start func(content string) (stop func(), err error)) {
	const interval = 20 * time.Millisecond
	for ; ctx.Err() == nil; time.Sleep(interval) {
		content := n.read(n.ManifestsDir, file)
		if content == "" {
			continue
		}
		stop, err := start(content)
		if err != nil {
			n.t.Error(err)
			return
		}
		for ctx.Err() == nil && n.read(n.ManifestsDir, file) == content {
			time.Sleep(interval)
		}
		stop()
	}
}

func (n *node) cutPower() {
	if n.powerOff != nil {
		n.powerOff()
		n.powerOff = nil
	}
}

func (n *node) loseData() { must.Check(n.t, os.RemoveAll(filepath.Join(n.DataDir, "member"))) }

func (n *node) client() *etcd.Client {
	return etcd.NewClient(must.Have(n.plane.authority.ClientTLS(must.Have(n.plane.authority.Issue("test", nil))(n.t)))(n.t))
}

func (n *node) probe() cluster.EndpointStatus {
	client := n.client()
	defer client.Close()
	return client.Probe(n.t.Context(), n.url(manifest.ClientPort))
}

func (n *node) awaitQuorum() (status cluster.EndpointStatus) {
	n.t.Helper()
	workertest.Eventually(n.t, n.Node+" has a quorum", func() bool {
		status = n.probe()
		return status.HasQuorum
	})
	return status
}

func (n *node) keys() *clientv3.Client {
	credentials := must.Have(n.plane.authority.ClientTLS(must.Have(n.plane.authority.Issue("test", nil))(n.t)))(n.t)
	return must.Have(clientv3.New(clientv3.Config{Endpoints: []string{n.url(manifest.ClientPort)}, TLS: credentials, Logger: zap.NewNop()}))(n.t)
}

// put writes a key, and waits until every running member has it.
func (n *node) put(key, value string) {
	client := n.keys()
	defer func() { _ = client.Close() }()
	workertest.Eventually(n.t, "etcd takes a write", func() bool {
		ctx, cancel := context.WithTimeout(n.t.Context(), 2*time.Second)
		defer cancel()
		_, err := client.Put(ctx, key, value)
		return err == nil
	})
	for _, other := range n.plane.nodes {
		if other.powerOff != nil {
			other.awaitQuorum()
		}
	}
}

// expectNewCluster checks that the node is a new cluster by itself, with exactly these keys outside /registry.
func (n *node) expectNewCluster(keys ...string) {
	n.t.Helper()
	status := n.awaitQuorum()
	if status.ClusterID == n.plane.id || len(status.Members) != 1 || status.Revision < 1_000_000_000 {
		n.t.Errorf("%s is not a new cluster: %+v", n.Node, status)
	}
	client := n.keys()
	defer func() { _ = client.Close() }()
	var got []string
	for _, pair := range must.Have(client.Get(n.t.Context(), "a", clientv3.WithFromKey()))(n.t).Kvs {
		got = append(got, string(pair.Key))
	}
	if !slices.Equal(got, keys) {
		n.t.Errorf("the new cluster has the keys %q, want %q", got, keys)
	}
}

// expectRejoining waits until the node has given the old cluster up, and its API server reaches the founder's member.
func (n *node) expectRejoining(founder *node) {
	n.t.Helper()
	client, recovered := n.client(), founder.awaitQuorum().ClusterID
	defer client.Close()
	workertest.Eventually(n.t, n.Node+" uses the new cluster", func() bool {
		endpoint := n.endpoints()
		return endpoint != "" && client.Probe(n.t.Context(), endpoint).ClusterID == recovered
	})
	if n.read(n.ManifestsDir, "etcd.yaml") != "" || n.read(n.DataDir, "member/snap/db") != "" {
		n.t.Errorf("%s still has a member", n.Node)
	}
}

// endpoints returns the API server's --etcd-servers, or "" while it has no manifest.
func (n *node) endpoints() string {
	if server, err := manifest.ParseProgram([]byte(n.read(n.ManifestsDir, "kube-apiserver.yaml")), manifest.APIServer); err == nil {
		return server.Flags["etcd-servers"]
	}
	return ""
}

func (n *node) backupDirs() int {
	return len(must.Have(filepath.Glob(filepath.Join(n.DataDir, "before-restore-*", "snap", "db")))(n.t))
}

// saveSnapshot saves a snapshot in a directory, under the name that etcdplan would give it.
func (n *node) saveSnapshot(dir string) string {
	client, name := n.client(), snapshot.Name(n.awaitQuorum().ClusterID, time.Now())
	defer client.Close()
	workertest.Eventually(n.t, n.Node+" gives a snapshot", func() bool {
		return client.Snapshot(n.t.Context(), n.url(manifest.ClientPort), func(stream io.Reader) error {
			content, err := io.ReadAll(stream)
			n.write(dir, name, string(content))
			return err
		}) == nil
	})
	return filepath.Join(dir, name)
}

// command is a run of etcdplan on a node.
type command struct {
	t       *testing.T
	process *exec.Cmd
	input   io.WriteCloser
	output  *bufio.Reader
	said    strings.Builder
}

// flags returns the flags for the node's directories and port.
func (n *node) flags() []string {
	flags := []string{fmt.Sprint("--peer-port=", n.PeerPort)}
	for _, dir := range n.Dirs() {
		flags = append(flags, "--"+dir.Flag+"="+*dir.Path)
	}
	return flags
}

// begin starts a command with the node's flags.
func (n *node) begin(arguments ...string) *command {
	return n.run(slices.Concat(arguments, n.flags())...)
}

func (n *node) run(arguments ...string) *command { return n.runUpTo("", arguments) }

// killAt runs a command with the node's flags, and kills it during a stage.
func (n *node) killAt(stage string, arguments ...string) {
	n.t.Helper()
	n.runUpTo(stage, slices.Concat(arguments, n.flags())).until(stage).kill()
}

// runUpTo starts a command that goes no further than a stage, however late it is killed. The stage may be empty.
func (n *node) runUpTo(stage string, arguments []string) *command {
	ctx, cancel := context.WithTimeout(n.t.Context(), workertest.Patience)
	n.t.Cleanup(cancel)
	c := &command{t: n.t, process: exec.CommandContext(ctx, must.Have(os.Executable())(n.t), arguments...)}
	c.process.Env, c.process.Stderr = []string{asCommand + "=1", lastStage + "=" + stage, "AWS_EC2_METADATA_DISABLED=true"}, n.t.Output()
	c.input, c.output = must.Have(c.process.StdinPipe())(n.t), bufio.NewReader(must.Have(c.process.StdoutPipe())(n.t))
	must.Check(n.t, c.process.Start())
	return c
}

// until waits until the command prints a text.
func (c *command) until(text string) *command {
	c.t.Helper()
	for from := c.said.Len(); !strings.HasSuffix(c.said.String()[from:], text); {
		letter, err := c.output.ReadByte()
		if err != nil {
			c.t.Fatalf("the command has ended before it said %q:\n%s", text, &c.said)
		}
		c.said.WriteByte(letter)
	}
	return c
}

func (c *command) answer(line string) *command {
	must.Have(io.WriteString(c.input, line+"\n"))(c.t)
	return c
}

func (c *command) kill() {
	must.Check(c.t, c.process.Process.Kill())
	_ = c.process.Wait() // it reports the signal
}

// ends waits for the exit code, and checks that the command has said each part.
func (c *command) ends(code int, parts ...string) string {
	c.t.Helper()
	_ = c.input.Close() // the command may have ended
	must.Have(io.Copy(&c.said, c.output))(c.t)
	_ = c.process.Wait() // the exit code is checked
	if got := c.process.ProcessState.ExitCode(); got != code {
		c.t.Fatalf("exit code %d, want %d:\n%s", got, code, &c.said)
	}
	for _, part := range parts {
		if !strings.Contains(c.said.String(), part) {
			c.t.Errorf("%q is missing from:\n%s", part, &c.said)
		}
	}
	return c.said.String()
}

func expect[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}
