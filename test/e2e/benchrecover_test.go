//go:build e2e

package e2e

import (
	"context"
	"fmt"
	"io"
	"path/filepath"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/etcdplan/etcdplan/internal/cli/rehearsal"
	"github.com/etcdplan/etcdplan/test/figures"
	"github.com/etcdplan/etcdplan/test/must"
)

// firstRelease is the commit of the release that had only `etcdplan restore`.
const firstRelease = "5361c35"

// comeback is how a cluster came back from the loss of two nodes.
type comeback struct {
	// read is the time from the first command to an API read, and whole the time to three voters and a Ready plan.
	read, whole time.Duration
	// longestGap and outages are those of the survivor's API server after that read.
	longestGap time.Duration
	outages    int
}

// BenchmarkRecover loses two of three nodes, brings the API back on the third, and then joins two new nodes. It
// compares `etcdplan recover` with the first release's command and procedure.
func BenchmarkRecover(b *testing.B) {
	var ours, baseline comeback
	b.Run("first-release", func(b *testing.B) {
		source := b.TempDir()
		must.Have(execute("", "sh", "-ec", `git archive "$1" | tar -x -C "$2"; go -C "$2" build ./cmd/etcdplan`, "sh", firstRelease, source))(b)
		baseline = measureComeback(b, func(survivor *node) {
			// This is `etcdctl snapshot save`, which needs no quorum.
			member := must.Have(rehearsal.Dial(survivor.c.etcdTLS(), survivor.etcdURL))(b)
			defer func() { _ = member.Close() }()
			stream := must.Have(member.SnapshotWithVersion(b.Context()))(b).Snapshot
			survivor.write(snapshotFile, string(must.Have(io.ReadAll(stream))(b)))
			survivor.sh(`"$1" restore "$2"`, filepath.Join(source, "etcdplan"), snapshotFile)
		}, func(c *testCluster, lost []*node) {
			for _, n := range lost {
				c.deleteNode(n)
				c.kubectl("", "-n", namespace, "delete", "etcdmember", n.name, "--ignore-not-found")
			}
			for _, n := range lost {
				c.eventually(func() error { return c.isGone("kube-system", etcdPods+n.name, &corev1.Pod{}) })
			}
		})
	})
	b.Run("recover", func(b *testing.B) {
		ours = measureComeback(b, func(survivor *node) {
			b.Log(must.Have(survivor.runRecover("--yes", "--stopped=n2,n3"))(b))
		}, func(*testCluster, []*node) {})
	})
	if ours.read == 0 || baseline.read == 0 {
		return
	}
	fmt.Printf("\nto three voters: %s s, against %s s; the longest API gap meanwhile: %s s, against %s s\n",
		seconds(ours.whole), seconds(baseline.whole), seconds(ours.longestGap), seconds(baseline.longestGap))
	var reads, outages figures.Pair
	reads.Add(ours.read.Seconds(), baseline.read.Seconds())
	outages.Add(float64(ours.outages), float64(baseline.outages))
	reads.Hold(b, "to an API read, s", baseline.read.Seconds())
	outages.Hold(b, "later outages", 0)
}

func measureComeback(b *testing.B, bringBack func(survivor *node), clearAway func(c *testCluster, lost []*node)) (measured comeback) {
	c := newCluster(b, 3, v36, loopback)
	c.adoptWith()
	c.awaitStandbys()
	survivor, lost := c.nodes[0], c.nodes[1:]
	old := c.loseAllBut(survivor, "mark")
	// A lost machine refuses no connection. Calls to it time out.
	for _, n := range lost {
		c.lab("unplug", n.name)
	}

	began := time.Now()
	bringBack(survivor)
	c.eventually(survivor.query)
	measured.read = time.Since(began)

	probing, stop := context.WithCancel(b.Context())
	defer stop()
	probed := make(chan []gap, 1)
	go func() {
		longest, outages := probeAPIServer(probing, survivor)
		measured.longestGap = longest
		probed <- outages
	}()
	clearAway(c, lost)
	c.expectRecovered(old, "mark", survivor, c.join("n4"), c.join("n5"))
	stop()
	measured.outages, measured.whole = len(<-probed), time.Since(began)
	b.ReportMetric(0, "ns/op") // The time per operation would include the setup.
	b.ReportMetric(measured.read.Seconds(), "s")
	return measured
}
