package agent

import (
	"context"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/etcdplan/etcdplan/internal/etcd"
	"github.com/etcdplan/etcdplan/internal/etcd/datadir"
	"github.com/etcdplan/etcdplan/internal/etcd/etcdflags"
	"github.com/etcdplan/etcdplan/internal/metrics"
)

const (
	monitorInterval = 5 * time.Second
	healthTimeout   = 2 * time.Second
)

// Monitor looks at the node's member until ctx ends. It only reads, and shares nothing with
// Run, so it needs no API server and goes on through a snapshot or a restore.
func Monitor(ctx context.Context, options Options, record func(metrics.Member)) {
	reader := newAgent(options, nil)
	reader.journal = &journal{}
	defer reader.close()
	plain := etcd.NewClient(nil)
	defer plain.Close()
	wait.UntilWithContext(ctx, func(ctx context.Context) { record(reader.measure(ctx, plain)) }, monitorInterval)
}

// measure leaves the host's faults to the agent's own look, which reports them.
func (a *agent) measure(ctx context.Context, plain *etcd.Client) metrics.Member {
	seen := &view{directory: a.readManifests()}
	hasData, err := datadir.HasData(a.DataDir)
	member := metrics.Member{Exists: seen.etcd != nil || hasData || err != nil}
	if seen.etcd != nil {
		member.QuotaBytes = etcdflags.QuotaBytes(seen.etcd.Flags)
	}

	if a.connect() == nil {
		answer := a.etcd.Ask(ctx, a.clientURL(seen))
		member.Up, member.DatabaseBytes = answer.Error == "" || answer.Rejected(), answer.DBSize
		member.Healthy = answer.HasQuorum || answer.Learner && answer.Leader != "" && answer.Leader != "0"
		member.Exists = member.Exists || member.Up
		for _, alarm := range answer.Alarms {
			member.Alarms = append(member.Alarms, alarm.Kind)
		}
	}
	// A member that refuses the agent may still be well, and this listener asks for no certificate.
	if !member.Healthy && seen.etcd != nil && seen.etcd.MetricsURL() != "" {
		ctx, cancel := context.WithTimeout(ctx, healthTimeout)
		defer cancel()
		member.Healthy = plain.ReadsThroughLeader(ctx, strings.TrimSuffix(seen.etcd.MetricsURL(), "/metrics"))
		member.Up = member.Up || member.Healthy
	}
	return member
}
