package agent

import (
	"cmp"
	"context"
	"net/netip"
	"net/url"
	"strings"
	"time"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/etcd"
	"github.com/etcdplan/etcdplan/internal/runtime/runner"
	"github.com/etcdplan/etcdplan/internal/runtime/staticpod/relay"
	"github.com/etcdplan/etcdplan/internal/runtime/staticpod/sockets"
)

// survivesFreezeFor is half of the time after which kubeadm's liveness probe kills an etcd that is defragmenting.
const survivesFreezeFor = time.Minute

// defragmentsBehindRelay deals with a member that has come back with the leader's large file, because it missed too
// many entries during the copy. If no client has reached the member yet, etcd defragments itself, which no lag can
// undo. The function reports whether the step must wait for that.
func (a *agent) defragmentsBehindRelay(ctx context.Context, observed *observation, s *step) bool {
	d, order := &a.progress.defragmentation, s.Instruction.Defragment
	switch {
	case !d.offline.succeeded() || d.judged:
		return false
	case d.online != nil && !d.online.hasEnded():
		return true
	case d.online != nil:
		// The member has its whole timeout to apply the entries that it took meanwhile.
		a.progress.writtenAt = time.Now()
		a.Log.Info("etcd's own defragmentation has ended", "took", d.online.took.Round(time.Millisecond).String(), "succeeded", d.online.err == nil)
		a.recordOutcome(s, v1.OutcomeDone, runner.NotDefragmented(d.online.err))
		a.letClientsIn()
		return true
	case !d.relaysAgain && observed.dataInUse:
		// etcd has bound its ports, since it does that before it opens the database.
		d.relaysAgain = true
		a.keepClientsAway(observed, s)
	}

	// The observation cannot see a hidden member.
	client, clientURL := cmp.Or(d.inside, a.etcd), observed.clientURL
	if (d.inside == nil && !observed.etcdStatus.HasQuorum) || !client.HasQuorum(ctx, clientURL) {
		return false
	}
	// The first probe may have read the size before the member had caught up.
	status := client.Probe(ctx, clientURL)
	switch {
	case !status.HasQuorum:
		return false
	case runner.HasShrunk(order, status.DBSize):
	case !a.servesNoClient(observed) || d.offline.took > survivesFreezeFor:
		a.recordOutcome(s, v1.OutcomeDone, runner.Undone(status.DBSize))
	default:
		a.Log.Info("the leader has sent its own large file; etcd defragments it behind the relay", "bytes", status.DBSize)
		d.online = startChore(ctx, order.Allowance(), func(ctx context.Context) error { return client.Defragment(ctx, clientURL) })
		return true
	}
	a.letClientsIn()
	return true
}

// keepClientsAway sends the API server's new connections to another member, and turns the clients of the member's
// own address away.
func (a *agent) keepClientsAway(observed *observation, s *step) {
	holdsPort := a.startRelay(observed, s)
	if holdsPort == nil {
		return
	}
	d := &a.progress.defragmentation
	address, err := netip.ParseAddrPort(strings.TrimPrefix(observed.clientURL, "https://"))
	if err == nil {
		d.hidden, err = relay.Hide(holdsPort, address)
	}
	if err != nil {
		a.Log.Info("cannot keep clients away from the member, so it will not be defragmented while it runs", "why", err.Error())
		return
	}
	d.inside = etcd.NewClientVia(a.credentials, d.hidden.Dial)
}

func (a *agent) letClientsIn() {
	a.progress.defragmentation.judged = true
	a.releasePort()
}

// servesNoClient reports whether the member is hidden, and the node's API server is connected only through the relay.
func (a *agent) servesNoClient(observed *observation) bool {
	hidden := a.progress.defragmentation.hidden
	if hidden == nil || !hidden.Holds() || a.relayedConnections() == 0 || observed.apiServer == nil {
		return false
	}
	endpoint, err := url.Parse(observed.apiServer.Flags[etcdServersFlag])
	if err != nil {
		return false
	}
	direct := map[netip.AddrPort]bool{}
	for _, s := range sockets.At(endpoint) {
		if s.State == sockets.Established && !hidden.Covers(s) && !a.relay.Carries(s.Remote) {
			direct[s.Remote] = true
		}
	}
	// Each of etcd's HTTP listeners has a gateway, which connects to etcd itself, at an address that etcd picks at
	// random.
	gateways := cmp.Or(len(observed.etcd.URLs("listen-client-http-urls")), len(observed.etcd.URLs("listen-client-urls")))
	if len(direct) > gateways {
		a.Log.Info("some clients are connected to etcd, and not to the relay", "connections", len(direct))
		return false
	}
	return true
}
