//go:build e2e

package e2e

import (
	"context"
	"errors"
	"fmt"
	"math"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cli/rehearsal"
	"github.com/etcdplan/etcdplan/internal/etcd/etcdflags"
	"github.com/etcdplan/etcdplan/internal/kube"
	"github.com/etcdplan/etcdplan/test/figures"
	"github.com/etcdplan/etcdplan/test/fill"
	"github.com/etcdplan/etcdplan/test/must"
)

const smallQuota, doubledQuota = "33554432", "67108864"

func TestNoSpace(t *testing.T) {
	c := newCluster(t, 3, v36, loopback)
	// One API server compacts often, so that the test sees whether Kubernetes still compacts after the cure.
	last := c.nodes[2]
	const command, oftenCompacting = "- kube-apiserver\n", "    - --etcd-compaction-interval=30s\n"
	manifest := last.read(apiServerManifest)
	must.Check(t, mentions(manifest, command))
	last.write(apiServerManifest, strings.Replace(manifest, command, command+oftenCompacting, 1))
	c.adoptWith(flag(etcdflags.Quota, smallQuota))
	etcd := c.dialEtcd()

	c.scenario("HistoryIsCuredWithNoRestart", func(t *testing.T) {
		untouched := c.untouched(c.nodes)
		config := rest.CopyConfig(last.config)
		config.Timeout = 0
		watcher := must.Have(client.NewWithWatch(config, client.Options{Scheme: kube.Scheme()}))(t)
		watch := must.Have(watcher.Watch(t.Context(), &corev1.ConfigMapList{}, client.InNamespace("default"), client.MatchingFields{"metadata.name": "cured"}))(t)
		defer watch.Stop()

		fill.UntilNoSpace(t, etcd, "/overwritten/", fill.FewKeys)
		began := time.Now()
		c.awaitWrite(time.Minute, "cured")
		t.Logf("the API took a write %s after the alarm", time.Since(began).Round(100*time.Millisecond))
		cured := must.Have(etcd.Get(t.Context(), "any"))(t).Header.Revision
		select {
		case event := <-watch.ResultChan():
			expect(t, "the event of a watch from before the alarm", string(event.Type), "ADDED")
		case <-time.After(20 * time.Second):
			t.Error("a watch from before the alarm has missed the first write after it")
		}
		for _, n := range c.nodes {
			c.within(20*time.Second, func() error {
				fromCache := &client.GetOptions{Raw: &metav1.GetOptions{ResourceVersion: "0"}}
				return n.client.Get(t.Context(), client.ObjectKey{Namespace: "default", Name: "cured"}, &corev1.ConfigMap{}, fromCache)
			})
		}
		c.awaitWarning(v1.ReasonNoSpaceCured, "compacted to revision", "defragmented", "of its quota of 32 MiB")
		c.await(promptly, v1.ReasonReconciled)
		c.within(2*time.Minute, func() error {
			_, err := etcd.Get(t.Context(), "any", clientv3.WithRev(cured))
			return same("Kubernetes has compacted past the cure", errors.Is(err, rpctypes.ErrCompacted), true)
		})
		must.Check(t, untouched())
	})

	c.scenario("CurrentKeysNeedTheCommand", func(t *testing.T) {
		keys := c.fillWithCurrentKeys(etcd)
		c.awaitStatus(30*time.Second, "exit status 1", "etcd has raised NOSPACE")
		c.awaitStatus(time.Minute, "exit status 1", "DataTooLarge", "/filled/", "etcdplan quota 64MiB")
		expectText(t, c.run("bin/etcdplan", "usage"), "NOSPACE", "/filled/", "etcdplan quota 64MiB")
		expectText(t, c.nodes[0].logs()+c.nodes[1].logs()+last.logs(), "The largest prefixes are /filled/", "etcdplan quota 64MiB")
		if _, err := last.quota("16MiB"); err == nil || !strings.Contains(err.Error(), "never lowers") {
			t.Fatalf("lowering the quota: %v", err)
		}

		apiServers := c.sameContainers(c.nodes, apiServerPods)
		probing, stop := context.WithCancel(t.Context())
		gaps := make(chan time.Duration, len(c.nodes))
		for _, n := range c.nodes {
			go func() {
				longest, _ := probeAPIServer(probing, n)
				gaps <- longest
			}()
		}
		_, interrupted := last.try("", `"$1" quota 64MiB >/run/quota 2>&1 &
			while kill -0 $! && ! grep -q "is back" /run/quota; do sleep 0.2; done
			kill $! || true; wait $! || { cat /run/quota; exit 1; }`, etcdplanPath(t))
		expectText(t, fmt.Sprint(interrupted), "Restarting", "run the command again")
		output := must.Have(c.nodes[0].quota("64MiB"))(t)
		stop()
		t.Logf("%v\n%s", interrupted, output)
		for range c.nodes {
			if gap := <-gaps; gap > 10*time.Second {
				t.Errorf("an API server answered no read for %s", gap)
			} else {
				t.Logf("an API server's longest gap was %s", gap.Round(time.Millisecond))
			}
		}
		expectText(t, output, "quota-backend-bytes: "+doubledQuota)
		c.expectAllWith(etcdflags.Quota, doubledQuota)
		c.awaitWrite(30*time.Second, "raised")
		must.Check(t, apiServers())
		if count := must.Have(etcd.Get(t.Context(), "/filled/", clientv3.WithPrefix(), clientv3.WithCountOnly()))(t).Count; count < keys {
			t.Errorf("%d of %d keys are left", count, keys)
		}
	})

	c.scenario("ThePlanKeepsTheQuota", func(t *testing.T) {
		untouched := c.untouched(c.nodes)
		c.awaitQuotaWarning(true)
		c.within(promptly, func() error {
			return mentions(get(c, "kube-system", "kubeadm-config", &corev1.ConfigMap{}).Data["ClusterConfiguration"], doubledQuota)
		})
		c.edit(flag(etcdflags.Quota, doubledQuota))
		c.awaitQuotaWarning(false)
		for _, n := range c.nodes {
			c.within(promptly, func() error {
				return same("the raised quota of "+n.name, get(c, namespace, n.name, &v1.EtcdMember{}).Status.RaisedQuota, 0)
			})
		}
		must.Check(t, untouched())
	})
}

