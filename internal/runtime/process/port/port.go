// Package port finds TCP ports for child processes.
package port

import (
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"strconv"
)

// first and last are below the ephemeral ranges of Linux and macOS. An outgoing connection could otherwise take a port
// while its process starts or restarts. They are also below Kubernetes' node ports, which kube-proxy captures on loopback.
const first, last = 20000, 30000

// Reserve returns a TCP port that stays reserved even while nothing listens on it. The claim holds the same port number
// in UDP, which tells other processes that the port is taken.
func Reserve(address string) (number int, claim io.Closer, err error) {
	for range 100 {
		number = first + rand.IntN(last-first)
		hostPort := net.JoinHostPort(address, strconv.Itoa(number))
		if claim, err = net.ListenPacket("udp", hostPort); err != nil {
			continue
		}
		if err = CanListen(hostPort); err == nil {
			return number, claim, nil
		}
		_ = claim.Close()
	}
	return 0, nil, fmt.Errorf("no free port on %s: %w", address, err)
}

// CanListen returns why no process could listen at an address now.
func CanListen(hostPort string) error {
	listener, err := net.Listen("tcp", hostPort)
	if err != nil {
		return err
	}
	return listener.Close()
}
