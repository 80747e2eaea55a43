package sockets

import (
	"net"
	"net/netip"
	"net/url"
	"slices"
	"testing"

	"github.com/etcdplan/etcdplan/test/must"
)

func TestOnlyAClosedListenersConnectionsLinger(t *testing.T) {
	for listen, dial := range map[string]string{"127.0.0.1:0": "127.0.0.1", "[::1]:0": "::1"} {
		listener, err := net.Listen("tcp", listen)
		must.Check(t, err)
		_, port, _ := net.SplitHostPort(listener.Addr().String())
		server := &url.URL{Host: net.JoinHostPort(dial, port)}
		client, err := net.Dial("tcp", listener.Addr().String())
		must.Check(t, err)
		accepted, err := listener.Accept()
		must.Check(t, err)
		t.Cleanup(func() { _, _ = client.Close(), accepted.Close() })

		expect := func(when string, server *url.URL, relayListens bool, want ...string) {
			t.Helper()
			var remotes []string
			// One reading of the kernel's table may lack a row.
			earlier, found := Lingering(server, relayListens), Lingering(server, relayListens)
			for !slices.Equal(earlier, found) {
				earlier, found = found, Lingering(server, relayListens)
			}
			for _, connection := range found {
				remotes = append(remotes, connection.Remote.String())
			}
			if !slices.Equal(remotes, want) {
				t.Errorf("connections that linger %s: got %v, want %v", when, remotes, want)
			}
		}
		expect("while the server listens", server, false)
		expect("while the relay listens", server, true, client.LocalAddr().String())
		must.Check(t, listener.Close())
		expect("once the listener has closed", server, false, client.LocalAddr().String())
		expect("at another address", &url.URL{Host: "127.0.0.2:" + port}, false)
	}
}

func TestResettingAConnectionThatHasGoneSparesTheListener(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must.Check(t, err)
	defer func() { _ = listener.Close() }()

	must.Check(t, Socket{Local: netip.MustParseAddrPort(listener.Addr().String()), Remote: netip.MustParseAddrPort("127.0.0.1:1")}.Reset())
	must.Check(t, must.Have(net.Dial("tcp", listener.Addr().String()))(t).Close())
}
