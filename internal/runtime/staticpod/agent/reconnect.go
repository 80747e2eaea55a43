package agent

import (
	"fmt"
	"net/url"
	"os"
	"strconv"
	"strings"
	"time"
)

// How long to wait for more connections after the last new one, when nearly all are back,
// and otherwise. gRPC's back-off grows with the outage.
const stragglersTake, backOffTakes = 8 * time.Second, 45 * time.Second

// clientsToAwait is zero unless the node's API server has no other member.
func (a *agent) clientsToAwait(seen *view) int {
	if server := a.apiServerStatus(seen); server == nil || !server.Ready || len(server.Endpoints) > 1 || server.Endpoints[0] != seen.clientURL {
		return 0
	}
	return localClients(seen.clientURL)
}

// isReconnecting sees through an API server that is ready and answers a query. It has a
// connection to etcd for each kind of object, and each comes back in its own time.
func (a *agent) isReconnecting(seen *view, s *step) bool {
	if s.Clients == 0 {
		return false
	}
	if now := localClients(seen.clientURL); now > a.progress.clients || a.progress.clientsAt.IsZero() {
		a.progress.clients, a.progress.clientsAt = now, time.Now()
	}
	patience := backOffTakes
	if a.progress.clients*10 >= s.Clients*9 {
		patience = stragglersTake
	}
	return a.progress.clients < s.Clients && time.Since(a.progress.clientsAt) < patience
}

// localClients counts the open connections from this host to the port of a URL on it.
func localClients(server string) (count int) {
	parsed, err := url.Parse(server)
	if err != nil {
		return 0
	}
	port, _ := strconv.Atoi(parsed.Port()) // no socket has port 0
	const established = "01"
	for _, path := range []string{"/proc/net/tcp", "/proc/net/tcp6"} {
		table, _ := os.ReadFile(path) // a host may lack IPv6
		for line := range strings.Lines(string(table)) {
			if fields := strings.Fields(line); len(fields) > 3 && fields[3] == established {
				address, serves := strings.CutSuffix(fields[1], fmt.Sprintf(":%04X", port))
				if serves && strings.HasPrefix(fields[2], address+":") {
					count++
				}
			}
		}
	}
	return count
}
