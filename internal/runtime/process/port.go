package process

import (
	"io"
	"net"
	"strconv"

	"github.com/etcdplan/etcdplan/internal/runtime/process/port"
)

// reservedPort is a TCP port that stays reserved for a host until its claim is closed.
type reservedPort struct {
	url   string
	claim io.Closer
}

func reservePort(address string) (reservedPort, error) {
	number, claim, err := port.Reserve(address)
	return reservedPort{url: "https://" + net.JoinHostPort(address, strconv.Itoa(number)), claim: claim}, err
}

// Loopback returns this machine's loopback address. It prefers IPv4.
func Loopback() string {
	if port.CanListen("127.0.0.1:0") != nil {
		return "::1"
	}
	return "127.0.0.1"
}
