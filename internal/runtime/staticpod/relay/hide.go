package relay

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"net/url"
	"sync"

	"github.com/etcdplan/etcdplan/internal/runtime/staticpod/sockets"
	"github.com/etcdplan/etcdplan/internal/sleep"
)

// Hidden is an address of the node's etcd at which every client is turned away, so that the client uses another member.
// Such a client cannot be relayed, because it would reject the other member's certificate.
type Hidden struct {
	address netip.AddrPort

	mu sync.Mutex
	// listener takes the connections that would go to etcd. It is nil once the address is shown again.
	listener net.Listener
	// own holds the local ends of the connections that Dial has made.
	own map[netip.AddrPort]bool
}

// Hide hides an address that etcd has just bound, until ctx ends. It resets the connections that are waiting for etcd
// to serve. It needs CAP_NET_ADMIN.
func Hide(ctx context.Context, address netip.AddrPort) (*Hidden, error) {
	h := &Hidden{address: address, own: map[netip.AddrPort]bool{}}
	if err := h.turnAway(); err != nil {
		return nil, err
	}
	context.AfterFunc(ctx, func() {
		h.mu.Lock()
		defer h.mu.Unlock()
		h.show()
	})
	return h, nil
}

// Holds reports whether the address is still hidden.
func (h *Hidden) Holds() bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.listener != nil
}

// Covers reports whether the socket is at the hidden address.
func (h *Hidden) Covers(s sockets.Socket) bool { return unmapped(s.Local) == h.address }

// Dial connects to etcd itself. The address is open only for that moment.
func (h *Hidden) Dial(ctx context.Context) (net.Conn, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	hidden := h.listener != nil
	h.show()
	conn, err := (&net.Dialer{Timeout: dialTimeout}).DialContext(ctx, "tcp", h.address.String())
	if err != nil {
		// etcd has gone, and the next etcd needs the address.
		return nil, err
	}
	if h.own[unmapped(conn.LocalAddr().(*net.TCPAddr).AddrPort())] = true; hidden {
		_ = h.turnAway() // Holds reports a failure
	}
	return conn, nil
}

func (h *Hidden) show() {
	if h.listener != nil {
		_ = h.listener.Close() // nothing is lost with a listener
		h.listener = nil
	}
}

func (h *Hidden) turnAway() (err error) {
	if h.listener, err = listenBesideEtcd(context.Background(), h.address); err != nil {
		return err
	}
	go refuseAll(h.listener)
	for _, s := range sockets.At(&url.URL{Host: h.address.String()}) {
		if s.State == sockets.Established && h.Covers(s) && !h.own[unmapped(s.Remote)] {
			err = errors.Join(err, s.Reset())
		}
	}
	if err != nil {
		h.show()
	}
	return err
}

// refuseAll closes each connection, until the listener is closed.
func refuseAll(listener net.Listener) {
	for {
		client, err := listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil {
			sleep.For(context.Background(), askEvery)
			continue
		}
		// In repair mode, the client would not hear of the close.
		if socket, err := client.(*net.TCPConn).SyscallConn(); err == nil {
			_ = endRepairMode(socket) // the client then waits for its timeout
		}
		_ = client.Close()
	}
}

func unmapped(address netip.AddrPort) netip.AddrPort {
	return netip.AddrPortFrom(address.Addr().Unmap(), address.Port())
}
