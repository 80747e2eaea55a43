// Package workertest runs a real etcd cluster, for the tests and benchmarks of the backup worker.
package workertest

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/etcd"
	"github.com/etcdplan/etcdplan/internal/pki"
	"github.com/etcdplan/etcdplan/internal/runtime/process/child"
	"github.com/etcdplan/etcdplan/internal/runtime/process/etcdbin"
	"github.com/etcdplan/etcdplan/test/freeports"
	"github.com/etcdplan/etcdplan/test/must"
)

// Patience is how long a test waits for anything.
const Patience = 90 * time.Second

// Cluster is an etcd cluster with mutual TLS for its clients.
type Cluster struct {
	ID      string
	Members []*Member
	// TLSDir holds ca.crt, tls.crt and tls.key, from which TLS is made.
	TLSDir string
	TLS    *tls.Config
	// Client uses every member that the cluster began with.
	Client *clientv3.Client

	t     testing.TB
	flags []string
}

// Member is one etcd. A change to Version or Flags takes effect at the next Start.
type Member struct {
	Name, Version, DataDir, ClientURL, PeerURL string
	Flags                                      []string
	Process                                    *child.Process

	cluster *Cluster
}

// New returns a cluster whose members have not started. The flags are for every member.
func New(t testing.TB, version string, size int, flags ...string) *Cluster {
	c := &Cluster{t: t, TLSDir: t.TempDir(), flags: flags}
	authority := must.Have(pki.NewAuthority("etcd-ca"))(t)
	pair := must.Have(authority.Issue("root", []string{"127.0.0.1"}))(t)
	must.Check(t, pair.Write(c.TLSDir, "tls"))
	must.Check(t, os.WriteFile(filepath.Join(c.TLSDir, "ca.crt"), authority.CertPEM(), 0o600))
	c.TLS = must.Have(LoadTLS(c.TLSDir))(t)
	for range size {
		c.NewMember(version)
	}
	c.Client = c.Dial(c.Endpoints()...)
	return c
}

// LoadTLS reads the credentials in a Cluster's TLSDir.
func LoadTLS(dir string) (*tls.Config, error) {
	return pki.LoadClientTLS(filepath.Join(dir, "ca.crt"), filepath.Join(dir, "tls.crt"), filepath.Join(dir, "tls.key"))
}

// NewMember adds a member to Members, without starting it or telling etcd.
func (c *Cluster) NewMember(version string) *Member {
	m := &Member{
		Name: fmt.Sprint("m", len(c.Members)+1), Version: version, DataDir: filepath.Join(c.t.TempDir(), "data"),
		ClientURL: c.FreeURL("https"), PeerURL: c.FreeURL("http"), cluster: c,
	}
	c.Members = append(c.Members, m)
	return m
}

// Start starts every member, and waits until each serves at its own version.
func (c *Cluster) Start() *Cluster {
	c.t.Helper()
	for _, m := range c.Members {
		m.Start()
	}
	c.AwaitVersion()
	return c
}

// AwaitVersion waits until every member serves, and the cluster's version is the members'.
func (c *Cluster) AwaitVersion() {
	c.t.Helper()
	for _, m := range c.Members {
		Eventually(c.t, m.Name+" serves at its own version", func() bool {
			status := m.Probe()
			c.ID = status.ClusterID
			return status.HasQuorum && status.ClusterVersion.Series() == status.Version.Series()
		})
	}
}

// Endpoints returns the members' client URLs.
func (c *Cluster) Endpoints() (urls []string) {
	for _, m := range c.Members {
		urls = append(urls, m.ClientURL)
	}
	return urls
}

// TLSFlags returns the flags that make a member use the cluster's certificate.
func (c *Cluster) TLSFlags() []string {
	in := func(name string) string { return filepath.Join(c.TLSDir, name) }
	return []string{"--client-cert-auth", "--trusted-ca-file=" + in("ca.crt"), "--cert-file=" + in("tls.crt"), "--key-file=" + in("tls.key")}
}

