//go:build e2e

package e2e

import (
	"errors"
	"path/filepath"
	"runtime"
	"slices"
	"testing"

	appsv1 "k8s.io/api/apps/v1"

	"github.com/etcdplan/etcdplan/test/must"
)

const chartVersion = "98.0.0"

// TestChart installs by the chart, and uninstalls it both at rest and in the middle of a restart.
func TestChart(t *testing.T) {
	c := newCluster(t, 3, v36, loopback)
	chart := c.installByChart()
	c.kubectl(c.importPlan(), "apply", "-f", "-")
	c.awaitReady()
	c.awaitGuards(c.nodes...)

	c.scenario("AnUninstallStopsNothing", func(t *testing.T) {
		untouched, noStep, finish := c.untouched(c.nodes), c.noNewStep(), c.watch(3)
		c.uninstallChart()
		c.throughout(aWhile, untouched)
		c.awaitGuards(c.nodes...)

		c.installChart(chart)
		c.awaitFreshReport()
		finish()
		must.Check(t, errors.Join(untouched(), noStep()))
	})

	c.scenario("TheStandbyFinishesARestart", func(*testing.T) {
		finish := c.watch(2)
		c.edit(flag("log-level", "warn"))
		first := c.awaitFirstManifestWith("--log-level=warn")
		c.uninstallChart()
		c.eventually(func() error { return first.hasFlag("log-level", "warn") })
		for _, n := range c.nodes {
			n.awaitQuorum()
			c.eventually(n.query)
		}

		c.installChart(chart)
		c.awaitReady()
		c.expectAllWith("log-level", "warn")
		finish()
	})
}

// installByChart packs the binaries of `make build image` as a release, loads its image on the nodes, and installs its
// chart with these flags of helm. It returns the chart's path.
func (c *testCluster) installByChart(flags ...string) (chart string) {
	c.t.Helper()
	binaries := c.t.TempDir()
	platform := filepath.Join(binaries, "linux_"+runtime.GOARCH)
	c.run("mkdir", platform)
	c.run("cp", "bin/etcdplan", "bin/etcdplan-controller", platform)
	chart = filepath.Join(c.loadRelease("v"+chartVersion, binaries), "etcdplan-"+chartVersion+".tgz")
	c.installChart(chart, flags...)
	return chart
}

func (c *testCluster) installChart(chart string, flags ...string) {
	c.t.Helper()
	c.helm(slices.Concat([]string{"install", "etcdplan", chart, "--create-namespace"}, flags)...)
	c.kubectl("", "wait", "--for=condition=Established", "crd", "--all")
	c.awaitWorkloads()
}

// uninstallChart returns once no controller and no agent runs.
func (c *testCluster) uninstallChart() {
	c.t.Helper()
	c.helm("uninstall", "etcdplan")
	c.eventually(func() error {
		err := errors.Join(c.isGone(namespace, "etcdplan-manager", &appsv1.Deployment{}), c.isGone(namespace, "etcdplan-agent", &appsv1.DaemonSet{}))
		for _, n := range c.nodes {
			err = errors.Join(err, same("containers on "+n.name, len(n.containers(controllerPods))+len(n.containers(agentPods)), 0))
		}
		return err
	})
}

// helm uses the API server of the node whose member leads, because a rollout restarts that member last.
func (c *testCluster) helm(arguments ...string) {
	c.t.Helper()
	var server *node
	c.eventually(func() error {
		for _, server = range c.running() {
			if status := server.probe(); status.Error == "" && status.Leader == status.MemberID {
				return server.query()
			}
		}
		return errors.New("no member leads")
	})
	c.run(slices.Concat([]string{"hack/tool.sh", "helm", "--kube-apiserver", server.config.Host, "--namespace", namespace}, arguments)...)
}
