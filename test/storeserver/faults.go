package storeserver

import (
	"bytes"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"sync/atomic"
	"testing"
	"time"

	"github.com/etcdplan/etcdplan/test/must"
)

// Through returns a copy that reaches the server over plain HTTP, through a handler. The handler passes a request on
// by calling server.
func (s Server) Through(t testing.TB, handle func(response http.ResponseWriter, request *http.Request, server http.Handler)) Server {
	t.Helper()
	proxy := httputil.NewSingleHostReverseProxy(must.Have(url.Parse(s.Endpoint))(t))
	proxy.Transport, proxy.ErrorLog = s.Client().Transport, log.New(io.Discard, "", 0)
	front := httptest.NewServer(http.HandlerFunc(func(response http.ResponseWriter, request *http.Request) {
		// The server notices that a client has gone only after the body has been read.
		body, err := io.ReadAll(request.Body)
		if err != nil {
			panic(http.ErrAbortHandler)
		}
		request.Body = io.NopCloser(bytes.NewReader(body))
		handle(response, request, proxy)
	}))
	t.Cleanup(func() {
		front.CloseClientConnections()
		front.Close()
	})
	s.Endpoint = front.URL
	return s
}

// Faults makes a store fail while a test runs. Each call applies to the requests that arrive after it.
type Faults struct {
	away  atomic.Bool
	delay atomic.Int64
}

// Faulty returns a copy whose requests are subject to the Faults. The Server itself keeps working.
func (s Server) Faulty(t testing.TB) (Server, *Faults) {
	t.Helper()
	f := &Faults{}
	return s.Through(t, func(response http.ResponseWriter, request *http.Request, server http.Handler) {
		if f.away.Load() {
			panic(http.ErrAbortHandler)
		}
		select {
		case <-time.After(time.Duration(f.delay.Load())):
			server.ServeHTTP(response, request)
		case <-request.Context().Done():
		}
	}), f
}

// Away breaks the connection of every request.
func (f *Faults) Away() { f.away.Store(true) }

// Slow holds every request for a time. A long time makes the store hang.
func (f *Faults) Slow(delay time.Duration) { f.delay.Store(int64(delay)) }

// Mend ends all faults.
func (f *Faults) Mend() {
	f.away.Store(false)
	f.delay.Store(0)
}
