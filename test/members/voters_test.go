package members

import (
	"slices"
	"strings"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/pki"
	"github.com/etcdplan/etcdplan/internal/runtime/runner"
	"github.com/etcdplan/etcdplan/test/must"
)

// hangInDefragmentation makes the member hang in a defragmentation, which waits for a snapshot that nobody reads.
func (c *testCluster) hangInDefragmentation(m *member) {
	root := c.root(m, grpc.WithStaticStreamWindowSize(64<<10))
	must.Have(root.Put(c.context(), "large", strings.Repeat("v", 1<<20)))(c.t)
	maintenance := pb.NewMaintenanceClient(root.ActiveConnection())
	// This first defragmentation commits the write to the file.
	must.Have(maintenance.Defragment(c.context(), &pb.DefragmentRequest{}))(c.t)
	must.Have(must.Have(maintenance.Snapshot(c.t.Context(), &pb.SnapshotRequest{}))(c.t).Recv())(c.t)
	go func() { _, _ = maintenance.Defragment(c.t.Context(), &pb.DefragmentRequest{}) }()
	c.await(m, "is silent", func(a cluster.EndpointStatus) bool { return a.Error != "" })
}

func TestSilentMemberIsNotStoppedWhileItMayBeVoting(t *testing.T) {
	onEach(t, []string{v36, v37}, func(t *testing.T, version string) {
		c := newCluster(t, steadyLeader).bootstrap(version, 3)
		i := c.leader()
		leader, silent, other := c.members[i], c.members[(i+1)%3], c.members[(i+2)%3]
		own := c.serving(silent)
		restart := &v1.Instruction{ClusterID: own.ClusterID, MemberID: own.MemberID, RequiredVoters: 2,
			Peers: slices.DeleteFunc(own.Members, func(p v1.Peer) bool { return p.ID == own.MemberID })}
		mayStop := func() error { return runner.OtherVotersAnswer(t.Context(), c.etcd, restart, silent.clientURL) }

		c.hangInDefragmentation(silent)
		eventually(t, "two voters that answer allow the stop", func() bool { return mayStop() == nil })

		stranger := must.Have(pki.NewAuthority("other-ca"))(t)
		refused := c.client(must.Have(stranger.ClientTLS(must.Have(stranger.Issue("controller", nil))(t)))(t))
		mentions(t, "with a refused certificate", runner.OtherVotersAnswer(t.Context(), refused, restart, silent.clientURL), "fails the TLS handshake")

		other.process.Stop(0)
		must.Have(c.root(leader).Put(c.context(), "key", "the silent member's vote commits this"))(t)
		mentions(t, "with the other follower dead", mayStop(), "may still be voting")

		silent.process.Stop(0)
		eventually(t, "a member that is really down may be restarted", func() bool { return mayStop() == nil })
	})
}
