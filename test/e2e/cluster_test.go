//go:build e2e

// Package e2e tests the installed controller on real kubeadm clusters. See test/lab/README.md.
package e2e

import (
	"bytes"
	"context"
	"crypto/tls"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/etcdplan/etcdplan/test/must"
)

const (
	v35, v36, v37 = "3.5.36", "3.6.17", "3.7.4"
	project       = "../.."
	// waitTimeout limits a wait. No test depends on how much of the time is used.
	waitTimeout = 7 * time.Minute
	// changeTimeout limits the wait for a whole change, which takes two minutes for each API server that restarts.
	changeTimeout = 3 * waitTimeout
	poll          = 200 * time.Millisecond
)

// endpoints are the members that a fresh cluster's API servers use.
type endpoints string

const loopback, allMembers endpoints = "loopback", "all-members"

// testCluster is a kubeadm cluster that the test controls through the lab's commands.
type testCluster struct {
	// t is the running subtest.
	t testing.TB
	// nodes are the control-plane nodes. kubeadm bootstrapped the cluster on the first node, and uses its API server.
	// Only the test's goroutine changes the slice, under mu. Other goroutines must call running.
	nodes []*node
	mu    sync.Mutex
	// workers have no API server, and no etcd of the control plane.
	workers []*node
	// preferred is the node whose API server answered last.
	preferred   atomic.Pointer[node]
	credentials *tls.Config
	// key names the plan that the running subtest is about.
	key types.NamespacedName
	// earlier holds the Events from before the running subtest.
	earlier map[types.UID]bool
}

func newCluster(t testing.TB, size int, version string, mode endpoints) *testCluster {
	t.Helper()
	c := &testCluster{t: t, key: types.NamespacedName{Namespace: namespace, Name: planName}}
	if os.Getenv("E2E_LAB") == "" {
		t.Fatal("E2E_LAB must name the lab's script, and the tests run through its `run`; use `make e2e`")
	}
	up := c.lab("nodes") != ""
	reused := up && os.Getenv("E2E_REUSE") != ""
	if up && !reused {
		t.Fatal("a cluster is up already; remove it with `lab down`, or set E2E_REUSE=1")
	}

	t.Cleanup(func() {
		c.t = t
		if t.Failed() {
			c.dump()
		}
		if !reused && (!t.Failed() || os.Getenv("E2E_KEEP") == "") {
			c.lab("down")
		}
	})
	if !reused {
		arguments := []string{"up", strconv.Itoa(size), version}
		if mode == allMembers {
			arguments = append(arguments, string(mode))
		}
		c.lab(arguments...)
	}
	for name := range strings.FieldsSeq(c.lab("nodes")) {
		if n := (&node{c: c, name: name}); n.sh(`ls "$1" 2>/dev/null || true`, apiServerManifest) == "" {
			c.workers = append(c.workers, n)
		} else {
			c.nodes = append(c.nodes, c.connect(name))
		}
	}
	if len(c.nodes) < size {
		t.Fatalf("the cluster has %d nodes, and the test needs %d", len(c.nodes), size)
	}
	c.credentials = c.nodes[0].etcdCredentials()
	return c
}

// scenario runs a subtest. Each scenario depends on the state that the previous one left, so a failure ends the test.
func (c *testCluster) scenario(name string, run func(t *testing.T)) {
	parent := c.t.(*testing.T)
	parent.Helper()
	defer func() { c.t = parent }()
	if !parent.Run(name, func(t *testing.T) {
		c.t = t
		c.forgetEvents()
		run(t)
	}) {
		parent.FailNow()
	}
}

// execute runs a command, and returns its standard output. It does not use the test's context, which is already
// cancelled during a cleanup.
func execute(input string, command ...string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), waitTimeout)
	defer cancel()
	var stdout, stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, command[0], command[1:]...)
	cmd.Dir, cmd.Stdin, cmd.Stdout, cmd.Stderr = project, strings.NewReader(input), &stdout, &stderr
	cmd.WaitDelay = 5 * time.Second
	if err := cmd.Run(); err != nil {
		return stdout.String(), fmt.Errorf("%s: %w\n%s%s", strings.Join(command, " "), err, &stdout, &stderr)
	}
	return stdout.String(), nil
}

func labCommand(arguments ...string) []string {
	return slices.Concat([]string{os.Getenv("E2E_LAB")}, arguments)
}

func (c *testCluster) run(command ...string) string {
	c.t.Helper()
	return must.Have(execute("", command...))(c.t)
}

func (c *testCluster) lab(arguments ...string) string {
	c.t.Helper()
	return c.run(labCommand(arguments...)...)
}

func (c *testCluster) node(name string) *node {
	c.t.Helper()
	nodes := c.allNodes()
	i := slices.IndexFunc(nodes, func(n *node) bool { return n.name == name })
	if i < 0 {
		c.t.Fatalf("there is no node %q", name)
	}
	return nodes[i]
}

// running returns the nodes that have power, except the given nodes.
func (c *testCluster) running(except ...*node) []*node {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(c.nodes), func(n *node) bool { return n.off.Load() || slices.Contains(except, n) })
}

// eventually waits until the condition returns no error. After waitTimeout, it fails the test with the last error.
func (c *testCluster) eventually(condition func() error) {
	c.t.Helper()
	c.within(waitTimeout, condition)
}

func (c *testCluster) within(limit time.Duration, condition func() error) {
	c.t.Helper()
	for deadline := time.Now().Add(limit); ; time.Sleep(poll) {
		err := condition()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			c.t.Fatalf("gave up after %s: %v", limit, err)
		}
	}
}

// throughout checks that the condition holds for the whole period. Use it to show that something does not happen.
func (c *testCluster) throughout(period time.Duration, condition func() error) {
	c.t.Helper()
	for end := time.Now().Add(period); time.Now().Before(end); time.Sleep(time.Second) {
		must.Check(c.t, condition())
	}
	must.Check(c.t, condition())
}
