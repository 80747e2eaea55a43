package apiserver_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/klog/v2"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/config"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/yaml"

	"github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cli/rehearsal/apiserver"
	"github.com/etcdplan/etcdplan/test/must"
)

const (
	patience    = 30 * time.Second
	minimalSpec = `{pods: {}, scaling: {members: 3}, upgrade: {version: 3.7.4}}`
)

func TestMain(m *testing.M) {
	apiserver.RedirectKlog(io.Discard)
	ctrl.SetLogger(klog.Background())
	m.Run()
}

func start(t *testing.T, options apiserver.Options) *apiserver.Server {
	t.Helper()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel() // the server must outlive it
	server, err := apiserver.Start(ctx, options)
	must.Check(t, err)
	t.Cleanup(server.Stop)
	return server
}

func connect(t *testing.T, config *rest.Config) client.WithWatch {
	t.Helper()
	scheme := runtime.NewScheme()
	must.Check(t, errors.Join(v1alpha1.AddToScheme(scheme), apiextensionsv1.AddToScheme(scheme)))
	c, err := client.NewWithWatch(config, client.Options{Scheme: scheme})
	must.Check(t, err)
	return c
}

func newPlan(t *testing.T, spec string) *unstructured.Unstructured {
	t.Helper()
	var fields map[string]any
	must.Check(t, yaml.Unmarshal([]byte(spec), &fields))
	plan := &unstructured.Unstructured{Object: map[string]any{"spec": fields}}
	plan.SetGroupVersionKind(v1alpha1.GroupVersion.WithKind(v1alpha1.PlanKind))
	plan.SetNamespace("anywhere")
	plan.SetName("main")
	return plan
}

func TestAManagerReconcilesAnAppliedPlan(t *testing.T) {
	server := start(t, apiserver.Options{})
	c := connect(t, server.Config())
	manager, err := ctrl.NewManager(server.Config(), ctrl.Options{
		Scheme:     c.Scheme(),
		Metrics:    metricsserver.Options{BindAddress: "0"},
		Controller: config.Controller{SkipNameValidation: new(true)},
	})
	must.Check(t, err)

	ctx, finish := context.WithTimeout(t.Context(), patience)
	defer finish()
	must.Check(t, ctrl.NewControllerManagedBy(manager).For(&v1alpha1.EtcdLifecyclePlan{}).Complete(
		reconcile.AsReconciler(manager.GetClient(), reconciler(func(plan *v1alpha1.EtcdLifecyclePlan) error {
			if plan.Status.ObservedGeneration == plan.Generation {
				finish() // the test's own write has come back through the watch
				return nil
			}
			plan.Status.ObservedGeneration = plan.Generation
			return manager.GetClient().Status().Update(ctx, plan)
		}))))
	must.Check(t, c.Apply(ctx, client.ApplyConfigurationFromUnstructured(newPlan(t, minimalSpec)), client.FieldOwner("test")))
	must.Check(t, manager.Start(ctx))
	if !errors.Is(ctx.Err(), context.Canceled) {
		t.Error("the manager never saw its own status update")
	}
}

type reconciler func(*v1alpha1.EtcdLifecyclePlan) error

func (r reconciler) Reconcile(_ context.Context, plan *v1alpha1.EtcdLifecyclePlan) (ctrl.Result, error) {
	return ctrl.Result{}, r(plan)
}

func TestServersShareNeitherDataNorTokens(t *testing.T) {
	dir := t.TempDir()
	first, second := start(t, apiserver.Options{Dir: dir}), start(t, apiserver.Options{Dir: dir})
	for _, server := range []*apiserver.Server{first, second} {
		must.Check(t, connect(t, server.Config()).Create(t.Context(), newPlan(t, minimalSpec)))
	}

	for _, token := range []string{"", second.Config().BearerToken} {
		config := first.Config()
		config.BearerToken = token
		stranger := discovery.NewDiscoveryClientForConfigOrDie(config).RESTClient()
		for _, path := range []string{
			"/", "/healthz", "/version", "/metrics", "/apis", "/openapi/v3", "/api/v1/namespaces/default",
			"/apis/etcdplan.dev/v1alpha1/etcdlifecycleplans",
		} {
			if err := stranger.Get().AbsPath(path).Do(t.Context()).Error(); !apierrors.IsUnauthorized(err) {
				t.Errorf("GET %s with token %q: %v, want 401", path, token, err)
			}
		}
	}
}

