// Package model is an in-memory model of an etcd cluster. It produces the planner's input, and applies the
// planner's decisions as etcd and the runners would. It is deterministic, and has its own clock.
//
// Every change takes effect at once, with two exceptions. A restart takes StartTime, and etcd's background work
// waits for Settle.
package model

import (
	"fmt"
	"slices"
	"time"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/etcd/version"
	"github.com/etcdplan/etcdplan/internal/plan"
)

// Cluster is the model's whole state. Change its fields to set up a situation.
type Cluster struct {
	Now       time.Time
	Journal   v1.EtcdJournalSpec
	Hosts     []*Host
	Endpoints []string
	cluster.PlatformStatus
	// DesiredState is the latest desired state that the planner asked for.
	DesiredState cluster.DesiredState
	// HighestRevision is the highest revision that the controller remembers from its latest decision.
	HighestRevision *v1.RevisionMark
	// Usage is the measurement that the controller remembers.
	Usage *cluster.Usage
	// Hashings lists the comparisons that Decide has carried out.
	Hashings []cluster.Hashing
	// MinAvailable is that field of the PodDisruptionBudget, or 0 if there is no budget.
	MinAvailable int
	Worker       Worker
	// ScheduledSnapshots counts the snapshots that hosts have saved for a spec.snapshot.
	ScheduledSnapshots int

	// Recoveries lists the replacements of the cluster, oldest first.
	Recoveries []Recovery
	// KeptMembers are the members whose data was set aside for a person to delete.
	KeptMembers []string

	// ID is the ID of the cluster that the following fields describe.
	ID             string
	Members        []v1.Peer
	Leader         string
	ClusterVersion version.Version
	DowngradeTo    version.Version
	Alarms         []cluster.Alarm
	// DBSize is the size of the current keys. A member's file also has their history, and the member's free pages.
	DBSize int64
	// CompactedTo is the revision of the latest compaction that has deleted history.
	CompactedTo int64
	// Revision is the key-value revision of the members that serve.
	Revision int64
	// BucketFault, if set, is the error of every use of a bucket.
	BucketFault string
	// PublishFault, if set, is the error of every attempt to publish the endpoints.
	PublishFault string
	// StartTime is how long a restarted etcd is down.
	StartTime time.Duration

	// Preflight returns the result of a preflight of a configuration on a host. If Preflight is nil, every preflight passes.
	Preflight func(host string, config v1.MemberConfig) v1.CheckResult
	// Crashes reports whether etcd exits on a configuration that has passed its preflight. If Crashes is nil, etcd never exits.
	Crashes func(host string, config v1.MemberConfig) bool

	// resumed means that the model stands for a real cluster. See Resume.
	resumed     bool
	term        uint64
	compactions int64
	history     []oldValue
	lastID      int
	lastCluster int
	lastCA      int
	// saved holds the points that each snapshot, and each folder in a bucket, can restore.
	saved map[string][]Point
}

// Host is a host with its runner, its etcd and their faults.
type Host struct {
	cluster.Host
	// Actual is the real state of the host. While the runner is up, the runner copies it to Status.
	Actual v1.EtcdMemberStatus

	// Outside means that the plan does not select the host, although its etcd answers.
	Outside bool
	// Unreachable means that the controller cannot reach the host's etcd, although peers and runners can.
	Unreachable bool
	// MemberName is the name of the host's member, if that differs from the host's name.
	MemberName string
	// Hung means that etcd does not answer until it is restarted. Its connections to its peers stay open.
	Hung bool
	// Killed is like Hung, but the peers notice that etcd is down.
	Killed bool
	// Partitioned means that etcd is cut off from its peers. Set it with Partition.
	Partitioned bool
	// NodeLost means that the runner can neither stop nor read the member, whether or not its etcd runs.
	NodeLost bool
	// ReportsLost means that the runner's reports do not reach the EtcdMember.
	ReportsLost bool
	// Late means that the runner reads an instruction, but acts on it only once Late is false again.
	Late bool
	// Distrusted means that the TLS handshake with etcd fails.
	Distrusted bool
	// Rebootstrapped means that etcd has started on an empty directory, and is a cluster of one with the old IDs.
	Rebootstrapped bool
	// Grafted means that etcd follows the leader, but its member list lacks the second member.
	Grafted  bool
	Lagging  bool
	Diverged bool
	// HashFault, if set, is the error of every hash of the member's data.
	HashFault string
	// Unready keeps the member's pod out of the client Service.
	Unready bool
	// DiskFull makes every snapshot on the host fail, and its runner refuse to defragment.
	DiskFull bool
	// KeepsFreePages means that a defragmenting restart brings the member back with its file as it was.
	KeepsFreePages bool
	// SlowDisk keeps a scheduled snapshot and a compaction from ending.
	SlowDisk bool
	// ClockError is added to the time of each scheduled snapshot.
	ClockError time.Duration
	// Unevictable names the pods that a drain cannot evict from the node.
	Unevictable []string
	// APIServerBroken keeps the node's API server from becoming ready.
	APIServerBroken bool

	// Relayed means that the agent relays the API server to a recovered cluster, until the host has a voter again.
	Relayed bool
	// EarlierExits counts the exits from which etcd has recovered.
	EarlierExits int32
	// Revision is the key-value revision of the member's data.
	Revision int64
	// FreePages is the size of the free pages in the member's file.
	FreePages int64
	// Defragmentations counts the restarts that were to defragment the member.
	Defragmentations int

	// Trusts and APIServerTrusts are the IDs of the CAs that etcd and the API server have read at their starts.
	Trusts, APIServerTrusts []string

	// leftInFile is what ca.crt holds while the host has no member.
	leftInFile       string
	compacted        int64
	cached           cluster.Hash
	rollbackTo       *v1.MemberConfig
	rollbackAt       time.Time
	rollbackSequence int64
	upAt             time.Time
	// awaitsQuorum means that a restarted etcd does not answer clients until it has seen a quorum.
	awaitsQuorum bool
	knownMembers []v1.Peer
	knownLeader  string
	backlog      *v1.Instruction
	prepared     Point

	versionText string
	version     version.Version
}

