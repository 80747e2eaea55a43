//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/client-go/discovery"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/test/must"
)

// TestAdoptAndUpgrade follows a user from a default kubeadm cluster to the uninstall.
func TestAdoptAndUpgrade(t *testing.T) {
	c := newCluster(t, 3, v36, loopback)
	c.lab("etcd", v37)
	c.unpinEtcd()
	second, newest := c.joiners()
	secondUntouched, apiServers := c.untouched([]*node{second}), c.sameContainers(c.nodes, apiServerPods)
	c.install()
	imported := c.importPlan()
	expectText(t, imported, "restarts etcd once on "+c.nodes[0].name+" "+newest.name+",")
	c.kubectl(imported, "apply", "-f", "-")
	c.awaitReady()
	c.expectSteps("Adopt Restart Restart")

	c.scenario("AdoptionRestartsOnlyTheFirstAndTheNewestMember", func(t *testing.T) {
		c.expectAllWith("initial-cluster-state", "existing")
		c.awaitGuards(c.nodes...)
		c.throughout(aWhile, func() error { return errors.Join(secondUntouched(), apiServers()) })
		expectText(t, c.kubeadmConfig().Data[clusterConfiguration], "imageTag: "+v36, "initial-cluster-state")
		expectText(t, c.importPlan(), "restarts nothing")
		plan := c.plan()
		expect(t, "endpoints policy", plan.Spec.StaticPods.APIServerEndpoints, v1.EndpointsUnmanaged)
		expect(t, "cluster ID", plan.Status.ClusterID, c.nodes[0].awaitQuorum().ClusterID)
		expect(t, "import recommends AllMembers", strings.Contains(c.importPlan(), string(v1.EndpointsAllMembers)), false)
		published := get(c, namespace, planName+"-endpoints", &corev1.ConfigMap{}).Data["endpoints"]
		expect(t, "published endpoints", sorted(strings.Split(published, ",")), sorted(etcdURLs(c.nodes)))
	})

	c.scenario("StatusHasTheManagersReadings", func(t *testing.T) {
		status := c.run("bin/etcdplan", "status")
		expect(t, "members with a lag and a size in\n"+status, len(regexp.MustCompile(` \d+ +[\d.]+ [KM]iB +healthy`).FindAllString(status, -1)), 3)
	})

	c.scenario("AnEtcdThatKubeadmCannotStartIsRefused", func(t *testing.T) {
		noStep, actual := c.noNewStep(), strings.TrimSpace(c.nodes[0].sh(`kubeadm version -o short`))
		c.configureKubeadm("v1.33.4", "kubernetesVersion")
		c.edit(toVersion(v37), toImage("e2e.invalid/missing:{version}"))
		c.await(waitTimeout, v1.ReasonUnsupportedVersion, "kubeadm 1.33 cannot start etcd 3.7")
		c.edit(toVersion(v36), toImage(""))
		c.configureKubeadm(actual, "kubernetesVersion")
		c.awaitReady()
		must.Check(t, noStep())
	})

	c.scenario("MissingImageStopsNothing", func(*testing.T) {
		untouched, noStep := c.untouched(c.nodes), c.noNewStep()
		before := c.edit(toVersion(v37), toImage("e2e.invalid/missing:{version}"))
		c.awaitWaiting(v1.ReasonImageUnavailable, "e2e.invalid/missing:"+v37)
		c.throughout(aWhile, noStep)
		c.edit(revertTo(before))
		c.awaitReady()
		must.Check(c.t, untouched())
	})

	c.scenario("UpgradeKeepsEveryAPIServerUp", func(t *testing.T) {
		// The member on the active controller's node restarts last, and must first hand over etcd's leadership.
		leader := c.node(c.activeController().Spec.NodeName)
		leader.makeLeader()
		ids, kept := c.nodes[0].memberIDs(), c.sameContainers(c.nodes, apiServerPods, controllerPods, agentPods)
		finish := c.startTraffic()
		c.edit(toVersion(v37))
		plan := c.awaitReady()
		observed := finish()
		t.Logf("%+v", observed)

		c.expectAllOn(v37)
		expect(t, "API servers down", observed.mostDown, 0)
		expect(t, "leader changes", observed.leaderChanges, 1)
		// etcd drops proposals at the moment that leadership moves, and each API server has one write in progress.
		expect(t, "API writes failed beyond that", len(observed.apiWrites.failures) > len(c.nodes), false)
		expect(t, "API writes succeeded", observed.apiWrites.succeeded > 0, true)
		c.awaitNothingRelayed()
		expect(t, "kubeadm-config lists endpoints", strings.Contains(c.kubeadmConfig().Data[clusterConfiguration], "etcd-servers"), false)
		expect(t, "member IDs", c.nodes[0].memberIDs(), ids)
		expectText(t, c.kubeadmConfig().Data[clusterConfiguration], "imageTag: "+v37)
		host, snapshot, _ := strings.Cut(plan.Status.Snapshot, ":")
		expectText(t, snapshot, stateDir+"/snapshots/")
		c.node(host).sh(`test -s "$1"`, snapshot)
		for _, n := range c.nodes {
			n.sh(`grep -rqF "$1" "$2"`, "etcd:"+v36, stateDir+"/backups")
			// A write that was dropped as leadership moved can stay open on the former leader, and the agent resets no open call.
			if n != leader || observed.writes.Failed+len(observed.apiWrites.failures) == 0 {
				n.sh(`grep -rqF "moved the watches off" /var/log/pods/etcdplan-system_etcdplan-agent-*`)
			}
		}
		c.expectSteps("Snapshot Restart Restart MoveLeader Restart")
		must.Check(t, kept())
	})

	c.scenario("ANewControllerRestartsNoEtcd", func(t *testing.T) {
		untouched, noStep := c.untouched(c.nodes), c.noNewStep()
		c.installRelease("install.yaml")
		c.awaitRelease("manager", "agent")
		c.awaitGuards(c.nodes...)
		for _, guard := range c.guards() {
			expectText(t, guard.Spec.Containers[0].Image, nextRelease)
		}
		// Each new agent replaces its standby, and reports when that runs.
		for _, n := range c.nodes {
			c.eventually(func() error {
				standby := &corev1.Pod{}
				if err := c.tryGet(namespace, "etcdplan-standby-"+n.name, standby); err != nil {
					return err
				}
				return errors.Join(mentions(standby.Spec.Containers[0].Image, nextRelease), same("the standby", standby.Status.Phase, corev1.PodRunning),
					same("the agent's report", get(c, namespace, n.name, &v1.EtcdMember{}).Status.NoStandby, nil))
			})
		}
		must.Check(t, errors.Join(noStep(), untouched()))
	})

	c.scenario("NothingIsWrittenAtRest", func(*testing.T) {
		c.awaitOnlyKubeadmManifests()
		// The controller's cleanup may come after the Ready condition.
		var before map[string]string
		c.within(promptly, func() error {
			earlier := c.writeMarks()
			time.Sleep(aWhile)
			before = c.writeMarks()
			return same("writes", before, earlier)
		})
		c.throughout(30*time.Second, func() error { return same("writes", c.writeMarks(), before) })
	})

	c.scenario("UninstallLeavesPlainKubeadm", func(t *testing.T) {
		untouched := c.untouched(c.nodes)
		c.release()
		c.awaitGuards()
		c.kubectl("", "delete", "-k", "config/default")
		c.awaitManifests()
		for _, n := range c.nodes {
			c.within(promptly, func() error { return same("etcdplan's containers", n.containers("etcdplan-"), nil) })
		}
		must.Check(t, untouched())

		c.nodes[1].kubeadmUpgrade()
		c.expectAllOn(v37)
		c.expectAllWith("initial-cluster-state", "existing")
	})
}

