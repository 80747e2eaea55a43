package integration

import (
	"context"
	"io"
	"net"
	"net/netip"
	"slices"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/go-logr/logr"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdplan/etcdplan/internal/cli/rehearsal"
	"github.com/etcdplan/etcdplan/internal/etcd"
	"github.com/etcdplan/etcdplan/internal/runtime/staticpod/relay"
	"github.com/etcdplan/etcdplan/test/fill"
	"github.com/etcdplan/etcdplan/test/freeports"
	"github.com/etcdplan/etcdplan/test/must"
)

// relayed is a client that knows only one loopback port, as an API server does.
type relayed struct {
	*testCluster
	address netip.AddrPort
	etcd    *clientv3.Client
}

func newRelayed(t *testing.T) relayed {
	c := relayed{testCluster: newEnv(t, withHosts(3)).running(planned(3, v36))}
	c.address = netip.MustParseAddrPort("127.0.0.1:" + freeports.Reserve(t, 1)[0])
	c.etcd = must.Have(rehearsal.Dial(c.TLS, "https://"+c.address.String()))(t)
	t.Cleanup(func() { _ = c.etcd.Close() })
	return c
}

// relayTo starts a relay to the named members. The relay holds the port until needed is set.
func (c relayed) relayTo(needed *atomic.Bool, names ...string) *relay.Relay {
	r := relay.New(logr.Discard(), etcd.NewClient(c.TLS))
	c.t.Cleanup(r.Close)
	order := relay.Order{Address: c.address, PortIsNeeded: needed.Load}
	for _, name := range names {
		order.Targets = append(order.Targets, c.member(name).ClientURL)
	}
	r.TakePort(order)
	return r
}

// servedBy makes a write, and returns the ID of the member that served it, or 0 if the write failed. It is patient,
// because the relay must end a write to a frozen member, and a busy disk must not.
func (c relayed) servedBy() uint64 {
	ctx, cancel := context.WithTimeout(c.t.Context(), 30*time.Second)
	defer cancel()
	if response, err := c.etcd.Put(ctx, "watched", "value"); err == nil {
		return response.Header.MemberId
	}
	return 0
}

func TestAConnectionIsHandedBackOnceOnlyWatchesAreOpen(t *testing.T) {
	c := newRelayed(t)
	// The database is larger than the network buffers, so a snapshot that nobody reads stays in progress.
	fill.Etcd(t, c.client("main-1"), 32<<20, 1<<20)
	var needed atomic.Bool
	r := c.relayTo(&needed, "main-2")
	events := c.etcd.Watch(t.Context(), "watched", clientv3.WithCreatedNotify())
	<-events
	target := c.servedBy()
	snapshot := must.Have(c.etcd.SnapshotWithVersion(t.Context()))(t).Snapshot

	// The next etcd can listen, although the connection stays. Another relay stands in for it.
	needed.Store(true)
	c.eventually("the port to be free", func() bool {
		listener, err := net.Listen("tcp", c.address.String())
		return err == nil && listener.Close() == nil
	})
	c.relayTo(new(atomic.Bool), "main-1")
	r.SetMemberIsBack(true)
	for range 10 {
		time.Sleep(100 * time.Millisecond) // long enough for a hand-back that should not happen
		expect(t, "the member that serves during the snapshot", c.servedBy(), target)
	}
	must.Have(io.Copy(io.Discard, snapshot))(t)

	c.eventually("the hand-back", func() bool { return r.Connections() == 0 })
	c.eventually("its own member to serve", func() bool { return !slices.Contains([]uint64{0, target}, c.servedBy()) })
	for seen := 0; seen < 12; {
		response := <-events
		must.Check(t, response.Err())
		seen += len(response.Events)
	}
}

func TestTheRelayLeavesATargetThatFails(t *testing.T) {
	for name, signal := range map[string]syscall.Signal{"killed": syscall.SIGKILL, "frozen": syscall.SIGSTOP} {
		t.Run(name, func(t *testing.T) {
			c := newRelayed(t)
			leader, followers := c.roles()
			c.relayTo(new(atomic.Bool), followers[0], leader)
			var first uint64
			c.eventually("the first target to serve", func() bool { first = c.servedBy(); return first != 0 })

			defer c.crashOn(v36, followers[0])()
			if c.signal(signal, followers[0]); signal == syscall.SIGSTOP {
				defer c.signal(syscall.SIGCONT, followers[0])
			}
			c.eventually("the other target to serve", func() bool { return !slices.Contains([]uint64{0, first}, c.servedBy()) })
		})
	}
}
