package snapshot

import (
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"

	"github.com/etcdplan/etcdplan/internal/etcd"
	"github.com/etcdplan/etcdplan/internal/etcd/datadir"
	"github.com/etcdplan/etcdplan/internal/pki"
	"github.com/etcdplan/etcdplan/internal/runtime/process/child"
	"github.com/etcdplan/etcdplan/internal/runtime/process/etcdbin"
	"github.com/etcdplan/etcdplan/test/freeports"
	"github.com/etcdplan/etcdplan/test/must"
)

const waitTimeout = time.Minute

// member is a cluster of one, with mutual TLS for its clients.
type member struct {
	t                       *testing.T
	volume, dataDir, tlsDir string
	clientURL, peerURL      string

	clusterID string
	client    *clientv3.Client
	process   *child.Process
}

func newMember(t *testing.T) *member {
	t.Helper()
	ports := freeports.Reserve(t, 2)
	m := &member{t: t, volume: t.TempDir(), tlsDir: t.TempDir(), clientURL: "https://127.0.0.1:" + ports[0], peerURL: "http://127.0.0.1:" + ports[1]}
	m.dataDir = filepath.Join(m.volume, "data")
	authority := must.Have(pki.NewAuthority("etcd-ca"))(t)
	must.Check(t, must.Have(authority.Issue("m", []string{"127.0.0.1"}))(t).Write(m.tlsDir, "tls"))
	must.Check(t, os.WriteFile(filepath.Join(m.tlsDir, "ca.crt"), authority.CertPEM(), 0o600))
	return m
}

func (m *member) start(version string, flags ...string) *member {
	t := m.t
	t.Helper()
	state := "new"
	if must.Have(datadir.HasData(m.dataDir))(t) {
		state = "existing"
	}
	ca, cert, key := filepath.Join(m.tlsDir, "ca.crt"), filepath.Join(m.tlsDir, "tls.crt"), filepath.Join(m.tlsDir, "tls.key")
	cmd := exec.Command(must.Have(must.Have(etcdbin.Open())(t).Ensure(t.Context(), version))(t),
		"--name=m", "--data-dir="+m.dataDir, "--log-level=fatal", "--unsafe-no-fsync",
		"--listen-client-urls="+m.clientURL, "--advertise-client-urls="+m.clientURL,
		"--listen-peer-urls="+m.peerURL, "--initial-advertise-peer-urls="+m.peerURL,
		"--initial-cluster=m="+m.peerURL, "--initial-cluster-state="+state, "--initial-cluster-token="+rand.Text(),
		"--client-cert-auth", "--trusted-ca-file="+ca, "--cert-file="+cert, "--key-file="+key)
	cmd.Args, cmd.Env, cmd.Stderr = append(cmd.Args, flags...), []string{}, t.Output()
	m.process = must.Have(child.Start(cmd))(t)
	t.Cleanup(func() { m.process.Stop(0) })

	credentials := must.Have(pki.LoadClientTLS(ca, cert, key))(t)
	observer := etcd.NewClient(credentials)
	defer observer.Close()
	eventually(t, "etcd serves at its own version", func() bool {
		answer := observer.Probe(t.Context(), m.clientURL)
		m.clusterID = answer.ClusterID
		return answer.HasQuorum && answer.ClusterVersion.Series() == answer.Version.Series()
	})
	m.client = must.Have(clientv3.New(clientv3.Config{Endpoints: []string{m.clientURL}, TLS: credentials, Logger: zap.NewNop()}))(t)
	t.Cleanup(func() { _ = m.client.Close() })
	return m
}

func (m *member) context() context.Context {
	ctx, cancel := context.WithTimeout(m.t.Context(), waitTimeout)
	m.t.Cleanup(cancel)
	return ctx
}

// fill writes keys whose values all differ.
func (m *member) fill(keys, size int) {
	m.t.Helper()
	for i := range keys {
		must.Have(m.client.Put(m.context(), fmt.Sprintf("/key/%d", i), rand.Text()+strings.Repeat("v", size)))(m.t)
	}
}

func (m *member) contents() (values map[string]string, revision int64) {
	m.t.Helper()
	all := must.Have(m.client.Get(m.context(), "", clientv3.WithPrefix()))(m.t)
	values = map[string]string{}
	for _, pair := range all.Kvs {
		values[string(pair.Key)] = string(pair.Value)
	}
	return values, all.Header.Revision
}

// metric returns the value of a series, whose name includes its labels.
func (m *member) metric(series string) float64 {
	m.t.Helper()
	client := http.Client{Transport: &http.Transport{TLSClientConfig: must.Have(m.credentials())(m.t), DisableKeepAlives: true}, Timeout: waitTimeout}
	response, err := client.Get(m.clientURL + "/metrics")
	must.Check(m.t, err)
	defer func() { _ = response.Body.Close() }()
	_, rest, _ := strings.Cut(string(must.Have(io.ReadAll(response.Body))(m.t)), "\n"+series+" ")
	value, _, _ := strings.Cut(rest, "\n")
	return must.Have(strconv.ParseFloat(value, 64))(m.t)
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(waitTimeout); !holds(); time.Sleep(50 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}
