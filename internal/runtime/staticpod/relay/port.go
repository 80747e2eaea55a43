package relay

import (
	"context"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// A stopping etcd closes its listener and at once tells its clients to go away. A client that
	// is then refused tries again only a second later, so the port must be taken within that instant.
	tryPortEvery = 50 * time.Microsecond
	// refusedUntil is when such a client tries again, at the earliest.
	refusedUntil = 750 * time.Millisecond
	// tryHardFor is far more than the kubelet needs to stop etcd.
	tryHardFor = 30 * time.Second
	// askEvery is far less than the kubelet needs to start etcd.
	askEvery = 10 * time.Millisecond
)

// TakePort takes the order's address as soon as it is free, and holds it until the port
// is needed or released. Call it just before etcd is told to stop.
func (r *Relay) TakePort(order Order) {
	r.ReleasePort()
	ctx, cancel := context.WithCancel(context.Background())
	var holding sync.WaitGroup

	r.mu.Lock()
	defer r.mu.Unlock()
	r.targets, r.memberIsBack = slices.Clone(order.Targets), false
	r.release = func() { cancel(); holding.Wait() }
	holding.Go(func() { r.hold(ctx, order.Address) })
	r.running.Go(func() {
		defer cancel()
		for !order.PortIsNeeded() && sleep(ctx, askEvery) {
			continue
		}
	})
}

// ReleasePort returns once the port is free. Connections that are open stay open.
func (r *Relay) ReleasePort() {
	r.mu.Lock()
	release := r.release
	r.mu.Unlock()
	release()
}

func (r *Relay) hold(ctx context.Context, address netip.AddrPort) {
	listener := awaitPort(ctx, address)
	if listener == nil {
		return
	}
	r.setListeningSince(time.Now())
	defer r.setListeningSince(time.Time{})
	r.log.Info("took etcd's port, to relay it to another voter", "address", address.String())

	var accepting sync.WaitGroup
	took, late := time.Now(), 0
	accepting.Go(func() {
		for ctx.Err() == nil {
			if client, err := listener.AcceptTCP(); err == nil {
				if r.carry(client); time.Since(took) > refusedUntil {
					late++
				}
			} else {
				sleep(ctx, askEvery)
			}
		}
	})
	<-ctx.Done()
	_ = listener.Close() // nothing is lost with a listener
	accepting.Wait()
	r.log.Info("gave etcd's port back", "address", address.String(), "connections", r.Connections(), "cameLate", late)
}

// awaitPort returns nil if ctx ends first.
func awaitPort(ctx context.Context, address netip.AddrPort) *net.TCPListener {
	for began := time.Now(); ctx.Err() == nil; {
		if listener, err := net.ListenTCP("tcp", net.TCPAddrFromAddrPort(address)); err == nil {
			return listener
		}
		if time.Since(began) > tryHardFor {
			sleep(ctx, askEvery)
			continue
		}
		// Go's own timers sleep for a millisecond at least.
		_, _ = unix.Select(0, nil, nil, nil, new(unix.NsecToTimeval(tryPortEvery.Nanoseconds())))
	}
	return nil
}

func (r *Relay) setListeningSince(since time.Time) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.listeningSince = since
}
