package model

import (
	"errors"
	"fmt"
	"slices"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/etcd/version"
)

var errUnhealthy = errors.New("too few voters are connected")

// Call applies a request as etcd would, and returns etcd's error. As with the real client, a change that has
// already been made is no error. Unlike etcd, the model counts a connection from its first moment.
func (c *Cluster) Call(call cluster.Call) error {
	via := c.firstHost(func(h *Host) bool { return h.ClientURL == call.Via })
	if via == nil || via.Unreachable || !c.Voting(via) || !c.HasQuorum() {
		return errors.New("no quorum answers there")
	}
	switch call.Action {
	case v1.ActionAddLearner:
		return c.addLearner(via, call.PeerURL)
	case v1.ActionPromote:
		return c.promote(call.MemberID)
	case v1.ActionRemoveMember:
		return c.remove(call.MemberID)
	case v1.ActionMoveLeader:
		return c.moveLeader(via, call.MemberID)
	case v1.ActionEnableDowngrade:
		return c.enableDowngrade(version.Of(call.Series))
	case v1.ActionCancelDowngrade:
		c.DowngradeTo = version.Version{}
	case v1.ActionCompact:
		return c.compact(call)
	case v1.ActionDisarmAlarm:
		c.Alarms = slices.DeleteFunc(slices.Clone(c.Alarms), func(a cluster.Alarm) bool { return slices.Contains(call.Alarms, a) })
	default:
		return fmt.Errorf("the model has no call for the action %q", call.Action)
	}
	return nil
}

// Member returns the member that etcd lists under this ID, or nil.
func (c *Cluster) Member(id string) *v1.Peer {
	if i := slices.IndexFunc(c.Members, func(p v1.Peer) bool { return p.ID == id }); i >= 0 {
		return &c.Members[i]
	}
	return nil
}

// HostOf returns the host at the member's address, or nil.
func (c *Cluster) HostOf(member *v1.Peer) *Host {
	return c.firstHost(func(h *Host) bool { return h.PeerURL == member.PeerURL })
}

// connected reports whether etcd itself counts a member as healthy. etcd also counts a hung peer.
func (c *Cluster) connected(member *v1.Peer) bool {
	host := c.HostOf(member)
	return host != nil && host.Actual.MemberID == member.ID && !host.Partitioned && !host.Rebootstrapped && c.hasProcess(host)
}

func (c *Cluster) connectedVoters() (connected, voters int) {
	for i := range c.Members {
		if member := &c.Members[i]; !member.Learner {
			if voters++; c.connected(member) {
				connected++
			}
		}
	}
	return connected, voters
}

// addsBesideADeadVoter holds, for each minor version, the first patch that adds a member while a voter is down.
var addsBesideADeadVoter = map[int]int{5: 30, 6: 11}

func (c *Cluster) addLearner(via *Host, peerURL string) error {
	connected, voters := c.connectedVoters()
	tolerant := via.Version().Patch >= addsBesideADeadVoter[via.Version().Minor]
	switch {
	case connected < voters && (!tolerant || connected <= (voters+1)/2):
		return errUnhealthy
	case slices.ContainsFunc(c.Members, func(p v1.Peer) bool { return p.PeerURL == peerURL }):
	case voters < len(c.Members):
		return errors.New("there is a learner already")
	default:
		c.AddMember(peerURL, true)
	}
	return nil
}

// promote makes a learner a voter. Like etcd, it also accepts a learner that caught up and then died.
func (c *Cluster) promote(id string) error {
	member := c.Member(id)
	if member == nil || !member.Learner {
		return nil
	}
	if host := c.HostOf(member); member.Name == "" || (host != nil && host.Lagging) {
		return errors.New("the learner is behind")
	}
	member.Learner = false
	return nil
}

func (c *Cluster) remove(id string) error {
	member := c.Member(id)
	if member == nil {
		return nil
	}
	if connected, voters := c.connectedVoters(); !member.Learner && c.connected(member) && connected-1 <= (voters-1)/2 {
		return errUnhealthy
	}
	c.Members = slices.DeleteFunc(c.Members, func(p v1.Peer) bool { return p.ID == id })
	return nil
}

func (c *Cluster) moveLeader(via *Host, id string) error {
	transferee := c.Member(id)
	switch {
	case via.Actual.MemberID != c.Leader:
		return errors.New("only the leader can hand over")
	case transferee == nil || transferee.Learner:
		return errors.New("only a voter can lead")
	case c.HostOf(transferee) == nil || !c.Serving(c.HostOf(transferee)):
		return errors.New("the new leader does not answer")
	}
	c.Leader = id
	c.term++
	return nil
}

func (c *Cluster) enableDowngrade(to version.Version) error {
	if to.Minor != c.ClusterVersion.Minor-1 {
		return errors.New("a downgrade goes to the minor before the cluster's")
	}
	if !c.DowngradeTo.Known() {
		c.DowngradeTo = to
	}
	return nil
}
