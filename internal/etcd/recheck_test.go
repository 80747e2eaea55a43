package etcd

import (
	"context"
	"net"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"

	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/test/must"
)

type memberServer interface {
	pb.ClusterServer
	pb.MaintenanceServer
}

// serve runs a member until the test ends, and returns its client URL.
func serve(t *testing.T, member memberServer) string {
	server := grpc.NewServer()
	pb.RegisterClusterServer(server, member)
	pb.RegisterMaintenanceServer(server, member)
	listener := must.Have(net.Listen("tcp", "127.0.0.1:0"))(t)
	go func() { _ = server.Serve(listener) }() // it ends with Stop
	t.Cleanup(server.Stop)
	return "http://" + listener.Addr().String()
}

// slowMember lists its members, and then lets the caller's time run out in Status.
type slowMember struct {
	pb.UnimplementedClusterServer
	pb.UnimplementedMaintenanceServer
	timeouts chan context.CancelFunc
}

func (*slowMember) MemberList(context.Context, *pb.MemberListRequest) (*pb.MemberListResponse, error) {
	return &pb.MemberListResponse{}, nil
}

func (m *slowMember) Status(ctx context.Context, _ *pb.StatusRequest) (*pb.StatusResponse, error) {
	(<-m.timeouts)()
	<-ctx.Done()
	return nil, ctx.Err()
}

func TestOnlyAFullProbeDropsASlowConnection(t *testing.T) {
	member := &slowMember{timeouts: make(chan context.CancelFunc, 1)}
	c, url := NewClient(nil), serve(t, member)
	defer c.Close()
	untilStatus := func() context.Context {
		ctx, cancel := context.WithCancel(t.Context())
		member.timeouts <- cancel
		return ctx
	}

	if _, answered := c.Recheck(untilStatus(), map[string]cluster.EndpointStatus{url: {}}); answered || len(member.timeouts) > 0 {
		t.Fatal("the recheck has not failed in Status")
	}
	if !c.isConnected(url) {
		t.Error("the recheck has dropped the connection")
	}
	if c.Probe(untilStatus(), url); c.isConnected(url) {
		t.Error("the probe has kept the connection")
	}
}
