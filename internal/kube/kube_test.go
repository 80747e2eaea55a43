package kube

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"testing"
	"time"

	"k8s.io/client-go/rest"
)

// tooLong is a timeout that only a failing test reaches.
const tooLong = 30 * time.Second

func serve(t *testing.T, http2 bool, timeout time.Duration, handler http.HandlerFunc) (get func(path string) (string, error)) {
	t.Helper()
	server := httptest.NewUnstartedServer(handler)
	server.EnableHTTP2 = http2
	server.StartTLS()
	t.Cleanup(server.Close)
	client, err := rest.HTTPClientFor(redialing(&rest.Config{TLSClientConfig: rest.TLSClientConfig{Insecure: true}, Timeout: tooLong}, timeout))
	if err != nil {
		t.Fatal(err)
	}
	return func(path string) (string, error) {
		response, err := client.Get(server.URL + path)
		if err != nil {
			return "", err
		}
		defer func() { _ = response.Body.Close() }()
		body, err := io.ReadAll(response.Body)
		return string(body), err
	}
}

// eventually allows for a busy machine, on which a short timeout drops healthy requests too.
func eventually(t *testing.T, get func(string) (string, error)) string {
	t.Helper()
	for deadline := time.Now().Add(tooLong); ; {
		body, err := get("/")
		if err == nil {
			return body
		}
		if time.Now().After(deadline) {
			t.Fatal(err)
		}
	}
}

func TestAStalledConnectionIsDropped(t *testing.T) {
	// Over HTTP/1.1, the transport sends the request again, and that stalls too.
	for name, http2 := range map[string]bool{"HTTP/2": true, "HTTP/1.1": false} {
		t.Run(name, func(t *testing.T) {
			get := serve(t, http2, 100*time.Millisecond, func(w http.ResponseWriter, r *http.Request) {
				if r.URL.Path == "/stall" {
					<-r.Context().Done()
					panic(http.ErrAbortHandler)
				}
				_, _ = io.WriteString(w, r.RemoteAddr)
			})
			first := eventually(t, get)
			if _, err := get("/stall"); err == nil || errors.Is(err, context.DeadlineExceeded) {
				t.Fatalf("the stalled request ended with %v, want a closed connection", err)
			}
			if eventually(t, get) == first {
				t.Error("the next request used the stalled connection")
			}
		})
	}
}

func TestOnlyAnUnavailableServerIsLeftAndItsReasonIsKept(t *testing.T) {
	// This is too long to have arrived with the headers.
	reason := strings.Repeat("etcdserver: request timed out\n", 2000)
	get := serve(t, true, tooLong, func(w http.ResponseWriter, r *http.Request) {
		if status, err := strconv.Atoi(r.URL.Path[1:]); err == nil {
			w.WriteHeader(status)
			_, _ = io.WriteString(w, reason)
		} else {
			_, _ = io.WriteString(w, r.RemoteAddr)
		}
	})
	for status, want := range map[string]bool{"200": false, "401": true, "404": false, "429": false, "503": true, "504": true} {
		before := eventually(t, get)
		if body, err := get("/" + status); body != reason {
			t.Errorf("%s: read %d bytes of %d (%v)", status, len(body), len(reason), err)
		}
		if redialed := eventually(t, get) != before; redialed != want {
			t.Errorf("%s: dialed anew = %t, want %t", status, redialed, want)
		}
	}
}
