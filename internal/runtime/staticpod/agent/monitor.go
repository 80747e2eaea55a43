package agent

import (
	"context"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/etcd"
	"github.com/etcdplan/etcdplan/internal/etcd/datadir"
	"github.com/etcdplan/etcdplan/internal/etcd/etcdflags"
	"github.com/etcdplan/etcdplan/internal/metrics"
)

const (
	monitorInterval = 5 * time.Second
	healthTimeout   = 2 * time.Second
	// vitalsInterval is how often the monitor reads etcd's own metrics, which costs both more than a probe does.
	vitalsInterval = 15 * time.Second
)

// Monitor records the metrics of the node's member until ctx ends. It only reads, and shares nothing with Run,
// so it needs no API server and continues during a snapshot or a restore.
func Monitor(ctx context.Context, options Options, record func(metrics.Member)) {
	reader := newAgent(options, nil)
	reader.journal = &journal{}
	defer reader.close()
	plain := etcd.NewClient(nil)
	defer plain.Close()
	var latest diskReading
	wait.UntilWithContext(ctx, func(ctx context.Context) { record(latest.addTo(ctx, reader.measure(ctx, plain), reader, plain)) }, monitorInterval)
}

// diskReading is the latest reading of the member's disk latency. Its time is zero if that reading has failed.
type diskReading struct {
	cluster.Vitals
	at time.Time
}

// addTo adds the disk's latency to the metrics of a member that is up. It reads etcd's metrics again if they are due.
func (d *diskReading) addTo(ctx context.Context, member metrics.Member, a *agent, plain *etcd.Client) metrics.Member {
	if !member.Up {
		*d = diskReading{}
	} else if began := time.Now(); began.Sub(d.at) >= vitalsInterval {
		*d = diskReading{}
		if vitals := a.vitals(ctx, &observation{directory: a.readManifests()}, plain); vitals != nil && vitals.Error == "" {
			*d = diskReading{*vitals, began}
		}
	}
	member.LogSyncs, member.Commits = d.LogSyncs, d.Commits
	return member
}

// vitals reads the member's own metrics at its metrics listener, which kubeadm opens only on loopback, or else at its client
// URL. It returns nil if it can ask neither.
func (a *agent) vitals(ctx context.Context, observed *observation, plain *etcd.Client) (vitals *cluster.Vitals) {
	if observed.etcd != nil && observed.etcd.MetricsURL() != "" {
		vitals = new(plain.Vitals(ctx, observed.etcd.MetricsURL()))
	}
	if a.etcd != nil && (vitals == nil || vitals.Error != "") {
		vitals = new(a.etcd.Vitals(ctx, a.clientURL(observed)+"/metrics"))
	}
	return vitals
}

// measure collects the member's metrics. It ignores the host's faults, which the agent's tick reports.
func (a *agent) measure(ctx context.Context, plain *etcd.Client) metrics.Member {
	observed := &observation{directory: a.readManifests()}
	var answer *cluster.EndpointStatus
	if a.connect() == nil {
		answer = new(a.etcd.Probe(ctx, a.clientURL(observed)))
	}
	return a.healthOf(ctx, observed, answer, plain)
}

// healthOf describes the member from its answer to a probe. The answer is nil if the member could not be asked.
func (a *agent) healthOf(ctx context.Context, observed *observation, answer *cluster.EndpointStatus, plain *etcd.Client) metrics.Member {
	hasData, err := datadir.HasData(a.DataDir)
	member := metrics.Member{Exists: observed.etcd != nil || hasData || err != nil}
	if observed.etcd != nil {
		member.QuotaBytes = etcdflags.QuotaBytes(observed.etcd.Flags)
	}

	if answer != nil {
		member.Up, member.DatabaseBytes = answer.Error == "" || answer.Rejected(), answer.DBSize
		member.Healthy = answer.HasQuorum || (answer.Learner && answer.Leader != "" && answer.Leader != "0")
		member.Exists = member.Exists || member.Up
		for _, alarm := range answer.Alarms {
			member.Alarms = append(member.Alarms, alarm.Kind)
		}
		if slices.Contains(member.Alarms, cluster.AlarmNoSpace) {
			state := a.cureState()
			member.CureReason, member.CureMessage = state.Reason, state.Message
		}
	}
	// A member that rejects the agent's certificate may still be healthy, and the metrics listener asks for no
	// certificate.
	if !member.Healthy && observed.etcd != nil && observed.etcd.MetricsURL() != "" {
		ctx, cancel := context.WithTimeout(ctx, healthTimeout)
		defer cancel()
		member.Healthy = plain.ReadsThroughLeader(ctx, strings.TrimSuffix(observed.etcd.MetricsURL(), "/metrics"))
		member.Up = member.Up || member.Healthy
	}
	return member
}
