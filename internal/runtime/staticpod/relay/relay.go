// Package relay keeps a node's API server working while the node's etcd restarts.
//
// A Relay takes over etcd's loopback port, and passes each TCP connection on
// to another voter. TLS passes end to end, so the relay reads no request and presents no
// certificate for the API server. It runs on goroutines of its own, so that it gives the port
// back even while its caller is busy.
package relay

import (
	"context"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/go-logr/logr"
)

// Voters is what a Relay asks of etcd.
type Voters interface {
	// HasQuorum reports whether the voter completes a linearizable read.
	HasQuorum(ctx context.Context, clientURL string) bool
	// OnlyWatchesOpen reports whether watches are the voter's only calls in progress.
	OnlyWatchesOpen(ctx context.Context, metricsURL string) bool
	Close()
}

// Order describes one restart of the node's etcd.
type Order struct {
	// Address is the loopback address at which the API server connects to etcd.
	Address netip.AddrPort
	// Targets are the client URLs of the other voters, best first.
	Targets []string
	// PortIsNeeded reports whether the next etcd is about to start. The Relay calls it often,
	// from a goroutine of its own.
	PortIsNeeded func() bool
}

// Relay passes the API server's connections on to other voters. It outlasts a restart, since its connections
// do. It is safe for concurrent use.
type Relay struct {
	log     logr.Logger
	voters  Voters
	stop    context.CancelFunc
	running sync.WaitGroup

	mu sync.Mutex
	// release gives the port up, and waits until that is done.
	release        func()
	listeningSince time.Time
	targets        []string
	connections    []*connection
	// memberIsBack means that the node's own etcd serves, and so that connections may be handed back.
	memberIsBack bool
}

// New starts a Relay that holds no port yet. The Relay closes voters when it is closed.
func New(log logr.Logger, voters Voters) *Relay {
	ctx, stop := context.WithCancel(context.Background())
	r := &Relay{log: log, voters: voters, stop: stop, release: func() {}}
	r.running.Go(func() { r.leaveFailedTargets(ctx) })
	r.running.Go(func() { r.handBack(ctx) })
	return r
}

// Close gives the port up, and drops every connection.
func (r *Relay) Close() {
	r.ReleasePort()
	r.stop()
	for _, c := range r.open() {
		c.close()
	}
	r.running.Wait()
	r.voters.Close()
}

// SetMemberIsBack says whether the node's own etcd serves. While it does, the Relay closes each
// connection at a moment when that fails no call, and the API server connects to its own etcd.
func (r *Relay) SetMemberIsBack(isBack bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.memberIsBack = isBack
}

// SetTargets replaces the order's targets for new connections.
func (r *Relay) SetTargets(targets []string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.targets = slices.Clone(targets)
}

// Connections returns the number of connections that are being relayed.
func (r *Relay) Connections() int { return len(r.open()) }

// Carries reports whether the connection from that client is being relayed.
func (r *Relay) Carries(client netip.AddrPort) bool {
	return slices.ContainsFunc(r.open(), func(c *connection) bool {
		return unmapped(c.client.RemoteAddr().(*net.TCPAddr).AddrPort()) == unmapped(client)
	})
}

// ListeningSince returns when the Relay took the port, or zero if it does not hold the port.
func (r *Relay) ListeningSince() time.Time {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.listeningSince
}

func (r *Relay) open() []*connection {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.connections)
}
