package model

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/etcd/version"
	"github.com/etcdplan/etcdplan/internal/plan"
	"github.com/etcdplan/etcdplan/internal/runtime/runner"
)

// restoreBump is how far a recovery raises the revision, and an agent's step number.
const restoreBump = 1_000_000_000

// Point is a state of the data that a recovery can start from.
type Point struct {
	Revision int64
	// Time is zero for a member's log.
	Time    time.Time
	Version version.Version
}

// Recovery is one replacement of the cluster.
type Recovery struct {
	v1.RecoveryReport
	// Host has started the new cluster, from Point.
	Host  *Host
	Point Point
	// Task is nil if a person ran a command on the host.
	Task *v1.RecoveryTask
	// Members were the replaced cluster's members.
	Members []v1.Peer
}

// Replaces returns the ID of the cluster that the recovery has replaced.
func (r Recovery) Replaces() string { return r.Replaced[len(r.Replaced)-1] }

func (c *Cluster) now() Point { return Point{c.Revision, c.Now, c.ClusterVersion} }

// LogOf returns the point that the host's log reaches.
func (c *Cluster) LogOf(host *Host) Point {
	return Point{Revision: host.Revision, Version: version.Of(host.Actual.DataVersion)}
}

// save records that a snapshot, or a folder in a bucket, now holds the cluster's present data.
func (c *Cluster) save(location string) {
	if c.saved == nil {
		c.saved = map[string][]Point{}
	}
	if points := c.saved[location]; len(points) == 0 || points[len(points)-1].Revision != c.Revision {
		c.saved[location] = append(points, c.now())
	}
}

// pointIn returns the newest point of a location that is not after a time and a revision. Either may be zero.
func (c *Cluster) pointIn(location string, at time.Time, revision int64) (Point, error) {
	if c.resumed {
		// The real backups are unknown, and are assumed to have the point.
		return c.now(), nil
	}
	points := c.saved[location]
	if !slices.ContainsFunc(points, func(p Point) bool { return p.Revision >= revision }) {
		return Point{}, fmt.Errorf("%s does not reach that far", location)
	}
	for _, point := range slices.Backward(points) {
		if (at.IsZero() || !point.Time.After(at)) && (revision == 0 || point.Revision <= revision) {
			point.Revision = cmp.Or(revision, point.Revision)
			return point, nil
		}
	}
	return Point{}, fmt.Errorf("%s has no such point", location)
}

func (d driver) Prepare(_ context.Context, in *v1.Instruction) (err error) {
	c, host, task := d.cluster, d.host, in.Recovery
	point := c.LogOf(host)
	switch {
	case host.DiskFull:
		return errors.New("no space left on device")
	case host.SlowDisk || host.NodeLost:
		return runner.ErrPending
	case in.Bucket != nil:
		at, _ := time.Parse(time.RFC3339, in.Bucket.Time) // none is the zero time
		point, err = c.pointIn(in.Bucket.URL, at, in.Bucket.Revision)
	case task.From == v1.FromBackup && host.Actual.Data == v1.DataLost:
		return errors.New(task.Snapshot + " is gone")
	case task.From == v1.FromBackup:
		point, err = c.pointIn(task.Snapshot, time.Time{}, 0)
	}
	if err = cmp.Or(err, runner.CanRead(in.Config, point.Version.Series())); err != nil {
		return err
	}
	host.prepared = point
	host.Actual.Prepared = &v1.PreparedData{ID: task.ID, ClusterID: c.newClusterID(), Revision: point.Revision, Version: point.Version.Series()}
	if !point.Time.IsZero() {
		host.Actual.Prepared.Time = new(metav1.NewTime(point.Time))
	}
	return nil
}

func (c *Cluster) newClusterID() string {
	c.lastCluster++
	return fmt.Sprintf("c%d", c.lastCluster+1)
}

