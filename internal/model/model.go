// Package model is an etcd cluster on paper: it yields the planner's input, and applies
// its decisions as etcd and the runners would. It is deterministic, and has its own clock.
//
// Everything happens at once, except a restart under StartTime, and what etcd does in the
// background, which waits for Settle.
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

const clusterID = "c1"

// Cluster is the whole state. Change its fields to set up a situation.
type Cluster struct {
	Now       time.Time
	Journal   v1.EtcdJournalSpec
	Hosts     []*Host
	Endpoints []string
	cluster.PlatformStatus
	// Arrangement is the latest that the planner asked for.
	DesiredState cluster.DesiredState
	// Highest is the manager's memory of the latest decision's.
	HighestRevision *v1.RevisionMark
	// Hashings are those that Decide has carried out.
	Hashings []cluster.Hashing
	// MinAvailable is the guards' budget, or 0.
	MinAvailable int

	Members        []v1.Peer
	Leader         string
	ClusterVersion version.Version
	DowngradeTo    version.Version
	Alarms         []cluster.Alarm
	DBSize         int64
	// Revision is the key-value revision of the members that serve.
	Revision int64
	// BucketFault fails every use of a bucket.
	BucketFault string
	// PublishFault, if set, is the error of every attempt to publish the endpoints.
	PublishFault string
	// StartTime is how long a restarted etcd is away.
	StartTime time.Duration

	// Check is the result of trying a configuration out on a host. Nil passes all.
	Check func(host string, config v1.MemberConfig) v1.CheckResult
	// Crashes says whether etcd exits on a configuration that passed its check. Nil means never.
	Crashes func(host string, config v1.MemberConfig) bool

	term        uint64
	compactions int64
	lastID      int
}

// Host is a host with its runner, and whatever ails its etcd.
type Host struct {
	cluster.Host
	// Truth is what is on the host. Status follows it while the runner is up.
	Truth v1.EtcdMemberStatus

	// Outside keeps it from being a host of the plan, though its etcd answers.
	Outside bool
	// Unreachable hides its etcd from the controller alone.
	Unreachable bool
	// MemberName is what its etcd is called, if not after the host.
	MemberName string
	// Hung keeps its etcd from answering until it is restarted.
	Hung bool
	// Killed is as Hung, but its peers notice.
	Killed bool
	// Partitioned is set by Partition.
	Partitioned bool
	// Unheard keeps its runner's reports from arriving.
	Unheard bool
	// Late has its runner read an instruction, and act on that one only once this is unset.
	Late bool
	// Distrusted fails the TLS handshake with its etcd.
	Distrusted bool
	// Refounded makes its etcd a lone cluster with the same IDs.
	Refounded bool
	// Grafted makes its etcd follow the leader, with a member list that lacks the second member.
	Grafted  bool
	Lagging  bool
	Diverged bool
	// HashFault fails every hash of its data.
	HashFault string
	// Unready keeps its pod out of the client Service.
	Unready bool
	// DiskFull fails its snapshots.
	DiskFull bool
	// Unevictable are the pods that a drain leaves on it.
	Unevictable []string
	// APIServerBroken keeps its API server from getting ready.
	APIServerBroken bool

	// EarlierExits counts exits from which its etcd has come back.
	EarlierExits int32
	// Revision is the key-value revision of its data.
	Revision int64

	cached     cluster.Hash
	fallback   *v1.MemberConfig
	fallbackAt time.Time
	fallbackOf int64
	upAt       time.Time
	// awaitsQuorum keeps a restarted etcd's client port silent.
	awaitsQuorum bool
	knownMembers []v1.Peer
	knownLeader  string
	backlog      *v1.Instruction

	versionText string
	version     version.Version
}

// Empty is a number of hosts, m1 and up, with no cluster.
func Empty(hosts int) *Cluster {
	c := &Cluster{Now: time.Date(2030, time.January, 1, 0, 0, 0, 0, time.UTC), DBSize: 1 << 20, Revision: firstRevision}
	c.Capabilities, c.CanJoin, c.WindowsOpen = cluster.ProcessCapabilities, true, true
	for range hosts {
		c.AddHost()
	}
	return c
}

// Healthy is a Running cluster that the planner has adopted.
func Healthy(plan plan.Plan, hosts int) *Cluster {
	c := Running(plan, hosts)
	c.Run(plan, func(cluster.Decision) bool { return true })
	return c
}

// Running is a cluster that meets the plan, on its first hosts, led by the first.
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

// AddHost adds a blank host.
func (c *Cluster) AddHost() *Host {
	name := fmt.Sprintf("m%d", len(c.Hosts)+1)
	blank := v1.EtcdMemberStatus{State: v1.StateAbsent, Data: v1.DataNone}
	host := &Host{Truth: blank, Host: cluster.Host{
		Name: name, PeerURL: "https://" + name + ":2380", ClientURL: "https://" + name + ":2379", Reporting: true, Status: blank,
	}}
	c.Hosts = append(c.Hosts, host)
	return host
}

// PowerOff silences the host's etcd, its runner and its kubelet.
func (h *Host) PowerOff() { h.Hung, h.Reporting, h.Node.Ready = true, false, false }

// Rebuild empties the host, and its runner's memory too.
func (h *Host) Rebuild() {
	h.Truth = v1.EtcdMemberStatus{Data: v1.DataNone, Incarnation: h.Truth.Incarnation + "+", Address: h.Truth.Address, APIServer: h.Truth.APIServer}
	h.fallback, h.backlog = nil, nil
}

// Recover ends whatever ails the host, but for lost or foreign data.
func (h *Host) Recover() {
	h.Reporting, h.Hung, h.Lagging, h.Diverged, h.Distrusted, h.DiskFull = true, false, false, false, false, false
	h.Truth.Error, h.Truth.CertificateNotAfter, h.APIServerBroken, h.Unevictable = "", nil, false, nil
	h.Node.Ready, h.Truth.Waiting, h.Unready = h.Truth.Address != "", "", false
	h.Killed, h.Partitioned, h.Unreachable, h.Unheard, h.Late, h.HashFault = false, false, false, false, false, ""
}

// Apply carries a decision out.
func (c *Cluster) Apply(decision cluster.Decision) {
	c.Journal, c.HighestRevision = *decision.Journal.DeepCopy(), decision.HighestRevision
	for _, host := range c.Hosts {
		host.Spec = decision.Members[host.Name]
		host.Outside = host.Outside || slices.Contains(decision.Forget, host.Name)
	}
	if decision.Call != nil {
		_ = c.Call(*decision.Call) // the next observation tells
	}
	if decision.DesiredState != nil {
		c.Arrange(*decision.DesiredState)
	}
	c.React()
}

// Run decides and applies until only time or a person could change anything, or until
// each, which sees every decision once it is applied, returns false. It returns the last.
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

// React lets the runners act and report, and the voters elect a leader.
func (c *Cluster) React() {
	for _, host := range c.Hosts {
		c.runRunner(host)
	}
	c.elect()
}

// MemberOn is the member that etcd lists at the host's address, or nil.
func (c *Cluster) MemberOn(host *Host) *v1.Peer {
	if i := slices.IndexFunc(c.Members, func(p v1.Peer) bool { return p.PeerURL == host.PeerURL }); i >= 0 {
		return &c.Members[i]
	}
	return nil
}

func minor(v version.Version) version.Version { return version.Version{Major: v.Major, Minor: v.Minor} }
