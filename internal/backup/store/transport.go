package store

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strings"
	"time"
)

const (
	connectTimeout = 10 * time.Second
	// idleTimeout is how long a store may send nothing before it counts as hung.
	idleTimeout = 15 * time.Second
	// partTimeout is how long a whole part may take on a slow link, and how long a store may take to join the parts
	// of an upload. A smaller request gets its share of this time.
	partTimeout = 5 * time.Minute
	// identityTimeout is how long a cloud identity may take to give a token.
	identityTimeout = 15 * time.Second
)

// network makes the HTTP clients of one bucket.
type network struct {
	authority []byte
	proxy     *url.URL
	// ambient is true if the environment may name a proxy.
	ambient    bool
	transports []*http.Transport
}

func newNetwork(credentials Credentials) (*network, error) {
	if err := credentials.checkLines(proxyKey); err != nil {
		return nil, err
	}
	n := &network{authority: []byte(credentials.value(authorityKey)), ambient: credentials.Ambient}
	if len(n.authority) > 0 && !x509.NewCertPool().AppendCertsFromPEM(n.authority) {
		return nil, errors.New("the Secret's ca.crt holds no certificate; put the store's CA there, in PEM")
	}
	if text := credentials.value(proxyKey); text != "" {
		// The parser's error would quote the password.
		if n.proxy, _ = url.Parse(text); n.proxy == nil || n.proxy.Hostname() == "" || !slices.Contains([]string{"http", "https", "socks5"}, n.proxy.Scheme) {
			return nil, fmt.Errorf("the Secret's %s must look like http://proxy.example.com:3128; correct or remove it", proxyKey)
		}
	}
	return n, nil
}

// storeClient returns the client for the store. If the Secret has a CA, the client trusts no other. Otherwise it
// trusts roots, where nil stands for the system's CAs.
func (n *network) storeClient(roots *x509.CertPool) *http.Client {
	if len(n.authority) > 0 {
		roots = x509.NewCertPool()
		roots.AppendCertsFromPEM(n.authority)
	}
	return n.client(roots, n.proxyFor)
}

// identityClient returns the client for the servers that give tokens. These may be public even if the store is not.
func (n *network) identityClient() *http.Client {
	return n.client(n.identityRoots(), n.identityProxyFor)
}

func (n *network) identityRoots() *x509.CertPool {
	if len(n.authority) == 0 {
		return nil
	}
	roots, err := x509.SystemCertPool()
	if err != nil {
		roots = x509.NewCertPool()
	}
	roots.AppendCertsFromPEM(n.authority)
	return roots
}

func (n *network) proxyFor(request *http.Request) (*url.URL, error) {
	if n.proxy == nil && n.ambient {
		return http.ProxyFromEnvironment(request)
	}
	return n.proxy, nil
}

// identityProxyFor keeps plain HTTP away from the proxy. Only a node's own metadata service gives tokens that way.
func (n *network) identityProxyFor(request *http.Request) (*url.URL, error) {
	if request.URL.Scheme != "https" {
		return nil, nil
	}
	return n.proxyFor(request)
}

func (n *network) client(roots *x509.CertPool, proxy func(*http.Request) (*url.URL, error)) *http.Client {
	transport := &http.Transport{
		DialContext: (&net.Dialer{Timeout: connectTimeout}).DialContext, Proxy: proxy, DisableCompression: true,
		TLSClientConfig: &tls.Config{MinVersion: tls.VersionTLS12, RootCAs: roots}, TLSHandshakeTimeout: connectTimeout,
		ExpectContinueTimeout: time.Second, MaxIdleConnsPerHost: 32, IdleConnTimeout: 90 * time.Second,
	}
	n.transports = append(n.transports, transport)
	return &http.Client{
		Transport:     timeoutTransport{transport},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
}

func (n *network) close() {
	for _, transport := range n.transports {
		transport.CloseIdleConnections()
	}
}

// isLocal reports whether requests to an endpoint stay on this machine.
func (n *network) isLocal(endpoint *url.URL) bool {
	return n.proxy == nil && (endpoint.Hostname() == "localhost" || net.ParseIP(endpoint.Hostname()).IsLoopback())
}

// checkTokenGoesTo returns an error unless an endpoint may get a cloud identity's token. Whoever has the token can
// act as the identity, and a plan's author chooses the endpoint. So the token goes only to the cloud's own domains,
// over TLS, or to this machine.
func (n *network) checkTokenGoesTo(endpoint *url.URL, domains ...string) error {
	isUnder := func(domain string) bool { return strings.HasSuffix(strings.ToLower(endpoint.Hostname()), "."+domain) }
	if n.isLocal(endpoint) || (endpoint.Scheme == "https" && slices.ContainsFunc(domains, isUnder)) {
		return nil
	}
	return fmt.Errorf("a cloud identity's token goes only to https://*.%s, and not to %s; correct the URL, or use a key", domains[0], endpoint)
}

// joining marks the context of a request that completes an upload.
type joining struct{}

// timeoutTransport fails a request when the store stops responding, so that the request can be retried.
type timeoutTransport struct{ http.RoundTripper }

func (t timeoutTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	timeout := idleTimeout + time.Duration(max(request.ContentLength, 0))*(partTimeout/partSize)
	if request.Context().Value(joining{}) != nil {
		timeout = idleTimeout + partTimeout
	}
	ctx, cancel := context.WithCancelCause(request.Context())
	body := &watchedBody{timeout: timeout, cancel: cancel, idle: time.AfterFunc(timeout, func() { cancel(os.ErrDeadlineExceeded) })}
	response, err := t.RoundTripper.RoundTrip(request.WithContext(ctx))
	if body.idle.Stop(); err != nil {
		cancel(nil)
		return nil, err
	}
	body.ReadCloser, response.Body = response.Body, body
	return response, nil
}

// watchedBody is a response body with an idle timer. The timer runs only during a Read, so that a slow
// consumer does not count against the store.
type watchedBody struct {
	io.ReadCloser
	timeout time.Duration
	idle    *time.Timer
	cancel  context.CancelCauseFunc
}

func (w *watchedBody) Read(buffer []byte) (int, error) {
	w.idle.Reset(w.timeout)
	defer w.idle.Stop()
	return w.ReadCloser.Read(buffer)
}

func (w *watchedBody) Close() error {
	defer w.cancel(nil)
	return w.ReadCloser.Close()
}