// TestAllMembers covers API servers that must keep working without their own member.
func TestAllMembers(t *testing.T) {
	c := newCluster(t, 3, v36, loopback)
	c.unpinEtcd()
	c.adopt()

	c.scenario("OneAPIServerRestartsAtATime", func(t *testing.T) {
		kept := c.sameContainers(c.nodes, etcdPods, controllerPods, agentPods)
		finish := c.startTraffic()
		c.edit(apiServerEndpoints(v1.EndpointsAllMembers))
		c.awaitReady()
		observed := finish()
		expect(t, "most API servers down at once", observed.mostDown, 1)
		// The test and the agent see an API server come back at slightly different times.
		expect(t, "a load balancer had its time", observed.shortestInterval > 55*time.Second, true)
		c.expectAllEndpoints()
		expectText(t, c.kubeadmConfig().Data[clusterConfiguration], "etcd-servers")
		c.expectSteps("RestartAPIServer RestartAPIServer RestartAPIServer")
		must.Check(t, kept())
	})

	c.scenario("KubeadmUpgradeKeepsTheEndpoints", func(*testing.T) {
		c.nodes[1].kubeadmUpgrade()
		c.expectAllEndpoints()
		c.awaitReady()
	})

	c.scenario("ReleaseHandsKubeadmConfigBack", func(t *testing.T) {
		c.release()
		config := c.kubeadmConfig().Data[clusterConfiguration]
		expect(t, "kubeadm-config lists endpoints", strings.Contains(config, "etcd-servers"), false)
		expect(t, "kubeadm-config pins etcd", strings.Contains(config, "imageTag"), false)
		c.expectAllEndpoints()
	})
}

