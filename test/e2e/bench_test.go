//go:build e2e

package e2e

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"text/tabwriter"
	"time"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cli/rehearsal"
	"github.com/etcdplan/etcdplan/test/figures"
	"github.com/etcdplan/etcdplan/test/fill"
	"github.com/etcdplan/etcdplan/test/must"
)

// span is a part of a measurement.
type span struct {
	what string
	took time.Duration
	// restart is true if the span is the restart of one node's member.
	restart bool
}

type measurement struct {
	traffic
	total time.Duration
	spans []span
}

// tool is a way to upgrade a fresh cluster by one minor version.
type tool struct {
	name    string
	upgrade func(*testCluster) measurement
}

var (
	byKubeadm      = tool{"kubeadm", func(c *testCluster) measurement { return c.measureKubeadm(v37+"-0", "etcd.local.imageTag") }}
	byPlan         = planTool("etcdplan", 0)
	byPlanOverAGiB = planTool("etcdplan-1GiB", 1<<30)
	// withNoStartCheck shows how much of the API gap etcd itself causes: a starting member asks each peer to hash its
	// database.
	withNoStartCheck = planTool("etcdplan-1GiB-no-start-check", 1<<30, flag("feature-gates", "InitialCorruptCheck=false"))
)

func planTool(name string, size int64, changes ...change) tool {
	return tool{name, func(c *testCluster) measurement {
		etcd := must.Have(rehearsal.Dial(c.etcdTLS(), etcdURLs(c.nodes)...))(c.t)
		defer func() { _ = etcd.Close() }()
		fill.Etcd(c.t, etcd, size, fill.ObjectSize)
		c.adopt()
		c.awaitGuards(c.nodes...)
		return c.measurePlan(append(changes, toVersion(v37))...)
	}}
}

// BenchmarkUpgrade upgrades fresh three-node clusters with kubeadm's defaults by one minor version. It compares
// kubeadm, the plan that import prints, and the same plan with 1 GiB of data.
func BenchmarkUpgrade(b *testing.B) {
	// kubeadm is measured once, because its time consists of timeouts and hardly varies.
	all := withEach(b, byKubeadm)
	baseline := slices.Clone(all)
	var seconds, gaps, failures, largeGaps figures.Pair
	for range 3 {
		round := withEach(b, byPlan, byPlanOverAGiB)
		if all = append(all, round...); len(baseline) < 1 || len(round) < 2 {
			continue
		}
		kubeadm, plan, large := baseline[0], round[0], round[1]
		seconds.Add(plan.total.Seconds(), kubeadm.total.Seconds())
		gaps.Add(slices.Max(plan.longestGaps).Seconds(), slices.Max(kubeadm.longestGaps).Seconds())
		failures.Add(float64(len(plan.apiWrites.failures)), float64(len(kubeadm.apiWrites.failures)))
		largeGaps.Add(slices.Max(large.longestGaps).Seconds(), slices.Max(plan.longestGaps).Seconds())
	}
	all = append(all, withEach(b, withNoStartCheck)...)
	if all.print(); len(seconds.Ours) > 0 {
		seconds.Hold(b, "upgrade, s", 0.15*seconds.Baseline.Median())
		gaps.Hold(b, "longest API gap, s", 0.5)
		failures.Hold(b, "failed API writes", 0)
		largeGaps.Hold(b, "the gap over 1 GiB, s", largeGaps.Baseline.Median()+0.5)
	}
}

func withEach(b *testing.B, tools ...tool) (all results) {
	for _, tool := range tools {
		b.Run(tool.name, func(b *testing.B) {
			c := newCluster(b, 3, v36, loopback)
			c.lab("etcd", v37)
			measured := tool.upgrade(c)
			c.expectAllOn(v37)
			all = append(all, result{tool.name, measured})
			b.ReportMetric(0, "ns/op") // The time per operation would include the setup.
			b.ReportMetric(measured.total.Seconds(), "s")
		})
	}
	return all
}

// measureKubeadm times kubeadm's upgrade until the last API server answers. Unlike a plan's Ready condition, this does
// not wait for etcd's cluster version to rise.
func (c *testCluster) measureKubeadm(value any, field string) (m measurement) {
	finish, start := c.startTraffic(), time.Now()
	c.configureKubeadm(value, strings.Split(field, ".")...)
	for _, n := range c.nodes {
		began := time.Now()
		n.kubeadmUpgrade()
		m.spans = append(m.spans, span{"kubeadm on " + n.name, time.Since(began), true})
	}
	m.total = time.Since(start)
	m.traffic = finish()
	return m
}

// measurePlan times a change to the plan. A step's span lasts until the next step begins, so it includes the next
// step's gates.
func (c *testCluster) measurePlan(changes ...change) (m measurement) {
	c.forgetEvents()
	finish, start := c.startTraffic(), time.Now()
	c.edit(changes...)
	c.awaitReady()
	end := time.Now()
	m.total, m.traffic = end.Sub(start), finish()
	if m.mostDown > 1 {
		c.t.Errorf("%d API servers were down at once", m.mostDown)
	}

	current := span{what: "checks and gates before the first step"}
	for _, step := range c.steps() {
		current.took, start = timeOf(step).Sub(start), timeOf(step)
		m.spans = append(m.spans, current)
		current = span{what: step.Message, restart: strings.HasPrefix(step.Reason, string(v1.ActionRestart))}
	}
	current.what, current.took = current.what+", until Ready", end.Sub(start)
	m.spans = append(m.spans, current)
	return m
}

type result struct {
	tool string
	measurement
}

type results []result

func seconds(durations ...time.Duration) string {
	var words []string
	for _, duration := range durations {
		words = append(words, fmt.Sprintf("%.1f", duration.Seconds()))
	}
	return strings.Join(words, " ")
}

func (all results) print() {
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "\nTOOL\tTOTAL (s)\tPER NODE (s)\tLONGEST API GAPS (s)\tFAILED API WRITES\tLEADER CHANGES\tWRITES\tLOST")
	for _, r := range all {
		var perNode []time.Duration
		for _, span := range r.spans {
			if span.restart {
				perNode = append(perNode, span.took)
			}
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%d of %d\t%d\t%d\t%d\n", r.tool, seconds(r.total), seconds(perNode...),
			seconds(r.longestGaps...), len(r.apiWrites.failures), len(r.apiWrites.failures)+r.apiWrites.succeeded,
			r.leaderChanges, r.writes.Acknowledged, r.writes.Lost)
	}
	_ = table.Flush()

	for _, r := range all {
		if r.tool != byKubeadm.name {
			fmt.Printf("\nWhere the seconds go (%s):\n", r.tool)
			for _, span := range r.spans {
				fmt.Printf("%7s  %s\n", seconds(span.took), span.what)
			}
			for _, failure := range r.apiWrites.failures {
				fmt.Println(" failed ", failure)
			}
		}
	}
}
