package integration

import (
	"errors"
	goflag "flag"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cli/rehearsal"
	"github.com/etcdplan/etcdplan/internal/etcd"
	"github.com/etcdplan/etcdplan/test/must"
)

var cureQuota = goflag.Int("cure-quota", 4, "the quota, in MiB, that the tests of NOSPACE fill")

// fillQuota writes batches of values until etcd rejects one, and returns the last revision that it accepted. No
// controller runs meanwhile, since a controller that sees the database fill up may avert the alarm.
func (c *testCluster) fillQuota(valueBytes int, key func(n int) string) (revision int64) {
	c.t.Helper()
	c.stopController()
	defer c.startController(etcd.Connect)
	client, value := c.client("main-1"), strings.Repeat("x", valueBytes)
	for n := 0; ; {
		var puts []clientv3.Op
		for range min(*cureQuota*2, 128) {
			puts, n = append(puts, clientv3.OpPut(key(n), value)), n+1
		}
		response, err := client.Txn(c.t.Context()).Then(puts...).Commit()
		if errors.Is(err, rpctypes.ErrNoSpace) {
			return revision
		}
		must.Check(c.t, err)
		revision = response.Header.Revision
	}
}

// awaitCure waits until the alarm has had its Event and the plan is Ready, and returns the Event's message.
func (c *testCluster) awaitCure() string {
	c.t.Helper()
	cures := func() []rehearsal.Event {
		return slices.DeleteFunc(c.recorded(), func(e rehearsal.Event) bool { return e.Reason != v1.ReasonNoSpaceCured })
	}
	c.eventually("the Event of the cure", func() bool { return len(cures()) > 0 })
	c.await("the disarming", func(plan *v1.EtcdLifecyclePlan) bool {
		return plan.Status.NextStep != nil && plan.Status.NextStep.Action == v1.ActionDisarmAlarm
	})
	c.awaitReady()
	must.Have(c.client("main-1").Put(c.deadline(), "after the cure", "value"))(c.t)
	expect(c.t, "Events of the cure", len(cures()), 1)
	c.t.Log(cures()[0].Message)
	return cures()[0].Message
}

func (c *testCluster) hasRevision(revision int64) bool {
	c.t.Helper()
	_, err := c.client("main-1").Get(c.deadline(), "any key", clientv3.WithRev(revision))
	if !errors.Is(err, rpctypes.ErrCompacted) {
		must.Check(c.t, err)
	}
	return err == nil
}

func TestNoSpaceCuresItself(t *testing.T) {
	for version, members := range map[string]int32{v35: 3, v37: 1} {
		t.Run(version, func(t *testing.T) {
			quota := int64(*cureQuota) << 20
			c := newEnv(t).running(planned(members, version, flag("quota-backend-bytes", quota), commitEachWrite))
			expectText(t, c.lastStart("main-1"), "--auto-compaction-retention=1h")
			first := must.Have(c.client("main-1").Put(c.deadline(), "kept", "value"))(t).Header.Revision
			last := c.fillQuota(4<<10, func(n int) string { return fmt.Sprint("/overwritten/", n%128) })
			alarmAt := time.Now()

			expectText(t, c.awaitCure(), "deleted the history before revision", fmt.Sprint("defragmented ", members, " member"), "disarmed the alarm")
			taken := c.steps()
			t.Logf("cured in %s, by %s", time.Since(alarmAt).Round(time.Second/10), taken)
			expect(t, "defragmentations", len(taken.only(v1.ActionDefragment)), int(members))
			expect(t, "the oldest revision, and one from the last twentieth", []bool{c.hasRevision(first), c.hasRevision(last - (last-first)/20)}, []bool{false, true})
			expect(t, "the key that was never overwritten", must.Have(c.client("main-1").Get(c.deadline(), "kept"))(t).Count, 1)
			for _, m := range c.members() {
				if size := c.probe(m.Name).DBSize; size > quota*3/4 {
					t.Errorf("%s still has %d bytes", m.Name, size)
				}
			}
		})
	}
}

// Values of just over 2 KiB take twice their size in etcd's file, so their sum alone would say that they fit.
func TestKeysThatDoNotFitAreLeftAloneAndNamed(t *testing.T) {
	quota := int64(*cureQuota) << 20
	c := newEnv(t).running(planned(1, v36, flag("quota-backend-bytes", quota), commitEachWrite))
	client, before := c.client("main-1"), c.pids()
	first := must.Have(client.Put(c.deadline(), "overwritten", "old"))(t).Header.Revision
	must.Have(client.Put(c.deadline(), "overwritten", "new"))(t)
	c.fillQuota(2100, func(n int) string { return fmt.Sprintf("/jobs/%d-%08d", n%2, n) })

	t.Log(c.awaitReason(v1.ReasonAlarmActive, "has deleted nothing", "The largest prefixes are /jobs/ (", fmt.Sprint("quota-backend-bytes to ", 2*quota)))
	c.reconcileNow()
	c.expectSteps("")
	expect(t, "the processes", c.pids(), before)
	expect(t, "the oldest revision is kept", c.hasRevision(first), true)

	// Every other key goes, so the compaction leaves each page half empty, and none free.
	must.Have(client.Delete(c.deadline(), "/jobs/0-", clientv3.WithPrefix()))(t)
	expectText(t, c.awaitCure(), "defragmented 1 member")
}
