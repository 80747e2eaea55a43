package etcd

import (
	"context"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/etcd/version"
)

// probeTimeout is what Kubernetes' API server gives etcd in its own readiness check.
const probeTimeout = 2 * time.Second

// Observe asks each client URL, and then any member that they list elsewhere.
func (c *Client) Observe(ctx context.Context, clientURLs []string) map[string]cluster.EndpointStatus {
	ask := func(clientURL string) (cluster.EndpointStatus, bool) { return c.Ask(ctx, clientURL), true }
	answers := each(slices.Compact(slices.Sorted(slices.Values(clientURLs))), ask)

	var others []string
	for _, answer := range answers {
		for _, peer := range answer.Members {
			if _, asked := answers[peer.ClientURL]; answer.HasQuorum && !asked && peer.ClientURL != "" && !slices.Contains(others, peer.ClientURL) {
				others = append(others, peer.ClientURL)
			}
		}
	}
	maps.Copy(answers, each(others, ask))
	c.hearLearners(ctx, answers)

	c.disconnect(func(clientURL string) bool {
		_, asked := answers[clientURL]
		return !asked
	})
	return answers
}

// Ask probes one member. It only reads, and nothing that it asks goes through the raft log.
func (c *Client) Ask(ctx context.Context, clientURL string) cluster.EndpointStatus {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()

	// A connection from before a restart fails at once, whatever the member does now.
	stale := c.isConnected(clientURL)
	answer, err := c.probe(ctx, clientURL)
	if err != nil && stale && ctx.Err() == nil {
		answer, err = c.probe(ctx, clientURL)
	}
	if err == nil {
		return answer
	}
	return c.silence(ctx, clientURL, err)
}

// HasQuorum reports whether the member completes a linearizable read.
func (c *Client) HasQuorum(ctx context.Context, clientURL string) bool {
	return c.Ask(ctx, clientURL).HasQuorum
}

// status uses the bare gRPC stubs, since clientv3's wait for a connection instead of
// failing, and its Status dials for every call.
func (c *Client) status(ctx context.Context, clientURL string) (*grpc.ClientConn, *pb.StatusResponse, error) {
	member, err := c.member(clientURL)
	if err != nil {
		return nil, nil, err
	}
	status, err := pb.NewMaintenanceClient(member.ActiveConnection()).Status(ctx, &pb.StatusRequest{})
	if err != nil {
		c.disconnect(func(url string) bool { return url == clientURL })
	}
	return member.ActiveConnection(), status, err
}

func (c *Client) probe(ctx context.Context, clientURL string) (cluster.EndpointStatus, error) {
	conn, status, err := c.status(ctx, clientURL)
	if err != nil {
		return cluster.EndpointStatus{}, err
	}
	answer := answerOf(status)

	var asking sync.WaitGroup
	var local []v1.Peer
	var overHTTP version.Version
	var httpErr error
	asking.Go(func() { overHTTP, httpErr = c.clusterVersion(ctx, clientURL) })
	if answer.Learner && !c.ReadsThroughLeader(ctx, clientURL) {
		// One that is cut off goes on naming the leader that it last heard.
		answer.Leader = ""
	}
	if !answer.Learner {
		asking.Go(func() { local, _ = listMembers(ctx, conn, false) }) // the other list's error says more
		asking.Go(func() { answer.AuthError = c.lacksRoot(ctx, clientURL, conn) })
		err = confirm(ctx, conn, &answer)
	}
	asking.Wait()
	if answer.ClusterVersion = overHTTP; httpErr != nil && err == nil && !answer.Learner {
		answer.ClusterVersion, err = clusterVersionOverGRPC(ctx, conn, answer.Version)
	}

	switch {
	case err == nil:
		answer.HasQuorum = !answer.Learner
	case c.denial(clientURL, err) != "":
		return cluster.EndpointStatus{}, err
	case isTimeout(err):
		answer.Members = local
	default:
		answer.Members, answer.ReadError = local, Cause(err)
	}
	return answer, nil
}

