package integration

import (
	"context"
	"crypto/tls"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/etcd"
	"github.com/etcdplan/etcdplan/internal/usage"
	"github.com/etcdplan/etcdplan/test/must"
)

// counting counts the controller's polls, and its readings of the database.
type counting struct {
	etcd.Cluster
	polls, readings *atomic.Int64
}

func (c counting) Observe(ctx context.Context, clientURLs []string) map[string]cluster.EndpointStatus {
	c.polls.Add(1)
	return c.Cluster.Observe(ctx, clientURLs)
}

func (c counting) Usage(ctx context.Context, request etcd.UsageRequest) (usage.Report, error) {
	c.readings.Add(1)
	return c.Cluster.Usage(ctx, request)
}

func TestQuotaWarningNamesTheLargestPrefixesOnce(t *testing.T) {
	const quota = 16 << 20
	var polls, readings atomic.Int64
	e := newEnv(t)
	e.replaceController(func(config *tls.Config) etcd.Cluster { return counting{etcd.Connect(config), &polls, &readings} })
	// The writes may leave enough free pages for a defragmentation to end the warning.
	c := e.running(planned(3, v35, flag("quota-backend-bytes", quota), neverDefragment))
	client, value, written := c.client("main-1"), strings.Repeat("x", 64<<10), 0
	put := func(prefix string) {
		written++
		must.Have(client.Put(c.deadline(), fmt.Sprint(prefix, "private-", written), value))(t)
	}
	expect(t, "readings of a database that has room", readings.Load(), 0)

	c.eventually("80% of the quota", func() bool {
		put("/registry/events/team/")
		return c.probe("main-1").DBSize > quota*81/100
	})
	warnings := c.await("the prefixes", func(plan *v1.EtcdLifecyclePlan) bool {
		return len(plan.Status.Warnings) == 1 && strings.Contains(plan.Status.Warnings[0], "prefixes")
	}).Status.Warnings
	t.Log(warnings[0])
	expectText(t, warnings[0], "80% of its quota of 16 MiB", "the largest prefixes were /registry/events/ (", "etcdplan usage")
	expect(t, "the warning names a key", strings.Contains(warnings[0], "private"), false)

	for range 8 {
		put("/later/")
	}
	before := polls.Load()
	c.eventually("more polls", func() bool { return polls.Load() > before+3 })
	expect(t, "the warning after more writes", c.get().Status.Warnings, warnings)
	expect(t, "readings", readings.Load(), 1)
}
