package etcd

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"math"
	"sync"
	"sync/atomic"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"
	grpcstatus "google.golang.org/grpc/status"
)

// unmapped are the refusals that 3.5's maintenance calls pass on in their internal words.
var unmapped = map[string]error{
	"auth: user not found":     rpctypes.ErrUserNotFound,
	"auth: permission denied":  rpctypes.ErrPermissionDenied,
	"auth: user name is empty": rpctypes.ErrUserEmpty,
}

// user is who etcd's own authentication takes us for.
type user struct {
	// names are those in the certificates that were presented, by client URL.
	names sync.Map
	// wasDenied is true from a refusal until a call that needs root has passed.
	wasDenied atomic.Bool
}

func (c *Client) tlsFor(clientURL string) *tls.Config {
	return presenting(c.tls, func(cert *x509.Certificate) { c.user.names.Store(clientURL, cert.Subject.CommonName) })
}

// denial is empty unless the error is a refusal by etcd's own authentication.
func (c *Client) denial(clientURL string, err error) string {
	if mapped, is := unmapped[grpcstatus.Convert(err).Message()]; is {
		err = mapped
	}
	if !isAny(err, rpctypes.ErrUserNotFound, rpctypes.ErrPermissionDenied, rpctypes.ErrUserEmpty) {
		return ""
	}
	c.user.wasDenied.Store(true)
	name, _ := c.user.names.Load(clientURL)
	if isAny(err, rpctypes.ErrUserEmpty) || name == nil {
		return fmt.Sprintf("etcd's authentication is on, and finds no user (%s); etcd must run with --client-cert-auth, "+
			"and the common name of the client certificate must be a user with the role root", Cause(err))
	}
	return fmt.Sprintf("etcd's authentication is on, and refuses the user %q (%s); that user must have the role root", name, Cause(err))
}

// lacksRoot finds a refusal before a repair would. Neither of its calls reads any data.
//
// etcd has no cheap call that needs root and succeeds, and people are alerted to calls that fail.
// So it reads one key, and asks for a hash of the future only once something has been refused.
func (c *Client) lacksRoot(ctx context.Context, clientURL string, conn *grpc.ClientConn) string {
	var err error
	if !c.user.wasDenied.Load() {
		_, err = pb.NewKVClient(conn).Range(ctx, &pb.RangeRequest{Key: []byte{0}, CountOnly: true, Serializable: true})
		if c.denial(clientURL, err) == "" {
			return ""
		}
	}
	if _, err = pb.NewMaintenanceClient(conn).HashKV(ctx, &pb.HashKVRequest{Revision: math.MaxInt64}); isAny(err, rpctypes.ErrFutureRev) {
		c.user.wasDenied.Store(false)
	}
	return c.denial(clientURL, err)
}
