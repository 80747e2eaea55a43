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

// memberList is etcd's own member list.
type memberList []v1.Peer

// memberList asks the members in turn for a linearizable member list. Any goroutine may call it.
func (c *testCluster) memberList() (memberList, error) {
	for _, n := range c.running() {
		if status := n.probe(); status.HasQuorum {
			return status.Members, nil
		}
	}
	return nil, errors.New("no member has a quorum")
}

func (c *testCluster) awaitMemberList() (listed memberList) {
	c.t.Helper()
	c.within(promptly, func() (err error) {
		listed, err = c.memberList()
		return err
	})
	return listed
}

func (r memberList) voters() memberList {
	return slices.DeleteFunc(slices.Clone(r), func(peer v1.Peer) bool { return peer.Learner })
}

// has reports whether the node has a member. It compares addresses, because a member that has not started has no name.
func (r memberList) has(n *node) bool {
	peerURL := strings.TrimSuffix(n.etcdURL, "2379") + "2380"
	return slices.ContainsFunc(r, func(peer v1.Peer) bool { return peer.PeerURL == peerURL })
}

func (r memberList) hasID(id string) bool {
	return slices.ContainsFunc(r, func(peer v1.Peer) bool { return peer.ID == id })
}

func (r memberList) String() string {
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
func (c *testCluster) hasVoters(nodes ...*node) error {
	listed, err := c.memberList()
	if err != nil {
		return err
	}
	if len(listed) != len(nodes) || slices.ContainsFunc(nodes, func(n *node) bool { return !listed.voters().has(n) }) {
		return fmt.Errorf("etcd lists %s, and not just voters on %s", listed, names(nodes))
	}
	return nil
}

func (c *testCluster) awaitVoters(nodes ...*node) {
	c.t.Helper()
	c.within(changeTimeout, func() error { return c.hasVoters(nodes...) })
}

// sameMembers notes the member list, and returns a check that it is unchanged.
func (c *testCluster) sameMembers() func() error {
	c.t.Helper()
	before := c.awaitMemberList().String()
	return func() error { return same("members", c.awaitMemberList().String(), before) }
}

func (c *testCluster) awaitRemoved(id string) {
	c.t.Helper()
	c.eventually(func() error { return same(id+" is listed", c.awaitMemberList().hasID(id), false) })
}

// hasBackupOf checks that the node has a backup directory with the data of a removed member.
func (n *node) hasBackupOf(id string) error {
	_, err := n.try("", `find /var/lib/etcd/removed-"$1"-* -name db | grep -q .`, id)
	return err
}

// awaitDecommissioned waits until nothing on the node can start the removed member again.
func (n *node) awaitDecommissioned(id string) {
	n.c.t.Helper()
	n.c.eventually(func() error {
		_, err := n.try("", `test ! -e "$1"; test ! -e /var/lib/etcd/member`, etcdManifest)
		return errors.Join(err, n.hasBackupOf(id), same("etcd on "+n.name, n.etcdArguments(), nil))
	})
}

// joiners returns the second and the third member of a new cluster of three. Their nodes join at the same time.
func (c *testCluster) joiners() (second, newest *node) {
	c.t.Helper()
	if c.nodes[1].hasInManifest(c.nodes[2].name+"=https:") == nil {
		return c.nodes[2], c.nodes[1]
	}
	return c.nodes[1], c.nodes[2]
}

const (
	loseDisk = `pid=$(pgrep -f '^etcd .*--data-dir'); kill -STOP $pid; rm -r /var/lib/etcd/member; kill -KILL $pid`
	// loseDiskUnseen also pauses the agent until the kubelet has started etcd on the empty directory.
	loseDiskUnseen = `agent=$(pgrep -f '^/etcdplan-controller agent$'); kill -STOP $agent; ` + loseDisk + `
timeout 120 sh -c 'until [ -e /var/lib/etcd/member/snap/db ]; do sleep 0.1; done'; kill -CONT $agent`
)

// expectRebuiltInPlace destroys a member's data, and expects a new member on the same node. The member must be unable
// to bootstrap a new cluster, and the cluster must have no spare node.
func (c *testCluster) expectRebuiltInPlace(victim *node, loss string) {
	c.t.Helper()
	// After an election, etcd would let a member back in if its manifest listed every member.
	victim.makeLeader()
	lost, others := victim.awaitQuorum().MemberID, c.sameContainers(c.running(victim), etcdPods)
	finish := c.watch(2)
	victim.sh(loss)
	c.awaitRemoved(lost)
	c.awaitVoters(c.nodes...)
	c.awaitReady()
	finish()
	expect(c.t, "the member has its old ID", victim.awaitQuorum().MemberID == lost, false)
	c.expectStepsAmongOthers("RemoveMember AddLearner Promote Restart")
	must.Check(c.t, others())
	c.eventually(victim.query)
	c.awaitGuards(c.nodes...)
}