// TestNoSpaceOnOneNode has no second member, and after its reboot no agent but the standby.
func TestNoSpaceOnOneNode(t *testing.T) {
	c := newCluster(t, 1, v35, loopback)
	n := c.nodes[0]
	c.adopt()
	c.edit(flag(etcdflags.Quota, smallQuota), drain(v1.DrainNone))
	c.awaitReady()
	etcd := c.dialEtcd()

	c.scenario("HistoryIsCured", func(t *testing.T) {
		untouched := c.untouched(c.nodes)
		fill.UntilNoSpace(t, etcd, "/overwritten/", fill.FewKeys)
		c.awaitWrite(time.Minute, "cured")
		c.awaitWarning(v1.ReasonNoSpaceCured, "compacted to revision")
		must.Check(t, untouched())
	})

	c.scenario("TheQuotaIsRaisedAfterAReboot", func(t *testing.T) {
		c.fillWithCurrentKeys(etcd)
		c.awaitStatus(time.Minute, "exit status 1", "DataTooLarge", "etcdplan quota 64MiB")
		n.sh("sync")
		n.cutPower()
		n.boot()
		n.awaitQuorum()
		c.within(promptly, func() error {
			return same("the standby runs", len(n.containers("etcdplan-standby")) > 0, true)
		})
		t.Log(must.Have(n.quota("64MiB"))(t))
		c.expectAllWith(etcdflags.Quota, doubledQuota)
		c.awaitWrite(3*time.Minute, "raised")
		c.awaitQuotaWarning(true)
	})
}

