// Package freeports reserves ports for the servers that a test starts.
package freeports

import (
	"strconv"
	"testing"

	"github.com/etcdplan/etcdplan/internal/runtime/process/port"
	"github.com/etcdplan/etcdplan/test/must"
)

// Reserve returns loopback ports that no other test and no outgoing connection takes until the test ends.
func Reserve(t testing.TB, count int) (ports []string) {
	t.Helper()
	for range count {
		number, claim, err := port.Reserve("127.0.0.1")
		must.Check(t, err)
		t.Cleanup(func() { _ = claim.Close() })
		ports = append(ports, strconv.Itoa(number))
	}
	return ports
}
