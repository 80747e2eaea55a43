//go:build e2e

package e2e

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"slices"
	"strconv"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/etcd"
	"github.com/etcdplan/etcdplan/test/must"
)

// etcdCredentials returns the API server's credentials for etcd.
func (n *node) etcdCredentials() *tls.Config {
	n.c.t.Helper()
	const name = "/etc/kubernetes/pki/apiserver-etcd-client"
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(n.read(pkiDir + "/ca.crt")))
	pair := must.Have(tls.X509KeyPair([]byte(n.read(name+".crt")), []byte(n.read(name+".key"))))(n.c.t)
	return &tls.Config{RootCAs: roots, Certificates: []tls.Certificate{pair}}
}

func (c *testCluster) etcdTLS() *tls.Config { return c.credentials.Clone() }

func etcdURLs(nodes []*node) []string {
	var urls []string
	for _, n := range nodes {
		urls = append(urls, n.etcdURL)
	}
	return urls
}

// probe asks the node's etcd directly, so that no test relies on the controller's report.
func (n *node) probe() cluster.EndpointStatus {
	client := etcd.NewClient(n.c.etcdTLS())
	defer client.Close()
	return client.Probe(context.Background(), n.etcdURL)
}

func (n *node) awaitQuorum() (status cluster.EndpointStatus) {
	n.c.t.Helper()
	n.c.within(promptly, func() error {
		status = n.probe()
		return same(n.name+" has a quorum", status.HasQuorum, true)
	})
	return status
}

func (c *testCluster) expectAllOn(version string) {
	c.t.Helper()
	for _, n := range c.running() {
		expect(c.t, "etcd's version on "+n.name, n.awaitQuorum().Version.String(), version)
	}
}

func (c *testCluster) expectAllWith(name, value string) {
	c.t.Helper()
	for _, n := range c.running() {
		must.Check(c.t, n.hasFlag(name, value))
	}
}

// memberIDs returns the sorted IDs of the members that this node's etcd lists.
func (n *node) memberIDs() []string {
	n.c.t.Helper()
	var ids []string
	for _, peer := range n.awaitQuorum().Members {
		ids = append(ids, peer.ID)
	}
	slices.Sort(ids)
	return ids
}

// makeLeader makes this node's member the leader, so that a rollout restarts it last.
func (n *node) makeLeader() {
	c := n.c
	c.t.Helper()
	c.within(promptly, func() error {
		status := n.awaitQuorum()
		i := slices.IndexFunc(status.Members, func(peer v1.Peer) bool { return peer.ID == status.Leader })
		if status.Leader == status.MemberID || i < 0 {
			return same("the leader", status.Leader, status.MemberID)
		}
		leader := must.Have(clientv3.New(clientv3.Config{Endpoints: []string{status.Members[i].ClientURL}, TLS: c.etcdTLS(), Logger: zap.NewNop()}))(c.t)
		defer func() { _ = leader.Close() }()
		ctx, cancel := context.WithTimeout(context.Background(), requestTimeout)
		defer cancel()
		_, err := leader.MoveLeader(ctx, must.Have(strconv.ParseUint(status.MemberID, 16, 64))(c.t))
		return err
	})
}