// BenchmarkNoSpace times the way from NOSPACE to the next write through the API. The baseline is the manual cure, as a
// program that starts at the alarm and makes etcdctl's calls with no pause.
func BenchmarkNoSpace(b *testing.B) {
	const quota, currentKeys = 256 << 20, 64 << 20
	c := newCluster(b, 3, v36, loopback)
	c.adoptWith(flag(etcdflags.Quota, strconv.Itoa(quota)))
	etcd := c.dialEtcd()
	fill.Etcd(b, etcd, currentKeys, fill.ObjectSize)

	round := 0
	measure := func(policy v1.DefragmentationPolicy, cure func()) float64 {
		c.setPolicy(policy)
		fill.UntilNoSpace(b, etcd, "/overwritten/", fill.FewKeys)
		began := time.Now()
		cure()
		round++
		c.awaitWrite(2*time.Minute, fmt.Sprint("round-", round))
		return time.Since(began).Seconds()
	}
	var seconds figures.Pair
	var curedAt time.Time
	for range 3 {
		manual := measure(v1.DefragmentNever, func() { c.cureByHand(etcd) })
		// The agents would take an alarm within a minute of their last cure for one that keeps returning.
		time.Sleep(time.Until(curedAt.Add(time.Minute)))
		seconds.Add(measure(v1.DefragmentAutomatic, func() {}), manual)
		curedAt = time.Now()
	}
	seconds.Hold(b, "NOSPACE to a write, s", seconds.Baseline.Median()+15)
}

// setPolicy waits until every agent has stored the policy.
func (c *testCluster) setPolicy(policy v1.DefragmentationPolicy) {
	c.t.Helper()
	c.edit(func(s *spec) { s.Defragmentation.Policy = policy })
	c.awaitReady()
	for _, n := range c.nodes {
		c.within(promptly, func() error {
			return same("noCure on "+n.name, strings.Contains(n.read(stateDir+"/journal.json"), `"noCure": true`), policy == v1.DefragmentNever)
		})
	}
}

func (c *testCluster) cureByHand(etcd *clientv3.Client) {
	t, ctx := c.t, c.t.Context()
	revision := must.Have(etcd.Status(ctx, c.nodes[0].etcdURL))(t).Header.Revision
	must.Have(etcd.Compact(ctx, revision, clientv3.WithCompactPhysical()))(t)
	for _, n := range c.nodes {
		must.Have(etcd.Defragment(ctx, n.etcdURL))(t)
	}
	must.Have(etcd.AlarmDisarm(ctx, &clientv3.AlarmMember{}))(t)
}

func (c *testCluster) dialEtcd() *clientv3.Client {
	etcd := must.Have(rehearsal.Dial(c.etcdTLS(), etcdURLs(c.nodes)...))(c.t)
	c.t.Cleanup(func() { _ = etcd.Close() })
	return etcd
}

// fillWithCurrentKeys first removes all history and free pages, so that no cure can make room afterwards.
func (c *testCluster) fillWithCurrentKeys(etcd *clientv3.Client) (keys int64) {
	c.cureByHand(etcd)
	return fill.UntilNoSpace(c.t, etcd, "/filled/", math.MaxInt64)
}

// awaitWrite waits until an API server has stored a ConfigMap.
func (c *testCluster) awaitWrite(limit time.Duration, name string) {
	c.t.Helper()
	c.within(limit, func() error {
		return c.tryAPI(func(ctx context.Context, api client.Client) error {
			return client.IgnoreAlreadyExists(api.Create(ctx, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: name}}))
		})
	})
}

// awaitQuotaWarning waits until the plan is Ready, with or without the warning about a raised quota.
func (c *testCluster) awaitQuotaWarning(warns bool) {
	c.t.Helper()
	c.within(3*time.Minute, func() error {
		plan := c.plan()
		return errors.Join(reports(plan, v1.ReasonReconciled),
			same("the plan warns", strings.Contains(strings.Join(plan.Status.Warnings, " "), "`quota-backend-bytes: "+doubledQuota+"`"), warns))
	})
}

func etcdplanPath(t testing.TB) string { return must.Have(filepath.Abs(project + "/bin/etcdplan"))(t) }

// quota runs `etcdplan quota` on the node, and returns its progress and its result.
func (n *node) quota(size string) (string, error) {
	return n.try("", `timeout 240 "$1" quota "$2" 2>&1`, etcdplanPath(n.c.t), size)
}