// Empty returns a model with empty hosts, named m1 and up, and no cluster.
func Empty(hosts int) *Cluster {
	c := &Cluster{ID: "c1", Now: time.Date(2030, time.January, 1, 0, 0, 0, 0, time.UTC), DBSize: 1 << 20, Revision: firstRevision}
	c.Capabilities, c.CanJoin, c.WindowsOpen = cluster.ProcessCapabilities, true, true
	for range hosts {
		c.AddHost()
	}
	return c
}

// Healthy returns a Running cluster that the planner has adopted.
func Healthy(plan plan.Plan, hosts int) *Cluster {
	c := Running(plan, hosts)
	c.Run(plan, func(cluster.Decision) bool { return true })
	return c
}

// Running returns a cluster that matches the plan. Its members are on the first hosts, and the first member leads.
func Running(plan plan.Plan, hosts int) *Cluster {
	c := Empty(max(hosts, plan.Members))
	config := plan.Config(plan.Version)
	for _, host := range c.Hosts[:plan.Members] {
		c.StartMember(host, c.AddMember(host.PeerURL, false), &config)
	}
	c.ClusterVersion = minor(plan.Version)
	c.Settle()
	return c
}

// AddHost adds an empty host.
func (c *Cluster) AddHost() *Host {
	name := fmt.Sprintf("m%d", len(c.Hosts)+1)
	blank := v1.EtcdMemberStatus{State: v1.StateAbsent, Data: v1.DataNone}
	host := &Host{Actual: blank, Host: cluster.Host{
		Name: name, PeerURL: "https://" + name + ":2380", ClientURL: "https://" + name + ":2379", Reporting: true, Status: blank,
	}}
	c.Hosts = append(c.Hosts, host)
	return host
}

// PowerOff stops the host's etcd, runner and kubelet from answering.
func (h *Host) PowerOff() { h.Hung, h.Reporting, h.Node.Ready = true, false, false }

// Rebuild erases the host, including its runner's record of earlier instructions.
func (h *Host) Rebuild() {
	h.Actual = v1.EtcdMemberStatus{Data: v1.DataNone, Incarnation: h.Actual.Incarnation + "+", Address: h.Actual.Address, APIServer: h.Actual.APIServer, Certificates: h.Actual.Certificates}
	h.rollbackTo, h.backlog = nil, nil
}

// Recover ends every fault of the host, except for lost data and another cluster's data.
func (h *Host) Recover() {
	h.Reporting, h.Hung, h.Lagging, h.Diverged, h.Distrusted, h.DiskFull = true, false, false, false, false, false
	h.Actual.Error, h.Actual.CertificateNotAfter, h.APIServerBroken, h.Unevictable = "", nil, false, nil
	h.Node.Ready, h.Actual.Waiting, h.Unready = h.Actual.Address != "", "", false
	h.SlowDisk, h.KeepsFreePages, h.NodeLost = false, false, false
	h.Killed, h.Partitioned, h.Unreachable, h.ReportsLost, h.Late, h.HashFault = false, false, false, false, false, ""
}

// Apply carries out a decision from Decide.
func (c *Cluster) Apply(decision cluster.Decision) {
	c.Journal, c.HighestRevision = *decision.Journal.DeepCopy(), decision.HighestRevision
	c.Usage = c.UsageAfter(decision)
	for _, host := range c.Hosts {
		forgotten := slices.Contains(decision.Forget, host.Name)
		if spec, written := decision.Members[host.Name]; written || forgotten {
			host.Spec = spec
		}
		host.Outside = host.Outside || forgotten
	}
	if decision.Call != nil {
		_ = c.Call(*decision.Call) // the next observation tells
	}
	if decision.DesiredState != nil {
		c.ApplyDesiredState(*decision.DesiredState)
	}
	c.React()
}

// Run decides and applies until only time or a person could change anything, and returns the last decision. It
// calls each with every decision that it has applied, and stops early if each returns false.
func (c *Cluster) Run(plan plan.Plan, each func(cluster.Decision) bool) cluster.Decision {
	for {
		c.React()
		before := c.fingerprint()
		decision := c.Decide(plan)
		c.Apply(decision)
		if !each(decision) {
			return decision
		}
		if c.fingerprint() == before {
			if c.Settle(); c.fingerprint() == before {
				return decision
			}
		}
	}
}

// React lets the runners and the backup worker act and report, and the voters elect a leader.
func (c *Cluster) React() {
	c.followRotation()
	for _, host := range c.Hosts {
		c.runRunner(host)
	}
	c.elect()
	c.runWorker()
}

// MemberOn returns the member that etcd lists at the host's address, or nil.
func (c *Cluster) MemberOn(host *Host) *v1.Peer {
	if i := slices.IndexFunc(c.Members, func(p v1.Peer) bool { return p.PeerURL == host.PeerURL }); i >= 0 {
		return &c.Members[i]
	}
	return nil
}

func minor(v version.Version) version.Version { return version.Version{Major: v.Major, Minor: v.Minor} }
