//go:build e2e

// Package flux runs the examples under Flux's real source and kustomize controllers, with a
// real kube-apiserver, the real plan reconciler and real etcd, all as processes on loopback.
//
// Run it with `make e2e-flux`. Each run leaves its logs under bin/e2e-flux.
package flux

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/config"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/controllers"
	"github.com/etcdplan/etcdplan/internal/cli/rehearsal"
	"github.com/etcdplan/etcdplan/internal/cli/rehearsal/apiserver"
	"github.com/etcdplan/etcdplan/internal/etcd"
	"github.com/etcdplan/etcdplan/internal/metrics"
	"github.com/etcdplan/etcdplan/internal/pki"
	"github.com/etcdplan/etcdplan/internal/runtime/process"
	"github.com/etcdplan/etcdplan/internal/runtime/process/child"
	"github.com/etcdplan/etcdplan/internal/runtime/process/etcdbin"
	"github.com/etcdplan/etcdplan/test/must"
)

const (
	root          = "../.."
	fluxNamespace = "flux-system"

	v35 = "3.5.36"
	v36 = "3.6.17"
	v37 = "3.7.4"

	// waitTimeout bounds every wait. It is far below the examples' timeout, so a Kustomization that gives its verdict in
	// time has not waited for its own timeout.
	waitTimeout = 5 * time.Minute
)

// env is an API server, Flux, and a git server for it.
type env struct {
	t          *testing.T
	logs       string
	servers    map[string]*child.Process
	binaries   *etcdbin.Store
	kubeconfig string
	config     *rest.Config
	client     client.WithWatch
	repository string
	runtime    *process.Runtime
	etcdTLS    *tls.Config

	mu      sync.Mutex
	story   io.Writer
	events  []rehearsal.Event
	history []revision
}

func TestMain(m *testing.M) {
	apiserver.RedirectKlog(io.Discard)
	ctrl.SetLogger(logr.Discard())
	os.Exit(m.Run())
}

func newEnv(t *testing.T) *env {
	e := &env{t: t, logs: filepath.Join(root, "bin/e2e-flux", t.Name()), servers: map[string]*child.Process{}}
	must.Check(t, os.MkdirAll(e.logs, 0o700))
	story := must.Have(os.Create(e.logPath("story")))(t)
	e.story = story
	t.Cleanup(func() {
		must.Check(t, story.Close())
		if t.Failed() {
			t.Logf("see story.log, and the servers' logs, in %s", must.Have(filepath.Abs(e.logs))(t))
		}
	})

	e.binaries = must.Have(etcdbin.Open())(t)
	e.startAPIServer()
	scheme := runtime.NewScheme()
	must.Check(t, v1.AddToScheme(scheme))
	e.client = must.Have(client.NewWithWatch(e.config, client.Options{Scheme: scheme, FieldOwner: "test"}))(t)
	e.apply(namespace(fluxNamespace))
	e.startFlux()
	e.watch(kustomizationKind)
	e.serveRepository()
	return e
}

// startEtcdplan runs the plan reconciler, with processes for members.
func (e *env) startEtcdplan() {
	t := e.t
	authority := must.Have(pki.NewAuthority("etcd"))(t)
	e.etcdTLS = must.Have(authority.ClientTLS(must.Have(authority.Issue("etcdplan", nil))(t)))(t)
	e.runtime = process.New(process.Options{
		Dir: t.TempDir(), Address: loopback, Binaries: e.binaries, Authority: authority, ClientTLS: e.etcdTLS, KeepWindows: true,
		Changed: func([]process.Member) {}, Fault: func(err error) { t.Errorf("the machine failed: %v", err) },
	})
	t.Cleanup(e.runtime.Close)

	mgr := must.Have(ctrl.NewManager(e.config, ctrl.Options{
		Scheme: e.client.Scheme(), Metrics: metricsserver.Options{BindAddress: "0"}, Controller: config.Controller{SkipNameValidation: new(true)},
	}))(t)
	must.Check(t, e.runtime.SetupWithManager(mgr))
	must.Check(t, controllers.SetupPlanReconciler(mgr, controllers.PlanOptions{
		Metrics:  metrics.NewCollector(),
		Platform: e.runtime, Recorder: rehearsal.Recorder(e.record), Connect: etcd.Connect,
		RestInterval: time.Second, BusyInterval: 200 * time.Millisecond,
	}))
	ctx, stop := context.WithCancel(context.Background())
	stopped := make(chan error)
	go func() { stopped <- mgr.Start(ctx) }()
	t.Cleanup(func() { stop(); must.Check(t, <-stopped) })
}

func (e *env) record(event rehearsal.Event) {
	e.note("%s %s: %s", event.Plan, event.Reason, event.Message)
	e.mu.Lock()
	defer e.mu.Unlock()
	e.events = append(e.events, event)
}

func (e *env) recorded() []rehearsal.Event {
	e.mu.Lock()
	defer e.mu.Unlock()
	return slices.Clone(e.events)
}

func (e *env) note(format string, args ...any) {
	e.mu.Lock()
	defer e.mu.Unlock()
	fmt.Fprintln(e.story, time.Now().Format("15:04:05.000"), fmt.Sprintf(format, args...))
}

// scenario runs a subtest. Each scenario builds on the previous scenario, so a failure ends the test.
func (e *env) scenario(name string, body func()) {
	parent := e.t
	e.note("== %s", name)
	passed := parent.Run(name, func(t *testing.T) {
		e.t = t
		defer func() { e.t = parent }()
		body()
	})
	if !passed {
		parent.FailNow()
	}
}

func (e *env) eventually(what string, holds func() bool) {
	e.t.Helper()
	for deadline := time.Now().Add(waitTimeout); !holds(); time.Sleep(100 * time.Millisecond) {
		for name, server := range e.servers {
			select {
			case <-server.Done():
				e.t.Fatalf("%s exited during the wait for %s: %v", name, what, server.Err())
			default:
			}
		}
		if time.Now().After(deadline) {
			e.t.Fatalf("gave up waiting for %s", what)
		}
	}
}

func (e *env) expect(what string, got, want any) {
	e.t.Helper()
	if fmt.Sprint(got) != fmt.Sprint(want) {
		e.t.Errorf("%s: got %v, want %v", what, got, want)
	}
}
