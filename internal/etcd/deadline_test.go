package etcd

import (
	"context"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/test/must"
)

// deadlineMember reports whether each request has a deadline. It never answers Status.
type deadlineMember struct {
	pb.UnimplementedClusterServer
	pb.UnimplementedMaintenanceServer
	hasDeadline chan bool
}

func (m *deadlineMember) Status(ctx context.Context, _ *pb.StatusRequest) (*pb.StatusResponse, error) {
	_, has := ctx.Deadline()
	m.hasDeadline <- has
	<-ctx.Done()
	return nil, ctx.Err()
}

func (m *deadlineMember) MemberPromote(ctx context.Context, _ *pb.MemberPromoteRequest) (*pb.MemberPromoteResponse, error) {
	_, has := ctx.Deadline()
	m.hasDeadline <- has
	return &pb.MemberPromoteResponse{}, nil
}

func TestOnlyAChangeSendsItsDeadline(t *testing.T) {
	member := &deadlineMember{hasDeadline: make(chan bool, 1)}
	c, url := Connect(nil), serve(t, member)
	defer c.Close()

	must.Check(t, c.Do(t.Context(), cluster.Call{Action: v1.ActionPromote, Via: url, MemberID: "1"}))
	must.Equal(t, <-member.hasDeadline, true)

	status := c.Observe(t.Context(), []string{url})[url]
	must.Equal(t, <-member.hasDeadline, false)
	must.Equal(t, status.Error, "does not answer")
}
