//go:build e2e

package e2e

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"path/filepath"
	"strconv"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	corev1 "k8s.io/api/core/v1"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/test/must"
)

func TestMonitoring(t *testing.T) {
	c := newCluster(t, 3, v36, loopback)
	// The first node is the control plane's endpoint, so it stays up, and runs no controller pod.
	first, second, third := c.nodes[0], c.nodes[1], c.nodes[2]
	const reserved = "example.com/reserved:NoSchedule"
	c.kubectl("", "taint", "nodes", first.name, second.name, reserved)
	c.adopt()

	c.scenario("ManagersPartOnceThereIsAnotherNode", func(*testing.T) {
		c.awaitControllersOn(third, third)
		c.kubectl("", "taint", "nodes", second.name, reserved+"-")
		c.awaitControllersOn(second, third)
		c.awaitStatus(promptly, "", "all healthy", "s old")
	})

	c.scenario("DiskLatencyShowsWithKubeadmsDefaults", func(*testing.T) {
		for _, n := range c.nodes {
			expectText(c.t, n.read("/etc/kubernetes/manifests/etcd.yaml"), "--listen-metrics-urls=http://127.0.0.1:2381\n")
			n.awaitMetric(`etcdplan_agent_member_wal_fsync_duration_seconds_bucket{node="%s",le="0.008"}`)
			n.awaitMetric(`etcdplan_agent_member_backend_commit_duration_seconds_count{node="%s"}`)
		}
	})

	c.scenario("AReportHasEveryPart", func(t *testing.T) {
		archive := filepath.Join(t.TempDir(), "report.tar.gz")
		c.run("bin/etcdplan", "report", "--file", archive)
		expectText(t, c.run("tar", "-tzf", archive), "/etcdjournals.yaml", "/static-pods.yaml", "/logs/kube-system/etcd-"+first.name+"/etcd.log",
			"/agent.log", "/manager.log", "/metrics/etcdplan-agent-", "/metrics/etcdplan-manager-")
		expectText(t, c.run("tar", "-xzOf", archive, "--wildcards", "*/report.yaml"), "missing: {}")
	})

	c.scenario("WhoeverMayReadAPlanSeesItsAge", func(*testing.T) {
		c.kubectl("", "create", "clusterrole", "plan-reader", "--verb=get,list", "--resource=etcdlifecycleplans")
		c.kubectl("", "create", "clusterrolebinding", "plan-reader", "--clusterrole=plan-reader", "--user=reader")
		c.within(promptly, func() error {
			output, err := execute("", "bin/etcdplan", "status", "--as=reader")
			return errors.Join(err, mentions(output, "all healthy", "s old", "Lag and database size are unknown"))
		})
	})

	c.scenario("ManagersLeaveADrainedNodeAndPartAgain", func(*testing.T) {
		c.kubectl("", "cordon", second.name)
		c.within(promptly, func() error {
			return same("the label that keeps the controller off the node", get(c, "", second.name, &corev1.Node{}).Labels["etcdplan.dev/shunned-by"], planName)
		})
		c.kubectl("", "drain", second.name, "--pod-selector=app.kubernetes.io/component=manager", "--timeout=60s")
		c.awaitControllersOn(third, third)
		c.kubectl("", "uncordon", second.name)
		c.awaitControllersOn(second, third)
	})

	c.scenario("NoSpaceIsSeenWithNoManager", func(*testing.T) {
		expectText(c.t, c.kubectl("", "-n", namespace, "get", "endpointslices", "-l", "kubernetes.io/service-name=etcdplan-agent", "-o", "yaml"),
			"port: 9480", "nodeName: "+first.name, "nodeName: "+second.name, "nodeName: "+third.name)
		// The agents would otherwise disarm the alarm before anything has seen it.
		c.edit(func(s *spec) { s.Defragmentation.Policy = v1.DefragmentNever })
		for _, n := range c.nodes {
			c.within(promptly, func() error { return mentions(n.read(stateDir+"/journal.json"), `"noCure": true`) })
		}
		c.awaitReady()
		first.setNoSpace(pb.AlarmRequest_ACTIVATE)
		c.awaitStatus(time.Minute, "exit status 1", "the report is stale", "etcd has raised NOSPACE")
		for _, n := range c.nodes {
			n.awaitMetric(`etcdplan_agent_member_alarm{alarm="NOSPACE",node="%s"} 1`)
		}
		expectText(c.t, c.run("bin/etcdplan", "usage"), "NOSPACE", "/registry/pods/", "of the quota of 2.0 GiB")
		command := must.Have(filepath.Abs(project + "/bin/etcdplan"))(c.t)
		expectText(c.t, first.sh(`"$1" usage --local`, command), "NOSPACE", "/registry/pods/")
		first.setNoSpace(pb.AlarmRequest_DEACTIVATE)
		c.awaitStatus(2*time.Minute, "", "all healthy")
	})

	c.scenario("TheLeadersDeadNodeIsSoonReported", func(*testing.T) {
		c.awaitControllersOn(second, third)
		c.node(c.activeController().Spec.NodeName).cutPower()
		c.awaitStatus(2*time.Minute, "", "2 of 3 voting members healthy")
	})

	c.scenario("TheAgentSeesADiskThatIsMountedLate", func(*testing.T) {
		n := c.running(first)[0]
		n.sh(`mount -t tmpfs late /var/lib/etcd; touch /var/lib/etcd/late`)
		c.within(promptly, func() error {
			_, err := n.try("", `test -e "/proc/$(pgrep -f '^/etcdplan-controller agent$')/root/var/lib/etcd/late"`)
			return err
		})
	})

	// This scenario comes last, because every scenario needs an API server to begin.
	c.scenario("LostQuorumIsSeenWithNoAPIServer", func(*testing.T) {
		c.running(first)[0].cutPower()
		first.awaitMetric(`etcdplan_agent_member_healthy{node="%s"} 0`)
		first.awaitMetric(`etcdplan_agent_member_up{node="%s"} 1`)
		c.awaitStatus(15*time.Second, "exit status 2", "lost its quorum")
		command := must.Have(filepath.Abs(project + "/bin/etcdplan"))(c.t)
		expectText(c.t, first.sh(`"$1" report --kubeconfig /etc/kubernetes/admin.conf --file - | tar -tz`, command),
			"/node/manifests/etcd.yaml", "/node/agent/journal.yaml", "/node/logs/kube-system_etcd-")
	})
}

