package etcd

import (
	"context"
	"fmt"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	grpcstatus "google.golang.org/grpc/status"

	"github.com/etcdplan/etcdplan/internal/etcd/version"
)

func (c *Client) clusterVersion(ctx context.Context, clientURL string) (version.Version, error) {
	var versions struct {
		Cluster string `json:"etcdcluster"`
	}
	err := c.getJSON(ctx, clientURL+"/version", &versions)
	return version.Of(versions.Cluster), err
}

// clusterVersionOverGRPC finds the cluster version through a member that serves no HTTP at its client URL.
// The cluster is on the member's minor version or the previous minor version, and etcd validates only a
// downgrade to the minor version just below the cluster's.
func clusterVersionOverGRPC(ctx context.Context, conn *grpc.ClientConn, member version.Version) (version.Version, error) {
	for _, minor := range []int{member.Minor, member.Minor - 1} {
		switch err := validateDowngrade(ctx, conn, minor-1); {
		case err == nil || isAny(err, rpctypes.ErrDowngradeInProcess):
			return version.Version{Major: 3, Minor: minor}, nil
		case isUnanswered(err):
			return version.Version{}, err
		}
	}
	return version.Version{}, nil
}

// hiddenDowngrade finds out from a 3.5 member whether the downgrade to 3.5 is still enabled. The Status of
// 3.5 does not report that.
func hiddenDowngrade(ctx context.Context, conn *grpc.ClientConn) (to version.Version, err error) {
	switch err := validateDowngrade(ctx, conn, 4); {
	case isAny(err, rpctypes.ErrDowngradeInProcess):
		return version.Version{Major: 3, Minor: 5}, nil
	case isUnanswered(err):
		return version.Version{}, err
	default:
		return version.Version{}, nil
	}
}

// validateDowngrade asks etcd whether a downgrade to a minor version is possible. The call is a linearizable
// read, and changes nothing.
func validateDowngrade(ctx context.Context, conn *grpc.ClientConn, minor int) error {
	for {
		_, err := pb.NewMaintenanceClient(conn).Downgrade(ctx, &pb.DowngradeRequest{Action: pb.DowngradeRequest_VALIDATE, Version: fmt.Sprint("3.", minor)})
		if !isAny(err, rpctypes.ErrLeaderChanged) {
			return err
		}
	}
}

// isUnanswered reports whether a call got no answer, as opposed to being rejected by etcd.
func isUnanswered(err error) bool {
	code := grpcstatus.Code(err)
	return code == codes.Unavailable || code == codes.DeadlineExceeded || code == codes.Canceled
}
