package relay

import (
	"context"
	"net"
	"net/netip"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/etcdplan/etcdplan/internal/sleep"
)

const (
	tryPortEvery = time.Millisecond
	// askEvery is how often PortIsNeeded is called. It is far less than the kubelet needs to start etcd.
	askEvery = 10 * time.Millisecond
)

// TakePort holds the order's address until the port is needed or released. Call it just before
// etcd is told to stop.
//
// A stopping etcd closes its listener, and at once tells its clients to go away. A client that is
// then refused tries again only a second later. So the Relay listens beside etcd where it may,
// and otherwise takes the port as soon as that is free.
//
// The returned context ends when the Relay gives the port up.
func (r *Relay) TakePort(order Order) context.Context {
	r.ReleasePort()
	ctx, cancel := context.WithCancel(context.Background())
	var holding sync.WaitGroup
	listener, err := listenBesideEtcd(ctx, order.Address)
	if err != nil {
		r.log.Info("the relay must wait for etcd's port, so some calls may take a second longer", "why", err.Error())
	}

	r.mu.Lock()
	defer r.mu.Unlock()
	r.targets, r.memberIsBack = slices.Clone(order.Targets), false
	r.release = func() { cancel(); holding.Wait() }
	holding.Go(func() { r.hold(ctx, order.Address, listener) })
	r.running.Go(func() {
		defer cancel()
		for !order.PortIsNeeded() && sleep.For(ctx, askEvery) {
			continue
		}
	})
	return ctx
}

// ReleasePort stops listening, and returns once the port is free. Open connections stay open.
func (r *Relay) ReleasePort() {
	r.mu.Lock()
	release := r.release
	r.mu.Unlock()
	release()
}

func listenBesideEtcd(ctx context.Context, address netip.AddrPort) (net.Listener, error) {
	config := net.ListenConfig{Control: func(_, _ string, socket syscall.RawConn) error { return share(socket) }}
	config.SetMultipathTCP(false)
	return config.Listen(ctx, "tcp", address.String())
}

// hold accepts connections until ctx ends. If it is given no listener, it first waits for the port to be free.
func (r *Relay) hold(ctx context.Context, address netip.AddrPort, listener net.Listener) {
	for listener == nil {
		if !sleep.For(ctx, tryPortEvery) {
			return
		}
		listener, _ = net.Listen("tcp", address.String()) // it fails while etcd has the port
	}
	r.setListeningSince(time.Now())
	defer r.setListeningSince(time.Time{})
	r.log.Info("took etcd's port, to relay it to another voting member", "address", address.String())

	var accepting sync.WaitGroup
	accepting.Go(func() {
		for ctx.Err() == nil {
			if client, err := listener.Accept(); err == nil {
				r.carry(client.(*net.TCPConn))
			} else {
				sleep.For(ctx, askEvery)
			}
		}
	})
	<-ctx.Done()
	_ = listener.Close() // nothing is lost with a listener
	accepting.Wait()
	r.log.Info("gave etcd's port back", "address", address.String(), "connections", r.Connections())
}

func (r *Relay) setListeningSince(since time.Time) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.listeningSince = since
}
