package agent

import (
	"net"
	"net/netip"
	"net/url"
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

		expect(t, "connections that linger while it listens", len(lingering(server, false)), 0)
		expect(t, "connections that linger while the relay listens", len(lingering(server, true)), 1)
		h.must(listener.Close())
		var remotes []string
		for _, connection := range lingering(server, false) {
			remotes = append(remotes, connection.remote.String())
		}
		expect(t, "connections that linger", remotes, []string{client.LocalAddr().String()})
		expect(t, "connections that linger at another address", len(lingering(&url.URL{Host: "127.0.0.2:" + port}, false)), 0)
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
