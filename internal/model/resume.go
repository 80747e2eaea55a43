package model

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/etcd/etcdflags"
	"github.com/etcdplan/etcdplan/internal/etcd/version"
	"github.com/etcdplan/etcdplan/internal/plan"
)

// firstNewID keeps the IDs that a resumed model gives out apart from those of the cluster that it stands for.
const firstNewID = 1_000_000

// Resume returns a model of an observed cluster, on which the decision about that observation has been carried out.
// Running the model changes neither the observation nor the decision.
//
// A member that is down stays down until Heal. Apart from that, the model expects the best: every window is open,
// every image can be pulled, and the database is small. The only alarm that it keeps is one that the plan's quota ends.
func Resume(p plan.Plan, observed cluster.Observation, decision cluster.Decision, now time.Time) *Cluster {
	c := Empty(0)
	c.resumed, c.lastID, c.Now, c.DBSize = true, firstNewID, now, 0
	c.Journal, c.Endpoints, c.PlatformStatus = decision.Journal, observed.Endpoints, observed.PlatformStatus
	c.WindowsOpen, c.Degraded, c.MachineError = true, nil, ""

	for _, host := range observed.Hosts {
		c.resumeHost(host)
	}
	if c.SchedulesMembers {
		c.addPods(p)
	}
	c.Machines = slices.DeleteFunc(slices.Clone(observed.Machines), func(m cluster.Machine) bool { return c.Host(m.Host) == nil })
	c.resumeEtcd(observed.Statuses, decision)
	for i := range c.Members {
		c.resumeMember(&c.Members[i], observed.Statuses)
	}
	c.resumeNoSpace(observed.Statuses, etcdflags.QuotaBytes(p.Config(p.Version).Flags))
	for _, host := range c.Hosts {
		host.Revision = c.Revision
		host.Relayed = host.APIServerUp() && !c.Voting(host)
		host.recognise(p.Config(p.Version))
	}

	decision.Measure, decision.Usage = "", nil
	c.Apply(decision)
	c.Journal.Cure = nil
	return c
}

// Heal ends the faults of every host that is still there, as if a person had fixed them long ago.
func (c *Cluster) Heal() {
	for _, host := range c.Hosts {
		if !host.Removed() {
			host.Recover()
		}
	}
	for i := range c.Journal.Members {
		c.Journal.Members[i].Lapse, c.Journal.Members[i].UnhealthySince = nil, nil
	}
	c.Crashes, c.Journal.Setback = nil, nil
	c.React()
}

func (c *Cluster) resumeHost(observed cluster.Host) *Host {
	host := &Host{Host: observed, Actual: *observed.Status.DeepCopy(), EarlierExits: observed.Status.Exits}
	// A host that has never had a member may have no address yet.
	host.PeerURL = cmp.Or(host.PeerURL, "https://"+host.Name+":2380")
	host.ClientURL = cmp.Or(host.ClientURL, "https://"+host.Name+":2379")

	actual := &host.Actual
	actual.Data, actual.Joining, actual.NoStandby, actual.DataRevision = cmp.Or(actual.Data, v1.DataNone), false, nil, 0
	if actual.Config != nil && actual.Data == v1.DataNone {
		// The member is starting for the first time.
		actual.Data = v1.DataPresent
	}
	if actual.Manifest != nil {
		actual.Manifest.Changing = false
	}
	if actual.Certificates != nil {
		actual.Certificates.Waiting = ""
	}
	if actual.APIServer != nil {
		host.leftInFile = actual.APIServer.TrustedCAs
	}
	c.Hosts = append(c.Hosts, host)
	return host
}

// addPods adds the places that the pod runtime would add one by one, with the names that they would get.
func (c *Cluster) addPods(p plan.Plan) {
	last := 0
	for _, host := range c.Hosts {
		number, _ := strconv.Atoi(strings.TrimPrefix(host.Name, p.Name+"-")) // another name counts as 0
		last = max(last, number)
	}
	for i := range p.Members {
		c.resumeHost(cluster.Host{Name: fmt.Sprintf("%s-%d", p.Name, last+1+i), Reporting: true})
	}
}

