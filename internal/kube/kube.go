// Package kube reaches a Kubernetes API whose own etcd is being restarted.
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
	// firstPatience grows with each stall in a row, so that a slow API server is still usable.
	firstPatience = 3 * time.Second
	lastPatience  = 30 * time.Second
	maxErrorBody  = 1 << 16
)

// signsOfALostEtcd include 401, from an API server whose etcd was emptied of its service accounts.
var signsOfALostEtcd = []int{http.StatusUnauthorized, http.StatusServiceUnavailable, http.StatusGatewayTimeout}

// Scheme has Kubernetes' own kinds, and ours.
func Scheme() *runtime.Scheme {
	scheme := runtime.NewScheme()
	utilruntime.Must(clientgoscheme.AddToScheme(scheme))
	utilruntime.Must(v1.AddToScheme(scheme))
	return scheme
}

// Redialing returns a configuration whose clients drop their connections when a request
// stalls. An API server that has lost its etcd keeps them open and answers nothing, while a
// new one, through the Service, may reach another server.
func Redialing(config *rest.Config) *rest.Config { return redialing(config, firstPatience) }

func redialing(config *rest.Config, patience time.Duration) *rest.Config {
	config = rest.CopyConfig(config)
	shared := &redialer{patience: patience, dialer: connrotation.NewDialer((&net.Dialer{Timeout: dialTimeout}).DialContext)}
	config.Dial = shared.dialer.DialContext
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return redialingTransport{shared, next} })
	return config
}

type redialer struct {
	dialer   *connrotation.Dialer
	patience time.Duration
	stalls   atomic.Int64
	// stalledAt is the latest stall, in Unix nanoseconds.
	stalledAt atomic.Int64
}

// dropUntil goes on after a drop, since the transport may send the request again by itself.
func (r *redialer) dropUntil(answered <-chan struct{}) {
	for {
		stalls := r.stalls.Load()
		select {
		case <-answered:
			return
		case <-time.After(min(r.patience+time.Duration(stalls)*r.patience/3, lastPatience)):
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
	case slices.Contains(signsOfALostEtcd, response.StatusCode):
		// The body says why, and would go with the connection.
		body, _ := io.ReadAll(io.LimitReader(response.Body, maxErrorBody))
		_ = response.Body.Close()
		response.Body = io.NopCloser(bytes.NewReader(body))
		t.dialer.CloseAll()
	case time.Since(time.Unix(0, t.stalledAt.Load())) > lastPatience:
		// Not at once, or quick requests would keep a slow one from ever getting through.
		t.stalls.Store(0)
	}
	return response, err
}
