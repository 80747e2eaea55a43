package metrics

import (
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/etcdplan/etcdplan/internal/cluster"
)

// AgentPort is the port on the node's address at which an agent serves its member's metrics.
const AgentPort = 9480

// AgentPortIn returns the port at which an agent with these arguments serves its member's metrics.
func AgentPortIn(args []string) string {
	port := strconv.Itoa(AgentPort)
	for _, arg := range args {
		if other, given := strings.CutPrefix(arg, "--metrics-port="); given {
			port = other
		}
	}
	return port
}

const (
	hasMemberMetric = "etcdplan_agent_has_member"
	upMetric        = "etcdplan_agent_member_up"
	healthyMetric   = "etcdplan_agent_member_healthy"
	alarmMetric     = "etcdplan_agent_member_alarm"
	cureMetric      = "etcdplan_agent_cure"

	// observationTTL is how long an observation is shown. If the agent hangs on a disk, it must not keep
	// reporting its member as healthy.
	observationTTL = 30 * time.Second
)

var (
	hasMember     = memberMetric(hasMemberMetric, "1 if the node has etcd's manifest or data, or an etcd that answers.")
	memberUp      = memberMetric(upMetric, "1 if the node's member answers.")
	memberHealthy = memberMetric(healthyMetric, "1 if the node's member completes a read that needs the quorum.")
	memberAlarm   = memberMetric(alarmMetric, "1 if the node's member knows of this alarm.", "alarm")
	memberSize    = memberMetric("etcdplan_agent_member_database_bytes", "The size of the member's database.")
	memberQuota   = memberMetric("etcdplan_agent_member_quota_bytes", "The quota in the member's manifest.")
	memberCure    = memberMetric(cureMetric, "1 while the node's agent is in charge of curing NOSPACE. The labels say how the cure stands.", "reason", "message")

	memberLogSyncs = memberMetric("etcdplan_agent_member_wal_fsync_duration_seconds", "The time that a sync of the member's log takes.")
	memberCommits  = memberMetric("etcdplan_agent_member_backend_commit_duration_seconds", "The time that a commit of the member's database takes.")
)

func memberMetric(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc(name, help, append([]string{"node"}, labels...), nil)
}

// Member is one observation of the node's own member. Anyone on the node's network can read all of it.
type Member struct {
	Exists, Up, Healthy bool
	Alarms              []string
	// DatabaseBytes is zero if the member gave no status, and then its alarms are unknown too.
	DatabaseBytes int64
	// QuotaBytes is zero if the node has no manifest.
	QuotaBytes int64
	// CureReason and CureMessage are empty unless the node's agent is in charge of curing NOSPACE.
	CureReason, CureMessage string
	// LogSyncs and Commits are empty if the member's own metrics could not be read.
	LogSyncs, Commits cluster.Histogram
}

// MemberCollector is the Prometheus collector of an agent's latest observation. It is safe for concurrent use.
type MemberCollector struct {
	node   string
	latest atomic.Pointer[memberObservation]
}

type memberObservation struct {
	Member
	at time.Time
}

// NewMemberCollector returns a collector that has no series until an observation is recorded.
func NewMemberCollector(node string) *MemberCollector { return &MemberCollector{node: node} }

// Record replaces the latest observation.
func (c *MemberCollector) Record(member Member) {
	c.latest.Store(&memberObservation{member, time.Now()})
}

// Describe is part of prometheus.Collector.
func (c *MemberCollector) Describe(descs chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{hasMember, memberUp, memberHealthy, memberAlarm, memberSize, memberQuota, memberCure, memberLogSyncs, memberCommits} {
		descs <- desc
	}
}

// Collect is part of prometheus.Collector.
func (c *MemberCollector) Collect(metrics chan<- prometheus.Metric) {
	observed := c.latest.Load()
	if observed == nil {
		return
	}
	member := observed.Member
	if time.Since(observed.at) > observationTTL {
		member = Member{Exists: member.Exists}
	}
	set := func(desc *prometheus.Desc, value float64, labels ...string) {
		// This fails only if the node's name is not UTF-8, which Kubernetes does not allow.
		if metric, err := prometheus.NewConstMetric(desc, prometheus.GaugeValue, value, append([]string{c.node}, labels...)...); err == nil {
			metrics <- metric
		}
	}
	if set(hasMember, oneIf(member.Exists)); !member.Exists {
		return
	}
	set(memberUp, oneIf(member.Up))
	set(memberHealthy, oneIf(member.Healthy))
	if member.QuotaBytes > 0 {
		set(memberQuota, float64(member.QuotaBytes))
	}
	if member.CureReason != "" {
		set(memberCure, 1, member.CureReason, member.CureMessage)
	}
	for desc, writes := range map[*prometheus.Desc]cluster.Histogram{memberLogSyncs: member.LogSyncs, memberCommits: member.Commits} {
		if metric, err := prometheus.NewConstHistogram(desc, writes.Count, writes.Sum, writes.Buckets, c.node); err == nil && writes.Buckets != nil {
			metrics <- metric
		}
	}
	if member.DatabaseBytes > 0 {
		set(memberSize, float64(member.DatabaseBytes))
		for _, kind := range []string{cluster.AlarmNoSpace, cluster.AlarmCorrupt} {
			set(memberAlarm, oneIf(slices.Contains(member.Alarms, kind)), kind)
		}
	}
}
