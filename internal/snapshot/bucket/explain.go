package bucket

import (
	"cmp"
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/http"
	"regexp"
	"strings"

	"github.com/aws/smithy-go"
	smithyhttp "github.com/aws/smithy-go/transport/http"
)

var (
	errTaken     = errors.New("another object has the snapshot's name, and is left as it is; move it, or use another path in the URL")
	errForbidden = errors.New("the credentials may not")
)

// plainCode matches an ordinary error code, so that no other text from a server gets into a status.
var plainCode = regexp.MustCompile(`^(KMS\.)?[A-Z][a-z][A-Za-z.]{1,60}$`)

// explain replaces the SDK's error with a stable message. The SDK's error varies between attempts, and quotes
// the server.
func (b *Bucket) explain(verb string, err error) error {
	if errors.Is(err, context.Canceled) {
		return context.Canceled
	}
	response, ok := errors.AsType[*smithyhttp.ResponseError](err)
	if !ok || response.HTTPStatusCode() == 0 {
		return b.explainNoResponse(err)
	}
	status := response.HTTPStatusCode()
	code := fmt.Sprintf("HTTP %d", status)
	if rejection, ok := errors.AsType[smithy.APIError](err); ok && plainCode.MatchString(rejection.ErrorCode()) {
		code = rejection.ErrorCode()
	}

	switch {
	case code == "InvalidAccessKeyId" || code == "SignatureDoesNotMatch" || status == http.StatusUnauthorized:
		return fmt.Errorf("the store rejects the credentials; correct %s and %s in the Secret", accessKeyID, secretAccessKey)
	case code == "ExpiredToken" || code == "InvalidToken":
		return fmt.Errorf("the store rejects the session token; renew or remove %s in the Secret", sessionToken)
	case code == "RequestTimeTooSkewed":
		return errors.New("the store's clock and this node's are too far apart; synchronize the clocks")
	case code == "InvalidObjectState":
		return fmt.Errorf("the snapshot in the bucket %s is archived, and cannot be read; have the store restore it from its archive first", b.at.Bucket)
	case strings.HasPrefix(code, "KMS.") || (status == http.StatusForbidden && strings.Contains(err.Error(), "kms:")):
		return fmt.Errorf("%w use the KMS key of the bucket %s (%s); see that the key is enabled, and allow kms:GenerateDataKey and kms:Decrypt", errForbidden, b.at.Bucket, code)
	case status == http.StatusForbidden:
		return fmt.Errorf("%w %s objects in the bucket %s; allow that, or correct the Secret", errForbidden, verb, b.at.Bucket)
	case status == http.StatusProxyAuthRequired:
		return fmt.Errorf("the proxy rejects the user or the password; correct %s in the Secret", proxyURL)
	case code == "NoSuchBucket":
		return fmt.Errorf("the bucket %s does not exist; create it, or correct the URL", b.at.Bucket)
	case code == "NoSuchKey":
		return fmt.Errorf("the bucket %s has no object %s; correct the URL", b.at.Bucket, b.at.Path)
	case code == "AuthorizationHeaderMalformed" || status/100 == 3:
		return fmt.Errorf("the bucket %s is not in the region %s at %s; correct region or endpoint in the URL", b.at.Bucket, b.at.Region, b.server())
	case status == http.StatusPreconditionFailed && verb == "read":
		return errors.New("the snapshot was replaced while it was being read; try again")
	case status == http.StatusPreconditionFailed:
		return errTaken
	case status == http.StatusNotImplemented && verb == "write":
		return fmt.Errorf("%s does not support conditional writes (%s), which keep a snapshot from being overwritten; upgrade the store, or use another", b.server(), code)
	default:
		return fmt.Errorf("%s could not %s objects in the bucket %s (%s); check the store, and the endpoint in the URL", b.server(), verb, b.at.Bucket, code)
	}
}

func (b *Bucket) explainNoResponse(err error) error {
	dns, _ := errors.AsType[*net.DNSError](err)
	switch {
	case errors.As(err, new(x509.UnknownAuthorityError)):
		return fmt.Errorf("the certificate of %s is from an untrusted CA; put that CA in the Secret as ca.crt", b.server())
	case errors.As(err, new(x509.HostnameError)):
		return fmt.Errorf("the certificate of %s is for another name; use that name as the endpoint in the URL", b.server())
	case errors.As(err, new(x509.CertificateInvalidError)):
		return fmt.Errorf("the certificate of %s has expired or is not valid; renew it", b.server())
	case errors.Is(err, http.ErrSchemeMismatch):
		return fmt.Errorf("%s does not speak TLS; correct the endpoint in the URL", b.server())
	case dns != nil && dns.IsNotFound && !b.proxied:
		return fmt.Errorf("the name of %s does not resolve; correct the URL", b.server())
	case b.proxied:
		return fmt.Errorf("%s does not answer through the proxy, or the proxy rejects the request; check %s in the Secret, and the endpoint in the URL", b.server(), proxyURL)
	default:
		return fmt.Errorf("%s does not answer, or broke the connection; check the network, and the endpoint in the URL", b.server())
	}
}

func (b *Bucket) server() string { return cmp.Or(b.at.Endpoint, "Amazon S3") }
