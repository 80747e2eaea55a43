package metrics

import (
	"slices"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/etcdplan/etcdplan/internal/cluster"
)

// AgentPort is where an agent serves its MemberBoard, on the node's address.
const AgentPort = 9480

const (
	hasMemberMetric = "etcdplan_agent_has_member"
	upMetric        = "etcdplan_agent_member_up"
	healthyMetric   = "etcdplan_agent_member_healthy"
	alarmMetric     = "etcdplan_agent_member_alarm"

	// lookCounts is how long a look is shown. An agent that hangs on a disk must not go on calling its member healthy.
	lookCounts = 30 * time.Second
)

var (
	hasMember   = memberGauge(hasMemberMetric, "1 if the node has etcd's manifest or data, or an etcd that answers.")
	memberUp    = memberGauge(upMetric, "1 if the node's member answers.")
	memberWell  = memberGauge(healthyMetric, "1 if the node's member reads with a quorum behind it.")
	memberAlarm = memberGauge(alarmMetric, "1 if the node's member knows of this alarm.", "alarm")
	memberSize  = memberGauge("etcdplan_agent_member_database_bytes", "The size of the member's database.")
	memberQuota = memberGauge("etcdplan_agent_member_quota_bytes", "The quota in the member's manifest.")
)

func memberGauge(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc(name, help, append([]string{"node"}, labels...), nil)
}

// Member is one look at a node's own member. Anyone on the node's network may read all of it.
type Member struct {
	Exists, Up, Healthy bool
	Alarms              []string
	// DatabaseBytes is zero if the member gave no status, and then its alarms are unknown too.
	DatabaseBytes int64
	// QuotaBytes is zero with no manifest.
	QuotaBytes int64
}

// MemberBoard is a Prometheus collector of the latest look. It is safe for concurrent use.
type MemberBoard struct {
	node   string
	latest atomic.Pointer[memberLook]
}

type memberLook struct {
	Member
	at time.Time
}

// NewMemberBoard has no series until a look is recorded.
func NewMemberBoard(node string) *MemberBoard { return &MemberBoard{node: node} }

// Record replaces the last look.
func (b *MemberBoard) Record(member Member) { b.latest.Store(&memberLook{member, time.Now()}) }

// Describe is part of prometheus.Collector.
func (b *MemberBoard) Describe(descs chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{hasMember, memberUp, memberWell, memberAlarm, memberSize, memberQuota} {
		descs <- desc
	}
}

// Collect is part of prometheus.Collector.
func (b *MemberBoard) Collect(metrics chan<- prometheus.Metric) {
	look := b.latest.Load()
	if look == nil {
		return
	}
	member := look.Member
	if time.Since(look.at) > lookCounts {
		member = Member{Exists: member.Exists}
	}
	set := func(desc *prometheus.Desc, value float64, labels ...string) {
		// Only a node's name that is not UTF-8 fails, and Kubernetes has no such node.
		if metric, err := prometheus.NewConstMetric(desc, prometheus.GaugeValue, value, append([]string{b.node}, labels...)...); err == nil {
			metrics <- metric
		}
	}
	if set(hasMember, oneIf(member.Exists)); !member.Exists {
		return
	}
	set(memberUp, oneIf(member.Up))
	set(memberWell, oneIf(member.Healthy))
	if member.QuotaBytes > 0 {
		set(memberQuota, float64(member.QuotaBytes))
	}
	if member.DatabaseBytes > 0 {
		set(memberSize, float64(member.DatabaseBytes))
		for _, kind := range []string{cluster.AlarmNoSpace, cluster.AlarmCorrupt} {
			set(memberAlarm, oneIf(slices.Contains(member.Alarms, kind)), kind)
		}
	}
}
