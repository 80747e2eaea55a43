package etcd

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"sync/atomic"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"
	"google.golang.org/grpc/connectivity"

	"github.com/etcdplan/etcdplan/internal/cluster"
)

// linkWindow is how many bytes a member may send ahead on a stream. gRPC by itself would let that grow to 16 MiB.
const linkWindow = 2 << 20

var (
	errLinkEnded = errors.New("the member has closed the connection")
	// ErrCompacted means that a member no longer has a revision.
	ErrCompacted = errors.New("the revision has been compacted")
)

// Link is one connection to one member, for calls that last long. It is safe for concurrent use.
//
// A Link never reconnects, so all its answers come from one run of one member. Its calls end as soon as the
// member sends GOAWAY, because a member that is stopping waits several seconds for open streams.
type Link struct {
	// URL is the member's client URL, and Status is what the member said when the Link was made.
	URL    string
	Status cluster.EndpointStatus

	client *Client
	conn   *grpc.ClientConn
	ctx    context.Context
	end    context.CancelCauseFunc

	authority atomic.Value
}

// Dial connects to a member, and probes it. The Link's calls end with the context. The caller must check Status,
// and must close the Link even if the probe has failed.
func Dial(ctx context.Context, config *tls.Config, clientURL string) *Link {
	l := &Link{URL: clientURL}
	l.client = NewClient(l.notingAuthority(config))
	l.client.dialOptions = []grpc.DialOption{grpc.WithInitialWindowSize(linkWindow), grpc.WithInitialConnWindowSize(linkWindow)}
	l.ctx, l.end = context.WithCancelCause(ctx)
	l.Status = l.client.Probe(ctx, clientURL)
	member, err := l.client.member(clientURL)
	if err != nil {
		l.Status.Error = cmp.Or(l.Status.Error, "cannot be reached ("+Cause(err)+")")
		l.end(err)
		return l
	}
	l.conn = member.ActiveConnection()
	go func() {
		l.conn.WaitForStateChange(l.ctx, connectivity.Ready)
		l.end(errLinkEnded)
	}()
	return l
}

func (l *Link) notingAuthority(config *tls.Config) *tls.Config {
	if config == nil {
		return nil
	}
	noting := config.Clone()
	noting.VerifyConnection = func(state tls.ConnectionState) error {
		if len(state.VerifiedChains) > 0 {
			chain := state.VerifiedChains[0]
			l.authority.Store(chain[len(chain)-1].RawSubjectPublicKeyInfo)
		}
		if config.VerifyConnection == nil {
			return nil
		}
		return config.VerifyConnection(state)
	}
	return noting
}

// Authority returns the public key of the CA that vouches for the member. It is nil without TLS.
func (l *Link) Authority() []byte {
	key, _ := l.authority.Load().([]byte)
	return key
}

// End ends the Link's calls, which then return the cause.
func (l *Link) End(cause error) { l.end(cause) }

// Close ends the Link's calls, and drops its connection.
func (l *Link) Close() {
	l.end(context.Canceled)
	l.client.Close()
}

// Done is closed once the Link has ended, and Err then says why.
func (l *Link) Done() <-chan struct{} { return l.ctx.Done() }

// Err says why the Link has ended, or is nil.
func (l *Link) Err() error { return context.Cause(l.ctx) }

// DBSize returns the current size of the member's database.
func (l *Link) DBSize() (int64, error) {
	ctx, cancel := context.WithTimeout(l.ctx, readTimeout)
	defer cancel()
	status, err := pb.NewMaintenanceClient(l.conn).Status(ctx, &pb.StatusRequest{})
	return status.GetDbSize(), l.explain(err)
}

// explain gives the error of a call a stable message.
func (l *Link) explain(err error) error {
	if failed, is := errors.AsType[memberError](err); is {
		err = failed.error
	}
	switch {
	case err == nil:
		return nil
	case l.Err() != nil:
		return l.Err()
	case isAny(err, rpctypes.ErrCompacted):
		return ErrCompacted
	default:
		return l.client.explain(l.URL, err)
	}
}

func (l *Link) checkCluster(header *pb.ResponseHeader) error {
	if id := hex(header.GetClusterId()); id != l.Status.ClusterID {
		return fmt.Errorf("the member now answers for cluster %s, not %s", id, l.Status.ClusterID)
	}
	return nil
}

// Confirm makes a linearizable read. It returns a revision that includes every write that the cluster had
// acknowledged before the call.
func (l *Link) Confirm() (revision int64, err error) {
	ctx, cancel := context.WithTimeout(l.ctx, readTimeout)
	defer cancel()
	for {
		response, err := pb.NewKVClient(l.conn).Range(ctx, &pb.RangeRequest{Key: []byte{0}, CountOnly: true})
		if isAny(err, rpctypes.ErrLeaderChanged) {
			continue
		}
		if err != nil {
			return 0, l.explain(err)
		}
		return response.GetHeader().GetRevision(), l.checkCluster(response.GetHeader())
	}
}

// IsCompactedAt reports whether the member holds no revision earlier than the given revision.
func (l *Link) IsCompactedAt(revision int64) (bool, error) {
	compacted, err := l.client.isCompactedAt(l.ctx, l.URL, revision)
	return compacted, l.explain(err)
}

// GrantedTTL returns the lifetime, in seconds, with which a lease was granted. It returns 0 if the lease has ended.
func (l *Link) GrantedTTL(id int64) (int64, error) {
	ctx, cancel := context.WithTimeout(l.ctx, readTimeout)
	defer cancel()
	response, err := pb.NewLeaseClient(l.conn).LeaseTimeToLive(ctx, &pb.LeaseTimeToLiveRequest{ID: id})
	if isAny(err, rpctypes.ErrLeaseNotFound) {
		return 0, nil
	}
	return response.GetGrantedTTL(), l.explain(err)
}

// Snapshot is like Client.Snapshot within Client.YieldToCure, so it may call save more than once.
func (l *Link) Snapshot(patience time.Duration, save func(io.Reader) error) error {
	return l.client.YieldToCure(l.ctx, l.URL, patience, func(ctx context.Context) error { return l.client.Snapshot(ctx, l.URL, save) })
}
