package cli_test

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cli"
	"github.com/etcdplan/etcdplan/internal/cli/rehearsal/apiserver"
	"github.com/etcdplan/etcdplan/internal/kube"
	"github.com/etcdplan/etcdplan/test/must"
)

type plan = v1.EtcdLifecyclePlan

// liveCluster is a real API server with no controller, so a test writes status itself.
type liveCluster struct {
	client.Client
	config     *rest.Config
	kubeconfig string
}

func startCluster(t *testing.T) liveCluster {
	t.Helper()
	apiserver.RedirectKlog(io.Discard)
	server, err := apiserver.Start(t.Context(), apiserver.Options{Dir: t.TempDir()})
	must.Check(t, err)
	t.Cleanup(server.Stop)
	c := liveCluster{config: server.Config(), kubeconfig: filepath.Join(t.TempDir(), "kubeconfig")}
	must.Check(t, os.WriteFile(c.kubeconfig, server.Kubeconfig(), 0o600))
	c.Client, err = client.New(c.config, client.Options{Scheme: kube.Scheme(), FieldOwner: "test"})
	must.Check(t, err)
	return c
}

// addPlan adds a plan of three members, of which cp3 is down, for the length of the test.
func (c liveCluster) addPlan(t *testing.T, edits ...func(*plan)) *plan {
	t.Helper()
	p := &plan{
		ObjectMeta: metav1.ObjectMeta{Namespace: "etcdplan-system", Name: "main"},
		Spec:       v1.EtcdLifecyclePlanSpec{StaticPods: &v1.StaticPods{}, Scaling: v1.Scaling{Members: 3}, Upgrade: v1.Upgrade{Version: "3.6.17"}},
		Status: v1.EtcdLifecyclePlanStatus{Members: []v1.MemberStatus{
			{Name: "cp1", ID: "a1", Healthy: true}, {Name: "cp2", ID: "b2", Healthy: true}, {Name: "cp3", ID: "c3"},
		}},
	}
	for _, edit := range edits {
		edit(p)
	}
	status := p.Status.DeepCopy()
	must.Check(t, c.Create(t.Context(), p))
	// A cleanup function would run after the test's context has ended.
	ctx := context.WithoutCancel(t.Context())
	t.Cleanup(func() { must.Check(t, c.Delete(ctx, p)) })
	p.Status = *status
	must.Check(t, c.Status().Update(t.Context(), p))
	return p
}

func (c liveCluster) reread(t *testing.T, p *plan) *plan {
	t.Helper()
	now := &plan{}
	must.Check(t, c.Get(t.Context(), client.ObjectKeyFromObject(p), now))
	return now
}

// behind returns the cluster behind a proxy. The proxy forwards each request for which answer returns false.
func (c liveCluster) behind(t *testing.T, answer func(http.ResponseWriter, *http.Request) bool) liveCluster {
	t.Helper()
	target, err := url.Parse(c.config.Host)
	must.Check(t, err)
	proxy := httputil.NewSingleHostReverseProxy(target)
	proxy.Transport, err = rest.TransportFor(c.config)
	must.Check(t, err)
	c.kubeconfig = serve(t, func(w http.ResponseWriter, r *http.Request) {
		if !answer(w, r) {
			proxy.ServeHTTP(w, r)
		}
	})
	return c
}

func (c liveCluster) beforePatches(t *testing.T, interfere func()) liveCluster {
	t.Helper()
	return c.behind(t, func(_ http.ResponseWriter, r *http.Request) bool {
		if r.Method == http.MethodPatch {
			interfere()
		}
		return false
	})
}

// serve returns a kubeconfig that leads to the handler.
func serve(t *testing.T, handler http.HandlerFunc) string {
	t.Helper()
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return kubeconfigFor(t, server)
}

func kubeconfigFor(t *testing.T, server *httptest.Server) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "kubeconfig")
	content := "current-context: test\ncontexts: [{name: test, context: {cluster: test}}]\n" +
		"clusters: [{name: test, cluster: {server: '" + server.URL + "'}}]\n"
	must.Check(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

func (c liveCluster) replace(t *testing.T, args ...string) (code int, stdout, stderr string) {
	t.Helper()
	return c.run(t, "replace", args...)
}

func (c liveCluster) run(t *testing.T, command string, args ...string) (code int, stdout, stderr string) {
	t.Helper()
	var out, errOut strings.Builder
	code = cli.Run(t.Context(), append([]string{command, "--kubeconfig", c.kubeconfig}, args...), nil, &out, &errOut)
	return code, out.String(), errOut.String()
}
