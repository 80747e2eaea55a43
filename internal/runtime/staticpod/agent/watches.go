package agent

import (
	"context"
	"slices"
	"time"

	"github.com/etcdplan/etcdplan/internal/runtime/staticpod/manifest"
	"github.com/etcdplan/etcdplan/internal/runtime/staticpod/sockets"
)

// answersArriveIn is the time for an answer that etcd has counted to reach its socket.
const answersArriveIn = 15 * time.Millisecond

// moveWatchesOff resets a stopping etcd's connections once only watches are open, which saves about 7 s. A
// stopping etcd takes no new call, waits that long for the open calls, and then drops its connections. A watch
// never ends by itself. After the reset, the clients resume their watches at another member.
//
// etcd gets no signal, and completes its normal shutdown.
func (a *agent) moveWatchesOff(ctx context.Context, observed *observation, s *step) {
	replaced := a.progress.etcdIsBack || (s.OldPod != "" && s.isNew(observed.etcdRun))
	// An API server that can reach no other member is better off keeping its connections.
	if s.Program != manifest.Etcd || a.apiServerIsCutOff(s) || replaced || a.progress.cannotReset || a.etcd == nil {
		return
	}
	old, err := s.From.parse(manifest.Etcd)
	if err != nil {
		return
	}
	// Two ticks in a row must find a connection, since a last call may cross etcd's GOAWAY.
	earlier := a.progress.lingering
	a.progress.lingering = a.lingeringAt(old)
	if len(earlier) == 0 || a.relayAwaitsClients(s) || !a.etcd.OnlyWatchesOpen(ctx, old.MetricsURL()) {
		return
	}
	time.Sleep(answersArriveIn)

	idle := slices.DeleteFunc(a.lingeringAt(old), func(connection sockets.Socket) bool { return !slices.Contains(earlier, connection) })
	if a.reset(idle) {
		a.Log.Info("moved the watches off the stopping etcd", "connections", len(idle))
	}
}

// lingeringAt are the connections that a stopping etcd still has.
func (a *agent) lingeringAt(etcd *staticPod) (connections []sockets.Socket) {
	relayListens := a.relay != nil && !a.relay.ListeningSince().IsZero()
	for _, listener := range etcd.URLs("listen-client-urls") {
		connections = append(connections, sockets.Lingering(listener, relayListens)...)
	}
	return slices.DeleteFunc(connections, func(connection sockets.Socket) bool { return a.relay != nil && a.relay.Carries(connection.Remote) })
}

// reset resets the connections. It reports whether there were any, and all of them are gone.
func (a *agent) reset(connections []sockets.Socket) bool {
	for _, connection := range connections {
		if err := connection.Reset(); err != nil {
			a.Log.Info("the stopping server will wait for its watches", "why", err.Error())
			a.progress.cannotReset = true
			return false
		}
	}
	return len(connections) > 0
}
