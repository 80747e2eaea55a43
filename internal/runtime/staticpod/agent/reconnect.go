package agent

import (
	"net/url"
	"strings"
	"time"

	"github.com/etcdplan/etcdplan/internal/runtime/staticpod/sockets"
)

// These are how long to wait for another connection after the last new one: stragglersTake if nearly all are
// back, and otherwise backOffTakes. gRPC's back-off grows with the outage.
const stragglersTake, backOffTakes = 8 * time.Second, 45 * time.Second

// clientsToAwait counts the API server's connections to this member. It returns zero unless the API server is
// ready and this member is its only endpoint.
func (a *agent) clientsToAwait(observed *observation) int {
	if server := a.apiServerStatus(observed); server == nil || !server.Ready || len(server.Endpoints) > 1 || server.Endpoints[0] != observed.clientURL {
		return 0
	}
	return localClients(observed.apiServer.Flags[etcdServersFlag])
}

// isReconnecting reports whether the API server is still reconnecting to etcd, even though it is ready and
// answers a query. It has a connection for each kind of object, and each connection comes back in its own
// time.
func (a *agent) isReconnecting(observed *observation, s *step) bool {
	// A connection that the relay hands back reconnects at once, and a new API server starts with all of its
	// connections.
	if s.Clients == 0 || observed.apiServer == nil || a.progress.keptConnected || s.Instruction.StopAPIServer {
		return false
	}
	if now := localClients(observed.apiServer.Flags[etcdServersFlag]); now > a.progress.clients || a.progress.clientsAt.IsZero() {
		a.progress.clients, a.progress.clientsAt = now, time.Now()
	}
	timeout := backOffTakes
	if a.progress.clients*10 >= s.Clients*9 {
		timeout = stragglersTake
	}
	return a.progress.clients < s.Clients && time.Since(a.progress.clientsAt) < timeout
}

// localClients counts the open connections from this host to the first of an API server's endpoints. For a
// loopback endpoint it leaves out the agent's own connections, which go to the node's address.
func localClients(endpoints string) (count int) {
	server, _, _ := strings.Cut(endpoints, ",")
	parsed, err := url.Parse(server)
	if err != nil {
		return 0
	}
	onlyLoopback := loopbackAddress(server).IsValid()
	for _, s := range sockets.At(parsed) {
		if s.State == sockets.Established && s.Local.Addr() == s.Remote.Addr() && (!onlyLoopback || s.Local.Addr().IsLoopback()) {
			count++
		}
	}
	return count
}
