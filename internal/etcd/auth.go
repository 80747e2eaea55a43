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

// unmapped translates the authentication errors that the maintenance calls of etcd 3.5 return in their
// internal wording.
var unmapped = map[string]error{
	"auth: user not found":     rpctypes.ErrUserNotFound,
	"auth: permission denied":  rpctypes.ErrPermissionDenied,
	"auth: user name is empty": rpctypes.ErrUserEmpty,
}

// user is the identity that etcd's authentication gives to this client.
type user struct {
	// names holds the common name of the certificate that was presented to each client URL.
	names sync.Map
	// wasDenied is true from the time that etcd denies a call until a call that needs the role root succeeds.
	wasDenied atomic.Bool
}

func (c *Client) tlsFor(clientURL string) *tls.Config {
	return presenting(c.tls, func(cert *x509.Certificate) { c.user.names.Store(clientURL, cert.Subject.CommonName) })
}

// denial returns a message if etcd's authentication has denied the call. For any other error, it returns "".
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
	return fmt.Sprintf("etcd's authentication is on, and rejects the user %q (%s); that user must have the role root", name, Cause(err))
}

// lacksRoot returns a message if the client lacks the role root, so that the user learns of it before a
// repair fails. Neither of its calls reads any data.
//
// etcd has no cheap call that needs root and succeeds, and failed calls set off alerts. So lacksRoot normally
// counts one key. Only after a denial does it ask for the hash of a future revision, which always fails.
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
