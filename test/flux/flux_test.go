//go:build e2e

package flux

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/fluxcd/pkg/apis/meta"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/test/must"
)

// These are the Kustomizations of examples/flux.
const (
	installer kustomization = "etcdplan"
	etcdSync  kustomization = "etcd"
	etcdReady kustomization = "etcd-ready"
)

// apps is a user's own Kustomization, which depends on etcd.
const (
	apps     kustomization = "apps"
	appsText string        = `{apiVersion: kustomize.toolkit.fluxcd.io/v1, kind: Kustomization, metadata: {name: apps, namespace: flux-system},
		spec: {dependsOn: [{name: etcd-ready}], sourceRef: {kind: GitRepository, name: flux-system}, path: ./apps, interval: 10m, prune: true}}`
)

const (
	planPath = "plans/production/plan.yaml"
	// planText has values that an API server could rewrite, and that Flux would then see as drift: a leading v, a bare
	// number and a duration.
	planText = `apiVersion: etcdplan.dev/v1alpha1
kind: EtcdLifecyclePlan
metadata: {name: control-plane, namespace: etcdplan-system}
spec:
  staticPods: {}
  scaling: {members: 3, joinTimeout: 900s}
  upgrade: {version: v%s}
  flags: {quota-backend-bytes: 8589934592}
`
	// slowly makes a rollout outlast several of Flux's polls, which are 5 s apart.
	slowly  = "rollout: {soak: 6s}"
	upgrade = "Snapshot Restart Restart Restart"
	// failedEarly is how Flux says that it did not wait for its timeout.
	failedEarly = "failed early due to stalled resources"
)

func TestOneCluster(t *testing.T) {
	e := newEnv(t)
	e.copyIn("config")
	e.write("apps/settings.yaml", "{apiVersion: v1, kind: ConfigMap, metadata: {name: settings, namespace: default}}")
	e.write("plans/production/README", "Keeps the directory when its plan is removed.")
	first := e.commitPlan(v35)
	e.apply(append(e.example("flux/cluster"), []byte(appsText))...)
	e.awaitApplied(installer, first)
	e.reconcile(etcdSync) // in place of its retryInterval
	e.watch(planKind)
	// Flux looks at the plan while it has no controller, and so no status.
	e.awaitHealthCheck(etcdReady, first)
	e.startEtcdplan()

	c := e.cluster("etcdplan-system")
	scenario := func(name string, body func()) { e.scenario(name, func() { c.underWriter(body) }) }
	scenario("ANewPlanIsReadyOnlyOnceTheClusterMatchesIt", func() {
		c.expectReadyInOrder(first, v35)
		c.expectSteps("CreateCluster AddLearner Promote AddLearner Promote")
	})
	scenario("ACommitUpgradesWhileADependantWaits", c.upgradeWhileADependantWaits)
	scenario("AConvergedPlanCausesNoDrift", c.noDrift)
	scenario("ARejectedPlanFailsQuickly", c.rejection)
	scenario("ARevertInMidRolloutRollsBack", c.revertInMidRollout)
	scenario("PruneDestroysNothing", c.prune)
	scenario("ForceDestroysNothing", c.force)
	scenario("AClosedWindowHoldsTheHealthCheck", c.closedWindowWithoutExpressions)

	e.apply(e.example("flux/windows")...)
	scenario("WithExpressionsARejectedPlanStillFails", c.rejection)
	scenario("WithExpressionsAClosedWindowIsHealthy", c.closedWindowWithExpressions)
	scenario("WithExpressionsAnOpenWindowIsWaitedFor", c.openWindow)
}

func (e *env) commitPlan(version string, more ...string) string {
	e.t.Helper()
	plan := fmt.Sprintf(planText, version)
	for _, line := range more {
		plan += "  " + line + "\n"
	}
	e.write(planPath, plan)
	return e.commit()
}

func closedWindow() string {
	return fmt.Sprintf(`windows: [{schedule: "0 %d * * *", duration: 1h, timeZone: UTC}]`, (time.Now().UTC().Hour()+12)%24)
}

// expectReadyInOrder checks that, after a commit, the plan is Ready before Flux is, and Flux is Ready before the
// dependant applies the commit.
func (c *cluster) expectReadyInOrder(commit, version string) {
	c.t.Helper()
	ready := c.awaitApplied(etcdReady, commit)
	c.expect("versions once Flux is Ready", c.versions(), []string{version, version, version})
	met := c.awaitReason(c.awaitAttempt(etcdSync, commit).order, v1.ReasonReconciled, "")
	c.expectInOrder("the plan is met before Flux is Ready", met, ready)
	c.expectInOrder("Flux is Ready before the dependant begins", ready, c.awaitAttempt(apps, commit))
	c.awaitApplied(apps, commit)
}

func (c *cluster) upgradeWhileADependantWaits() {
	before := c.now()
	commit := c.commitPlan(v36, slowly)
	c.expectReadyInOrder(commit, v36)
	c.expectSteps(upgrade)
	c.expectInOrder("the dependant waits during the upgrade", c.awaitHeld(apps, before), c.awaitReason(before, v1.ReasonReconciled, ""))
}

