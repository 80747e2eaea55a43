package store

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/http"
	"regexp"
)

var (
	errNoBucket = errors.New("the bucket does not exist")
	errTryAgain = errors.New("the store asks for the request again")
	// errUnsupported means that the store lacks a feature, such as versions.
	errUnsupported = errors.New("the store does not support the request")
)

// plainCode matches an ordinary error code, so that no other text from a server gets into a status.
var plainCode = regexp.MustCompile(`^(KMS\.)?[A-Za-z][a-z][A-Za-z.]{1,60}$`)

// name returns the rejection's code if a message may quote it, and otherwise its status.
func (r *rejection) name() string {
	if plainCode.MatchString(r.code) {
		return r.code
	}
	return fmt.Sprintf("HTTP %d", r.status)
}

// explain replaces a driver's error with a stable message. The driver's error varies between attempts, quotes the
// server, and may hold a signed URL.
func (b *Bucket) explain(ctx context.Context, verb, key string, err error) error {
	if err == nil || errors.Is(ctx.Err(), context.Canceled) {
		return errorIf(err != nil, context.Canceled)
	}
	if final, ok := errors.AsType[*failure](err); ok {
		return final
	}
	r := b.driver.rejectionIn(err)
	if r == nil {
		return fail(ctx.Err(), "%s", b.explainSilence(err))
	}
	if advice := b.driver.advise(r); advice != nil {
		return advice
	}
	switch bucket := b.at.Bucket; {
	case errors.Is(r.kind, errNoBucket):
		return fmt.Errorf("the bucket %s does not exist; create it, or correct the URL", bucket)
	case errors.Is(r.kind, ErrNotFound) && verb == "read":
		return fail(ErrNotFound, "the bucket %s has no object %s; correct the URL", bucket, key)
	case r.status == http.StatusPreconditionFailed && verb == "read":
		return fmt.Errorf("the object %s was replaced while it was being read; try again", key)
	case errors.Is(r.kind, ErrExists):
		return fail(ErrExists, "the bucket %s has an object %s already, which is left as it is", bucket, key)
	case errors.Is(r.kind, ErrLocked):
		return fail(ErrLocked, "a lock or a retention policy of the bucket %s still protects the object; it is deleted once that ends", bucket)
	case r.status == http.StatusForbidden:
		return fmt.Errorf("%w %s objects in the bucket %s; allow that, or correct the Secret", ErrForbidden, verb, bucket)
	case r.status == http.StatusProxyAuthRequired:
		return fmt.Errorf("the proxy rejects the user or the password; correct %s in the Secret", proxyKey)
	case r.status == http.StatusNotImplemented && verb == "write":
		return fmt.Errorf("%s does not support conditional writes (%s), which keep a snapshot from being overwritten; upgrade the store, or use another", b.driver.server(), r.name())
	default:
		return fail(errorIf(r.status == http.StatusNotImplemented || errors.Is(r.kind, errUnsupported), errUnsupported),
			"%s could not %s objects in the bucket %s (%s); check the store, and the endpoint in the URL", b.driver.server(), verb, bucket, r.name())
	}
}

func errorIf(condition bool, err error) error {
	if condition {
		return err
	}
	return nil
}

// explainSilence explains a request that got no answer.
func (b *Bucket) explainSilence(err error) string {
	dns, _ := errors.AsType[*net.DNSError](err)
	switch server := b.driver.server(); {
	case errors.As(err, new(x509.UnknownAuthorityError)):
		return fmt.Sprintf("the certificate of %s is from an untrusted CA; put that CA in the Secret as ca.crt", server)
	case errors.As(err, new(x509.HostnameError)):
		return fmt.Sprintf("the certificate of %s is for another name; use that name as the endpoint in the URL", server)
	case errors.As(err, new(x509.CertificateInvalidError)):
		return fmt.Sprintf("the certificate of %s has expired or is not valid; renew it", server)
	case errors.Is(err, http.ErrSchemeMismatch):
		return fmt.Sprintf("%s does not speak TLS; correct the endpoint in the URL", server)
	case b.network.proxy != nil:
		return fmt.Sprintf("%s does not answer through the proxy, or the proxy rejects the request; check %s in the Secret, and the endpoint in the URL", server, proxyKey)
	case dns != nil && dns.IsNotFound:
		return fmt.Sprintf("the name of %s does not resolve; correct the URL", server)
	default:
		return fmt.Sprintf("%s does not answer, or broke the connection; check the network, and the endpoint in the URL", server)
	}
}

// noIdentity is the error of a cloud identity that gives no token. The SDK's own error varies, and may quote a token.
func noIdentity(cloud, variables string) error {
	return fail(nil, "found no credentials for %s, or its identity service gave no token; in a cluster, bind the ServiceAccount to a cloud identity, "+
		"or put keys in the Secret; on your own machine, log in, or set %s", cloud, variables)
}

func archived(bucket string) error {
	return fmt.Errorf("the snapshot in the bucket %s is archived, and cannot be read; have the store restore it from its archive first", bucket)
}
