// Package members tests etcdplan's client against real etcd that is set up differently from etcdplan's own members.
package members

import (
	"context"
	"crypto/tls"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/etcd"
	"github.com/etcdplan/etcdplan/internal/pki"
	"github.com/etcdplan/etcdplan/internal/runtime/process/child"
	"github.com/etcdplan/etcdplan/internal/runtime/process/etcdbin"
	"github.com/etcdplan/etcdplan/internal/runtime/runner"
	"github.com/etcdplan/etcdplan/test/freeports"
	"github.com/etcdplan/etcdplan/test/must"
)

const (
	// noHashAtCompaction is a version that cannot hash the revision of its latest compaction.
	noHashAtCompaction = "3.5.9"
	// statusNeedsRoot is a version that rejects a status request from a user without the role root.
	statusNeedsRoot = "3.5.30"
	v35, v36, v37   = "3.5.36", "3.6.17", "3.7.4"

	waitTimeout = time.Minute
	// steadyLeader is a flag with which a busy machine causes no election.
	steadyLeader = "--election-timeout=5000"
)

// testCluster is a real etcd cluster with mutual TLS for its clients.
type testCluster struct {
	t         *testing.T
	authority *pki.Authority
	tlsDir    string
	members   []*member
	// flags are for every member.
	flags []string
	// etcd is the client under test, as the user "controller".
	etcd *etcd.Client
}

type member struct {
	name, dataDir, clientURL, peerURLs string
	flags                              []string
	process                            *child.Process
}

func newCluster(t *testing.T, flags ...string) *testCluster {
	c := &testCluster{t: t, authority: must.Have(pki.NewAuthority("etcd-ca"))(t), tlsDir: t.TempDir(), flags: flags}
	must.Check(t, must.Have(c.authority.Issue("server", []string{"127.0.0.1"}))(t).Write(c.tlsDir, "tls"))
	must.Check(t, os.WriteFile(filepath.Join(c.tlsDir, "ca.crt"), c.authority.CertPEM(), 0o600))
	c.etcd = c.client(c.credentials("controller"))
	return c
}

func (c *testCluster) credentials(user string) *tls.Config {
	return must.Have(c.authority.ClientTLS(must.Have(c.authority.Issue(user, nil))(c.t)))(c.t)
}

func (c *testCluster) client(credentials *tls.Config) *etcd.Client {
	client := etcd.NewClient(credentials)
	c.t.Cleanup(client.Close)
	return client
}

func (c *testCluster) root(m *member, options ...grpc.DialOption) *clientv3.Client {
	client := must.Have(clientv3.New(clientv3.Config{Endpoints: []string{m.clientURL}, TLS: c.credentials("root"), Logger: zap.NewNop(), DialOptions: options}))(c.t)
	c.t.Cleanup(func() { _ = client.Close() })
	return client
}

func (c *testCluster) freeURL(scheme string) string {
	return scheme + "://127.0.0.1:" + freeports.Reserve(c.t, 1)[0]
}

func (c *testCluster) newMember() *member {
	m := &member{name: fmt.Sprint("m", len(c.members)+1), dataDir: c.t.TempDir(), clientURL: c.freeURL("https"), peerURLs: c.freeURL("http")}
	c.members = append(c.members, m)
	return m
}

// bootstrap starts a cluster of the existing members, and of new members up to the size.
func (c *testCluster) bootstrap(version string, size int) *testCluster {
	var entries []string
	for len(c.members) < size {
		c.newMember()
	}
	for _, m := range c.members {
		for url := range strings.SplitSeq(m.peerURLs, ",") {
			entries = append(entries, m.name+"="+url)
		}
	}
	for _, m := range c.members {
		c.start(m, version, "--initial-cluster="+strings.Join(entries, ","))
	}
	for _, m := range c.members {
		c.await(m, "serves at its own version", func(a cluster.EndpointStatus) bool {
			return a.HasQuorum && a.ClusterVersion.Series() == a.Version.Series()
		})
	}
	return c
}

