package integration

import (
	"strings"
	"testing"
	"time"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cli/rehearsal"
	"github.com/etcdplan/etcdplan/internal/etcd"
	"github.com/etcdplan/etcdplan/test/must"
)

// shortTimeout must also be ample for a member that does start. On a busy machine, that can take 10 s.
var shortTimeout = memberTimeout(20 * time.Second)

func (c *testCluster) expectAllOn(version string) {
	c.t.Helper()
	for _, m := range c.members() {
		expect(c.t, m.Name+"'s version", c.probe(m.Name).Version.String(), version)
	}
}

// crashAtRestart makes version fail on whichever member is the nth to move to it. It counts members, because a runner
// may refuse a restart, which is then claimed again.
func (c *testCluster) crashAtRestart(n int, version string) (victim <-chan string) {
	chosen, moving := make(chan string, 1), map[string]bool{}
	c.onStep(func(event rehearsal.Event) {
		if event.Step.Action == v1.ActionRestart && event.Step.Version == version && !moving[event.Step.Member] {
			if moving[event.Step.Member] = true; len(moving) == n {
				c.crashOn(version, event.Step.Member)
				chosen <- event.Step.Member
			}
		}
	})
	return chosen
}

func TestFailureOnTheSecondMemberRollsBothBack(t *testing.T) {
	c := newEnv(t).running(planned(3, v35))
	ids := c.ids()
	victim := c.crashAtRestart(2, v36)
	c.edit(toVersion(v36), shortTimeout)
	c.awaitStalled(v1.ReasonRolledBack, "did not become healthy on "+v36, "told to crash")

	restarts := c.expectSteps("Snapshot Restart Restart Restart Restart").only(v1.ActionRestart)
	first, second := restarts[0].Member, <-victim
	expect(t, "the first member's versions", c.versionsRun(first), strings.Join([]string{v35, v36, v35}, " "))
	expect(t, "the order of the rollback", []string{restarts[2].Member, restarts[3].Member}, []string{second, first})
	c.expectAllOn(v35)
	expect(t, "IDs", c.ids(), ids)

	// The rollout is not retried until a reconcile is requested, even if the plan is recreated.
	c.crashOn(v36, second)()
	must.Check(t, c.Client.Delete(c.deadline(), c.get()))
	c.create()
	c.awaitStalled(v1.ReasonRolledBack)
	c.expectSteps("")

	// An edit that is not about the rollout does not retry it, and nor does a lost journal.
	c.edit(func(s *spec) { s.Snapshots.Keep = 3 })
	c.awaitStalled(v1.ReasonRolledBack)
	must.Check(t, c.Client.Delete(c.deadline(), c.journal()))
	c.eventually("a new journal", func() bool {
		var journal v1.EtcdJournal
		return c.Client.Get(c.deadline(), c.key, &journal) == nil && journal.Spec.ClusterID != "" && journal.Spec.Step == nil
	})
	c.edit(func(s *spec) { s.Snapshots.Keep = 4 })
	c.awaitStalled(v1.ReasonRolledBack)
	c.expectSteps("Adopt")

	c.reconcileNow()
	c.awaitReady()
	c.expectSteps(rollout)
}

func TestFailureOnTheFirstMemberRestartsNoOther(t *testing.T) {
	c := newEnv(t).running(planned(3, v35))
	victim := c.crashAtRestart(1, v36)
	// A member that is only restarting is kept, although it is down for longer than this.
	c.edit(toVersion(v36), shortTimeout, automaticAfter(5*time.Second))
	c.awaitStalled(v1.ReasonRolledBack)

	c.expectSteps("Snapshot Restart Restart")
	failed := <-victim
	for _, m := range c.members() {
		if m.Name != failed {
			expect(t, m.Name+"'s starts", len(c.starts(m.Name)), 1)
		}
	}
	c.expectAllOn(v35)
}

func TestFlagsThatEtcdRejectsOnlyAtStartAreRolledBack(t *testing.T) {
	c := newEnv(t).running(planned(1, v36))
	c.edit(flag("election-timeout", 1), shortTimeout)
	c.awaitStalled(v1.ReasonRolledBack, "election-timeout")
	c.expectSteps("Restart Restart")
	c.expectAllOn(v36)
}

func TestHaltLeavesTheFailureUntilTheCommitIsReverted(t *testing.T) {
	c := newEnv(t).running(planned(3, v35))
	c.crashAtRestart(2, v36)
	c.edit(toVersion(v36), shortTimeout, func(s *spec) { s.Rollout.OnFailure = v1.FailureHalt })
	c.awaitStalled(v1.ReasonHalted, "The latest snapshot is")
	c.expectSteps("Snapshot Restart Restart")

	c.edit(toVersion(v35))
	c.awaitReady()
	c.expectSteps("Restart Restart")
}

func TestRevertedCommitRollsBack(t *testing.T) {
	c := newEnv(t).running(planned(3, v36))
	c.edit(toVersion(v37), soak(time.Hour))
	c.awaitReason(v1.ReasonProgressing, "is soaking until")
	moved := c.expectSteps("Snapshot Restart")[1].Member

	c.edit(toVersion(v36))
	c.awaitReady()
	c.expectSteps("Restart")
	expect(t, "its versions", c.versionsRun(moved), strings.Join([]string{v36, v37, v36}, " "))
}

func TestRunnerRollsBackLocallyWithNoController(t *testing.T) {
	c := newEnv(t).running(planned(1, v35))
	c.crashOn(v36, "main-1")
	c.edit(toVersion(v36), shortTimeout)
	c.awaitReason(v1.ReasonProgressing, "keeps exiting")
	c.stopController()

	c.expectAllOn(v35)
	c.startController(etcd.Connect)
	c.awaitStalled(v1.ReasonRolledBack)
	c.expectSteps("Snapshot Restart")
}
