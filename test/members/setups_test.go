package members

import (
	"context"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"strings"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/test/must"
)

func TestMemberWithTwoPeerURLsCanBeJoined(t *testing.T) {
	onEach(t, []string{v35, v37}, func(t *testing.T, version string) {
		c := newCluster(t)
		c.newMember().peerURLs += "," + c.freeURL("http")
		c.bootstrap(version, 1).join(c.newMember(), version)
	})
}

func (c *testCluster) newMemberWithHTTPApart() *member {
	m := c.newMember()
	m.flags = []string{"--listen-client-http-urls=" + c.freeURL("https")}
	return m
}

func TestClusterVersionWhereHTTPIsServedApart(t *testing.T) {
	for from, to := range map[string]string{v35: v36, v36: v37} {
		t.Run(from, func(t *testing.T) {
			c := newCluster(t)
			m, other := c.newMemberWithHTTPApart(), c.newMemberWithHTTPApart()
			c.bootstrap(from, 2)
			upgrade := func(upgraded *member, want string) {
				upgraded.process.Stop(0)
				c.start(upgraded, to)
				c.await(m, "shows the cluster version of "+want, func(a cluster.EndpointStatus) bool {
					return a.HasQuorum && a.Version.String() == to && a.ClusterVersion.Series() == want[:3]
				})
			}
			upgrade(m, from)
			upgrade(other, to)

			must.Have(c.root(m).Downgrade(c.context(), clientv3.DowngradeEnable, from[:3]))(t)
			c.await(m, "shows the downgrade", func(a cluster.EndpointStatus) bool { return a.DowngradeTo.Known() && a.ClusterVersion == a.DowngradeTo })
		})
	}
}

// behindProxy puts a proxy before the member's peer port, so that peers reach the member only until the context ends.
func (c *testCluster) behindProxy(ctx context.Context, m *member) *member {
	front := must.Have(net.Listen("tcp", strings.TrimPrefix(m.peerURLs, "http://")))(c.t)
	back := must.Have(url.Parse(c.freeURL("http")))(c.t)
	m.flags = append(m.flags, "--listen-peer-urls="+back.String())
	proxy := httputil.NewSingleHostReverseProxy(back)
	proxy.ErrorLog = log.New(io.Discard, "", 0)
	server := &http.Server{Handler: proxy}
	go func() { _ = server.Serve(front) }()
	context.AfterFunc(ctx, func() { _ = server.Close() })
	return m
}

func TestLearnerWhoseHTTPIsServedApartFollowsOnlyWhileItHearsTheLeader(t *testing.T) {
	c := newCluster(t)
	connected, cut := context.WithCancel(t.Context())
	defer cut()
	leader := c.behindProxy(connected, c.newMember())
	c.bootstrap(v36, 1)
	learner := c.behindProxy(connected, c.newMemberWithHTTPApart())
	c.join(learner, v36)

	cut()
	c.await(learner, "is seen to be cut off", func(a cluster.EndpointStatus) bool {
		must.Have(c.root(leader).Put(c.context(), "key", "value"))(t)
		return a.Learner && a.Leader == ""
	})
	if answer := c.probe(learner); answer.Leader != "" {
		t.Errorf("a learner that is cut off follows %s", answer.Leader)
	}
}

func TestIdleClusterIsComparedAtItsCompaction(t *testing.T) {
	onEach(t, []string{noHashAtCompaction, v37}, func(t *testing.T, version string) {
		c := newCluster(t).bootstrap(version, 2)
		root := c.root(c.members[0])
		revision := must.Have(root.Put(c.context(), "key", "value"))(t).Header.Revision
		must.Have(root.Compact(c.context(), revision, clientv3.WithCompactPhysical()))(t)

		hashes := c.etcd.Hashes(c.context(), cluster.Hashing{ClientURLs: c.clientURLs()})
		if len(hashes.Sums) != 2 || hashes.Revision != revision || hashes.Sums[c.members[0].clientURL] != hashes.Sums[c.members[1].clientURL] {
			t.Errorf("got %+v", hashes)
		}
	})
}
