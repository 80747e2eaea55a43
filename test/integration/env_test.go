package integration

import (
	"context"
	"crypto/tls"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/go-logr/logr"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cli/rehearsal"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/etcd"
	"github.com/etcdplan/etcdplan/test/must"
)

const (
	// waitTimeout bounds every wait. No test depends on how much of it is used.
	waitTimeout   = 3 * time.Minute
	writeInterval = 25 * time.Millisecond
	namespace     = "test"
)

// env is one test's sandbox.
type env struct {
	*rehearsal.Sandbox
	t              *testing.T
	dir            *rehearsal.Dir
	stopController func()

	mu       sync.Mutex
	events   []rehearsal.Event
	timeline []string
	// beforeStep runs in the controller, after it has claimed a step and before it acts.
	beforeStep func(rehearsal.Event)
}

func withHosts(n int) func(*rehearsal.SandboxOptions) {
	return func(o *rehearsal.SandboxOptions) { o.Hosts = n }
}

// newEnv runs the test in parallel, in a sandbox with one controller.
func newEnv(t *testing.T, changes ...func(*rehearsal.SandboxOptions)) *env {
	t.Helper()
	t.Parallel()
	e := &env{t: t}
	e.dir = must.Have(rehearsal.OpenDir(t.TempDir()))(t)
	options := rehearsal.SandboxOptions{
		Dir: e.dir, Binaries: wrappedEtcd, Log: logr.Discard(), BeforeStep: e.claimed, Fault: func(err error) { t.Errorf("the machine failed: %v", err) },
	}
	for _, change := range changes {
		change(&options)
	}
	e.Sandbox = must.Have(rehearsal.OpenSandbox(t.Context(), options))(t)
	e.startController(etcd.Connect)

	t.Cleanup(func() {
		e.stopController()
		e.Close()
		must.Check(t, e.dir.Close())
		if t.Failed() {
			t.Logf("what happened:\n%s", strings.Join(e.timeline, "\n"))
		}
	})
	return e
}

func (e *env) startController(connect etcd.Connector) {
	e.stopController = must.Have(e.StartController(rehearsal.Recorder(e.record), connect))(e.t)
}

func (e *env) record(event rehearsal.Event) {
	e.note("%s %s: %s", event.Plan.Name, event.Reason, event.Message)
	e.mu.Lock()
	defer e.mu.Unlock()
	e.events = append(e.events, event)
}

func (e *env) claimed(step v1.Step) {
	if step.Action == v1.ActionPromote {
		e.countLearnerOnce(step.Member)
	}
	e.mu.Lock()
	hook := e.beforeStep
	e.mu.Unlock()
	if hook != nil {
		hook(rehearsal.Event{Step: &step})
	}
}

func (e *env) onStep(hook func(rehearsal.Event)) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.beforeStep = hook
}

func (e *env) recorded() []rehearsal.Event {
	e.mu.Lock()
	defer e.mu.Unlock()
	return slices.Clone(e.events)
}

func (e *env) note(format string, args ...any) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.timeline = append(e.timeline, time.Now().Format("15:04:05.000 ")+fmt.Sprintf(format, args...))
}

func (e *env) eventually(what string, holds func() bool) {
	e.t.Helper()
	for deadline := time.Now().Add(waitTimeout); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			e.t.Fatalf("gave up waiting for %s", what)
		}
	}
}

// deadline returns a context for a single call. Unlike the test's context, it also works in a cleanup.
func (e *env) deadline() context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), waitTimeout)
	e.t.Cleanup(cancel)
	return ctx
}

// spy wraps the real etcd client, with hooks around the controller's calls.
type spy struct {
	etcd.Cluster
	observing func(ctx context.Context)
	doing     func(call cluster.Call, do func() error) error
}

func spyOn(s spy) etcd.Connector {
	return func(config *tls.Config) etcd.Cluster {
		s := s
		s.Cluster = etcd.Connect(config)
		return s
	}
}

func (s spy) Observe(ctx context.Context, clientURLs []string) map[string]cluster.EndpointStatus {
	if s.observing != nil {
		s.observing(ctx)
	}
	return s.Cluster.Observe(ctx, clientURLs)
}

func (s spy) Do(ctx context.Context, call cluster.Call) error {
	do := func() error { return s.Cluster.Do(ctx, call) }
	if s.doing == nil {
		return do()
	}
	return s.doing(call, do)
}

func expect[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if fmt.Sprint(got) != fmt.Sprint(want) {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func expectText(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q does not mention %q", text, part)
		}
	}
}
