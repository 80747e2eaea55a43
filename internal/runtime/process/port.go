package process

import (
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"strconv"
)

// firstPort and lastPort are below the ephemeral ranges of Linux and macOS. An outgoing connection could otherwise
// take a port while its member restarts.
const firstPort, lastPort = 20000, 32000

// port is a TCP port that stays reserved for a host even while nothing listens on it.
type port struct {
	url string
	// claim holds the same port number in UDP, which tells other rehearsals that the port is taken.
	claim io.Closer
}

func reservePort(address string) (port, error) {
	var lastErr error
	for range 100 {
		hostPort := net.JoinHostPort(address, strconv.Itoa(firstPort+rand.IntN(lastPort-firstPort)))
		claim, err := net.ListenPacket("udp", hostPort)
		if err != nil {
			lastErr = err
			continue
		}
		if lastErr = canListen(hostPort); lastErr == nil {
			return port{url: "https://" + hostPort, claim: claim}, nil
		}
		_ = claim.Close()
	}
	return port{}, fmt.Errorf("no free port on %s: %w", address, lastErr)
}

func canListen(hostPort string) error {
	listener, err := net.Listen("tcp", hostPort)
	if err != nil {
		return err
	}
	return listener.Close()
}

// Loopback returns this machine's loopback address. It prefers IPv4.
func Loopback() string {
	if canListen("127.0.0.1:0") != nil {
		return "::1"
	}
	return "127.0.0.1"
}
