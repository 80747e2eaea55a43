package bucket

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/smithy-go/middleware"

	"github.com/etcdplan/etcdplan/internal/plan/bucketurl"
)

// The keys of the Secret.
const (
	accessKeyID     = "AWS_ACCESS_KEY_ID"
	secretAccessKey = "AWS_SECRET_ACCESS_KEY"
	sessionToken    = "AWS_SESSION_TOKEN"
	authority       = "ca.crt"
	proxyURL        = "HTTPS_PROXY"
)

const connectTimeout = 10 * time.Second

// NewClient returns an S3 client that is configured only by the place and a Secret's data. It reads no
// environment variable, profile or instance metadata, so a plan cannot borrow its node's identity.
func NewClient(at bucketurl.Place, secret map[string]string) (*s3.Client, error) {
	trust := &tls.Config{MinVersion: tls.VersionTLS12}
	if secret[authority] != "" {
		if trust.RootCAs = x509.NewCertPool(); !trust.RootCAs.AppendCertsFromPEM([]byte(secret[authority])) {
			return nil, errors.New("the Secret's ca.crt holds no certificate; put the store's CA there, in PEM")
		}
	}
	var proxy *url.URL
	if secret[proxyURL] != "" {
		// The parser's error would quote the password.
		if proxy, _ = url.Parse(secret[proxyURL]); proxy == nil || proxy.Hostname() == "" || !slices.Contains([]string{"http", "https", "socks5"}, proxy.Scheme) {
			return nil, fmt.Errorf("the Secret's %s must look like http://proxy.example.com:3128; correct or remove it", proxyURL)
		}
	}

	options := s3.Options{
		Region: cmp.Or(at.Region, "us-east-1"), UsePathStyle: at.PathStyle, Retryer: newRetryer(), APIOptions: []func(*middleware.Stack) error{addContentMD5},
		Credentials: aws.CredentialsProviderFunc(func(context.Context) (aws.Credentials, error) {
			return aws.Credentials{AccessKeyID: secret[accessKeyID], SecretAccessKey: secret[secretAccessKey], SessionToken: secret[sessionToken]}, nil
		}),
		// Many stores reject the SDK's own checksums, and a snapshot has its own digest.
		RequestChecksumCalculation: aws.RequestChecksumCalculationWhenRequired,
		ResponseChecksumValidation: aws.ResponseChecksumValidationWhenRequired,
		HTTPClient: &http.Client{
			Transport: timeoutTransport{&http.Transport{
				DialContext: (&net.Dialer{Timeout: connectTimeout}).DialContext, TLSClientConfig: trust, DisableCompression: true,
				TLSHandshakeTimeout: connectTimeout, ExpectContinueTimeout: time.Second, Proxy: http.ProxyURL(proxy),
			}},
			CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		},
	}
	if at.Endpoint != "" {
		options.BaseEndpoint = &at.Endpoint
	}
	return s3.New(options), nil
}

func readSecret(dir string) (map[string]string, error) {
	secret := map[string]string{}
	var missing []string
	for _, key := range []string{accessKeyID, secretAccessKey, sessionToken, authority, proxyURL} {
		content, err := os.ReadFile(filepath.Join(dir, key))
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, fmt.Errorf("cannot read the Secret: %w", err)
		}
		secret[key] = strings.TrimSpace(string(content))
		if secret[key] == "" && (key == accessKeyID || key == secretAccessKey) {
			missing = append(missing, key)
		}
		if key != authority && strings.ContainsAny(secret[key], "\r\n") {
			return nil, fmt.Errorf("the Secret's %s has more than one line; put only the value there", key)
		}
	}
	if len(missing) > 0 {
		return nil, fmt.Errorf("the bucket's Secret lacks %s; add what is missing", strings.Join(missing, " and "))
	}
	return secret, nil
}