// FreeURL returns a URL on loopback whose port is reserved until the test ends.
func (c *Cluster) FreeURL(scheme string) string {
	return scheme + "://127.0.0.1:" + freeports.Reserve(c.t, 1)[0]
}

// Dial returns a client that reconnects quickly.
func (c *Cluster) Dial(endpoints ...string) *clientv3.Client {
	quickly := grpc.WithConnectParams(grpc.ConnectParams{
		Backoff: backoff.Config{BaseDelay: 50 * time.Millisecond, Multiplier: 1.5, MaxDelay: 300 * time.Millisecond}, MinConnectTimeout: 5 * time.Second,
	})
	client := must.Have(clientv3.New(clientv3.Config{Endpoints: endpoints, TLS: c.TLS, Logger: zap.NewNop(), DialOptions: []grpc.DialOption{quickly}}))(c.t)
	c.t.Cleanup(func() { _ = client.Close() })
	return client
}

// Config returns a worker's configuration for the cluster, with no schedule.
func (c *Cluster) Config(url string) cluster.WorkerConfig {
	return cluster.WorkerConfig{
		BackupID: "0123456789abcdef", ClusterID: c.ID, Endpoints: c.Endpoints(),
		URL: url, Schedule: v1.ScheduleNever, ChangeInterval: time.Second, Retention: 168 * time.Hour,
	}
}

// Start starts the member, and does not wait for it.
func (m *Member) Start() {
	c, t := m.cluster, m.cluster.t
	t.Helper()
	var peers []string
	for _, peer := range c.Members {
		peers = append(peers, peer.Name+"="+peer.PeerURL)
	}
	cmd := exec.Command(must.Have(must.Have(etcdbin.Open())(t).Ensure(t.Context(), m.Version))(t),
		"--name="+m.Name, "--data-dir="+m.DataDir, "--log-level=fatal", "--unsafe-no-fsync",
		"--listen-client-urls="+m.ClientURL, "--advertise-client-urls="+m.ClientURL,
		"--listen-peer-urls="+m.PeerURL, "--initial-advertise-peer-urls="+m.PeerURL, "--initial-cluster="+strings.Join(peers, ","))
	cmd.Args, cmd.Env, cmd.Stderr = slices.Concat(cmd.Args, c.TLSFlags(), c.flags, m.Flags), []string{}, t.Output()
	process := must.Have(child.Start(cmd))(t)
	m.Process = process
	t.Cleanup(func() { process.Stop(0) })
}

// Stop stops the member gracefully.
func (m *Member) Stop() { m.Process.Stop(Patience) }

// Probe probes the member on a new connection.
func (m *Member) Probe() cluster.EndpointStatus {
	link := etcd.Dial(m.cluster.t.Context(), m.cluster.TLS, m.ClientURL)
	defer link.Close()
	return link.Status
}

// Await waits until the member is part of a quorum.
func (m *Member) Await() {
	m.cluster.t.Helper()
	Eventually(m.cluster.t, m.Name+" serves", func() bool { return m.Probe().HasQuorum })
}

// ID returns the ID of a member that runs.
func (m *Member) ID() uint64 {
	m.cluster.t.Helper()
	var id string
	Eventually(m.cluster.t, m.Name+" answers", func() bool {
		id = m.Probe().MemberID
		return id != ""
	})
	return must.Have(strconv.ParseUint(id, 16, 64))(m.cluster.t)
}

// Put writes a random value until etcd acknowledges it, and returns the revision.
func (c *Cluster) Put(key string, options ...clientv3.OpOption) (revision int64) {
	c.t.Helper()
	// An election may lose a write. A single member loses none, and a second attempt would add a second revision.
	timeout := 2 * time.Second
	if len(c.Members) == 1 {
		timeout = Patience
	}
	Eventually(c.t, "etcd takes a write", func() bool {
		ctx, cancel := context.WithTimeout(c.t.Context(), timeout)
		defer cancel()
		response, err := c.Client.Put(ctx, key, rand.Text(), options...)
		if err == nil {
			revision = response.Header.Revision
		}
		return err == nil
	})
	return revision
}

// Eventually ends the test unless a condition comes to hold.
func Eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(Patience); !holds(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}
