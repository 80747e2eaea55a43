package model

import (
	"encoding/json"
	"slices"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
)

const (
	raftIndex     = 100_000
	firstRevision = 90_000
)

// Observe is what a controller would see now.
func (c *Cluster) Observe() cluster.Observation {
	seen := cluster.Observation{
		Journal: c.Journal, HighestRevision: c.HighestRevision, Endpoints: c.Endpoints, PlatformStatus: c.PlatformStatus,
		Hosts: make([]cluster.Host, 0, len(c.Hosts)), Statuses: make(map[string]cluster.EndpointStatus, len(c.Hosts)),
	}
	seen.Machines = slices.Clone(c.Machines)
	for _, host := range c.Hosts {
		if !host.Outside {
			seen.Hosts = append(seen.Hosts, host.Host)
		}
		seen.Statuses[host.ClientURL] = c.answer(host)
		if host.cached.Revision != 0 && c.Journal.Step == nil {
			if seen.CachedHashes == nil {
				seen.CachedHashes = map[string]cluster.Hash{}
			}
			seen.CachedHashes[host.ClientURL] = host.cached
		}
	}
	return seen
}

// answers is false for a removed member, which exits once a peer has told it.
func (c *Cluster) answers(host *Host) bool {
	if host.awaitsQuorum && !host.Refounded {
		return c.Serving(host) && c.HasQuorum()
	}
	return c.alive(host) && (host.Refounded || host.Partitioned || c.Serving(host))
}

func (c *Cluster) answer(host *Host) cluster.EndpointStatus {
	switch {
	case host.Distrusted:
		return cluster.EndpointStatus{Error: "fails the TLS handshake", TLSFailure: true}
	case host.Unreachable || !c.answers(host):
		return cluster.EndpointStatus{Error: "does not answer"}
	}

	answer := cluster.EndpointStatus{
		ClusterID: clusterID, MemberID: host.Truth.MemberID, Term: c.term,
		Committed: raftIndex, Applied: raftIndex, Revision: host.Revision, DBSize: c.DBSize, Alarms: c.Alarms,
		Version: host.Version(), ClusterVersion: c.ClusterVersion,
		StorageVersion: c.ClusterVersion, DowngradeTo: c.DowngradeTo,
	}
	if host.Lagging {
		answer.Applied = 0
	}
	switch {
	case host.Refounded:
		answer.HasQuorum, answer.Leader, answer.Revision = true, answer.MemberID, 1
		answer.Members = []v1.Peer{{ID: answer.MemberID, Name: host.Name, PeerURL: host.PeerURL, ClientURL: host.ClientURL}}
	case host.Partitioned:
		answer.Learner = slices.ContainsFunc(host.knownMembers, func(p v1.Peer) bool { return p.ID == answer.MemberID && p.Learner })
		if answer.Learner {
			// It never stands for election, so it never finds that its leader has gone.
			answer.Leader = host.knownLeader
		} else {
			answer.Members = host.knownMembers
		}
	case c.MemberOn(host).Learner:
		answer.Learner, answer.Leader = true, c.Leader
	default:
		answer.HasQuorum, answer.Leader, answer.Members = c.HasQuorum(), c.Leader, slices.Clone(c.Members)
		if host.Grafted {
			answer.Members, answer.Applied = slices.Delete(answer.Members, 1, 2), raftIndex+1
		}
	}
	return answer
}

// Hashes is what the members compute of their data.
func (c *Cluster) Hashes(order cluster.Hashing) *cluster.Hashes {
	hashes := &cluster.Hashes{Asked: order.ClientURLs, Revision: c.Revision, Sums: map[string]uint32{}}
	for _, host := range c.Hosts {
		if !slices.Contains(order.ClientURLs, host.ClientURL) {
			continue
		}
		if host.HashFault != "" {
			return &cluster.Hashes{Asked: order.ClientURLs, Failed: host.ClientURL, Error: host.HashFault}
		}
		hashes.Sums[host.ClientURL] = c.sumOf(host)
	}
	return hashes
}

func (c *Cluster) sumOf(host *Host) uint32 {
	if host.Diverged {
		return uint32(slices.Index(c.Hosts, host) + 1)
	}
	return 0
}

// Compact leaves a hash in the cache of each voter that serves, until that restarts.
func (c *Cluster) Compact() {
	c.compactions++
	for _, host := range c.servingVoters() {
		host.cached = cluster.Hash{Revision: c.compactions, Compaction: c.compactions - 1, Sum: c.sumOf(host)}
	}
}

// fingerprint changes whenever the planner would see something else.
func (c *Cluster) fingerprint() string {
	encoded, _ := json.Marshal(c.Observe()) // plain data always encodes
	return string(encoded)
}
