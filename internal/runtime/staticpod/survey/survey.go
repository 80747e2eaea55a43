// Package survey describes what is left of a control plane's etcd, and decides what a recovery starts from. It has
// no I/O and no clock.
package survey

import (
	"cmp"
	"slices"
	"time"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
)

// Report is what a node says of itself. It crosses the agents' port, so its JSON must stay readable by other releases.
type Report struct {
	// ClusterID is empty on a node that has never been in a cluster.
	ClusterID string `json:"clusterID,omitempty"`
	// HasQuorum is true if the node's etcd has just completed a linearizable read.
	HasQuorum bool `json:"hasQuorum,omitempty"`
	// Members is the member list as the node last knew it.
	Members []v1.Peer `json:"members,omitempty"`

	// Log is nil if the node has no data that a recovery can use. NoLog then says why.
	Log   *Log   `json:"log,omitempty"`
	NoLog string `json:"noLog,omitempty"`
	// HighestRevision is the highest revision of which the node has any trace, even from an earlier cluster.
	HighestRevision int64 `json:"highestRevision,omitempty"`

	Snapshots      []v1.SavedSnapshot `json:"snapshots,omitempty"`
	BackupLocation string             `json:"backupLocation,omitempty"`

	// Recovered is the latest recovery that the node knows of.
	Recovered *v1.RecoveryReport `json:"recovered,omitempty"`
	// Recovering is true if a recovery or a restore runs on the node, or was interrupted there.
	Recovering bool `json:"recovering,omitempty"`
}

// Log says how far a member's data reaches.
type Log struct {
	// Term and Index are those of the last entry. Committed is the last index that the member knows to be committed.
	Term      uint64 `json:"term"`
	Index     uint64 `json:"index"`
	Committed uint64 `json:"committed"`
	// Revision is the revision in the database. Applying the log gives at most the revision Reach.
	Revision int64 `json:"revision"`
	Reach    int64 `json:"reach"`
	// Damage says why the log may lack entries that the member once had.
	Damage string `json:"damage,omitempty"`
}

func (l *Log) compare(other *Log) int {
	return cmp.Or(cmp.Compare(l.Term, other.Term), cmp.Compare(l.Index, other.Index))
}

// IsBeyond reports whether l is more complete than another log. Either may be nil.
func (l *Log) IsBeyond(other *Log) bool { return l != nil && (other == nil || l.compare(other) > 0) }

// Node is one node that was asked.
type Node struct {
	// Name is the member's name, or else the node's address.
	Name, Address string
	// Local is true for the node on which the recovery runs.
	Local bool
	// Member is the node's entry in the member list. Its ID is empty if the list has no such entry.
	Member v1.Peer
	// Report is nil if the node's agent did not answer. Silence then says why.
	Report  *Report
	Silence string
	// EtcdAnswers and EtcdHasQuorum are what the node's etcd itself has answered, for the cluster EtcdCluster.
	EtcdAnswers, EtcdHasQuorum bool
	EtcdCluster                string

	// Foreign is true if the node is now in an unrelated cluster. A recovery leaves such a node alone.
	Foreign bool
	// Founder is true if the node is to get the new cluster's data from a restore of its own.
	Founder bool
	// StopFault says why the node's agent has not stopped its member.
	StopFault string
}

// IsVoter reports whether the member list has the node as a voting member.
func (n Node) IsVoter() bool { return n.Member.ID != "" && !n.Member.Learner }

// IsReached reports whether a recovery can stop the node.
func (n Node) IsReached() bool { return n.Report != nil && !n.Foreign && n.StopFault == "" }

// Cluster returns the ID of the cluster that the node is in, or "" if that is not known.
func (n Node) Cluster() string {
	if n.Report != nil && n.Report.ClusterID != "" {
		return n.Report.ClusterID
	}
	return n.EtcdCluster
}

// Backup is the newest point in a source of backups.
type Backup struct {
	Source string
	// ClusterID and Time are empty if the source does not record them.
	ClusterID string
	Revision  int64
	Time      time.Time
	// Fault says why the source cannot be used. Revision is then 0, unless the source could be listed.
	Fault string
}

// Survey is what the nodes and the backups have answered.
type Survey struct {
	// ClusterID is the ID of the cluster to replace. It is empty if no node knows it.
	ClusterID string
	// Nodes has the local node first.
	Nodes []Node
	// Backup is nil if no source of backups is known.
	Backup *Backup
}

// Log returns a node's log, or nil if the node has no usable log of the surveyed cluster.
func (s Survey) Log(n Node) *Log {
	if n.Report == nil || n.Report.ClusterID != s.ClusterID {
		return nil
	}
	return n.Report.Log
}

// Latest returns the latest recovery that any node knows of, or nil.
func (s Survey) Latest() (latest *v1.RecoveryReport) {
	for _, n := range s.Nodes {
		if n.Report != nil && !n.Foreign && n.Report.Recovered != nil && (latest == nil || n.Report.Recovered.Epoch > latest.Epoch) {
			latest = n.Report.Recovered
		}
	}
	return latest
}

// isEarlier reports whether a recovery has replaced the cluster with this ID.
func (s Survey) isEarlier(clusterID string) bool {
	latest := s.Latest()
	return latest != nil && slices.Contains(latest.Replaced, clusterID)
}

// HighestRevision returns the highest revision that the cluster is known to have reached.
func (s Survey) HighestRevision() (highest int64) {
	for _, n := range s.Nodes {
		if n.Report == nil {
			continue
		}
		if log := s.Log(n); log != nil {
			highest = max(highest, log.Revision)
		}
		for _, saved := range n.Report.Snapshots {
			if saved.ClusterID == s.ClusterID {
				highest = max(highest, saved.Revision)
			}
		}
	}
	if s.Backup != nil && s.Backup.ClusterID == s.ClusterID {
		highest = max(highest, s.Backup.Revision)
	}
	return highest
}

// RevisionToPass returns the highest revision that a client may have seen, in this cluster or in an earlier one.
func (s Survey) RevisionToPass() int64 {
	highest := s.HighestRevision()
	for _, n := range s.Nodes {
		if n.Report != nil && !n.Foreign {
			highest = max(highest, n.Report.HighestRevision)
		}
	}
	if s.Backup != nil {
		highest = max(highest, s.Backup.Revision)
	}
	return highest
}

// ClusterIDs returns the ID of every cluster that a recovery is to replace.
func (s Survey) ClusterIDs() []string {
	all := []string{s.ClusterID}
	for _, n := range s.Nodes {
		if !n.Foreign {
			all = append(all, n.Cluster())
		}
	}
	slices.Sort(all)
	return slices.DeleteFunc(slices.Compact(all), func(id string) bool { return id == "" })
}
