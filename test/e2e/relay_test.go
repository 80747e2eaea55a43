//go:build e2e

package e2e

import (
	"fmt"
	"strings"
	"testing"
	"time"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/test/must"
)

// TestRelay disrupts the relay, which keeps an API server up while its member restarts. Membership is External, as
// under a KubeadmControlPlane.
func TestRelay(t *testing.T) {
	c := newCluster(t, 3, v36, loopback)
	c.adoptWith(membership(v1.MembershipExternal), memberTimeout(2*time.Minute))
	// Followers restart in the order of the nodes, and their API servers are relayed to the leader. The first node gets
	// no fault, because it is the control plane's endpoint.
	first, relaying, target := c.nodes[0], c.nodes[1], c.nodes[2]

	c.scenario("ARollbackKeepsEveryAPIServerUp", func(t *testing.T) {
		c.loadCrashing(c.nodes, v37)
		kept := c.sameContainers(c.nodes, apiServerPods)
		finish := c.startTraffic()
		before := c.edit(toVersion(v37), toImage(crashingImages), memberTimeout(25*time.Second))
		c.awaitStalled(v1.ReasonRolledBack, "told to crash")
		expect(t, "API servers down", finish().mostDown, 0)
		must.Check(t, kept())
		c.expectAllOn(v36)
		c.awaitNothingRelayed()
		c.edit(revertTo(before))
		c.awaitReady()
	})

	for _, fault := range []struct {
		name   string
		inject func(agent string)
	}{
		{"TheAgentIsKilled", func(agent string) { relaying.sh(`kill -KILL "$1"`, agent) }},
		{"TheAgentIsFrozen", func(agent string) { relaying.sh(`kill -STOP "$1"`, agent) }},
		{"TheTargetDies", func(string) {
			target.cutPower()
			relaying.awaitQuorum()
			target.boot()
		}},
	} {
		c.scenario(fault.name, func(t *testing.T) {
			target.makeLeader()
			finish := c.startTraffic()
			c.edit(flag(freeTextFlag, fault.name))
			fault.inject(relaying.awaitRelay())
			began := time.Now()
			c.eventually(func() error { return relaying.hasFlag(freeTextFlag, fault.name) })
			relaying.awaitQuorum()
			t.Logf("the member was back %s after the fault", time.Since(began).Round(time.Second))

			c.awaitReady() // This fails the test on a rollback.
			t.Logf("%+v", finish().longestGaps)
			c.expectAllWith(freeTextFlag, fault.name)
			c.awaitNothingRelayed()
			must.Check(t, first.query())
		})
	}
}

// awaitRelay waits until the agent has connections on etcd's port, and returns the agent's process ID.
func (n *node) awaitRelay() (agent string) {
	n.c.t.Helper()
	return strings.TrimSpace(n.sh(`until [ "$(ss -Htnp state established src 127.0.0.1:2379 | grep -c etcdplan)" -gt 10 ]; do sleep 0.1; done
		ss -Htnp state established src 127.0.0.1:2379 | sed -n 's/.*"etcdplan[^"]*",pid=\([0-9]*\).*/\1/p' | head -n 1`))
}

// awaitNothingRelayed waits until each API server is connected to its own etcd again.
func (c *testCluster) awaitNothingRelayed() {
	c.t.Helper()
	for _, n := range c.running() {
		c.within(promptly, func() error {
			sockets := n.sh(`ss -Htnp state established state listening src 127.0.0.1:2379`)
			if strings.Contains(sockets, "etcdplan") || strings.Count(sockets, `"etcd"`) < 10 {
				return fmt.Errorf("the API server on %s is not with its own etcd:\n%s", n.name, sockets)
			}
			return nil
		})
	}
}
