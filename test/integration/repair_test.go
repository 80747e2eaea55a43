package integration

import (
	"errors"
	"os/exec"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/fluxcd/pkg/runtime/conditions"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/etcd"
	"github.com/etcdplan/etcdplan/internal/runtime/process/child"
	"github.com/etcdplan/etcdplan/test/must"
)

const repair = "RemoveMember AddLearner Promote"

func (c *testCluster) expectReplaced(name string, before map[string]string) {
	c.t.Helper()
	for member, id := range c.ids() {
		expect(c.t, member+" has a new ID", id != before[member], member == name)
	}
}

func TestLostDataComesBackUnderANewID(t *testing.T) {
	c := newEnv(t, withHosts(3)).running(planned(3, v35, shortDiskWait))
	clusterID := c.probe("main-1").ClusterID

	// The initial member still runs on its open files, and is the leader.
	c.makeLeader("main-1")
	before := c.ids()
	c.wipe("main-1")
	c.awaitRepair()
	expect(t, "the first step", c.expectSteps(repair)[0].Action, v1.ActionMoveLeader)
	c.expectReplaced("main-1", before)

	before = c.ids()
	release := c.keepDown("main-3", syscall.SIGKILL)
	c.wipe("main-3")
	release()
	c.awaitRepair()
	c.expectSteps(repair)
	c.expectReplaced("main-3", before)

	for _, m := range c.members() {
		expect(t, m.Name+"'s cluster", c.probe(m.Name).ClusterID, clusterID)
	}
	expect(t, "bootstraps", strings.Count(strings.Join(c.starts("main-1"), ""), "--initial-cluster-state=new"), 1)
}

func TestNothingIsRemovedWhenMostMembersRunWithoutTheirData(t *testing.T) {
	c := newEnv(t).running(planned(3, v35, shortDiskWait))
	c.stopWriting()
	// Stop the controller, so that it sees both losses at once.
	c.stopController()
	for _, name := range []string{"main-1", "main-2"} {
		c.wipe(name)
		c.eventually("its runner", func() bool { return c.etcdMember(name).Status.Data == v1.DataLost })
	}
	c.startController(etcd.Connect)
	c.awaitReason(v1.ReasonQuorumAtRisk, "main-1 has lost its data, main-2 has lost its data", "Run `etcdctl snapshot save` now")
	c.expectSteps("")
}

func TestEmptiedInitialMemberCannotBootstrapAgain(t *testing.T) {
	c := newEnv(t).running(planned(1, v35))
	c.stopWriting()
	c.keepDown("main-1", syscall.SIGKILL)()
	c.probe("main-1")
	written := strings.Fields(c.lastStart("main-1"))[1:]

	release := c.keepDown("main-1", syscall.SIGKILL)
	c.wipe("main-1")
	release()
	c.awaitReason(v1.ReasonQuorumLost, "main-1 has lost its data")
	c.reconcileNow()
	expect(t, "starts", len(c.starts("main-1")), 2)
	c.expectSteps("")

	// Anything else that ran the same configuration, such as a kubelet, could not bootstrap a cluster either.
	_, complaint, err := child.Output(c.deadline(), exec.Command(realEtcd.Path(v35), written...))
	expect(t, "etcd failed", err != nil, true)
	expectText(t, string(complaint), "cannot fetch cluster info")
}

func TestRebootstrappedMemberIsForeign(t *testing.T) {
	c := newEnv(t, withHosts(3)).running(planned(3, v35, automaticAfter(time.Hour)))
	before, clusterID := c.ids(), c.probe("main-1").ClusterID
	// The second cluster would acknowledge writes of its own, which no controller could save.
	c.stopWriting()
	bootstrapArgs := strings.Fields(c.starts("main-1")[0])[1:]
	release := c.keepDown("main-1", syscall.SIGKILL)
	c.signal(syscall.SIGSTOP, "main-2", "main-3")
	c.awaitReason(v1.ReasonQuorumLost)

	// A manifest that still says "new" bootstraps a second cluster, with the very same IDs.
	c.wipe("main-1")
	second := must.Have(child.Start(exec.Command(realEtcd.Path(v35), bootstrapArgs...)))(t)
	t.Cleanup(func() { second.Stop(0) })
	answer := c.probe("main-1")
	expect(t, "IDs", []string{answer.ClusterID, answer.MemberID}, []string{clusterID, before["main-1"]})

	c.awaitStalled(v1.ReasonForeignCluster, "main-1", before["main-1"])
	expect(t, "Available", conditions.IsTrue(c.reconcileNow(), v1.AvailableCondition), false)
	c.expectSteps("")

	second.Stop(time.Minute)
	release()
	c.edit(replacing(before["main-1"]))
	c.signal(syscall.SIGCONT, "main-2", "main-3")
	c.awaitReady()
	c.expectSteps(repair)
	c.expectReplaced("main-1", before)
	expect(t, "backup directories", len(c.backups("main-1")), 1)
	c.startWriting()
}

