// Package kube holds helpers for Kubernetes: clients that keep working while the API server's own etcd
// restarts, and the parts that etcdplan's pods have in common.
package kube

import (
	"bytes"
	"io"
	"net"
	"net/http"
	"slices"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/connrotation"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
)

const (
	dialTimeout = 2 * time.Second
	// minStallTimeout is how long a request may go unanswered at first. The timeout grows with each
	// consecutive stall, up to maxStallTimeout, so that a slow API server is still usable.
	minStallTimeout = 3 * time.Second
	maxStallTimeout = 30 * time.Second
	maxErrorBody    = 1 << 16
)

// lostEtcdStatuses are the HTTP statuses of an API server that has lost its etcd. An API server answers 401
// if its etcd is empty, because the service accounts are gone.
var lostEtcdStatuses = []int{http.StatusUnauthorized, http.StatusServiceUnavailable, http.StatusGatewayTimeout}

// Scheme returns a scheme with the built-in kinds of Kubernetes and the kinds of etcdplan.
func Scheme() *runtime.Scheme {
	scheme := runtime.NewScheme()
	utilruntime.Must(clientgoscheme.AddToScheme(scheme))
	utilruntime.Must(v1.AddToScheme(scheme))
	return scheme
}

// Redialing returns a configuration whose clients drop their connections when a request stalls. An API server
// that has lost its etcd keeps its connections open and answers nothing, while a new connection, through the
// Service, may reach another server.
func Redialing(config *rest.Config) *rest.Config { return redialing(config, minStallTimeout) }

func redialing(config *rest.Config, timeout time.Duration) *rest.Config {
	config = rest.CopyConfig(config)
	shared := &redialer{timeout: timeout, dialer: connrotation.NewDialer((&net.Dialer{Timeout: dialTimeout}).DialContext)}
	config.Dial = shared.dialer.DialContext
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return redialingTransport{shared, next} })
	return config
}

type redialer struct {
	dialer  *connrotation.Dialer
	timeout time.Duration
	stalls  atomic.Int64
	// stalledAt is the time of the latest stall, in Unix nanoseconds.
	stalledAt atomic.Int64
}

// dropUntil closes all connections after each timeout, until the request is answered. It repeats, because the
// transport may resend the request by itself.
func (r *redialer) dropUntil(answered <-chan struct{}) {
	for {
		stalls := r.stalls.Load()
		select {
		case <-answered:
			return
		case <-time.After(min(r.timeout+time.Duration(stalls)*r.timeout/3, maxStallTimeout)):
			r.stalls.Store(stalls + 1)
			r.stalledAt.Store(time.Now().UnixNano())
			r.dialer.CloseAll()
		}
	}
}

type redialingTransport struct {
	*redialer
	next http.RoundTripper
}

func (t redialingTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	answered := make(chan struct{})
	defer close(answered)
	go t.dropUntil(answered)

	response, err := t.next.RoundTrip(request)
	switch {
	case err != nil:
	case slices.Contains(lostEtcdStatuses, response.StatusCode):
		// The body gives the reason, so it is read before the connection is closed.
		body, _ := io.ReadAll(io.LimitReader(response.Body, maxErrorBody))
		_ = response.Body.Close()
		response.Body = io.NopCloser(bytes.NewReader(body))
		t.dialer.CloseAll()
	case time.Since(time.Unix(0, t.stalledAt.Load())) > maxStallTimeout:
		// The timeout is reset only some time after the last stall. Otherwise quick requests would keep the
		// timeout too short for a slow request.
		t.stalls.Store(0)
	}
	return response, err
}
