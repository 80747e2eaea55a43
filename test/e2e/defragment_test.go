//go:build e2e

package e2e

import (
	"errors"
	goflag "flag"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cli/rehearsal"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/test/figures"
	"github.com/etcdplan/etcdplan/test/fill"
	"github.com/etcdplan/etcdplan/test/must"
	"github.com/etcdplan/etcdplan/test/requests"
)

// fragmentedSize is enough for a planned defragmentation.
const fragmentedSize = 120 << 20

var defragmentMiB = goflag.Int64("defragment-mib", 1024, "the size of each member's file in BenchmarkDefragment, at least 110")

func defragmentation(policy v1.DefragmentationPolicy) change {
	return func(s *spec) { s.Defragmentation.Policy = policy }
}

func (c *testCluster) fragment(size int64) {
	c.t.Helper()
	etcd := must.Have(rehearsal.Dial(c.etcdTLS(), etcdURLs(c.nodes)...))(c.t)
	defer func() { _ = etcd.Close() }()
	fill.HalfFree(c.t, etcd, size)
}

func hasShrunk(name string, status cluster.EndpointStatus, size int64) error {
	if !status.HasQuorum || status.DBSize > size*7/10 {
		return fmt.Errorf("%s has a file of %d MiB, and a quorum: %t", name, status.DBSize>>20, status.HasQuorum)
	}
	return nil
}

func (c *testCluster) awaitShrunk(size int64) {
	c.t.Helper()
	for _, n := range c.nodes {
		c.eventually(func() error {
			for _, event := range c.events() {
				if event.Reason == v1.ReasonNotDefragmented {
					c.t.Fatal(event.Message)
				}
			}
			return hasShrunk(n.name, n.probe(), size)
		})
	}
}

// awaitNoStep waits until the controller is at rest. A plan may be Ready during a defragmentation.
func (c *testCluster) awaitNoStep() {
	c.t.Helper()
	c.within(promptly, func() error {
		return same("a step is in progress", get(c, c.key.Namespace, c.key.Name, &v1.EtcdJournal{}).Spec.Step != nil, false)
	})
	c.awaitReady()
}

func TestDefragmentation(t *testing.T) {
	c := newCluster(t, 3, v36, loopback)
	// The leader keeps so few entries that it sends its own file to a member that was stopped, as in a busy cluster.
	c.adoptWith(defragmentation(v1.DefragmentNever), flag("snapshot-catchup-entries", "100"))

	c.scenario("NoClientNotices", func(t *testing.T) {
		c.fragment(fragmentedSize)
		sameAPIServers, sameManifests := c.sameContainers(c.nodes, apiServerPods), c.sameFile(c.nodes, etcdManifest)
		finish, finishRequests := c.startTraffic(), requests.Start(c.dialEtcd(), writeInterval)
		defer finishRequests()
		c.edit(defragmentation(v1.DefragmentAutomatic))
		c.awaitShrunk(fragmentedSize)
		c.awaitNoStep()
		direct, seen := finishRequests(), finish()
		t.Logf("%+v; directly: %s", seen, direct)
		var logs string
		for _, agent := range c.pods("agent") {
			logs += c.kubectl("", "-n", namespace, "logs", agent.Name)
		}
		for line := range strings.Lines(logs) {
			if strings.Contains(line, "defragment") || strings.Contains(line, "etcd's port") {
				t.Log(line)
			}
		}
		expectText(t, logs, "defragmented the member", "etcd defragments it behind the relay")
		expect(t, "elections", len(direct.Elections), 1)
		expect(t, "failed API writes", direct.OutsideElections(seen.apiWrites.failures), nil)
		expect(t, "failed writes to etcd", direct.OutsideElections(direct.Failures), nil)
		expect(t, "API servers down", seen.mostDown, 0)
		must.Check(t, errors.Join(sameAPIServers(), sameManifests()))
		c.expectStepsBut("Defragment Defragment Defragment", v1.ActionMoveLeader)
		for _, n := range c.nodes {
			status := get(c, namespace, n.name, &v1.EtcdMember{}).Status
			expect(t, "the exits and the detail on "+n.name, fmt.Sprint(status.Exits, status.Detail), "0")
		}
		c.awaitNothingRelayed()
	})

	c.scenario("ANodeRebootsWithItsManifestOut", func(t *testing.T) {
		c.edit(defragmentation(v1.DefragmentNever))
		c.awaitReady()
		c.fragment(fragmentedSize)
		// The first node is the control plane's endpoint, and as the leader it comes last.
		c.nodes[0].makeLeader()
		rebooted, sameManifests := c.nodes[1], c.sameFile(c.nodes, etcdManifest)
		c.kubectl("", "-n", namespace, "annotate", "--overwrite", "etcdlifecycleplan", planName, "reconcile.fluxcd.io/requestedAt=again")
		c.edit(defragmentation(v1.DefragmentAutomatic))
		rebooted.sh(`timeout 90 sh -c 'while [ -e "$0" ]; do sleep 0.1; done' "$1"`, etcdManifest)
		rebooted.cutPower()
		c.edit(defragmentation(v1.DefragmentNever))
		rebooted.boot()
		rebooted.awaitQuorum()
		c.awaitNoStep()
		must.Check(t, sameManifests())
		expect(t, "the databases", strings.Fields(rebooted.sh(`cd /var/lib/etcd/member/snap; ls db*`)), []string{"db"})
	})
}

