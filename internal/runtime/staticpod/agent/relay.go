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
	// clientsRetryIn is when a gRPC client that was refused has tried again.
	clientsRetryIn = 1500 * time.Millisecond
	// holdPortAtMost, from the old etcd's exit, is longer than the kubelet takes to start the next.
	holdPortAtMost = 20 * time.Second
	// awaitHandBackFor is how long a step waits for busy connections. They are handed back later.
	awaitHandBackFor = 3 * time.Second
)

// loopbackAddress is valid only for a single endpoint on loopback.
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

// relayTargets are the instruction's voters that the node's API server would take for its own
// member. There are none unless its only endpoint is on loopback.
func (a *agent) relayTargets(ctx context.Context, seen *view, in *v1.Instruction) []string {
	if seen.apiServer == nil || a.credentials == nil {
		return nil
	}
	endpoint := seen.apiServer.Flags[etcdServersFlag]
	if !loopbackAddress(endpoint).IsValid() {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(in.RelayTo), func(target string) bool {
		err := a.handshakeAs(ctx, target, endpoint)
		if err != nil {
			a.Log.Info("the API server cannot be relayed to a voter", "voter", target, "why", err.Error())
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
// since it stops working whenever the agent returns.
func (a *agent) startRelay(seen *view, s *step) {
	if a.progress.relayed = true; len(s.RelayTo) == 0 || a.link == nil || a.credentials == nil || seen.apiServer == nil || seen.etcd == nil {
		return
	}
	if a.relay == nil {
		a.relay = relay.New(a.Log, etcd.NewClient(a.credentials))
	}
	// The relay's goroutine gets copies, and touches nothing of the agent's.
	host, pod, restart, data := a.Options, seen.etcd.Pod, *s, release{}
	a.relay.TakePort(relay.Order{
		Address: loopbackAddress(seen.apiServer.Flags[etcdServersFlag]), Targets: s.RelayTo,
		PortIsNeeded: func() bool {
			inUse, _ := host.dataInUse() // the agent's own look reports a fault
			overdue := data.freeFor(inUse, holdPortAtMost)
			return !inUse && host.isOnDisk(restart.To) && (restart.OldPod == "" || overdue || host.hasBegunNewPod(pod, &restart))
		},
	})
}

// steerRelay has the connections handed back while the node's own member serves.
func (a *agent) steerRelay(seen *view) {
	if a.relay == nil {
		return
	}
	s := a.journal.Step
	restarting := s != nil && s.Program == manifest.Etcd && !a.progress.etcdIsBack
	if !restarting {
		a.relay.ReleasePort()
	}
	a.relay.SetMemberIsBack(!restarting && seen.answer.HasQuorum)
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

// relayAwaitsClients keeps the old etcd from exiting, and so the port from being needed, before a
// connection that came too early for the relay has been tried again.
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