func (c *testCluster) awaitControllersOn(nodes ...*node) {
	c.t.Helper()
	c.within(2*time.Minute, func() error {
		var on []string
		for _, pod := range c.pods("manager") {
			if pod.Status.Phase == corev1.PodRunning {
				on = append(on, pod.Spec.NodeName)
			}
		}
		return same("the controller pods' nodes", sorted(on), names(nodes))
	})
}

// awaitStatus waits until `etcdplan status` prints all the parts. If failure is not empty, the command must fail with
// that error.
func (c *testCluster) awaitStatus(limit time.Duration, failure string, parts ...string) {
	c.t.Helper()
	start := time.Now()
	c.within(limit, func() error {
		output, err := execute("", "bin/etcdplan", "status")
		if err != nil {
			output = err.Error()
		}
		if (err != nil) != (failure != "") || time.Since(start) > limit {
			return fmt.Errorf("after %s, etcdplan status says:\n%s", time.Since(start), output)
		}
		if err = mentions(output, append(parts, failure)...); err == nil {
			c.t.Logf("after %s:\n%s", time.Since(start).Round(time.Second), output)
		}
		return err
	})
}

// awaitMetric scrapes the node's agent from outside until it has the series. In the series, %s stands for the node's
// name.
func (n *node) awaitMetric(series string) {
	n.c.t.Helper()
	page := "http://" + must.Have(url.Parse(n.etcdURL))(n.c.t).Hostname() + ":9480/metrics"
	n.c.within(promptly, func() error {
		response, err := (&http.Client{Timeout: requestTimeout}).Get(page)
		if err != nil {
			return err
		}
		defer func() { _ = response.Body.Close() }()
		body, err := io.ReadAll(response.Body)
		if err != nil {
			return err
		}
		return mentions(string(body), fmt.Sprintf(series, n.name))
	})
}

func (n *node) setNoSpace(action pb.AlarmRequest_AlarmAction) {
	t := n.c.t
	t.Helper()
	member := must.Have(clientv3.New(clientv3.Config{Endpoints: []string{n.etcdURL}, TLS: n.c.etcdTLS(), Logger: zap.NewNop()}))(t)
	defer func() { _ = member.Close() }()
	ctx, cancel := context.WithTimeout(context.Background(), promptly)
	defer cancel()
	id := must.Have(strconv.ParseUint(n.awaitQuorum().MemberID, 16, 64))(t)
	must.Have(pb.NewMaintenanceClient(member.ActiveConnection()).Alarm(ctx, &pb.AlarmRequest{Action: action, MemberID: id, Alarm: pb.AlarmType_NOSPACE}))(t)
}