func (c *cluster) noDrift() {
	// Only Flux's log distinguishes a skipped apply from an apply that changed nothing.
	applies := func(action string) int {
		log := must.Have(os.ReadFile(c.logPath("kustomize-controller")))(c.t)
		return strings.Count(string(log), fmt.Sprintf(`"%s/%s":%q`, v1.PlanKind, c.key, action))
	}
	before, unchanged, configured := c.plan(), applies("unchanged"), applies("configured")
	for range 3 {
		c.expect("Flux's verdict", c.reconcile(etcdSync).ready().Reason, meta.ReconciliationSucceededReason)
	}
	c.expect("Flux found the plan unchanged each time", applies("unchanged") >= unchanged+3, true)
	c.expect("times that Flux has changed the plan", applies("configured"), configured)
	c.expect("the plan's resource version", c.plan().ResourceVersion, before.ResourceVersion)
	c.expectSteps("")
}

func (c *cluster) rejection() {
	before := c.now()
	commit := c.commitPlan(v35)
	failed := c.awaitFailure(etcdReady, commit, meta.HealthCheckFailedReason, failedEarly)
	c.expectInOrder("the plan is refused before Flux fails", c.awaitReason(before, v1.ReasonDowngradeNotAllowed, ""), failed)
	c.expect("the dependant has taken the commit", c.reconcile(apps).attempted(commit), false)

	c.expectReadyInOrder(c.revert(), v36)
	c.expectSteps("")
}

// Flux runs with no feature gate, so the health check would go on for the whole soak.
func (c *cluster) revertInMidRollout() {
	commit := c.commitPlan(v37, "rollout: {soak: 1h}")
	c.awaitHealthCheck(etcdReady, commit)
	c.awaitReason(0, v1.ReasonProgressing, "is soaking until")
	c.expect("versions in mid-rollout", c.versions(), []string{v36, v36, v37})
	c.expectSteps("Snapshot Restart")

	c.expectReadyInOrder(c.revert(), v36)
	c.expectSteps("Restart")
}

// survivesDeletion makes Flux delete the plan through a commit, reverts the commit, and checks that the same members
// still run.
func (c *cluster) survivesDeletion(deleteByCommit func()) {
	before, members := c.plan(), c.runtime.Members()
	deleteByCommit()
	c.eventually("the plan to be deleted", func() bool {
		return apierrors.IsNotFound(c.client.Get(c.t.Context(), c.key, &v1.EtcdLifecyclePlan{}))
	})
	c.awaitWrite()

	c.expectReadyInOrder(c.revert(), v36)
	after := c.plan()
	c.expect("the plan is a new object", after.UID != before.UID, true)
	c.expect("the cluster's ID", after.Status.ClusterID, before.Status.ClusterID)
	c.expect("members and their processes", c.runtime.Members(), members)
	c.expectSteps("")
}

func (c *cluster) prune() {
	c.survivesDeletion(func() {
		c.git("rm", planPath)
		c.awaitApplied(etcdSync, c.commit())
	})
}

// Under force, Flux answers an update that the API server rejects by deleting the object.
func (c *cluster) force() {
	c.patch(kustomizationKind, string(etcdSync), `{"spec": {"force": true}}`)
	c.survivesDeletion(func() {
		commit := c.commitPlan(v36, "replacement: {policy: Sometimes}")
		c.awaitFailure(etcdSync, commit, meta.ReconciliationFailedReason, "Sometimes")
	})
	c.patch(kustomizationKind, string(etcdSync), `{"spec": {"force": false}}`)
}

// A closed window makes Flux's health check time out, which is why examples/flux/windows exists. The test shortens the
// timeout.
func (c *cluster) closedWindowWithoutExpressions() {
	c.patch(kustomizationKind, string(etcdReady), `{"spec": {"timeout": "30s"}}`)
	commit := c.commitPlan(v37, closedWindow())
	failed := c.awaitFailure(etcdReady, commit, meta.HealthCheckFailedReason, "timeout waiting")
	c.expectInOrder("the plan waits before Flux gives up", c.awaitReason(0, v1.ReasonOutsideWindow, ""), failed)

	c.apply(c.example("flux/cluster")...)
	c.expectReadyInOrder(c.revert(), v36)
	c.expectSteps("")
}

func (c *cluster) closedWindowWithExpressions() {
	commit := c.commitPlan(v37, closedWindow())
	ready := c.awaitApplied(etcdReady, commit)
	c.expectInOrder("the plan waits before Flux is Ready", c.awaitReason(c.awaitAttempt(etcdSync, commit).order, v1.ReasonOutsideWindow, ""), ready)
	c.awaitApplied(apps, commit)
	c.expect("versions", c.versions(), []string{v36, v36, v36})
	c.expectSteps("")
}

func (c *cluster) openWindow() {
	c.expectReadyInOrder(c.commitPlan(v37, slowly, `windows: [{schedule: "0 * * * *", duration: 2h, timeZone: UTC}]`), v37)
	c.expectSteps(upgrade)
}
