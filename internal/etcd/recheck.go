package etcd

import (
	"context"
	"maps"
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/etcdplan/etcdplan/internal/cluster"
)

// Recheck probes the healthy voters of an earlier observation again, with two calls each. It reports false unless
// every one of them completes a linearizable read before the context ends. It drops no connection, since a member
// that is too slow for a recheck may still pass the full probe that follows.
//
// The cluster's version, the state of authentication, and a downgrade to 3.5 would need more calls, so they stay
// as they were.
func (c *Client) Recheck(ctx context.Context, earlier map[string]cluster.EndpointStatus) (map[string]cluster.EndpointStatus, bool) {
	statuses := each(slices.Collect(maps.Keys(earlier)), func(clientURL string) (status cluster.EndpointStatus, ok bool) {
		member, err := c.member(clientURL)
		if err != nil {
			return status, false
		}
		peers, err := listMembers(ctx, member.ActiveConnection(), true)
		if err != nil {
			return status, false
		}
		// The status comes after the linearizable read, so its revision is at least any that was seen before.
		response, err := pb.NewMaintenanceClient(member.ActiveConnection()).Status(ctx, &pb.StatusRequest{})
		if err != nil {
			return status, false
		}
		status, before := statusOf(response), earlier[clientURL]
		status.HasQuorum, status.Members = true, peers
		status.ClusterVersion, status.AuthError = before.ClusterVersion, before.AuthError
		if status.Version.Minor == 5 {
			status.DowngradeTo = before.DowngradeTo
		}
		return status, true
	})
	return statuses, len(statuses) == len(earlier)
}
