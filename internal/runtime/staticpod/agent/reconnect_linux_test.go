package agent

import (
	"net"
	"testing"

	"github.com/etcdplan/etcdplan/internal/runtime/staticpod/manifest"
)

func TestAStepWaitsForEveryConnection(t *testing.T) {
	h := newHost(t)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	h.must(err)
	defer func() { _ = listener.Close() }()
	server := &staticPod{Program: &manifest.Program{Flags: map[string]string{etcdServersFlag: "https://" + listener.Addr().String()}}}
	observed, s := &observation{directory: directory{apiServer: server}}, &step{Clients: 2}

	for _, want := range []bool{true, false} {
		client, err := net.Dial("tcp", listener.Addr().String())
		h.must(err)
		server, err := listener.Accept()
		h.must(err)
		t.Cleanup(func() { _, _ = client.Close(), server.Close() })
		// One reading of the kernel's table may lack a row.
		first := h.isReconnecting(observed, s)
		expect(t, "reconnecting", h.isReconnecting(observed, s) && first, want)
	}

	s.Clients = 3
	expect(t, "reconnecting, with one missing", h.isReconnecting(observed, s), true)
	h.progress.clientsAt = h.progress.clientsAt.Add(-backOffTakes)
	expect(t, "reconnecting, with one gone for good", h.isReconnecting(observed, s), false)
}
