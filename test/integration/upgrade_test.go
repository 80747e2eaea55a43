package integration

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cli/rehearsal"
	"github.com/etcdplan/etcdplan/internal/snapshot"
	"github.com/etcdplan/etcdplan/test/must"
)

const rollout = "Snapshot Restart Restart Restart"

func TestUpgradeAcrossMinorVersionsGoesThroughTheMinimumPatch(t *testing.T) {
	c := newEnv(t).running(planned(3, belowMinimumPatch, flag("experimental-watch-progress-notify-interval", "5s")))
	c.onStep(func(event rehearsal.Event) {
		if event.Step.Action == v1.ActionRestart && event.Step.Version == v37 {
			for _, m := range c.members() {
				expect(t, "the cluster version as a member moves to 3.7", c.probe(m.Name).ClusterVersion.Series(), "3.6")
			}
		}
	})
	c.edit(toVersion(v37), func(s *spec) { s.Snapshots.Keep = 1 })
	plan := c.awaitReady()

	taken := c.expectSteps(strings.Join([]string{rollout, rollout, rollout}, " "))
	var irreversible []bool
	for _, restart := range taken.only(v1.ActionRestart) {
		irreversible = append(irreversible, restart.Irreversible)
	}
	expect(t, "points of no return", irreversible, []bool{false, false, false, false, false, true, false, false, true})

	for _, m := range c.members() {
		expect(t, m.Name+"'s versions", c.versionsRun(m.Name), strings.Join([]string{belowMinimumPatch, v35, v36, v37}, " "))
		// 3.7 would not start with the flag as the plan spells it.
		expectText(t, c.lastStart(m.Name), " --watch-progress-notify-interval=5s")
		if kept, _ := os.ReadDir(filepath.Join(c.hostDir(m.Name), "snapshots")); len(kept) > 1 {
			t.Errorf("%s keeps %d snapshots, not 1", m.Name, len(kept))
		}
	}
	_, path, _ := strings.Cut(plan.Status.Snapshot, ":")
	must.Check(t, snapshot.Verify(path))
}

func TestUpgradeWaitsForAHungMember(t *testing.T) {
	c := newEnv(t).running(planned(3, v35))
	_, followers := c.roles()
	hung, pids := followers[1], c.pids()
	c.signal(syscall.SIGSTOP, hung)

	c.edit(toVersion(v36))
	c.awaitReason(v1.ReasonQuorumAtRisk, hung+" does not answer")
	gates := c.reconcileNow().Status.Gates
	expect(t, "the second gate", []any{gates[1].Name, gates[1].Open, gates[1].Reason}, []any{v1.GateQuorum, false, v1.ReasonQuorumAtRisk})
	c.expectSteps("")
	expect(t, "processes", c.pids(), pids)

	c.signal(syscall.SIGCONT, hung)
	c.awaitReady()
	c.expectSteps(rollout)
}

func TestFlagsReachEtcdAsTyped(t *testing.T) {
	c := newEnv(t).running(planned(1, v36))
	const hostile = `a b;$(touch pwned) "c" 'd'`
	c.edit(flag("distributed-tracing-service-name", hostile))
	c.awaitReady()
	c.expectSteps("Restart")
	expectText(t, c.lastStart("main-1"), "--distributed-tracing-service-name="+hostile)

	c.edit(flag("quota-backend-bytes", int64(8589934592)))
	c.awaitReady()
	expectText(t, c.lastStart("main-1"), "--quota-backend-bytes=8589934592 ")
	expect(t, "the removed flag is still set", strings.Contains(c.lastStart("main-1"), "distributed-tracing"), false)
}

