package install

import (
	"context"
	"crypto/tls"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/etcd"
	"github.com/etcdplan/etcdplan/internal/etcd/etcdflags"
	"github.com/etcdplan/etcdplan/internal/pki"
	"github.com/etcdplan/etcdplan/internal/plan"
	"github.com/etcdplan/etcdplan/internal/runtime/pod"
	"github.com/etcdplan/etcdplan/internal/runtime/process/child"
	"github.com/etcdplan/etcdplan/internal/runtime/process/etcdbin"
	"github.com/etcdplan/etcdplan/test/freeports"
	"github.com/etcdplan/etcdplan/test/must"
)

var etcdVersions = []string{"3.5.36", "3.6.17", "3.7.4"}

// tenant is the plan "store" in a namespace. All tenants share one CA.
type tenant struct {
	env
	namespace string
}

func (e env) newTenant(t *testing.T, namespace string, ca pki.KeyPair) tenant {
	n := tenant{e, namespace}
	must.Check(t, e.client.Create(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: namespace}}))
	must.Check(t, e.client.Create(t.Context(), &corev1.Secret{ObjectMeta: n.meta("shared-ca"), Data: map[string][]byte{"tls.crt": ca.CertPEM, "tls.key": ca.KeyPEM}}))
	return n
}

func (n tenant) meta(name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: n.namespace, Name: name, Labels: map[string]string{"app.kubernetes.io/managed-by": "etcdplan", v1.ClusterLabel: "store"}}
}

// issue has the pod runtime issue the certificates, and returns the common name that members must accept from peers.
func (n tenant) issue(t *testing.T) string {
	plan := plan.Parse(&v1.EtcdLifecyclePlan{ObjectMeta: n.meta("store"), Spec: v1.EtcdLifecyclePlanSpec{
		Pods: &v1.Pods{TLS: v1.TLS{SecretRef: &v1.SecretReference{Name: "shared-ca"}}},
	}})
	pods, key := must.Have(pod.New(n.Config, "default", nil))(t), client.ObjectKey{Namespace: n.namespace, Name: "store"}
	must.Check(t, pods.EnsureCredentials(t.Context(), key, plan, nil))
	return must.Have(pods.Observe(t.Context(), key, plan, nil))(t).PeerName
}

func (n tenant) secret(t *testing.T, name string) map[string][]byte {
	var secret corev1.Secret
	must.Check(t, n.client.Get(t.Context(), client.ObjectKey{Namespace: n.namespace, Name: name}, &secret))
	return secret.Data
}

func (n tenant) as(t *testing.T, secret, pair string) *tls.Config {
	data := n.secret(t, secret)
	return must.Have(pki.ParseClientTLS(data["ca.crt"], data[pair+".crt"], data[pair+".key"]))(t)
}

// realMembers is three etcd processes that use a tenant's certificates, with the flags that a pod would have.
type realMembers struct {
	binary, dir string
	ports       []string
	running     [3]*child.Process
}

func (m *realMembers) peerURL(i int) string   { return "https://127.0.0.1:" + m.ports[i] }
func (m *realMembers) clientURL(i int) string { return "https://127.0.0.1:" + m.ports[3+i] }

func (m *realMembers) start(t *testing.T, i int, peerName string) {
	if m.running[i] != nil {
		m.running[i].Stop(time.Minute)
	}
	flags := map[string]string{
		"name": fmt.Sprint(i), "unsafe-no-fsync": "true", "initial-cluster": fmt.Sprintf("0=%s,1=%s,2=%s", m.peerURL(0), m.peerURL(1), m.peerURL(2)),
		"listen-peer-urls": m.peerURL(i), "initial-advertise-peer-urls": m.peerURL(i), "listen-client-urls": m.clientURL(i), "advertise-client-urls": m.clientURL(i),
		"peer-client-cert-file": "peer.crt", "peer-client-key-file": "peer.key",
	}
	for _, side := range []string{"", "peer-"} {
		flags[side+"cert-file"], flags[side+"key-file"], flags[side+"trusted-ca-file"], flags[side+"client-cert-auth"] = "tls.crt", "tls.key", "ca.crt", "true"
	}
	if peerName != "" {
		flags[etcdflags.PeerName] = peerName
	}
	cmd := exec.Command(m.binary, etcdflags.Args(flags)...)
	cmd.Dir = m.dir
	process := must.Have(child.Start(cmd))(t)
	m.running[i] = process
	t.Cleanup(func() { process.Stop(0) })
}

