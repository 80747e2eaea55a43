package agent

import (
	"net/netip"
	"net/url"
	"slices"
	"strconv"

	"github.com/prometheus/procfs"
)

// The kernel's numbers for the states of a TCP socket.
const established, listening = 1, 10

// socket is a listener on this host, or this host's end of a connection.
type socket struct {
	local, remote netip.AddrPort
	state         uint64
	// unacknowledged means that the other end may lack some of what was sent.
	unacknowledged bool
}

// socketsAt lists those on the port of a URL on this host.
func socketsAt(server *url.URL) (sockets []socket) {
	port, _ := strconv.ParseUint(server.Port(), 10, 16) // no socket has port 0
	proc, err := procfs.NewDefaultFS()
	if err != nil {
		return nil
	}
	v4, _ := proc.NetTCP()
	v6, _ := proc.NetTCP6() // a host may lack either
	for _, row := range slices.Concat(v4, v6) {
		if row.LocalPort == port {
			local, _ := netip.AddrFromSlice(row.LocalAddr)
			remote, _ := netip.AddrFromSlice(row.RemAddr)
			sockets = append(sockets, socket{
				local: netip.AddrPortFrom(local, uint16(port)), remote: netip.AddrPortFrom(remote, uint16(row.RemPort)),
				state: row.St, unacknowledged: row.TxQueue > 0,
			})
		}
	}
	return sockets
}

// localClients counts the open connections from this host to the port of a URL on it.
func localClients(server string) (count int) {
	parsed, err := url.Parse(server)
	if err != nil {
		return 0
	}
	for _, s := range socketsAt(parsed) {
		if s.state == established && s.local.Addr() == s.remote.Addr() {
			count++
		}
	}
	return count
}

// lingering are the connections of a listener that has closed, with nothing on its way over them.
func lingering(listener *url.URL) (connections []socket) {
	address, err := netip.ParseAddr(listener.Hostname())
	if err != nil {
		return nil
	}
	takes := func(bound netip.Addr, s socket) bool {
		return bound.IsUnspecified() || bound.Unmap() == s.local.Addr().Unmap()
	}
	sockets := socketsAt(listener)
	for _, s := range sockets {
		stillAccepts := func(l socket) bool { return l.state == listening && takes(l.local.Addr(), s) }
		if s.state == established && !s.unacknowledged && takes(address, s) && !slices.ContainsFunc(sockets, stillAccepts) {
			connections = append(connections, s)
		}
	}
	return connections
}