func (d driver) Recover(_ context.Context, in *v1.Instruction) error {
	c, host := d.cluster, d.host
	switch {
	case host.NodeLost:
		return runner.ErrPending
	case host.prepared.Version.Known() && version.Of(in.Config.Version).Minor > host.prepared.Version.Minor+1:
		return fmt.Errorf("etcd %s cannot read data at %s", in.Config.Version, host.prepared.Version.Series())
	}
	source := "a backup"
	if in.Recovery.From == v1.FromSurvivor {
		source = "the log of " + host.Name
	}
	c.replace(Recovery{
		Host: host, Point: host.prepared, Task: in.Recovery,
		RecoveryReport: v1.RecoveryReport{ClusterID: host.Actual.Prepared.ClusterID, Source: source, HighestRevision: in.Recovery.HighestRevision},
	}, in.Config)
	return nil
}

// RecoverByCommand does what `etcdplan recover` does on a node. The API's objects are left to the caller.
func (c *Cluster) RecoverByCommand(host *Host, point Point) {
	report := v1.RecoveryReport{ClusterID: c.newClusterID(), Source: "the log of " + host.Name, HighestRevision: host.Revision}
	c.replace(Recovery{Host: host, Point: point, RecoveryReport: report}, host.Actual.Config)
	c.renewAgent(host)
}

// renewAgent makes an agent reject every instruction that the restored API brings back.
func (c *Cluster) renewAgent(host *Host) {
	host.Actual.Sequence, host.Actual.Incarnation = c.Revision, host.Actual.Incarnation+"+"
	host.Actual.Outcome, host.Actual.Detail, host.backlog = "", "", nil
}

// replace starts a new cluster of one member. The other hosts keep their members, which now belong to another cluster.
func (c *Cluster) replace(recovery Recovery, config *v1.MemberConfig) {
	host := recovery.Host
	recovery.Epoch, recovery.At, recovery.Revision, recovery.Members = int64(len(c.Recoveries)+1), metav1.NewTime(c.Now), recovery.Point.Revision, c.Members
	for _, earlier := range c.Recoveries {
		recovery.Replaced = append(recovery.Replaced, earlier.Replaces())
	}
	recovery.Replaced = append(recovery.Replaced, c.ID)
	c.Recoveries = append(c.Recoveries, recovery)

	before, snapshots := host.Actual.Config, host.Actual.Snapshots
	c.setAside(host, true)
	c.ID, c.Members, c.Leader, c.Alarms, c.DowngradeTo = recovery.ClusterID, nil, "", nil, version.Version{}
	c.Revision, c.ClusterVersion = c.Revision+restoreBump, minor(version.Of(config.Version))
	// The new cluster is compacted.
	c.history = nil
	c.StartMember(host, c.AddMember(host.PeerURL, false), config)
	host.Actual.Recovered, host.Actual.Snapshots, host.Actual.DataVersion = &recovery.RecoveryReport, snapshots, recovery.Point.Version.Series()
	if c.HasAgents {
		host.Actual.BeforeRestore = before
		c.redirectAPIServer(host)
		for _, other := range c.Hosts {
			c.learnEpoch(other)
		}
	}
}

// setAside ends the host's member, and with it the faults of that member. keep means that only a person deletes its data.
func (c *Cluster) setAside(host *Host, keep bool) {
	was := host.Actual
	if keep && was.Data == v1.DataPresent {
		c.KeptMembers = append(c.KeptMembers, was.MemberID)
	}
	*host = Host{Host: host.Host, APIServerTrusts: host.APIServerTrusts, leftInFile: host.leftInFile, Actual: v1.EtcdMemberStatus{
		Data: v1.DataNone, Incarnation: was.Incarnation, Address: was.Address, APIServer: was.APIServer, Recovered: was.Recovered, Sequence: was.Sequence,
		Certificates: was.Certificates,
	}}
}

// learnEpoch lets a node's agent hear of the latest recovery from the other agents, and fence a member of a replaced cluster.
func (c *Cluster) learnEpoch(host *Host) {
	if len(c.Recoveries) == 0 || !c.HasAgents || !host.Reporting || host.Late || host.Partitioned || host.NodeLost {
		return
	}
	latest := c.Recoveries[len(c.Recoveries)-1].RecoveryReport
	if host.Actual.Recovered = &latest; slices.Contains(latest.Replaced, host.Actual.ClusterID) {
		c.setAside(host, true)
		c.redirectAPIServer(host)
	}
}

