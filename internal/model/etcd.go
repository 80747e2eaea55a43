package model

import (
	"fmt"
	"slices"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/planner"
	"github.com/etcdplan/etcdplan/internal/version"
)

// AddMember lists a member that has yet to start, and returns its ID.
func (c *Cluster) AddMember(peerURL string, learner bool) string {
	c.lastID++
	id := fmt.Sprintf("a%d", c.lastID)
	c.Members = append(c.Members, v1.Peer{ID: id, PeerURL: peerURL, Learner: learner})
	return id
}

// Serving reports whether the host's etcd takes part in this cluster.
func (c *Cluster) Serving(host *Host) bool {
	listed := c.MemberOn(host)
	return listed != nil && listed.ID == host.Truth.MemberID && !host.Refounded && c.alive(host)
}

func (c *Cluster) alive(host *Host) bool {
	return host.Truth.Config != nil && host.Truth.Data == v1.DataPresent && !host.Hung && !c.crashing(host) &&
		!host.Truth.Pod.Stopped && host.Truth.Waiting == ""
}

func (c *Cluster) crashing(host *Host) bool {
	config := host.Truth.Config
	return config != nil && (version.Of(config.Version).Minor < c.ClusterVersion.Minor || c.Crashes != nil && c.Crashes(host.Name, *config))
}

// Votes counts the voters that serve, and all voters.
func (c *Cluster) Votes() (serving, voters int) {
	for _, peer := range c.Members {
		if !peer.Learner {
			voters++
		}
	}
	return len(c.servingVoters()), voters
}

func (c *Cluster) servingVoters() []*Host {
	return slices.DeleteFunc(slices.Clone(c.Hosts), func(h *Host) bool { return !c.Serving(h) || c.MemberOn(h).Learner })
}

// HasQuorum reports whether the cluster can commit.
func (c *Cluster) HasQuorum() bool {
	serving, voters := c.Votes()
	return serving > voters/2
}

func (c *Cluster) elect() {
	candidates := c.servingVoters()
	switch {
	case !c.HasQuorum():
		c.Leader = ""
	case !slices.ContainsFunc(candidates, func(h *Host) bool { return h.Truth.MemberID == c.Leader }):
		c.Leader = candidates[0].Truth.MemberID
		c.term++
	}
}

// Settle does what etcd does on a timer: it moves the cluster version to the lowest of
// its members, and ends a finished downgrade, but only while every member answers.
func (c *Cluster) Settle() {
	c.React()
	var minors []version.Version
	for _, host := range c.Hosts {
		if c.Serving(host) {
			minors = append(minors, minor(version.Of(host.Truth.Config.Version)))
		}
	}
	if len(minors) == 0 || len(minors) < len(c.Members) {
		return
	}
	switch {
	case !c.DowngradeTo.Known():
		c.ClusterVersion = slices.MinFunc(minors, version.Compare)
	case slices.MaxFunc(minors, version.Compare) == c.DowngradeTo:
		c.DowngradeTo = version.Version{}
	default:
		c.ClusterVersion = c.DowngradeTo
	}
	c.React()
}

func (c *Cluster) call(call planner.Call) {
	if !c.HasQuorum() {
		return
	}
	subject := slices.IndexFunc(c.Members, func(p v1.Peer) bool { return p.ID == call.MemberID })
	switch call.Action {
	case v1.ActionAddLearner:
		if !slices.ContainsFunc(c.Members, func(p v1.Peer) bool { return p.Learner || p.PeerURL == call.PeerURL }) {
			c.AddMember(call.PeerURL, true)
		}
	case v1.ActionPromote:
		c.Members[subject].Learner = false
	case v1.ActionRemoveMember:
		c.Members = slices.Delete(c.Members, subject, subject+1)
	case v1.ActionMoveLeader:
		c.Leader = call.MemberID
		c.term++
	case v1.ActionEnableDowngrade:
		c.DowngradeTo = version.Of(call.Series)
	case v1.ActionCancelDowngrade:
		c.DowngradeTo = version.Version{}
	case v1.ActionDisarmAlarm:
		c.Alarms = slices.DeleteFunc(c.Alarms, func(a planner.Alarm) bool { return slices.Contains(call.Alarms, a) })
	}
}
