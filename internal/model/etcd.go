package model

import (
	"fmt"
	"slices"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/etcd/version"
)

// AddMember adds a member that has not started to etcd's member list, and returns its ID.
func (c *Cluster) AddMember(peerURL string, learner bool) string {
	c.lastID++
	id := fmt.Sprintf("a%d", c.lastID)
	c.Members = append(c.Members, v1.Peer{ID: id, PeerURL: peerURL, Learner: learner})
	return id
}

// Serving reports whether the host's etcd takes part in this cluster.
func (c *Cluster) Serving(host *Host) bool {
	if host.Actual.MemberID == "" {
		return false
	}
	listed := c.MemberOn(host)
	return listed != nil && listed.ID == host.Actual.MemberID && !host.Rebootstrapped && !host.Partitioned && c.alive(host)
}

// Rewind restores hosts from disk images of an earlier revision. The hosts must be a quorum. Every other member
// exits, because it has entries that the new leader lacks.
func (c *Cluster) Rewind(revision int64, hosts ...*Host) {
	c.Revision, c.Leader = revision, ""
	c.rewindHistory()
	for _, host := range c.Hosts {
		if slices.Contains(hosts, host) {
			host.Revision = revision
		} else if host.Actual.Config != nil && host.Revision > revision {
			host.Killed = true
		}
	}
}

// Partition cuts the host's etcd off from its peers. That etcd keeps answering with its last member list.
func (c *Cluster) Partition(host *Host) {
	if !host.Partitioned {
		host.Partitioned, host.knownMembers, host.knownLeader = true, slices.Clone(c.Members), c.Leader
	}
}

func (c *Cluster) alive(host *Host) bool {
	return !host.Hung && c.hasProcess(host)
}

func (c *Cluster) hasProcess(host *Host) bool {
	return host.Actual.Config != nil && host.Actual.Data == v1.DataPresent && !host.Killed && !c.starting(host) && !c.crashing(host) &&
		!host.Actual.Pod.Stopped && !host.Actual.Fenced && host.Actual.Waiting == ""
}

// starting reports whether the host's etcd is within the StartTime of a restart.
func (c *Cluster) starting(host *Host) bool { return c.Now.Before(host.upAt) }

// Version returns the version in the host's configuration, or the zero Version.
func (h *Host) Version() version.Version {
	if h.Actual.Config == nil {
		return version.Version{}
	}
	// The version is cached, because parsing is slow, and almost every check of a host needs the version.
	if text := h.Actual.Config.Version; text != h.versionText {
		h.versionText, h.version = text, version.Of(text)
	}
	return h.version
}

func (c *Cluster) crashing(host *Host) bool {
	config := host.Actual.Config
	return config != nil && (host.Version().Minor < c.ClusterVersion.Minor || (c.Crashes != nil && c.Crashes(host.Name, *config)))
}

// Votes counts the voters that serve, and all voters.
func (c *Cluster) Votes() (serving, voters int) {
	for _, peer := range c.Members {
		if !peer.Learner {
			voters++
		}
	}
	for _, host := range c.Hosts {
		if c.Voting(host) {
			serving++
		}
	}
	return serving, voters
}

// Voting reports whether the host's etcd serves, as a voter.
func (c *Cluster) Voting(host *Host) bool { return c.Serving(host) && !c.MemberOn(host).Learner }

func (c *Cluster) servingVoters() []*Host {
	return slices.DeleteFunc(slices.Clone(c.Hosts), func(h *Host) bool { return !c.Voting(h) })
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
	case !slices.ContainsFunc(candidates, func(h *Host) bool { return h.Actual.MemberID == c.Leader }):
		c.Leader = candidates[0].Actual.MemberID
		c.term++
	}
}

// Settle does what etcd does on a timer: it sets the cluster version to the members' lowest minor version, and
// ends a finished downgrade. etcd does this only while every member answers.
func (c *Cluster) Settle() {
	c.React()
	var minors []version.Version
	for _, host := range c.Hosts {
		if c.Serving(host) {
			minors = append(minors, minor(host.Version()))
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
