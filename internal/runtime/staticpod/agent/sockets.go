package agent

import (
	"encoding/binary"
	"fmt"
	"net/netip"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"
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
	onPort := fmt.Sprintf(":%04X", port)
	for _, path := range []string{"/proc/net/tcp", "/proc/net/tcp6"} {
		table, _ := os.ReadFile(path) // a host may lack either
		for line := range strings.Lines(string(table)) {
			if row := strings.Fields(line); len(row) > 4 && strings.HasSuffix(row[1], onPort) {
				state, _ := strconv.ParseUint(row[3], 16, 8) // the kernel writes no other
				sockets = append(sockets, socket{
					local: parseEnd(row[1]), remote: parseEnd(row[2]), state: state, unacknowledged: !strings.HasPrefix(row[4], "00000000:"),
				})
			}
		}
	}
	return sockets
}

// parseEnd reads ADDRESS:PORT in hex, where each four bytes of the address are a number in the host's order.
func parseEnd(text string) netip.AddrPort {
	words, portText, _ := strings.Cut(text, ":")
	var raw []byte
	for word := range slices.Chunk([]byte(words), 8) {
		number, _ := strconv.ParseUint(string(word), 16, 32)
		raw = binary.NativeEndian.AppendUint32(raw, uint32(number))
	}
	address, _ := netip.AddrFromSlice(raw)
	port, _ := strconv.ParseUint(portText, 16, 16)
	return netip.AddrPortFrom(address, uint16(port))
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
	for _, s := range socketsAt(parsed) {
		if s.state == established && s.local.Addr() == s.remote.Addr() && (!onlyLoopback || s.local.Addr().IsLoopback()) {
			count++
		}
	}
	return count
}

// lingering are the connections of a listener that has closed, with nothing on its way over them.
// The relay may listen on loopback beside it, or in its place.
func lingering(listener *url.URL, relayListens bool) (connections []socket) {
	address, err := netip.ParseAddr(listener.Hostname())
	if err != nil {
		return nil
	}
	takes := func(bound netip.Addr, s socket) bool {
		return bound.IsUnspecified() || bound.Unmap() == s.local.Addr().Unmap()
	}
	sockets := socketsAt(listener)
	for _, s := range sockets {
		listeners := 0
		for _, l := range sockets {
			if l.state == listening && takes(l.local.Addr(), s) {
				listeners++
			}
		}
		if relayListens && s.local.Addr().IsLoopback() {
			listeners--
		}
		if s.state == established && !s.unacknowledged && takes(address, s) && listeners <= 0 {
			connections = append(connections, s)
		}
	}
	return connections
}
