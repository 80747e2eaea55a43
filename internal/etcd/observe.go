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

// probeTimeout bounds one probe. The Kubernetes API server gives etcd the same time in its readiness check.
const probeTimeout = 2 * time.Second

// Observe probes each client URL, and then any other member that a member with a quorum lists.
func (c *Client) Observe(ctx context.Context, clientURLs []string) map[string]cluster.EndpointStatus {
	probe := func(clientURL string) (cluster.EndpointStatus, bool) { return c.Probe(ctx, clientURL), true }
	statuses := each(slices.Compact(slices.Sorted(slices.Values(clientURLs))), probe)

	var others []string
	for _, status := range statuses {
		for _, peer := range status.Members {
			if _, asked := statuses[peer.ClientURL]; status.HasQuorum && !asked && peer.ClientURL != "" && !slices.Contains(others, peer.ClientURL) {
				others = append(others, peer.ClientURL)
			}
		}
	}
	maps.Copy(statuses, each(others, probe))
	c.confirmLearners(ctx, statuses)

	c.disconnect(func(clientURL string) bool {
		_, asked := statuses[clientURL]
		return !asked
	})
	return statuses
}

// Probe probes one member. It only reads, and none of its calls goes through the raft log.
func (c *Client) Probe(ctx context.Context, clientURL string) cluster.EndpointStatus {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()

	// A connection from before the member's restart fails at once, even if the member is healthy now. So a
	// failure on an old connection gets a second attempt.
	stale := c.isConnected(clientURL)
	status, err := c.probe(ctx, clientURL)
	if err != nil && stale && ctx.Err() == nil {
		status, err = c.probe(ctx, clientURL)
	}
	if err == nil {
		return status
	}
	return c.failedStatus(ctx, clientURL, err)
}

// HasQuorum reports whether the member completes a linearizable read.
func (c *Client) HasQuorum(ctx context.Context, clientURL string) bool {
	return c.Probe(ctx, clientURL).HasQuorum
}

// status calls Status on a member, and returns the connection too. It uses the bare gRPC stubs, because
// clientv3 waits for a connection instead of failing, and its Status dials for every call.
func (c *Client) status(ctx context.Context, clientURL string) (*grpc.ClientConn, *pb.StatusResponse, error) {
	member, err := c.member(clientURL)
	if err != nil {
		return nil, nil, err
	}
	response, err := pb.NewMaintenanceClient(member.ActiveConnection()).Status(ctx, &pb.StatusRequest{})
	if err != nil {
		c.disconnect(func(url string) bool { return url == clientURL })
	}
	return member.ActiveConnection(), response, err
}

func (c *Client) probe(ctx context.Context, clientURL string) (cluster.EndpointStatus, error) {
	conn, response, err := c.status(ctx, clientURL)
	if err != nil {
		return cluster.EndpointStatus{}, err
	}
	status := statusOf(response)
	status.Compacted = c.finishedCompaction(clientURL, status)

	var probing sync.WaitGroup
	var local []v1.Peer
	var overHTTP version.Version
	var httpErr error
	probing.Go(func() { overHTTP, httpErr = c.clusterVersion(ctx, clientURL) })
	if status.Learner && !c.ReadsThroughLeader(ctx, clientURL) {
		// A learner that is cut off still names the leader that it last heard from.
		status.Leader = ""
	}
	if !status.Learner {
		probing.Go(func() { local, _ = listMembers(ctx, conn, false) }) // the linearizable call reports any error
		probing.Go(func() { status.AuthError = c.lacksRoot(ctx, clientURL, conn) })
		err = confirm(ctx, conn, &status)
	}
	probing.Wait()
	if status.ClusterVersion = overHTTP; httpErr != nil && err == nil && !status.Learner {
		status.ClusterVersion, err = clusterVersionOverGRPC(ctx, conn, status.Version)
	}

	switch {
	case err == nil:
		status.HasQuorum = !status.Learner
	case c.denial(clientURL, err) != "":
		return cluster.EndpointStatus{}, err
	case isTimeout(err):
		status.Members = local
	default:
		status.Members, status.ReadError = local, Cause(err)
	}
	return status, nil
}

// confirm adds the facts that a member can give only if it has a quorum.
func confirm(ctx context.Context, conn *grpc.ClientConn, status *cluster.EndpointStatus) (err error) {
	if status.Members, err = listMembers(ctx, conn, true); err != nil {
		return err
	}
	if status.Version.Minor == 5 {
		if status.DowngradeTo, err = hiddenDowngrade(ctx, conn); err != nil {
			return err
		}
	}
	// After a linearizable read, the revision is at least any that was seen before the probe.
	response, err := pb.NewMaintenanceClient(conn).Status(ctx, &pb.StatusRequest{})
	if err == nil {
		status.Revision = response.GetHeader().GetRevision()
	}
	return err
}

// confirmLearners restores the Leader field of each learner that serves no HTTP, and so cannot pass
// ReadsThroughLeader. The learner must instead know of every entry that a voter had committed a moment
// earlier.
func (c *Client) confirmLearners(ctx context.Context, statuses map[string]cluster.EndpointStatus) {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	committed := map[string]uint64{}
	for _, status := range statuses {
		if status.HasQuorum {
			committed[status.ClusterID] = max(committed[status.ClusterID], status.Committed)
		}
	}
	for clientURL, status := range statuses {
		if !status.Learner || status.Leader != "" || status.ClusterVersion.Known() || committed[status.ClusterID] == 0 {
			continue
		}
		if _, response, err := c.status(ctx, clientURL); err == nil && response.RaftIndex >= committed[status.ClusterID] {
			status.Leader = hex(response.Leader)
			statuses[clientURL] = status
		}
	}
}

var (
	alarmKind   = regexp.MustCompile(`alarm:\s*([A-Z]+)`)
	alarmMember = regexp.MustCompile(`memberID:\s*(\d+)`)
)

func statusOf(response *pb.StatusResponse) cluster.EndpointStatus {
	status := cluster.EndpointStatus{
		ClusterID: hex(response.GetHeader().GetClusterId()), MemberID: hex(response.GetHeader().GetMemberId()),
		Learner: response.IsLearner, Leader: hex(response.Leader), Term: response.RaftTerm,
		Committed: response.RaftIndex, Applied: response.RaftAppliedIndex,
		Revision: response.GetHeader().GetRevision(), DBSize: response.DbSize, DBSizeInUse: response.DbSizeInUse,
		Version: version.Of(response.Version), StorageVersion: version.Of(response.StorageVersion),
	}
	if response.GetDowngradeInfo().GetEnabled() {
		status.DowngradeTo = version.Of(response.GetDowngradeInfo().GetTargetVersion())
	}
	// Alarms are parsed from the status, because the call that lists alarms writes to every member's log.
	for _, text := range response.Errors {
		if kind := alarmKind.FindStringSubmatch(text); kind != nil {
			var id uint64
			if member := alarmMember.FindStringSubmatch(text); member != nil {
				id, _ = strconv.ParseUint(member[1], 10, 64) // 0 stands for an unknown member
			}
			status.Alarms = append(status.Alarms, cluster.Alarm{Kind: kind[1], MemberID: hex(id)})
		}
	}
	slices.SortFunc(status.Alarms, func(a, b cluster.Alarm) int { return strings.Compare(a.MemberID, b.MemberID) })
	return status
}

// listMembers returns the member list. If a linearizable call succeeds, it also proves that the member has a
// quorum.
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

// ReadsThroughLeader reports whether a member completes a linearizable read. It uses /health, which is the
// only such read that a learner serves. The listener is a client URL or a metrics URL.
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