// resumeEtcd sets what the members have in common. The member list comes from the journal. If the journal has no
// cluster yet, it comes from a quorum, or else from the hosts.
func (c *Cluster) resumeEtcd(statuses map[string]cluster.EndpointStatus, decision cluster.Decision) {
	id := c.Journal.ClusterID
	for _, known := range c.Journal.Members {
		c.Members = append(c.Members, known.Peer)
	}
	for _, clientURL := range slices.Sorted(maps.Keys(statuses)) {
		status := statuses[clientURL]
		if id == "" && status.HasQuorum {
			id, c.Members = status.ClusterID, slices.Clone(status.Members)
		}
		if status.Error == "" && status.ClusterID == id {
			c.Revision, c.DowngradeTo = max(c.Revision, status.Revision), cmp.Or(c.DowngradeTo, status.DowngradeTo)
			c.ClusterVersion = cmp.Or(c.ClusterVersion, status.ClusterVersion)
		}
	}
	if len(c.Members) == 0 {
		for _, host := range c.Hosts {
			if actual := &host.Actual; actual.MemberID != "" && actual.ClusterID == cmp.Or(id, actual.ClusterID) {
				id, c.Members = actual.ClusterID, append(c.Members, v1.Peer{ID: actual.MemberID, PeerURL: host.PeerURL})
			}
		}
	}

	c.ID = cmp.Or(id, c.ID)
	if highest := decision.HighestRevision; highest != nil {
		c.Revision = max(c.Revision, highest.Revision)
	}
	for _, member := range decision.Status.Members {
		if member.Leader {
			c.Leader = member.ID
		}
	}
}

// resumeNoSpace keeps the NOSPACE alarms and the database's size, if the database fits into the planned quota.
func (c *Cluster) resumeNoSpace(statuses map[string]cluster.EndpointStatus, quota int64) {
	var alarms []cluster.Alarm
	var size int64
	for _, clientURL := range slices.Sorted(maps.Keys(statuses)) {
		if status := statuses[clientURL]; status.HasQuorum && status.ClusterID == c.ID {
			alarms, size = status.Alarms, max(size, status.DBSize)
		}
	}
	alarms = slices.DeleteFunc(slices.Clone(alarms), func(a cluster.Alarm) bool { return a.Kind != cluster.AlarmNoSpace })
	if len(alarms) > 0 && size < quota {
		c.Alarms, c.DBSize = alarms, size
	}
}

// resumeMember gives a listed member its host, and its fault if it has one.
func (c *Cluster) resumeMember(member *v1.Peer, statuses map[string]cluster.EndpointStatus) {
	host := c.firstHost(func(h *Host) bool { return slices.Contains(member.PeerURLs(), h.PeerURL) })
	if host == nil {
		host = c.resumeHost(cluster.Host{Name: cmp.Or(member.Name, member.ID), PeerURL: member.PeerURL, ClientURL: member.ClientURL})
		host.Outside = true
	}
	member.PeerURL, host.MemberName = host.PeerURL, member.Name
	status, actual := statuses[host.ClientURL], &host.Actual
	answers := status.Error == "" && status.MemberID == member.ID && status.ClusterID == c.ID
	if answers && (actual.MemberID == "" || actual.Config == nil) {
		// No runner reports the member, so only its version is known.
		actual.ClusterID, actual.MemberID, actual.Data = c.ID, member.ID, v1.DataPresent
		actual.Config = cmp.Or(actual.Config, new(plan.NewConfig(status.Version.String(), "", nil)))
	}
	if divergence := c.Journal.Divergence; divergence != nil {
		host.Diverged = slices.Contains(divergence.Suspects, member.ID)
	}

	switch {
	case answers || actual.Config == nil || c.isMeantToBeDown(member, host):
	case actual.CrashLooping:
		others, failing := c.Crashes, actual.Config.Revision
		c.Crashes = func(name string, config v1.MemberConfig) bool {
			return (name == host.Name && config.Revision == failing) || (others != nil && others(name, config))
		}
	default:
		host.Hung, host.Killed = true, actual.State == v1.StateStopped
	}
}

// isMeantToBeDown reports whether a member that does not answer is only stopped or starting.
func (c *Cluster) isMeantToBeDown(member *v1.Peer, host *Host) bool {
	claim := c.Journal.Step
	if claim != nil && (claim.MemberID == member.ID || claim.Host == host.Name) {
		return claim.Action != v1.ActionRemoveMember && claim.Action != v1.ActionRecover
	}
	startsAll := claim != nil && claim.Action == v1.ActionRestart && claim.Host == ""
	return startsAll || member.Learner || c.Journal.Stopped || host.Actual.Restarting
}

// recognise does what an agent does when it is asked to try out a configuration that its manifest meets already. The
// member then has that configuration, with no restart.
func (h *Host) recognise(config v1.MemberConfig) {
	manifest, own := h.Actual.Manifest, h.Actual.Config
	tried := slices.ContainsFunc(h.Actual.Checks, func(check v1.CheckResult) bool { return check.Revision == config.Revision })
	if manifest == nil || own == nil || own.Legacy || own.TrustedCAs != "" || tried || h.HasPendingInstruction() || version.Of(own.Version) != version.Of(config.Version) {
		return
	}
	sameImage := config.Image == own.Image || (config.Image != "" && strings.HasPrefix(manifest.Image, config.Image))
	if sameImage && etcdflags.Includes(manifest.Flags, config.Flags) && etcdflags.Includes(config.Flags, own.Flags) {
		h.Actual.Config = &config
	}
}