func TestPodsDefragment(t *testing.T) {
	c := newPodCluster(t)
	c.createNamespace(t, "defragment")
	c.apply(inPods(toVersion(v36), defragmentation(v1.DefragmentNever)))
	c.awaitReady()
	c.forgetEvents()
	etcd := c.etcdClient()
	fill.HalfFree(t, etcd, fragmentedSize)

	finish, finishRequests := c.startWriting(), requests.Start(etcd, writeInterval)
	defer finishRequests()
	c.edit(defragmentation(v1.DefragmentAutomatic))

	// The controller stops while the first member is hidden, so that the test can look at that member.
	var hidden corev1.Service
	c.within(promptly, func() error {
		for _, service := range list(c, &corev1.ServiceList{}).Items {
			if hidden = service; service.Namespace == c.key.Namespace && len(service.Spec.Ports) > 2 {
				return nil
			}
		}
		return errors.New("no member is hidden")
	})
	restore := c.stopController()
	c.within(promptly, func() error { return same("the hidden member serves", c.probePods()[hidden.Name].HasQuorum, true) })
	expect(t, "the hidden pod's label", c.memberPods()[hidden.Name].Labels["etcdplan.dev/serving"], "")
	connects := func(port string) error {
		_, err := c.nodes[0].try("", `timeout 2 bash -c 'exec 3<>"/dev/tcp/$0/$1"' "$1" "$2"`, hidden.Spec.ClusterIP, port)
		return err
	}
	c.within(promptly, func() error { return connects("2378") })
	expectText(t, fmt.Sprint(connects("2379")), "refused")
	restore()

	c.within(4*time.Minute, func() error {
		statuses := c.probePods()
		err := same("the pods", len(statuses), 3)
		for name, status := range statuses {
			err = errors.Join(err, hasShrunk(name, status, fragmentedSize))
		}
		return err
	})
	c.awaitNoStep()
	seen := finishRequests()
	t.Log(seen)
	expect(t, "elections", len(seen.Elections), 1)
	expect(t, "failed requests", seen.OutsideElections(seen.Failures), nil)
	finish()
	c.awaitPods(3, v36)
	c.expectStepsBut("Defragment Defragment Defragment", v1.ActionMoveLeader)
	for name := range c.memberPods() {
		expect(t, "the ports of "+name, len(get(c, c.key.Namespace, name, &corev1.Service{}).Spec.Ports), 2)
		expect(t, "the detail of "+name, get(c, c.key.Namespace, name, &v1.EtcdMember{}).Status.Detail, "")
	}
}

// BenchmarkDefragment defragments a control plane whose members' files are half free. The baseline makes the calls of
// `etcdctl defrag --cluster`, on the same cluster.
func BenchmarkDefragment(b *testing.B) {
	c, size := newCluster(b, 3, v36, loopback), *defragmentMiB<<20
	c.adoptWith(defragmentation(v1.DefragmentNever), flag("quota-backend-bytes", fmt.Sprint(8<<30)))
	etcd := c.dialEtcd()

	measure := func(name string, defragment func()) (seen requests.Result, api traffic) {
		c.fragment(size)
		c.nodes[0].sh("sync")
		finish, finishRequests, began := c.startTraffic(), requests.Start(etcd, writeInterval), time.Now()
		defragment()
		c.awaitShrunk(size)
		c.awaitNoStep()
		took, seen, api := time.Since(began), finishRequests(), finish()
		fmt.Printf("  %s: %.0f s; %s; API gaps of %s s; failed API writes: %q\n", name, took.Seconds(), seen, seconds(api.longestGaps...), api.apiWrites.failures)
		return seen, api
	}
	baseline, baselineAPI := measure("etcdctl", func() {
		for _, url := range etcdURLs(c.nodes) {
			must.Have(etcd.Defragment(b.Context(), url))(b)
		}
	})
	sameAPIServers := c.sameContainers(c.nodes, apiServerPods)
	ours, oursAPI := measure("etcdplan", func() { c.edit(defragmentation(v1.DefragmentAutomatic)) })
	must.Check(b, sameAPIServers())

	var slowest, gaps, failed figures.Pair
	slowest.Add(ours.Slowest.Seconds(), baseline.Slowest.Seconds())
	gaps.Add(slices.Max(oursAPI.longestGaps).Seconds(), slices.Max(baselineAPI.longestGaps).Seconds())
	failed.Add(float64(len(ours.Failures)+len(oursAPI.apiWrites.failures)), float64(len(baseline.Failures)+len(baselineAPI.apiWrites.failures)))
	slowest.Hold(b, "slowest request, s", 0.2*slowest.Baseline.Median())
	// The API servers are asked only once in each probeInterval, so no gap is shorter than that.
	gaps.Hold(b, "longest API gap, s", 0.2*gaps.Baseline.Median()+probeInterval.Seconds())
	failed.Hold(b, "failed requests", 0)
}
