package kube

import (
	"io"
	"net"
	"net/http"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/client-go/util/connrotation"
)

// slowServer answers after a delay, unless its connection is closed first. It needs no
// network, so that the clock can be a fake one.
type slowServer struct {
	dialer *connrotation.Dialer
	delay  time.Duration
	closed chan struct{}
}

type signalingConn struct {
	net.Conn
	closed chan struct{}
}

func (c signalingConn) Close() error {
	close(c.closed)
	return nil
}

func (s *slowServer) RoundTrip(*http.Request) (*http.Response, error) {
	s.closed = make(chan struct{})
	s.dialer.Track(signalingConn{closed: s.closed})
	select {
	case <-s.closed:
		return nil, io.ErrClosedPipe
	case <-time.After(s.delay):
		return &http.Response{StatusCode: http.StatusOK, Body: http.NoBody}, nil
	}
}

// newSlowServer also returns a function that times one request.
func newSlowServer() (*slowServer, func(delay time.Duration) float64) {
	server := &slowServer{dialer: connrotation.NewDialer(nil)}
	transport := redialingTransport{&redialer{dialer: server.dialer, timeout: minStallTimeout}, server}
	return server, func(delay time.Duration) (seconds float64) {
		server.delay = delay
		start := time.Now()
		if response, err := transport.RoundTrip(&http.Request{}); err == nil {
			_ = response.Body.Close()
		}
		synctest.Wait()
		return time.Since(start).Seconds()
	}
}

func TestTheTimeoutGrowsUntilTheStallsEnd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, request := newSlowServer()
		const slow = 4500 * time.Millisecond
		if got, want := []float64{request(slow), request(0), request(slow), request(0), request(slow)}, []float64{3, 0, 4, 0, 4.5}; !slices.Equal(got, want) {
			t.Errorf("the requests took %v seconds, want %v", got, want)
		}
		time.Sleep(time.Minute)
		if got, want := []float64{request(0), request(slow)}, []float64{0, 3}; !slices.Equal(got, want) {
			t.Errorf("a minute later, the requests took %v seconds, want %v", got, want)
		}
		for range 40 {
			request(time.Hour)
		}
		if got := request(time.Hour); got != 30 {
			t.Errorf("after many stalls, a request took %v seconds, want 30", got)
		}
	})
}

func TestAQuietWatchIsNotCut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server, request := newSlowServer()
		request(time.Second)
		select {
		case <-server.closed:
			t.Error("the connection was closed after its answer had begun")
		case <-time.After(time.Hour):
		}
	})
}
