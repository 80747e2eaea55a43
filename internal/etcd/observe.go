package etcd

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	grpcstatus "google.golang.org/grpc/status"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/planner"
	"github.com/etcdplan/etcdplan/internal/version"
)

// probeTimeout is what Kubernetes' API server gives etcd in its own readiness check.
const probeTimeout = 2 * time.Second

// Observe asks each client URL, and then any member that they list elsewhere.
func (c *Client) Observe(ctx context.Context, clientURLs []string) map[string]planner.Answer {
	ask := func(clientURL string) (planner.Answer, bool) { return c.Ask(ctx, clientURL), true }
	answers := each(slices.Compact(slices.Sorted(slices.Values(clientURLs))), ask)

	var others []string
	for _, answer := range answers {
		for _, peer := range answer.Members {
			if _, asked := answers[peer.ClientURL]; answer.Quorate && !asked && peer.ClientURL != "" && !slices.Contains(others, peer.ClientURL) {
				others = append(others, peer.ClientURL)
			}
		}
	}
	maps.Copy(answers, each(others, ask))

	c.disconnect(func(clientURL string) bool {
		_, asked := answers[clientURL]
		return !asked
	})
	return answers
}

// Ask probes one member. It only reads, and nothing that it asks goes through the raft log.
func (c *Client) Ask(ctx context.Context, clientURL string) planner.Answer {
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
	// The error's own text varies from try to try, and would keep rewriting the status.
	if text := err.Error(); strings.Contains(text, "x509: ") || strings.Contains(text, "tls: ") {
		return planner.Answer{Silence: "fails the TLS handshake", TLSFailure: true}
	}
	return planner.Answer{Silence: "does not answer"}
}

// HasQuorum reports whether the member completes a linearizable read.
func (c *Client) HasQuorum(ctx context.Context, clientURL string) bool {
	return c.Ask(ctx, clientURL).Quorate
}

// probe uses the bare gRPC stubs, since clientv3's wait for a connection instead of
// failing, and its Status dials for every call.
func (c *Client) probe(ctx context.Context, clientURL string) (planner.Answer, error) {
	member, err := c.member(clientURL)
	if err != nil {
		return planner.Answer{}, err
	}
	conn := member.ActiveConnection()
	status, err := pb.NewMaintenanceClient(conn).Status(ctx, &pb.StatusRequest{})
	if err != nil {
		c.disconnect(func(url string) bool { return url == clientURL })
		return planner.Answer{}, err
	}
	answer := answerOf(status)

	var asking sync.WaitGroup
	asking.Go(func() { answer.ClusterVersion = c.clusterVersion(ctx, clientURL) })
	var local []v1.Peer
	if answer.Learner && !c.ReadsThroughLeader(ctx, clientURL) {
		// One that is cut off goes on naming the leader that it last heard.
		answer.Leader = ""
	}
	if !answer.Learner {
		asking.Go(func() { local, _ = listMembers(ctx, conn, false) })
		answer.Members, answer.Quorate = listMembers(ctx, conn, true)
		if answer.Quorate && answer.Version.Minor == 5 {
			answer.DowngradeTo, answer.Quorate = hiddenDowngrade(ctx, conn)
		}
	}
	asking.Wait()
	if !answer.Quorate {
		answer.Members = local
	}
	return answer, nil
}

var (
	alarmKind   = regexp.MustCompile(`alarm:\s*([A-Z]+)`)
	alarmMember = regexp.MustCompile(`memberID:\s*(\d+)`)
)

func answerOf(status *pb.StatusResponse) planner.Answer {
	answer := planner.Answer{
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
			answer.Alarms = append(answer.Alarms, planner.Alarm{Kind: kind[1], MemberID: hex(id)})
		}
	}
	slices.SortFunc(answer.Alarms, func(a, b planner.Alarm) int { return strings.Compare(a.MemberID, b.MemberID) })
	return answer
}

// listMembers, when linearizable, is also the proof of a quorum.
func listMembers(ctx context.Context, conn *grpc.ClientConn, linearizable bool) ([]v1.Peer, bool) {
	for {
		list, err := pb.NewClusterClient(conn).MemberList(ctx, &pb.MemberListRequest{Linearizable: linearizable})
		if errors.Is(rpctypes.Error(err), rpctypes.ErrLeaderChanged) {
			continue
		}
		if err != nil {
			return nil, false
		}
		peers := make([]v1.Peer, len(list.Members))
		for i, m := range list.Members {
			peers[i] = v1.Peer{ID: hex(m.ID), Name: m.Name, PeerURL: first(m.PeerURLs), ClientURL: first(m.ClientURLs), Learner: m.IsLearner}
		}
		return peers, true
	}
}

// hiddenDowngrade asks 3.5, whose Status does not say, whether the downgrade to it is still
// enabled. Validating is a linearizable read, and changes nothing.
func hiddenDowngrade(ctx context.Context, conn *grpc.ClientConn) (to version.Version, answered bool) {
	for {
		_, err := pb.NewMaintenanceClient(conn).Downgrade(ctx, &pb.DowngradeRequest{Action: pb.DowngradeRequest_VALIDATE, Version: "3.4"})
		switch refusal := rpctypes.Error(err); {
		case errors.Is(refusal, rpctypes.ErrLeaderChanged):
		case errors.Is(refusal, rpctypes.ErrDowngradeInProcess):
			return version.Version{Major: 3, Minor: 5}, true
		default:
			return version.Version{}, ctx.Err() == nil && grpcstatus.Code(err) != codes.Unavailable && grpcstatus.Code(err) != codes.DeadlineExceeded
		}
	}
}

// ReadsThroughLeader uses the only linearizable read that a learner serves. It takes a client URL or a metrics URL.
func (c *Client) ReadsThroughLeader(ctx context.Context, listener string) bool {
	var report struct{ Health string }
	return c.get(ctx, listener+"/health?exclude=NOSPACE&exclude=CORRUPT", &report) && report.Health == "true"
}

func (c *Client) clusterVersion(ctx context.Context, clientURL string) version.Version {
	var versions struct {
		Cluster string `json:"etcdcluster"`
	}
	if !c.get(ctx, clientURL+"/version", &versions) {
		return version.Version{}
	}
	return version.Of(versions.Cluster)
}

func (c *Client) get(ctx context.Context, url string, into any) (answered bool) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return false
	}
	response, err := c.http.Do(request)
	if err != nil {
		return false
	}
	defer func() { _ = response.Body.Close() }()
	body, err := io.ReadAll(io.LimitReader(response.Body, 4096))
	return err == nil && json.Unmarshal(body, into) == nil
}

func hex(id uint64) string { return strconv.FormatUint(id, 16) }

func first(urls []string) string {
	if len(urls) == 0 {
		return ""
	}
	return urls[0]
}
