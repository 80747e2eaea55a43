package agent

import (
	"net/url"
	"strings"
	"time"

	"github.com/etcdplan/etcdplan/internal/runtime/staticpod/sockets"
)

// How long to wait for more connections after the last new one, when nearly all are back,
// and otherwise. gRPC's back-off grows with the outage.
const stragglersTake, backOffTakes = 8 * time.Second, 45 * time.Second

// clientsToAwait is zero unless the node's API server has no other member.
func (a *agent) clientsToAwait(seen *view) int {
	if server := a.apiServerStatus(seen); server == nil || !server.Ready || len(server.Endpoints) > 1 || server.Endpoints[0] != seen.clientURL {
		return 0
	}
	return localClients(seen.apiServer.Flags[etcdServersFlag])
}

// isReconnecting sees through an API server that is ready and answers a query. It has a
// connection to etcd for each kind of object, and each comes back in its own time.
func (a *agent) isReconnecting(seen *view, s *step) bool {
	// A connection that is handed back returns at once, and a new API server starts with all of its own.
	if s.Clients == 0 || seen.apiServer == nil || a.progress.keptConnected || s.Instruction.StopAPIServer {
		return false
	}
	if now := localClients(seen.apiServer.Flags[etcdServersFlag]); now > a.progress.clients || a.progress.clientsAt.IsZero() {
		a.progress.clients, a.progress.clientsAt = now, time.Now()
	}
	patience := backOffTakes
	if a.progress.clients*10 >= s.Clients*9 {
		patience = stragglersTake
	}
	return a.progress.clients < s.Clients && time.Since(a.progress.clientsAt) < patience
}

// localClients counts the open connections from this host to the first of an API server's
// endpoints. For a loopback endpoint that leaves out the agent's own, which go to the node's address.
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