// redirectAPIServer leads a node's API server to the new cluster. If it lists only its own node, the agent relays it.
func (c *Cluster) redirectAPIServer(host *Host) {
	server := host.Actual.APIServer
	if server == nil {
		return
	}
	server.ReturnedAt = new(metav1.NewTime(c.Now))
	if host.Relayed = slices.Equal(server.Endpoints, []string{host.ClientURL}); !host.Relayed {
		server.Endpoints = []string{c.Recoveries[len(c.Recoveries)-1].Host.ClientURL}
	}
}

// obeyFence stops or starts the host's member as its EtcdMember says. A runner cannot stop a member on a node that it cannot reach.
func (c *Cluster) obeyFence(host *Host) {
	actual, fence := &host.Actual, host.Spec.Fence
	switch fenced := fence != nil && actual.Config != nil && fence.ClusterID == actual.ClusterID; {
	case !fenced && actual.Fenced:
		actual.Fenced, host.Hung, host.Killed = false, host.NodeLost, false
		host.upAt, host.awaitsQuorum = c.Now.Add(c.StartTime), true
		if host.prepared.Time.IsZero() {
			// The member is about to accept writes that the copy of its log lacks.
			actual.Prepared = nil
		}
	case fenced && !host.NodeLost && !host.Late:
		actual.Fenced = true
	}
	switch actual.Pod.Unreachable = host.NodeLost && actual.Config != nil; {
	case !actual.Fenced || !fence.ReadLog:
		actual.Log = nil
	case actual.Log != nil || host.NodeLost:
	case actual.Data != v1.DataPresent || host.Rebootstrapped:
		actual.Log = &v1.LogPosition{Error: "its data directory has no log"}
	default:
		actual.Log = &v1.LogPosition{Term: 1, Index: host.Revision, Revision: host.Revision}
	}
}

// HasReplacedMember reports whether the host has a member of a cluster that a recovery has replaced.
func (c *Cluster) HasReplacedMember(host *Host) bool {
	return len(c.Recoveries) > 0 && host.Actual.ClusterID != "" && host.Actual.ClusterID != c.ID
}

// ReplacedQuorum reports whether the running members of a replaced cluster are a quorum of that cluster.
func (c *Cluster) ReplacedQuorum(recovery Recovery) bool {
	running, voters := 0, 0
	for i := range recovery.Members {
		if member := &recovery.Members[i]; !member.Learner {
			voters++
			if host := c.HostOf(member); host != nil && host.Actual.MemberID == member.ID && c.alive(host) && !host.Partitioned && !host.Rebootstrapped {
				running++
			}
		}
	}
	return running > voters/2
}

// replacedStatus is the answer of a member of a replaced cluster.
func (c *Cluster) replacedStatus(host *Host) cluster.EndpointStatus {
	i := slices.IndexFunc(c.Recoveries, func(r Recovery) bool { return r.Replaces() == host.Actual.ClusterID })
	// A resumed model does not know the clusters that were replaced before it began.
	if i < 0 || !c.alive(host) {
		return cluster.EndpointStatus{Error: "does not answer"}
	}
	return cluster.EndpointStatus{
		ClusterID: host.Actual.ClusterID, MemberID: host.Actual.MemberID, Members: c.Recoveries[i].Members, HasQuorum: c.ReplacedQuorum(c.Recoveries[i]),
		Committed: raftIndex, Applied: raftIndex, Revision: host.Revision, Version: host.Version(), ClusterVersion: minor(host.Version()),
	}
}

// BackUp puts the cluster's present data where a plan keeps its backups: in its bucket, or else on the first member's disk.
func (c *Cluster) BackUp(p plan.Plan) {
	if p.Bucket != nil {
		c.save(plan.BackupLocation(p.Bucket.URL, c.Journal.Backup.ID))
		return
	}
	host, saved := c.HostOf(&c.Members[0]), c.snapshotAt("backup.db")
	c.save(saved.Location)
	host.Actual.Snapshots = append(slices.Clone(host.Actual.Snapshots), saved)
	c.React()
}