func TestRejectedPlansStopNoMember(t *testing.T) {
	c := newEnv(t).running(planned(3, v36))
	pids, valid := c.pids(), c.spec
	for _, refused := range []struct {
		change       func(*spec)
		reason, text string
	}{
		{flag("no-such-flag", 1), v1.ReasonInvalidFlags, "no-such-flag"},
		{flag("heartbeat-interval", "soon"), v1.ReasonInvalidFlags, "heartbeat-interval"},
		{flag("feature-gates", "NoSuchGate=true"), v1.ReasonInvalidFlags, "NoSuchGate"},
		{flag("enable-v2", true), v1.ReasonInvalidFlags, "enable-v2"},
		{flag("data-dir", "/tmp"), v1.ReasonInvalidFlags, "spec.flags.data-dir"},
		{flag("force-new-cluster", true), v1.ReasonInvalidFlags, "spec.flags.force-new-cluster"},
		{flag("quota-backend-bytes", 4096), v1.ReasonInvalidFlags, "quota-backend-bytes"},
		{toVersion("3.8.0"), v1.ReasonUnsupportedVersion, "3.5 to 3.7"},
		{toVersion(v35), v1.ReasonDowngradeNotAllowed, "allowDowngrade"},
		{func(s *spec) { s.Pods, s.StaticPods = nil, &v1.StaticPods{} }, v1.ReasonInvalidPlan, "cannot switch"},
	} {
		c.spec = valid
		c.edit(refused.change)
		c.awaitStalled(refused.reason, refused.text)
	}
	c.spec = valid
	c.edit()
	c.awaitReady()
	c.expectSteps("")
	expect(t, "processes", c.pids(), pids)
}

// After a compaction at the latest revision, a member answers a request for that revision's hash from a cache. After a
// restart, the cache is empty.
func TestRolloutOnAnIdleCompactedCluster(t *testing.T) {
	c := newEnv(t).running(planned(3, v36))
	c.stopWriting()
	client := c.client("main-1")
	latest := must.Have(client.Put(c.deadline(), "key", "value"))(t).Header.Revision
	must.Have(client.Compact(c.deadline(), latest, clientv3.WithCompactPhysical()))(t)

	c.edit(flag("log-level", "warn"))
	c.awaitReady()
	c.expectSteps("Restart Restart Restart")
}

func TestSoakAndSuspendPaceARollout(t *testing.T) {
	c := newEnv(t).running(planned(3, v35))
	c.edit(toVersion(v36), soak(time.Hour))
	c.awaitReason(v1.ReasonProgressing, "is soaking until")
	c.expectSteps("Snapshot Restart")

	c.edit(soak(time.Second), func(s *spec) { s.Suspend = true })
	c.awaitReason(v1.ReasonSuspended)
	c.eventually("the soak to end", func() bool { return c.journal().Spec.Probation == nil })
	c.reconcileNow()
	c.expectSteps("")

	c.edit(func(s *spec) { s.Suspend = false })
	c.awaitReady()
	c.expectSteps("Restart Restart")
}

func TestDowngradeByProtocol(t *testing.T) {
	c := newEnv(t).running(planned(3, v37, flag("feature-gates", "InitialCorruptCheck=true")))
	c.edit(toVersion(v35), allowDowngrade)
	c.awaitReady()
	const leg = "Snapshot EnableDowngrade Restart Restart Restart"
	c.expectSteps(leg + " " + leg)
	expectText(t, c.lastStart("main-1"), "--experimental-initial-corrupt-check=true")

	// If the downgrade were still enabled, etcd would reject a new member.
	c.edit(toMembers(4))
	c.awaitReady()
	c.expectSteps("AddLearner Promote")
}

func TestRevertCancelsADowngrade(t *testing.T) {
	t.Parallel()
	for from, to := range map[string]string{v37: v36, v36: v35} {
		t.Run(from, func(t *testing.T) {
			c := newEnv(t).running(planned(3, from))
			c.edit(toVersion(to), allowDowngrade, soak(time.Hour))
			c.awaitReason(v1.ReasonProgressing, "is soaking until")
			c.expectSteps("Snapshot EnableDowngrade Restart")

			c.spec = planned(3, from)
			c.edit()
			c.awaitReady()
			c.expectSteps("CancelDowngrade Restart")
		})
	}
}

func TestRepairDuringADowngradeCancelsItFirst(t *testing.T) {
	c := newEnv(t).running(planned(3, v36, shortDiskWait))
	_, followers := c.roles()
	c.edit(toVersion(v35), allowDowngrade, soak(time.Hour))
	c.awaitReason(v1.ReasonProgressing, "is soaking until")
	c.expectSteps("Snapshot EnableDowngrade Restart")

	c.wipe(followers[1])
	c.await("the repair", func(plan *v1.EtcdLifecyclePlan) bool { return plan.Status.Phase == v1.PhaseReplacing })
	c.edit(soak(0))
	c.awaitReady()
	c.expectSteps("RemoveMember CancelDowngrade AddLearner Promote Restart")
}
