package etcd

import (
	"context"
	"slices"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"
)

// polledMethods are the reads that the controller repeats for as long as it keeps a connection.
var polledMethods = []string{
	pb.Maintenance_Status_FullMethodName, pb.Maintenance_HashKV_FullMethodName, pb.Cluster_MemberList_FullMethodName,
	pb.KV_Range_FullMethodName, pb.Auth_AuthStatus_FullMethodName,
}

// sendNoDeadline keeps the deadline of a polled read out of the request. The client still cancels the read at the
// deadline. gRPC sends a deadline as a header that differs in each request, and HTTP/2 remembers each such header, which
// costs 15 KiB for each connection.
func sendNoDeadline(ctx context.Context, method string, request, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, options ...grpc.CallOption) error {
	if slices.Contains(polledMethods, method) {
		ctx = hiddenDeadline{ctx}
	}
	return invoke(ctx, method, request, reply, conn, options...)
}

// hiddenDeadline ends when its parent ends, and with the parent's error, but names no deadline.
type hiddenDeadline struct{ context.Context }

func (hiddenDeadline) Deadline() (time.Time, bool) { return time.Time{}, false }