func TestNothingIsRemovedWithTwoOfThreeHung(t *testing.T) {
	const unhealthyFor = 6 * time.Second
	c := newEnv(t, withHosts(5)).running(planned(3, v35, automaticAfter(unhealthyFor)))
	_, followers := c.roles()
	ids, pids := c.ids(), c.pids()
	c.signal(syscall.SIGSTOP, followers...)
	c.awaitReason(v1.ReasonQuorumLost, followers...)

	for lost := time.Now(); time.Since(lost) < 2*unhealthyFor; {
		expect(t, "Available", conditions.IsTrue(c.reconcileNow(), v1.AvailableCondition), false)
	}
	c.signal(syscall.SIGCONT, followers...)
	c.awaitReady()
	c.expectSteps("")
	expect(t, "IDs", c.ids(), ids)
	expect(t, "processes", c.pids(), pids)
}

func TestListedLeaderIsReplacedAddFirst(t *testing.T) {
	c := newEnv(t).running(planned(3, v35))
	leader, _ := c.roles()
	id := c.ids()[leader]
	c.edit(replacing(strings.ToUpper(id)))
	c.awaitReady()

	taken := c.expectSteps("AddLearner Promote RemoveMember")
	expect(t, "the step before the removal", taken[len(taken)-2].Action, v1.ActionMoveLeader)
	expect(t, "the member removed", taken[len(taken)-1].Member, leader)
	expectText(t, strings.Join(c.backups(leader), " "), id)
}

func TestMemberThatDiesInMidRolloutIsReplaced(t *testing.T) {
	c := newEnv(t).running(planned(3, v35))
	_, followers := c.roles()
	dead, before := followers[1], c.ids()
	c.edit(toVersion(v36), soak(time.Hour), automaticAfter(6*time.Second))
	c.awaitReason(v1.ReasonProgressing, "is soaking until")
	c.expectSteps("Snapshot Restart")

	c.signal(syscall.SIGSTOP, dead)
	c.edit(soak(0))
	c.awaitReason(v1.ReasonQuorumAtRisk, dead, "etcdplan replaces it at")
	c.awaitReady()
	c.expectSteps(repair + " Restart")
	c.expectReplaced(dead, before)
}

func TestLargerQuotaFixesNoSpace(t *testing.T) {
	c := newEnv(t).running(planned(3, v35, flag("quota-backend-bytes", 4<<20), commitEachWrite, neverDefragment))
	client, filler := c.client("main-1"), strings.Repeat("x", 32<<10)
	fill := func() error {
		_, err := client.Put(c.deadline(), "filler", filler)
		return err
	}
	c.eventually("80% of the quota", func() bool {
		must.Check(t, fill())
		return c.probe("main-1").DBSize > (4<<20)*82/100
	})
	c.await("a warning", func(plan *v1.EtcdLifecyclePlan) bool { return len(plan.Status.Warnings) == 1 })
	c.eventually("NOSPACE", func() bool { return errors.Is(fill(), rpctypes.ErrNoSpace) })
	c.awaitReason(v1.ReasonAlarmActive, "NOSPACE", "quota-backend-bytes")

	c.edit(flag("quota-backend-bytes", 64<<20), commitEachWrite)
	c.awaitReady()
	c.expectSteps("Restart Restart Restart DisarmAlarm")
	must.Check(t, fill())
}

func TestDivergedMemberIsNamedAndOnlyItsReplacementProceeds(t *testing.T) {
	c := newEnv(t, withHosts(3)).running(planned(3, v35))
	const odd, key = "main-2", "a key that one member will lack"
	client := c.client(odd)
	must.Have(client.Put(c.deadline(), key, "value"))(t)
	must.Have(client.Put(c.deadline(), "a later key", "value"))(t)
	before := c.ids()

	c.loseKey(odd, key)

	c.edit(flag("log-level", "warn"))
	c.awaitStalled(v1.ReasonDataDiverged, odd+" ("+before[odd]+")")
	named := regexp.MustCompile(`main-\d`).FindAllString(c.awaitReason(v1.ReasonDataDiverged), -1)
	expect(t, "the members named, as the cause and in the fix", named, []string{odd, odd})
	c.expectSteps("")

	c.edit(replacing(before[odd]))
	c.awaitReady()
	c.expectSteps(repair + " Restart Restart Restart")
	expect(t, "copies of the key", must.Have(c.client(odd).Get(c.deadline(), key))(t).Count, 1)
}
