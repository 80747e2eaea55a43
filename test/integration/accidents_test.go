package integration

import (
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/etcd"
	"github.com/etcdplan/etcdplan/test/must"
)

func TestFlappingMemberOpensNoGateAndIsReplaced(t *testing.T) {
	c := newEnv(t).running(planned(3, v35, automaticAfter(25*time.Second)))
	_, followers := c.roles()
	flapper, before := followers[1], c.ids()
	pid := c.member(flapper).PID

	must.Check(t, syscall.Kill(pid, syscall.SIGSTOP))
	c.awaitReason(v1.ReasonQuorumAtRisk, flapper+" does not answer")
	c.edit(flag("log-level", "warn"))
	go func() {
		// The delays below are the fault under test. The loop ends when the process ends.
		for syscall.Kill(pid, syscall.SIGCONT) == nil && t.Context().Err() == nil {
			time.Sleep(1500 * time.Millisecond)
			_ = syscall.Kill(pid, syscall.SIGSTOP)
			time.Sleep(6 * time.Second)
		}
	}()

	c.awaitReady()
	c.expectSteps(repair + " Restart Restart Restart")
	c.expectReplaced(flapper, before)
}

func TestOldDiskImagesRemoveNobody(t *testing.T) {
	c := newEnv(t).running(planned(3, v35, automaticAfter(6*time.Second)))
	c.stopWriting()
	leader, followers := c.roles()
	before, images := c.ids(), t.TempDir()
	// No controller sees the writes, so the leader's own data is the only evidence of them.
	c.stopController()
	for _, name := range followers {
		c.signal(syscall.SIGSTOP, name)
		must.Check(t, os.CopyFS(filepath.Join(images, name), os.DirFS(c.member(name).DataDir)))
		c.signal(syscall.SIGCONT, name)
	}
	client := c.client(leader)
	for i := range 500 {
		must.Have(client.Put(c.deadline(), fmt.Sprint("acknowledged/", i), "value"))(t)
	}

	fixLeader, fixFollowers := c.crashOn(v35, leader), c.crashOn(v35, followers...)
	c.signal(syscall.SIGKILL, leader, followers[0], followers[1])
	for _, name := range followers {
		c.eventually(name+" to be down", func() bool { return c.etcdMember(name).Status.CrashLooping })
		must.Check(t, os.RemoveAll(filepath.Join(c.member(name).DataDir, "member")))
		must.Check(t, os.CopyFS(c.member(name).DataDir, os.DirFS(filepath.Join(images, name))))
	}
	fixFollowers()
	c.startController(etcd.Connect)

	c.awaitStalled(v1.ReasonRevisionWentBack, "data directory of "+leader)
	c.await("the removal to be due", func(plan *v1.EtcdLifecyclePlan) bool {
		return plan.Status.NextStep != nil && plan.Status.NextStep.Action == v1.ActionRemoveMember
	})
	c.awaitStalled(v1.ReasonRevisionWentBack)
	c.expectSteps("")

	c.reconcileNow()
	c.eventually("the removal", func() bool { return len(c.backups(leader)) == 1 })
	fixLeader()
	c.awaitReady()
	c.expectSteps(repair)
	c.expectReplaced(leader, before)
}

func TestLateDiskKeepsItsMember(t *testing.T) {
	c := newEnv(t).running(planned(3, v35))
	before, data, away := c.ids(), c.member("main-3").DataDir, filepath.Join(t.TempDir(), "disk")
	release := c.keepDown("main-3", syscall.SIGKILL)
	must.Check(t, os.Rename(data, away))
	release()
	c.awaitReason(v1.ReasonQuorumAtRisk, "main-3 has lost its data", "mount it")

	must.Check(t, os.Rename(away, data))
	c.awaitReady()
	c.expectSteps("")
	expect(t, "IDs", c.ids(), before)
}
