// Package sockets lists the TCP sockets of a Linux host, and resets connections. The agent uses it
// to count an API server's connections to etcd, and to end the watches that delay a stopping server.
package sockets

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

// Established and listening are the kernel's numbers for those states of a TCP socket.
const Established, listening = 1, 10

// Socket is a listener on this host, or this host's end of a connection.
type Socket struct {
	Local, Remote netip.AddrPort
	State         uint64
	// unacknowledged means that the other end may lack some of what was sent.
	unacknowledged bool
}

// At lists the sockets on the port of a URL on this host. The kernel writes its table a page at a time, so while other
// sockets open and close, it may repeat a row, or leave one out. At lists a connection only once.
func At(server *url.URL) (sockets []Socket) {
	port, _ := strconv.ParseUint(server.Port(), 10, 16) // no socket has port 0
	onPort := fmt.Sprintf(":%04X", port)
	seen := map[[2]string]bool{}
	for _, path := range []string{"/proc/net/tcp", "/proc/net/tcp6"} {
		table, _ := os.ReadFile(path) // a host may lack either
		for line := range strings.Lines(string(table)) {
			if row := strings.Fields(line); len(row) > 4 && strings.HasSuffix(row[1], onPort) {
				state, _ := strconv.ParseUint(row[3], 16, 8) // the kernel writes no other
				ends := [2]string{row[1], row[2]}
				// Two listeners may share an address.
				if seen[ends] && state != listening {
					continue
				}
				seen[ends] = true
				sockets = append(sockets, Socket{
					Local: parseEnd(row[1]), Remote: parseEnd(row[2]), State: state, unacknowledged: !strings.HasPrefix(row[4], "00000000:"),
				})
			}
		}
	}
	return sockets
}

// parseEnd reads ADDRESS:PORT in hex, where each four bytes of the address are a number in the host's byte order.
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

// Lingering returns the connections of a closed listener that have no unacknowledged data.
// If relayListens is set, one listener on loopback is the relay's, and does not count.
func Lingering(listener *url.URL, relayListens bool) (connections []Socket) {
	address, err := netip.ParseAddr(listener.Hostname())
	if err != nil {
		return nil
	}
	takes := func(bound netip.Addr, s Socket) bool {
		return bound.IsUnspecified() || bound.Unmap() == s.Local.Addr().Unmap()
	}
	sockets := At(listener)
	for _, s := range sockets {
		listeners := 0
		for _, l := range sockets {
			if l.State == listening && takes(l.Local.Addr(), s) {
				listeners++
			}
		}
		if relayListens && s.Local.Addr().IsLoopback() {
			listeners--
		}
		if s.State == Established && !s.unacknowledged && takes(address, s) && listeners <= 0 {
			connections = append(connections, s)
		}
	}
	return connections
}
