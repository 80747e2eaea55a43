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
	"github.com/etcdplan/etcdplan/test/figures"
)

// span is a part of a measurement.
type span struct {
	what string
	took time.Duration
	// restart marks the part that is one node's turn.
	restart bool
}

type measurement struct {
	traffic
	total time.Duration
	spans []span
}

// tool does a job on a cluster, and says how long that took.
type tool struct {
	name                string
	prepare             func(*cluster, endpoints)
	allMembers, upgrade func(*cluster) measurement
}

var tools = []tool{
	{
		name:    "kubeadm",
		prepare: func(*cluster, endpoints) {},
		allMembers: func(c *cluster) measurement {
			servers := map[string]any{"name": "etcd-servers", "value": strings.Join(etcdURLs(c.nodes), ",")}
			return c.measureKubeadm([]any{servers}, "apiServer.extraArgs", "--etcd-upgrade=false")
		},
		upgrade: func(c *cluster) measurement { return c.measureKubeadm(v37+"-0", "etcd.local.imageTag") },
	},
	{
		name: "etcdplan",
		prepare: func(c *cluster, mode endpoints) {
			if c.adopt(); mode == allMembers {
				c.edit(apiServerEndpoints(v1.EndpointsAllMembers))
				c.awaitReady()
			}
			c.awaitGuards(c.nodes...)
		},
		allMembers: func(c *cluster) measurement { return c.measurePlan(apiServerEndpoints(v1.EndpointsAllMembers)) },
		upgrade:    func(c *cluster) measurement { return c.measurePlan(toVersion(v37)) },
	},
}

// BenchmarkUpgrade takes fresh three-node clusters whose API servers list every member one
// minor up, with each tool in turn.
func BenchmarkUpgrade(b *testing.B) {
	var all results
	for range 3 {
		all = append(all, withEachTool(b, allMembers, upgrade)...)
	}
	all.print()

	var seconds, gaps figures.Pair
	for pair := range slices.Chunk(all, len(tools)) {
		if len(pair) == len(tools) && pair[0].tool != pair[1].tool {
			seconds.Add(pair[1].total.Seconds(), pair[0].total.Seconds())
			gaps.Add(slices.Max(pair[1].longestGaps).Seconds(), slices.Max(pair[0].longestGaps).Seconds())
		}
	}
	if len(seconds.Ours) > 0 {
		seconds.Hold(b, "upgrade, s", 0.8*seconds.Baseline.Median())
		gaps.Hold(b, "longest API gap, s", 0.5)
	}
}

// BenchmarkLoopback does the same once from kubeadm's default, and times the switch from that.
func BenchmarkLoopback(b *testing.B) {
	slices.Concat(withEachTool(b, loopback, upgrade), withEachTool(b, loopback, switchEndpoints)).print()
}

type job struct {
	name string
	do   func(tool, *cluster) measurement
}

var (
	upgrade = job{"upgrade", func(tool tool, c *cluster) measurement {
		defer c.expectAllOn(v37)
		return tool.upgrade(c)
	}}
	switchEndpoints = job{"switch", func(tool tool, c *cluster) measurement {
		defer c.expectAllEndpoints()
		return tool.allMembers(c)
	}}
)

func withEachTool(b *testing.B, mode endpoints, job job) (all results) {
	for _, tool := range tools {
		b.Run(job.name+"/"+tool.name, func(b *testing.B) {
			c := newCluster(b, 3, v36, mode)
			c.lab("etcd", v37)
			tool.prepare(c, mode)
			measured := job.do(tool, c)
			all = append(all, result{job.name, tool.name, measured})
			b.ReportMetric(0, "ns/op") // it would count the set-up
			b.ReportMetric(measured.total.Seconds(), "s")
		})
	}
	return all
}

// measureKubeadm ends when the last API server answers. Unlike a plan's Ready, that does not
// wait for etcd's cluster version.
func (c *cluster) measureKubeadm(value any, field string, options ...string) (m measurement) {
	finish, start := c.startTraffic(), time.Now()
	c.configureKubeadm(value, strings.Split(field, ".")...)
	for _, n := range c.nodes {
		began := time.Now()
		n.kubeadmUpgrade(options...)
		m.spans = append(m.spans, span{"kubeadm on " + n.name, time.Since(began), true})
	}
	m.total = time.Since(start)
	m.traffic = finish()
	return m
}

// measurePlan charges each step with the time until the next begins, so with that one's gates.
func (c *cluster) measurePlan(change change) (m measurement) {
	c.forgetEvents()
	finish, start := c.startTraffic(), time.Now()
	c.edit(change)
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
	job, tool string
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
	fmt.Fprintln(table, "\nJOB\tTOOL\tTOTAL (s)\tPER NODE (s)\tLONGEST API GAPS (s)\tMOST DOWN\tLEADER CHANGES\tWRITES\tLOST")
	for _, r := range all {
		var perNode []time.Duration
		for _, span := range r.spans {
			if span.restart {
				perNode = append(perNode, span.took)
			}
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\t%d\t%d\t%d\t%d\n", r.job, r.tool, seconds(r.total), seconds(perNode...),
			seconds(r.longestGaps...), r.mostDown, r.leaderChanges, r.writes.Acknowledged, r.writes.Lost)
	}
	_ = table.Flush()

	for _, r := range all {
		if r.tool == "etcdplan" {
			fmt.Printf("\nWhere etcdplan's seconds go (%s):\n", r.job)
			for _, span := range r.spans {
				fmt.Printf("%7s  %s\n", seconds(span.took), span.what)
			}
		}
	}
}
