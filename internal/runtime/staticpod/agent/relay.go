package agent

import (
	"context"
	"crypto/tls"
	"net"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"time"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/etcd"
	"github.com/etcdplan/etcdplan/internal/runtime/staticpod/manifest"
	"github.com/etcdplan/etcdplan/internal/runtime/staticpod/relay"
)

const (
	handshakeTimeout = 2 * time.Second
	// clientsRetryIn is the time in which a gRPC client retries a refused connection.
	clientsRetryIn = 1500 * time.Millisecond
	// holdPortAtMost is how long the relay keeps the port after the old etcd exits. It is longer than the kubelet
	// takes to start the next etcd.
	holdPortAtMost = 20 * time.Second
	// awaitHandBackFor is how long a step waits for busy connections. They are handed back later.
	awaitHandBackFor = 3 * time.Second
)

// loopbackAddress parses a single endpoint on loopback. For anything else, the result is not valid.
func loopbackAddress(endpoint string) netip.AddrPort {
	parsed, err := url.Parse(endpoint)
	if err != nil || strings.Contains(endpoint, ",") {
		return netip.AddrPort{}
	}
	host := parsed.Hostname()
	if host == "localhost" {
		// A client that finds nothing at ::1 goes on to this address.
		host = "127.0.0.1"
	}
	if address, err := netip.ParseAddrPort(net.JoinHostPort(host, parsed.Port())); err == nil && address.Addr().IsLoopback() {
		return address
	}
	return netip.AddrPort{}
}

// relayTargets returns the instruction's voters whose certificates the node's API server would accept in place
// of its own member's. There are none unless the API server's only endpoint is on loopback.
func (a *agent) relayTargets(ctx context.Context, observed *observation, in *v1.Instruction) []string {
	if observed.apiServer == nil || a.credentials == nil {
		return nil
	}
	return a.acceptedAs(ctx, in.RelayTo, observed.apiServer.Flags[etcdServersFlag])
}

// acceptedAs returns the voters whose certificates a client of the endpoint would accept. There are none unless the
// endpoint is on loopback.
func (a *agent) acceptedAs(ctx context.Context, voters []string, endpoint string) []string {
	if !loopbackAddress(endpoint).IsValid() {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(voters), func(target string) bool {
		err := a.handshakeAs(ctx, target, endpoint)
		if err != nil {
			a.Log.Info("the API server cannot be relayed to a voting member", "voter", target, "why", err.Error())
		}
		return err != nil
	})
}

// handshakeAs checks the target's certificate as a client of the endpoint would.
func (a *agent) handshakeAs(ctx context.Context, target, endpoint string) error {
	reached, err := url.Parse(target)
	if err != nil {
		return err
	}
	named, err := url.Parse(endpoint)
	if err != nil {
		return err
	}
	dialer := tls.Dialer{NetDialer: &net.Dialer{Timeout: handshakeTimeout}, Config: a.credentials.Clone()}
	dialer.Config.ServerName = named.Hostname()
	conn, err := dialer.DialContext(ctx, "tcp", reached.Host)
	if err == nil {
		_ = conn.Close() // nothing was sent
	}
	return err
}

// startRelay has the relay take the port from the step's old etcd. A standby relays nothing,
// since it stops working whenever the agent returns. The result ends when the relay gives the port up, and is nil if there is no relay.
func (a *agent) startRelay(observed *observation, s *step) (holdsPort context.Context) {
	if a.progress.relayed = true; len(s.RelayTo) == 0 || a.link == nil || a.credentials == nil || observed.apiServer == nil || observed.etcd == nil {
		return nil
	}
	if a.relay == nil {
		a.relay = relay.New(a.Log, etcd.NewClient(a.credentials))
	}
	// The relay's goroutine gets copies, so that it shares no state with the agent.
	host, pod, restart, data := a.Options, observed.etcd.Pod, *s, idleTimer{}
	besideNewEtcd, peerURL := a.progress.defragmentation.relaysAgain, a.journal.Member.Peer.PeerURL
	return a.relay.TakePort(relay.Order{
		Address: loopbackAddress(observed.apiServer.Flags[etcdServersFlag]), Targets: s.RelayTo,
		PortIsNeeded: func() bool {
			inUse, _ := host.dataInUse() // the agent's tick reports a fault
			overdue := data.freeFor(inUse, holdPortAtMost)
			if besideNewEtcd && !inUse && !overdue && listens(peerURL) {
				// etcd runs on. It lets go of its database for a moment, to take the leader's file or to end a defragmentation.
				return false
			}
			return !inUse && host.isOnDisk(restart.To) && (restart.OldPod == "" || overdue || host.hasBegunNewPod(pod, &restart))
		},
	})
}

// updateRelay tells the relay whether the node's own member serves, so that it can hand the connections back.
// It closes a relay that is no longer needed.
func (a *agent) updateRelay(observed *observation) {
	if a.relay == nil {
		return
	}
	s := a.journal.Step
	restarting := s != nil && s.Program == manifest.Etcd && !a.progress.etcdIsBack
	if !restarting {
		a.relay.ReleasePort()
	}
	a.relay.SetMemberIsBack(!restarting && observed.etcdStatus.HasQuorum)
	if s == nil && a.relay.Connections() == 0 {
		a.closeRelay()
	}
}

func (a *agent) releasePort() {
	if a.relay != nil {
		a.relay.ReleasePort()
	}
}

func (a *agent) closeRelay() {
	if a.relay != nil {
		a.relay.Close()
		a.relay = nil
	}
}

func (a *agent) relayedConnections() int {
	if a.relay == nil {
		return 0
	}
	return a.relay.Connections()
}

// relayAwaitsClients reports whether a client that connected too early for the relay may still retry. Until
// then the old etcd must not be hurried to exit, since the next etcd would need the port.
func (a *agent) relayAwaitsClients(s *step) bool {
	return a.relay != nil && a.relay.Connections() < s.Clients && time.Since(a.relay.ListeningSince()) < clientsRetryIn
}

func (a *agent) isHandingBack() bool {
	return a.relayedConnections() > 0 && time.Since(a.progress.etcdBackAt) < awaitHandBackFor
}

// apiServerIsCutOff reports whether the node's API server runs on with no etcd during the step.
func (a *agent) apiServerIsCutOff(s *step) bool {
	return s.Clients > 0 && a.relay == nil && a.stoppedAPIServer() == nil
}