// join adds a learner, with the peers that a runner would give it.
func (c *testCluster) join(m *member, version string) {
	peers := c.serving(c.members[0]).Members
	eventually(c.t, "etcd lists the learner", func() bool {
		return c.etcd.Do(c.t.Context(), cluster.Call{Action: v1.ActionAddLearner, Via: c.members[0].clientURL, PeerURL: m.peerURLs}) == nil
	})
	// The learner exits if the peer that it asks has not applied the change yet.
	for _, peer := range c.members {
		if peer.process != nil {
			c.await(peer, "lists the learner", func(a cluster.EndpointStatus) bool { return len(a.Members) > len(peers) })
		}
	}
	c.start(m, version, "--initial-cluster-state=existing", "--initial-cluster="+runner.InitialCluster(m.name, m.peerURLs, peers))
	c.await(m, "follows the leader as a learner", func(a cluster.EndpointStatus) bool { return a.Learner && a.Leader != "" })
}

func (c *testCluster) start(m *member, version string, flags ...string) {
	t := c.t
	cmd := exec.Command(must.Have(must.Have(etcdbin.Open())(t).Ensure(t.Context(), version))(t),
		"--name="+m.name, "--data-dir="+m.dataDir, "--log-level=fatal", "--unsafe-no-fsync",
		"--listen-client-urls="+m.clientURL, "--advertise-client-urls="+m.clientURL,
		"--listen-peer-urls="+m.peerURLs, "--initial-advertise-peer-urls="+m.peerURLs, "--client-cert-auth",
		"--trusted-ca-file="+filepath.Join(c.tlsDir, "ca.crt"), "--cert-file="+filepath.Join(c.tlsDir, "tls.crt"), "--key-file="+filepath.Join(c.tlsDir, "tls.key"))
	cmd.Args, cmd.Env, cmd.Stderr = slices.Concat(cmd.Args, flags, c.flags, m.flags), []string{}, t.Output()
	process := must.Have(child.Start(cmd))(t)
	m.process = process
	t.Cleanup(func() { process.Stop(0) })
}

func (c *testCluster) clientURLs() (urls []string) {
	for _, m := range c.members {
		urls = append(urls, m.clientURL)
	}
	return urls
}

func (c *testCluster) probe(m *member) cluster.EndpointStatus {
	return c.etcd.Observe(c.t.Context(), []string{m.clientURL, c.members[0].clientURL})[m.clientURL]
}

func (c *testCluster) await(m *member, what string, fits func(cluster.EndpointStatus) bool) (answer cluster.EndpointStatus) {
	c.t.Helper()
	eventually(c.t, m.name+" "+what, func() bool {
		answer = c.probe(m)
		return fits(answer)
	})
	return answer
}

// serving returns the answer of a member that has a quorum.
func (c *testCluster) serving(m *member) cluster.EndpointStatus {
	c.t.Helper()
	return c.await(m, "serves", func(a cluster.EndpointStatus) bool { return a.HasQuorum })
}

// leader returns the index of the member that leads.
func (c *testCluster) leader() (i int) {
	c.t.Helper()
	eventually(c.t, "a member leads", func() bool {
		i = slices.IndexFunc(c.members, func(m *member) bool { a := c.probe(m); return a.HasQuorum && a.Leader == a.MemberID })
		return i >= 0
	})
	return i
}

func (c *testCluster) context() context.Context {
	ctx, cancel := context.WithTimeout(c.t.Context(), waitTimeout)
	c.t.Cleanup(cancel)
	return ctx
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(waitTimeout); !holds(); time.Sleep(50 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

func onEach(t *testing.T, versions []string, test func(t *testing.T, version string)) {
	for _, version := range versions {
		t.Run(version, func(t *testing.T) { test(t, version) })
	}
}

func mentions(t *testing.T, what string, got any, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if text := fmt.Sprint(got); !strings.Contains(text, part) {
			t.Errorf("%s: %q does not mention %q", what, text, part)
		}
	}
}
