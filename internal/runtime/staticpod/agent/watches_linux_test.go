package agent

import (
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"strings"
	"testing"
)

func TestOnlyAClosedListenersConnectionsLinger(t *testing.T) {
	h := newHost(t)
	for listen, dial := range map[string]string{"127.0.0.1:0": "127.0.0.1", "[::1]:0": "::1"} {
		listener, err := net.Listen("tcp", listen)
		h.must(err)
		_, port, _ := net.SplitHostPort(listener.Addr().String())
		server := &url.URL{Host: net.JoinHostPort(dial, port)}
		client, err := net.Dial("tcp", listener.Addr().String())
		h.must(err)
		accepted, err := listener.Accept()
		h.must(err)
		t.Cleanup(func() { _, _ = client.Close(), accepted.Close() })

		expect(t, "connections that linger while it listens", len(lingering(server)), 0)
		h.must(listener.Close())
		var remotes []string
		for _, connection := range lingering(server) {
			remotes = append(remotes, connection.remote.String())
		}
		expect(t, "connections that linger", remotes, []string{client.LocalAddr().String()})
		expect(t, "connections that linger at another address", len(lingering(&url.URL{Host: "127.0.0.2:" + port})), 0)
	}
}

func TestResettingAConnectionThatHasGoneSparesTheListener(t *testing.T) {
	h := newHost(t)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	h.must(err)
	defer func() { _ = listener.Close() }()

	h.must(socket{local: netip.MustParseAddrPort(listener.Addr().String()), remote: netip.MustParseAddrPort("127.0.0.1:1")}.reset())
	expect(t, "it still listens", listens("https://"+listener.Addr().String()), true)
}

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
		"watches":       {page("bidi_stream", 60, 1), true},
		"a write":       {page("unary", 5, 4), false},
		"a snapshot":    {page("server_stream", 1, 0), false},
		"no such count": {"up 1\n", false},
		"half a page":   {page("unary", 5, 5) + "etcd_{", false},
	} {
		expect(t, "all ended, with "+what, callsIfAllEnded(strings.NewReader(tc.metrics)) > 0, tc.ended)
	}
}
