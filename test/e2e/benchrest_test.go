//go:build e2e

package e2e

import (
	"fmt"
	"regexp"
	"strconv"
	"testing"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/test/figures"
	"github.com/etcdplan/etcdplan/test/must"
)

// writesInPods matches the API server's write counters for every kind that the controller manages for plans in pods.
var writesInPods = regexp.MustCompile(`(?m)^apiserver_request_total\{.*resource="(etcd\w+|events|secrets|configmaps|services|pods|` +
	`persistentvolumeclaims|statefulsets|jobs|poddisruptionbudgets)".*verb="(POST|PUT|PATCH|APPLY|DELETE)".*$`)

// BenchmarkManagerAtRest measures the installed controller with 5 one-member plans, and with 50. The plans share a
// namespace, which costs the most.
func BenchmarkManagerAtRest(b *testing.B) {
	c := newPodCluster(b)
	c.createNamespace(b, "rest")
	var cpu, memory figures.Pair
	cpu.Baseline, memory.Baseline = c.restWith(0, 5)
	cpu.Ours, memory.Ours = c.restWith(5, 50)
	cpu.Hold(b, "CPU, millicores", 10*cpu.Baseline.Median())
	memory.Hold(b, "resident memory, MiB", min(10*memory.Baseline.Median(), 150))
}

// restWith adds plans up to the given number, and measures the idle controller. It measures whole minutes, because the
// runner observes each member once a minute.
func (c *testCluster) restWith(already, plans int) (millicores, mebibytes figures.Runs) {
	for i := already; i < plans; i++ {
		c.key.Name = fmt.Sprint("store", i)
		c.apply(inPods(oneMember))
	}
	c.eventually(func() error {
		for _, plan := range list(c, &v1.EtcdLifecyclePlanList{}, client.InNamespace(c.key.Namespace)).Items {
			if err := reports(&plan, v1.ReasonReconciled); err != nil {
				return err
			}
		}
		return nil
	})
	writes := func() []string { return writesInPods.FindAllString(c.kubectl("", "get", "--raw", "/metrics"), -1) }
	// The controller's cleanup and the kubelets' reports may come after the Ready condition.
	var before []string
	c.eventually(func() error {
		earlier := writes()
		time.Sleep(3 * aWhile)
		before = writes()
		return same("writes", before, earlier)
	})

	page := fmt.Sprintf("/api/v1/namespaces/%s/pods/%s:8080/proxy/metrics", namespace, c.activeController().Name)
	reading := func(name string) float64 {
		line := regexp.MustCompile(`(?m)^` + name + ` (\S+)$`).FindStringSubmatch(c.kubectl("", "get", "--raw", page))
		if line == nil {
			c.t.Fatalf("the controller has no metric %s", name)
		}
		return must.Have(strconv.ParseFloat(line[1], 64))(c.t)
	}
	for range 3 {
		used, started := reading("process_cpu_seconds_total"), time.Now()
		time.Sleep(time.Minute)
		millicores = append(millicores, 1000*(reading("process_cpu_seconds_total")-used)/time.Since(started).Seconds())
		mebibytes = append(mebibytes, reading("process_resident_memory_bytes")/(1<<20))
	}
	expect(c.t, "writes were counted", len(before) > 0, true)
	expect(c.t, "writes at rest", writes(), before)
	return millicores, mebibytes
}
