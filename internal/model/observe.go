package model

import (
	"encoding/json"
	"fmt"
	"slices"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
)

const (
	raftIndex     = 100_000
	firstRevision = 90_000
)

// Observe returns what a controller would see now.
func (c *Cluster) Observe() cluster.Observation {
	observed := cluster.Observation{
		Journal: c.Journal, HighestRevision: c.HighestRevision, Usage: c.Usage, Endpoints: c.Endpoints, PlatformStatus: c.PlatformStatus,
		Hosts: make([]cluster.Host, 0, len(c.Hosts)), Statuses: make(map[string]cluster.EndpointStatus, len(c.Hosts)),
	}
	// The model is deterministic, so a value that differs from moment to moment stands in for a random one.
	observed.Random = fmt.Sprintf("%016x", c.Now.UnixMilli()+c.Journal.Sequence)
	observed.Machines = slices.Clone(c.Machines)
	for _, host := range c.Hosts {
		if !host.Outside {
			observed.Hosts = append(observed.Hosts, host.Host)
		}
		observed.Statuses[host.ClientURL] = c.statusOf(host)
		if host.cached.Revision != 0 && c.Journal.Step == nil {
			if observed.CachedHashes == nil {
				observed.CachedHashes = map[string]cluster.Hash{}
			}
			observed.CachedHashes[host.ClientURL] = host.cached
		}
	}
	return observed
}

// answers reports whether the host's etcd responds to a probe. A removed member does not, because it exits once a
// peer has told it of its removal.
func (c *Cluster) answers(host *Host) bool {
	if host.awaitsQuorum && !host.Rebootstrapped {
		return c.Serving(host) && c.HasQuorum()
	}
	return c.alive(host) && (host.Rebootstrapped || host.Partitioned || c.Serving(host))
}

func (c *Cluster) statusOf(host *Host) cluster.EndpointStatus {
	switch {
	case host.Distrusted:
		return cluster.EndpointStatus{Error: "fails the TLS handshake", TLSFailure: true}
	case c.HasReplacedMember(host) && !host.Unreachable:
		return c.replacedStatus(host)
	case host.Unreachable || !c.answers(host):
		return cluster.EndpointStatus{Error: "does not answer"}
	}

	status := cluster.EndpointStatus{
		ClusterID: c.ID, MemberID: host.Actual.MemberID, Term: c.term,
		Committed: raftIndex, Applied: raftIndex, Revision: host.Revision, Alarms: c.Alarms,
		DBSize: c.FileSize(host), DBSizeInUse: c.BytesInUse(), Compacted: host.compacted,
		Version: host.Version(), ClusterVersion: c.ClusterVersion,
		StorageVersion: c.ClusterVersion, DowngradeTo: c.DowngradeTo,
	}
	if host.Lagging {
		status.Applied = 0
	}
	switch {
	case host.Rebootstrapped:
		status.HasQuorum, status.Leader, status.Revision = true, status.MemberID, 1
		status.Members = []v1.Peer{{ID: status.MemberID, Name: host.Name, PeerURL: host.PeerURL, ClientURL: host.ClientURL}}
	case host.Partitioned:
		status.Learner = slices.ContainsFunc(host.knownMembers, func(p v1.Peer) bool { return p.ID == status.MemberID && p.Learner })
		if status.Learner {
			// A learner never stands for election, so it never notices that its leader is gone.
			status.Leader = host.knownLeader
		} else {
			status.Members = host.knownMembers
		}
	case c.MemberOn(host).Learner:
		status.Learner, status.Leader = true, c.Leader
	default:
		status.HasQuorum, status.Leader, status.Members = c.HasQuorum(), c.Leader, slices.Clone(c.Members)
		if host.Grafted {
			status.Members, status.Applied = slices.Delete(status.Members, 1, 2), raftIndex+1
		}
	}
	return status
}

// Hashes returns the members' hashes of their data.
func (c *Cluster) Hashes(hashing cluster.Hashing) *cluster.Hashes {
	hashes := &cluster.Hashes{Asked: hashing.ClientURLs, Revision: c.Revision, Sums: map[string]uint32{}}
	for _, host := range c.Hosts {
		if !slices.Contains(hashing.ClientURLs, host.ClientURL) {
			continue
		}
		if host.HashFault != "" {
			return &cluster.Hashes{Asked: hashing.ClientURLs, Failed: host.ClientURL, Error: host.HashFault}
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

// Compact leaves a hash in the cache of each voter that serves. A restart clears that cache.
func (c *Cluster) Compact() {
	c.compactions++
	for _, host := range c.servingVoters() {
		host.cached = cluster.Hash{Revision: c.compactions, Compaction: c.compactions - 1, Sum: c.sumOf(host)}
	}
}

// fingerprint returns a text that changes whenever the observation changes.
func (c *Cluster) fingerprint() string {
	encoded, _ := json.Marshal(c.Observe()) // plain data always encodes
	return string(encoded)
}
