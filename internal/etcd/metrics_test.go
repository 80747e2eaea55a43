package etcd

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
)

func TestWatchesStayWhileAnyOtherCallIsOpen(t *testing.T) {
	page := func(kind string, started, handled int) string {
		return fmt.Sprintf(`# TYPE grpc_server_handled_total counter
grpc_server_handled_total{grpc_code="OK",grpc_method="Range",grpc_type="unary"} 7
grpc_server_handled_total{grpc_code="Canceled",grpc_method="Range",grpc_type="unary"} 2
grpc_server_handled_total{grpc_code="OK",grpc_method="Other",grpc_type=%[1]q} %[3]d
# TYPE grpc_server_started_total counter
grpc_server_started_total{grpc_method="Range",grpc_type="unary"} 9
grpc_server_started_total{grpc_method="Other",grpc_type=%[1]q} %[2]d
`, kind, started, handled)
	}
	for what, tc := range map[string]struct {
		metrics string
		ended   bool
	}{
		"watches":    {page("bidi_stream", 60, 1), true},
		"a write":    {page("unary", 5, 4), false},
		"a snapshot": {page("server_stream", 1, 0), false},
		"a snapshot, and a read that began after the starts were counted": {
			strings.Replace(page("server_stream", 1, 0), "} 7", "} 8", 1), false,
		},
		"no such count": {"up 1\n", false},
		"half a page":   {page("unary", 5, 5) + "etcd_{", false},
	} {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, tc.metrics) }))
		t.Cleanup(server.Close)
		if got := NewClient(nil).OnlyWatchesOpen(t.Context(), server.URL); got != tc.ended {
			t.Errorf("with %s, only watches are open: got %t", what, got)
		}
	}
}
