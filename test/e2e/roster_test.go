//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/test/must"
)

// roster is etcd's own member list.
type roster []v1.Peer

// roster asks the members in turn for a linearizable list. Any goroutine may call it.
func (c *cluster) roster() (roster, error) {
	for _, n := range c.running() {
		if answer := n.ask(); answer.HasQuorum {
			return answer.Members, nil
		}
	}
	return nil, errors.New("no member has a quorum")
}

func (c *cluster) awaitRoster() (listed roster) {
	c.t.Helper()
	c.within(promptly, func() (err error) {
		listed, err = c.roster()
		return err
	})
	return listed
}

func (r roster) voters() roster {
	return slices.DeleteFunc(slices.Clone(r), func(peer v1.Peer) bool { return peer.Learner })
}

// has goes by address, since a member that has not started has no name.
func (r roster) has(n *node) bool {
	peerURL := strings.TrimSuffix(n.etcdURL, "2379") + "2380"
	return slices.ContainsFunc(r, func(peer v1.Peer) bool { return peer.PeerURL == peerURL })
}

func (r roster) hasID(id string) bool {
	return slices.ContainsFunc(r, func(peer v1.Peer) bool { return peer.ID == id })
}

func (r roster) String() string {
	var words []string
	for _, peer := range r {
		word := peer.Name + "=" + peer.ID
		if peer.Learner {
			word += "(learner)"
		}
		words = append(words, word)
	}
	return "[" + strings.Join(sorted(words), " ") + "]"
}

// hasVoters checks that these nodes' members vote, and that there is no other member.
func (c *cluster) hasVoters(nodes ...*node) error {
	listed, err := c.roster()
	if err != nil {
		return err
	}
	if len(listed) != len(nodes) || slices.ContainsFunc(nodes, func(n *node) bool { return !listed.voters().has(n) }) {
		return fmt.Errorf("etcd lists %s, and not just voters on %s", listed, names(nodes))
	}
	return nil
}

func (c *cluster) awaitVoters(nodes ...*node) {
	c.t.Helper()
	c.eventually(func() error { return c.hasVoters(nodes...) })
}

// sameMembers notes the member list, and returns a check that it is unchanged.
func (c *cluster) sameMembers() func() error {
	c.t.Helper()
	before := c.awaitRoster().String()
	return func() error { return same("members", c.awaitRoster().String(), before) }
}

func (c *cluster) awaitRemoved(id string) {
	c.t.Helper()
	c.eventually(func() error { return same(id+" is listed", c.awaitRoster().hasID(id), false) })
}

// keepsAside checks that the node holds the data of a removed member, where no etcd looks.
func (n *node) keepsAside(id string) error {
	_, err := n.try("", `find /var/lib/etcd/removed-"$1"-* -name db | grep -q .`, id)
	return err
}

// awaitRetired waits until nothing on the node can start the removed member again.
func (n *node) awaitRetired(id string) {
	n.c.t.Helper()
	n.c.eventually(func() error {
		_, err := n.try("", `test ! -e "$1"; test ! -e /var/lib/etcd/member`, etcdManifest)
		return errors.Join(err, n.keepsAside(id), same("etcd on "+n.name, n.etcdArguments(), nil))
	})
}

const (
	loseDisk = `pid=$(pgrep -f '^etcd .*--data-dir'); kill -STOP $pid; rm -r /var/lib/etcd/member; kill -KILL $pid`
	// loseDiskUnseen holds the agent until the kubelet has started etcd on the empty directory.
	loseDiskUnseen = `agent=$(pgrep -f '^/etcdplan-controller agent'); kill -STOP $agent; ` + loseDisk + `
timeout 120 sh -c 'until [ -d /var/lib/etcd/member/wal ]; do sleep 0.1; done'; kill -CONT $agent`
)

// expectRebuiltInPlace destroys the data of a member that cannot found a cluster, on a cluster
// that has no spare.
func (c *cluster) expectRebuiltInPlace(victim *node, loss string) {
	c.t.Helper()
	lost, others := victim.awaitQuorum().MemberID, c.sameContainers(c.running(victim), etcdPods)
	finish := c.watch(2)
	victim.sh(loss)
	c.awaitRemoved(lost)
	c.awaitVoters(c.nodes...)
	c.awaitReady()
	finish()
	expect(c.t, "the member has its old ID", victim.awaitQuorum().MemberID == lost, false)
	c.expectStepsAmongOthers("RemoveMember AddLearner Promote")
	must.Check(c.t, others())
	c.eventually(victim.query)
	c.awaitGuards(c.nodes...)
}