// confirm adds what only a member with a quorum behind it can say.
func confirm(ctx context.Context, conn *grpc.ClientConn, answer *cluster.EndpointStatus) (err error) {
	if answer.Members, err = listMembers(ctx, conn, true); err != nil {
		return err
	}
	if answer.Version.Minor == 5 {
		if answer.DowngradeTo, err = hiddenDowngrade(ctx, conn); err != nil {
			return err
		}
	}
	// After a linearizable read, the revision is at least any that was seen before the probe.
	status, err := pb.NewMaintenanceClient(conn).Status(ctx, &pb.StatusRequest{})
	if err == nil {
		answer.Revision = status.GetHeader().GetRevision()
	}
	return err
}

// hearLearners gives its leader back to a learner that serves no HTTP, and so cannot show that it
// reads through one. It must have heard of every entry that a voter had committed a moment before.
func (c *Client) hearLearners(ctx context.Context, answers map[string]cluster.EndpointStatus) {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	committed := map[string]uint64{}
	for _, answer := range answers {
		if answer.HasQuorum {
			committed[answer.ClusterID] = max(committed[answer.ClusterID], answer.Committed)
		}
	}
	for clientURL, answer := range answers {
		if !answer.Learner || answer.Leader != "" || answer.ClusterVersion.Known() || committed[answer.ClusterID] == 0 {
			continue
		}
		if _, status, err := c.status(ctx, clientURL); err == nil && status.RaftIndex >= committed[answer.ClusterID] {
			answer.Leader = hex(status.Leader)
			answers[clientURL] = answer
		}
	}
}

var (
	alarmKind   = regexp.MustCompile(`alarm:\s*([A-Z]+)`)
	alarmMember = regexp.MustCompile(`memberID:\s*(\d+)`)
)

func answerOf(status *pb.StatusResponse) cluster.EndpointStatus {
	answer := cluster.EndpointStatus{
		ClusterID: hex(status.GetHeader().GetClusterId()), MemberID: hex(status.GetHeader().GetMemberId()),
		Learner: status.IsLearner, Leader: hex(status.Leader), Term: status.RaftTerm,
		Committed: status.RaftIndex, Applied: status.RaftAppliedIndex,
		Revision: status.GetHeader().GetRevision(), DBSize: status.DbSize,
		Version: version.Of(status.Version), StorageVersion: version.Of(status.StorageVersion),
	}
	if status.GetDowngradeInfo().GetEnabled() {
		answer.DowngradeTo = version.Of(status.GetDowngradeInfo().GetTargetVersion())
	}
	// Listing alarms properly is a write to every member's log, so they are read from here.
	for _, text := range status.Errors {
		if kind := alarmKind.FindStringSubmatch(text); kind != nil {
			var id uint64
			if member := alarmMember.FindStringSubmatch(text); member != nil {
				id, _ = strconv.ParseUint(member[1], 10, 64) // 0 stands for an unknown member
			}
			answer.Alarms = append(answer.Alarms, cluster.Alarm{Kind: kind[1], MemberID: hex(id)})
		}
	}
	slices.SortFunc(answer.Alarms, func(a, b cluster.Alarm) int { return strings.Compare(a.MemberID, b.MemberID) })
	return answer
}

// listMembers, when linearizable, is also the proof of a quorum.
func listMembers(ctx context.Context, conn *grpc.ClientConn, linearizable bool) ([]v1.Peer, error) {
	for {
		list, err := pb.NewClusterClient(conn).MemberList(ctx, &pb.MemberListRequest{Linearizable: linearizable})
		if isAny(err, rpctypes.ErrLeaderChanged) {
			continue
		}
		if err != nil {
			return nil, err
		}
		peers := make([]v1.Peer, len(list.Members))
		for i, m := range list.Members {
			peers[i] = v1.Peer{ID: hex(m.ID), Name: m.Name, ClientURL: first(m.ClientURLs), Learner: m.IsLearner}
			peers[i].PeerURL, peers[i].OtherPeerURLs, _ = strings.Cut(strings.Join(m.PeerURLs, ","), ",")
		}
		return peers, nil
	}
}

// ReadsThroughLeader uses the only linearizable read that a learner serves. It takes a client URL or a metrics URL.
func (c *Client) ReadsThroughLeader(ctx context.Context, listener string) bool {
	var report struct{ Health string }
	return c.getJSON(ctx, listener+"/health?exclude=NOSPACE&exclude=CORRUPT", &report) == nil && report.Health == "true"
}

func hex(id uint64) string { return strconv.FormatUint(id, 16) }

func first(urls []string) string {
	if len(urls) == 0 {
		return ""
	}
	return urls[0]
}
