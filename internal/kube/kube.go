// Package kube reaches a Kubernetes API whose own etcd is being restarted.
package kube

import (
	"net"
	"net/http"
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
)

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
}

type redialingTransport struct {
	*redialer
	next http.RoundTripper
}

func (t redialingTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	stalls := t.stalls.Load()
	timer := time.AfterFunc(min(t.patience+time.Duration(stalls)*t.patience/3, lastPatience), func() {
		t.stalls.Store(stalls + 1)
		t.dialer.CloseAll()
	})
	defer timer.Stop()

	response, err := t.next.RoundTrip(request)
	switch {
	case err != nil:
	case response.StatusCode == http.StatusGatewayTimeout || response.StatusCode == http.StatusServiceUnavailable:
		t.dialer.CloseAll()
	default:
		t.stalls.Store(0)
	}
	return response, err
}
