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
	etcdcluster "github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/etcd"
	"github.com/etcdplan/etcdplan/test/must"
)

// etcdCredentials are the API server's own, which no test tampers with on the first node.
func (n *node) etcdCredentials() *tls.Config {
	n.c.t.Helper()
	const name = "/etc/kubernetes/pki/apiserver-etcd-client"
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(n.read(pkiDir + "/ca.crt")))
	pair := must.Have(tls.X509KeyPair([]byte(n.read(name+".crt")), []byte(n.read(name+".key"))))(n.c.t)
	return &tls.Config{RootCAs: roots, Certificates: []tls.Certificate{pair}}
}

func (c *cluster) etcdTLS() *tls.Config { return c.credentials.Clone() }

func etcdURLs(nodes []*node) []string {
	var urls []string
	for _, n := range nodes {
		urls = append(urls, n.etcdURL)
	}
	return urls
}

// ask goes to etcd itself, so that no test takes the controller's word.
func (n *node) ask() etcdcluster.EndpointStatus {
	client := etcd.NewClient(n.c.etcdTLS())
	defer client.Close()
	return client.Probe(context.Background(), n.etcdURL)
}

func (n *node) awaitQuorum() (answer etcdcluster.EndpointStatus) {
	n.c.t.Helper()
	n.c.within(promptly, func() error {
		answer = n.ask()
		return same(n.name+" has a quorum", answer.HasQuorum, true)
	})
	return answer
}

func (c *cluster) expectAllOn(version string) {
	c.t.Helper()
	for _, n := range c.running() {
		expect(c.t, "etcd's version on "+n.name, n.awaitQuorum().Version.String(), version)
	}
}

func (c *cluster) expectAllWith(name, value string) {
	c.t.Helper()
	for _, n := range c.running() {
		must.Check(c.t, n.hasFlag(name, value))
	}
}

// memberIDs are those that etcd on this node lists, sorted.
func (n *node) memberIDs() []string {
	n.c.t.Helper()
	var ids []string
	for _, peer := range n.awaitQuorum().Members {
		ids = append(ids, peer.ID)
	}
	slices.Sort(ids)
	return ids
}

// lead makes this node's member the leader, and so the last of a rollout.
func (n *node) lead() {
	c := n.c
	c.t.Helper()
	c.within(promptly, func() error {
		answer := n.awaitQuorum()
		i := slices.IndexFunc(answer.Members, func(peer v1.Peer) bool { return peer.ID == answer.Leader })
		if answer.Leader == answer.MemberID || i < 0 {
			return same("the leader", answer.Leader, answer.MemberID)
		}
		leader := must.Have(clientv3.New(clientv3.Config{Endpoints: []string{answer.Members[i].ClientURL}, TLS: c.etcdTLS(), Logger: zap.NewNop()}))(c.t)
		defer func() { _ = leader.Close() }()
		ctx, cancel := context.WithTimeout(context.Background(), requestTimeout)
		defer cancel()
		_, err := leader.MoveLeader(ctx, must.Have(strconv.ParseUint(answer.MemberID, 16, 64))(c.t))
		return err
	})
}