func (m *realMembers) admitsAsPeer(ctx context.Context, i int, caller *tls.Config) bool {
	request, _ := http.NewRequestWithContext(ctx, http.MethodGet, m.peerURL(i)+"/members", nil) // the URL is valid
	response, err := (&http.Transport{TLSClientConfig: caller, DisableKeepAlives: true}).RoundTrip(request)
	return err == nil && response.Body.Close() == nil && response.StatusCode == http.StatusOK
}

func TestThePeerPortAdmitsOnlyMembers(t *testing.T) {
	e, authority := newEnv(t), must.Have(pki.NewAuthority("shared"))(t)
	e.install(t, build(t, "crd")...)
	ca := must.Have(authority.Export())(t)
	ours, neighbour, earlier := e.newTenant(t, "ours", ca), e.newTenant(t, "neighbour", ca), e.newTenant(t, "earlier", ca)
	neighbour.issue(t)

	// The first release named the members' certificates after their Secret.
	leaf := must.Have(authority.Issue("store-server", []string{"127.0.0.1"}))(t)
	must.Check(t, e.client.Create(t.Context(), &corev1.Secret{
		ObjectMeta: earlier.meta("store-server"), Data: map[string][]byte{"tls.crt": leaf.CertPEM, "tls.key": leaf.KeyPEM},
	}))
	if name := earlier.issue(t); name != "store-server" {
		t.Errorf("the members of an earlier cluster are now called %s", name)
	}

	for i, version := range etcdVersions {
		n := []tenant{ours, earlier}[i%2]
		t.Run(version+" in "+n.namespace, func(t *testing.T) {
			peerName := n.issue(t)
			m := &realMembers{binary: must.Have(must.Have(etcdbin.Open())(t).Ensure(t.Context(), version))(t), dir: t.TempDir(), ports: freeports.Reserve(t, 6)}
			for name, content := range n.secret(t, "store-server") {
				must.Check(t, os.WriteFile(filepath.Join(m.dir, name), content, 0o600))
			}
			application := n.as(t, "store-client", "tls")
			awaitHealthy := func() {
				members := etcd.NewClient(application)
				defer members.Close()
				for i := range m.running {
					e.Await(t, func() error {
						if answer := members.Probe(t.Context(), m.clientURL(i)); !answer.HasQuorum {
							return fmt.Errorf("member %d has no quorum: %s", i, answer.Error)
						}
						return nil
					})
				}
			}

			for i := range m.running {
				m.start(t, i, "")
			}
			awaitHealthy()
			for i := range m.running {
				if !m.admitsAsPeer(t.Context(), i, application) {
					t.Fatal("the application is refused without the flag, so this test shows nothing")
				}
				m.start(t, i, peerName)
				awaitHealthy()
				for caller, config := range map[string]*tls.Config{
					"a member": n.as(t, "store-server", "peer"), "the application": application,
					"the neighbour's member": neighbour.as(t, "store-server", "peer"), "the neighbour's application": neighbour.as(t, "store-client", "tls"),
				} {
					if admitted := m.admitsAsPeer(t.Context(), i, config); admitted != (caller == "a member") {
						t.Errorf("%s is admitted: %t", caller, admitted)
					}
				}
			}
		})
	}

	t.Run("a lost Secret is issued again under the name that the members admit", func(t *testing.T) {
		record := `{"format": 1, "config": {"flags": {"` + etcdflags.PeerName + `": "store-server"}}}`
		must.Check(t, e.client.Create(t.Context(), &corev1.ConfigMap{ObjectMeta: earlier.meta("store-1"), Data: map[string]string{"record": record}}))
		must.Check(t, e.client.Delete(t.Context(), &corev1.Secret{ObjectMeta: earlier.meta("store-server")}))
		names := []string{earlier.issue(t)}
		for _, pair := range []string{"tls", "peer"} {
			names = append(names, earlier.as(t, "store-server", pair).Certificates[0].Leaf.Subject.CommonName)
		}
		if got := strings.Join(names, " "); got != "store-server store-server store-server" {
			t.Errorf("the names are %s", got)
		}
	})
}
