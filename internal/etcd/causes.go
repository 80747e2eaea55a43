package etcd

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/url"
	"strings"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc/codes"
	grpcstatus "google.golang.org/grpc/status"

	"github.com/etcdplan/etcdplan/internal/cluster"
)

// explained is an error whose message is the same on every attempt, so that a retry does not change a status.
type explained struct {
	message string
	cause   error
}

func (e explained) Error() string { return e.message }
func (e explained) Unwrap() error { return e.cause }

// explain wraps the error of a call to a member in a stable message.
func (c *Client) explain(clientURL string, err error) error {
	if denied := c.denial(clientURL, err); denied != "" {
		return explained{denied, err}
	}
	return explained{Cause(err), err}
}

// Cause returns etcd's own message, or the last part of a network error. It omits port numbers, which change
// with each attempt.
func Cause(err error) string {
	message := grpcstatus.Convert(err).Message()
	_, ofNetwork := errors.AsType[net.Error](err)
	switch {
	case isTimeout(err):
		return "timed out"
	case strings.HasPrefix(message, "etcdserver: "):
		return strings.TrimPrefix(message, "etcdserver: ")
	case ofNetwork || grpcstatus.Code(err) == codes.Unavailable:
		parts := strings.Split(message, ": ")
		message = strings.Trim(parts[len(parts)-1], `"`)
	}
	if message == io.EOF.Error() {
		return "connection closed"
	}
	return message
}

func isTimeout(err error) bool {
	network, is := errors.AsType[net.Error](err)
	return (is && network.Timeout()) || grpcstatus.Code(err) == codes.DeadlineExceeded
}

// failedStatus returns the status of a member whose probe has failed, with the reason.
func (c *Client) failedStatus(ctx context.Context, clientURL string, err error) cluster.EndpointStatus {
	if denied := c.denial(clientURL, err); denied != "" {
		return cluster.EndpointStatus{Error: "gives no status, since " + denied, AuthError: denied}
	}
	text := err.Error()
	if grpcstatus.Code(err) == codes.Unavailable && !strings.Contains(text, "while dialing") && !strings.Contains(text, "etcdserver: ") {
		// gRPC keeps only the text of a failed handshake, and often not even that.
		if fault := TLSFault(ctx, clientURL, c.tlsFor(clientURL)); fault != "" {
			return cluster.EndpointStatus{Error: "fails the TLS handshake (" + fault + ")", TLSFailure: true}
		}
	}
	switch {
	case strings.Contains(text, "x509: ") || strings.Contains(text, "tls: "):
		return cluster.EndpointStatus{Error: "fails the TLS handshake", TLSFailure: true}
	case isTimeout(err):
		return cluster.EndpointStatus{Error: "does not answer"}
	default:
		return cluster.EndpointStatus{Error: "does not answer (" + Cause(err) + ")"}
	}
}

// TLSFault explains why a TLS handshake fails, and names the certificate at fault. It returns "" if TLS is
// not the cause. If the server keeps the connection open and sends nothing, TLSFault returns only when the
// context ends.
//
// Under TLS 1.3, a client's handshake ends before the server has judged its certificate. A write may then
// fail on the closed connection before the server's alert is read, so TLSFault only reads.
func TLSFault(ctx context.Context, serverURL string, config *tls.Config) string {
	server, err := url.Parse(serverURL)
	if err != nil || server.Scheme != "https" {
		return ""
	}
	var own *x509.Certificate
	config = presenting(config, func(presented *x509.Certificate) { own = presented })
	config.NextProtos = []string{"h2", "http/1.1"}
	conn, err := (&tls.Dialer{Config: config}).DialContext(ctx, "tcp", server.Host)
	if err == nil {
		defer func() { _ = conn.Close() }()
		defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
		_, err = conn.Read(make([]byte, 1))
	}

	if failed, is := errors.AsType[*tls.CertificateVerificationError](err); is {
		return fmt.Sprintf("its certificate %s is not trusted: %s", describe(failed.UnverifiedCertificates[0]), distrust(failed.Err))
	}
	if alert, is := errors.AsType[*net.OpError](err); is && alert.Op == "remote error" {
		if own == nil {
			return "it breaks off with: " + Cause(err)
		}
		return fmt.Sprintf("it rejects the client certificate %s: %s", describe(own), Cause(err))
	}
	if _, is := errors.AsType[tls.RecordHeaderError](err); is {
		return "it does not serve TLS"
	}
	if unloaded, is := errors.AsType[loadError](err); is {
		return unloaded.Error()
	}
	return ""
}

func describe(cert *x509.Certificate) string {
	return fmt.Sprintf("%q of the CA %q", cert.Subject.CommonName, cert.Issuer.CommonName)
}

// distrust says why a certificate is not trusted. Go's own message for an expired certificate holds the
// current time, so distrust rewords it.
func distrust(err error) string {
	if invalid, is := errors.AsType[x509.CertificateInvalidError](err); is && invalid.Reason == x509.Expired {
		return fmt.Sprintf("%q is valid only from %s to %s", invalid.Cert.Subject.CommonName,
			invalid.Cert.NotBefore.UTC().Format(time.RFC3339), invalid.Cert.NotAfter.UTC().Format(time.RFC3339))
	}
	return strings.TrimPrefix(err.Error(), "x509: ")
}

// loadError is a client certificate that could not be read for a handshake.
type loadError struct{ error }

// presenting returns a copy of config that calls tell with each client certificate that it presents. The copy
// presents its certificate even to a server that asks for another CA. Go would send no certificate, which
// would hide why the server rejects the client.
func presenting(config *tls.Config, tell func(*x509.Certificate)) *tls.Config {
	if config == nil {
		return &tls.Config{MinVersion: tls.VersionTLS12}
	}
	telling := config.Clone()
	telling.GetClientCertificate = func(request *tls.CertificateRequestInfo) (pair *tls.Certificate, err error) {
		if pair = (&tls.Certificate{}); config.GetClientCertificate != nil {
			pair, err = config.GetClientCertificate(request)
		} else if len(config.Certificates) > 0 {
			pair = &config.Certificates[0]
		}
		if err != nil {
			return nil, loadError{fmt.Errorf("the client certificate cannot be loaded: %w", err)}
		}
		if pair.Leaf != nil {
			tell(pair.Leaf)
		}
		return pair, nil
	}
	return telling
}

func isAny(err error, targets ...error) bool {
	for _, target := range targets {
		if errors.Is(rpctypes.Error(err), target) {
			return true
		}
	}
	return false
}