var writeCounter = regexp.MustCompile(`(?m)^apiserver_request_total\{.*group="etcdplan.dev".*verb="(POST|PUT|PATCH|APPLY|DELETE)".*$`)

// writeMarks returns values that change whenever etcdplan writes anything. They include writes to etcdplan's resources
// that change nothing.
func (c *testCluster) writeMarks() map[string]string {
	c.t.Helper()
	marks := map[string]string{"kubeadm-config": c.kubeadmConfig().ResourceVersion}
	for _, n := range c.nodes {
		// Each minute, the agent notes in served.json that its member has a quorum. That also touches the directory.
		marks["files on "+n.name] = n.sh(`find "$@" -ignore_readdir_race ! -path "$1" ! -name '*served.json*' -printf '%p %C@\n' | sort`, stateDir, manifests, pkiDir)
		api := must.Have(discovery.NewDiscoveryClientForConfig(n.config))(c.t).RESTClient()
		c.eventually(func() error {
			metrics, err := api.Get().AbsPath("/metrics").DoRaw(c.t.Context())
			marks["requests to "+n.name] = strings.Join(writeCounter.FindAllString(string(metrics), -1), "\n")
			return err
		})
	}
	if !slices.ContainsFunc(c.nodes, func(n *node) bool { return marks["requests to "+n.name] != "" }) {
		c.t.Fatal("no API server has counted a write to etcdplan's resources")
	}
	for _, event := range c.events() {
		marks[fmt.Sprint("Event ", event.Reason, " ", event.Name)] = event.ResourceVersion
	}
	for _, configMap := range list(c, &corev1.ConfigMapList{}, client.InNamespace(namespace)).Items {
		marks["ConfigMap "+configMap.Name] = configMap.ResourceVersion
	}
	for _, guard := range c.guards() {
		marks["Pod "+guard.Name] = string(guard.UID)
	}
	budget := get(c, namespace, guardBudget, &policyv1.PodDisruptionBudget{})
	marks["the guards' budget"] = fmt.Sprint(budget.UID, " ", budget.Generation)
	for _, lease := range list(c, &coordinationv1.LeaseList{}, client.InNamespace(namespace)).Items {
		if lease.Name != "etcdplan-manager" {
			marks["Lease "+lease.Name] = lease.ResourceVersion
		}
	}
	return marks
}
