package etcd

import (
	"errors"
	"fmt"
	"strings"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	grpcstatus "google.golang.org/grpc/status"
)

// largestReply is the size of the largest reply that a Watch accepts. etcd splits its replies at about its
// max-request-bytes, which is 1.5 MiB by default, and which etcd advises to keep within 10 MiB.
const largestReply = 16 << 20

// ErrReplyTooLarge means that a Watch cannot get past a reply.
var ErrReplyTooLarge = fmt.Errorf("etcd sent over %d MiB of changes in one piece", largestReply>>20)

// Watch is a watch on all keys. It uses the bare gRPC stream, because clientv3 joins fragments and buffers
// replies without limit. It ends with its Link, and when the member has lost its leader.
type Watch struct {
	link   *Link
	stream pb.Watch_WatchClient
}

// Reply is what a Watch receives at once.
type Reply struct {
	// Events are in order. A Reply with no events says that the member has sent every event that it has.
	Events []*mvccpb.Event
	// Fragment is true if the next Reply may hold more events of the last event's revision.
	Fragment bool
}

// Watch watches all keys, from a revision on.
func (l *Link) Watch(from int64) (*Watch, error) {
	stream, err := pb.NewWatchClient(l.conn).Watch(clientv3.WithRequireLeader(l.ctx), grpc.MaxCallRecvMsgSize(largestReply))
	if err != nil {
		return nil, l.explain(err)
	}
	// If Send fails, then Next returns the cause.
	_ = stream.Send(&pb.WatchRequest{RequestUnion: &pb.WatchRequest_CreateRequest{
		CreateRequest: &pb.WatchCreateRequest{Key: []byte{0}, RangeEnd: noEnd, StartRevision: from, Fragment: true},
	}})
	return &Watch{l, stream}, nil
}

// AskProgress asks for a Reply with no events. The member ignores the request while the Watch is catching up.
func (w *Watch) AskProgress() {
	// If Send fails, then Next returns the cause.
	_ = w.stream.Send(&pb.WatchRequest{RequestUnion: &pb.WatchRequest_ProgressRequest{ProgressRequest: &pb.WatchProgressRequest{}}})
}

// Next waits for the next Reply. It may run at the same time as AskProgress.
func (w *Watch) Next() (Reply, error) {
	for {
		response, err := w.stream.Recv()
		switch {
		case grpcstatus.Code(err) == codes.ResourceExhausted && strings.Contains(err.Error(), "larger than max"):
			return Reply{}, ErrReplyTooLarge
		case err != nil:
			return Reply{}, w.link.explain(err)
		case response.CompactRevision != 0:
			return Reply{}, ErrCompacted
		case response.Canceled:
			return Reply{}, errors.New("the member has cancelled the watch: " + response.CancelReason)
		case !response.Created:
			return Reply{response.Events, response.Fragment}, w.link.checkCluster(response.GetHeader())
		}
	}
}