func TestOnlyLoopbackIsAccepted(t *testing.T) {
	for _, address := range []string{"0.0.0.0", "localhost"} {
		if _, err := apiserver.Start(t.Context(), apiserver.Options{Address: address}); err == nil ||
			!strings.Contains(err.Error(), "not a loopback IP") {
			t.Errorf("Start on %s = %v", address, err)
		}
	}
}

func TestAKubeconfigServesWhatKubectlAsksFor(t *testing.T) {
	path := filepath.Join(t.TempDir(), "kubeconfig")
	must.Check(t, os.WriteFile(path, start(t, apiserver.Options{}).Kubeconfig(), 0o600))

	config, err := clientcmd.BuildConfigFromFlags("", path)
	must.Check(t, err)
	api := discovery.NewDiscoveryClientForConfigOrDie(config).RESTClient()
	for path, want := range map[string]string{
		"/apis":                       "etcdplan.dev/v1alpha1",
		"/api":                        "v1",
		"/api/v1":                     "Namespace",
		"/api/v1/namespaces/anywhere": "Active",
		"/version":                    `"gitVersion": "v1.`,
		"/openapi/v3":                 "apis/etcdplan.dev/v1alpha1",
	} {
		if body, err := api.Get().AbsPath(path).DoRaw(t.Context()); err != nil || !bytes.Contains(body, []byte(want)) {
			t.Errorf("GET %s lacks %q (%v)", path, want, err)
		}
	}
}

func TestInstallCRDsRestoresADeletedOne(t *testing.T) {
	server := start(t, apiserver.Options{})
	c := connect(t, server.Config())
	must.Check(t, c.Create(t.Context(), newPlan(t, minimalSpec)))
	must.Check(t, server.InstallCRDs(t.Context()))
	if err := c.Create(t.Context(), newPlan(t, minimalSpec)); !apierrors.IsAlreadyExists(err) {
		t.Fatalf("after a needless install, Create = %v; want the plan to be there still", err)
	}

	crd := &apiextensionsv1.CustomResourceDefinition{ObjectMeta: metav1.ObjectMeta{Name: "etcdlifecycleplans.etcdplan.dev"}}
	must.Check(t, c.Delete(t.Context(), crd))
	must.Check(t, server.InstallCRDs(t.Context()))
	began := time.Now()
	must.Check(t, c.Create(t.Context(), newPlan(t, minimalSpec)))
	if took := time.Since(began); took >= 2*time.Second {
		t.Errorf("the first create took %s: it was held back for a new CRD", took)
	}
}

func TestStopCutsWatchesAndLeavesNothing(t *testing.T) {
	dir := t.TempDir()
	server := start(t, apiserver.Options{Dir: dir})
	c := connect(t, server.Config())
	watch, err := c.Watch(t.Context(), &v1alpha1.EtcdLifecyclePlanList{})
	must.Check(t, err)
	defer watch.Stop()

	began := time.Now()
	server.Stop()
	if took := time.Since(began); took > 2*time.Second {
		t.Errorf("Stop took %s", took)
	}
	select {
	case <-watch.ResultChan():
	case <-time.After(patience):
		t.Error("the watch is still open")
	}
	if left, err := os.ReadDir(dir); err != nil || len(left) > 0 {
		t.Errorf("Stop left %v (%v)", left, err)
	}
}

func TestAnInterruptedStartLeavesNothing(t *testing.T) {
	for _, timeout := range []time.Duration{0, 30 * time.Millisecond, 90 * time.Millisecond} {
		dir := t.TempDir()
		ctx, cancel := context.WithTimeout(t.Context(), timeout)
		server, err := apiserver.Start(ctx, apiserver.Options{Dir: dir})
		cancel()
		if err == nil {
			server.Stop() // a fast machine beat the timeout
		} else if !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("after %s, Start = %v; want the context's error", timeout, err)
		}
		if left, err := os.ReadDir(dir); err != nil || len(left) > 0 {
			t.Errorf("after %s, Start left %v (%v)", timeout, left, err)
		}
	}
}

// The libraries capture standard error as they load, so only another process can tell.
func TestNothingIsPrinted(t *testing.T) {
	output, err := exec.Command(os.Args[0], "-test.run=TestStopCuts|TestAnInterruptedStart").CombinedOutput()
	printed, _, _ := strings.Cut(string(output), "PASS\n")
	if err != nil || printed != "" {
		t.Errorf("the servers printed (%v):\n%s", err, output)
	}
}
