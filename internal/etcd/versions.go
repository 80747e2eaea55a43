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

// clusterVersionOverGRPC is for a member that serves no HTTP at its client URL. The cluster is on the
// member's minor or the one before, and the only valid downgrade is to the minor below the cluster's.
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

// hiddenDowngrade asks 3.5, whose Status does not say, whether the downgrade to it is still enabled.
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

// validateDowngrade is a linearizable read, and changes nothing.
func validateDowngrade(ctx context.Context, conn *grpc.ClientConn, minor int) error {
	for {
		_, err := pb.NewMaintenanceClient(conn).Downgrade(ctx, &pb.DowngradeRequest{Action: pb.DowngradeRequest_VALIDATE, Version: fmt.Sprint("3.", minor)})
		if !isAny(err, rpctypes.ErrLeaderChanged) {
			return err
		}
	}
}

// isUnanswered tells a call that failed from one that etcd has refused.
func isUnanswered(err error) bool {
	code := grpcstatus.Code(err)
	return code == codes.Unavailable || code == codes.DeadlineExceeded || code == codes.Canceled
}
