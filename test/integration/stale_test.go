package integration

import (
	"context"
	"sync"
	"syscall"
	"testing"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/etcd"
)

func TestAStalledControllerBeginsNoRevertedChange(t *testing.T) {
	e := newEnv(t)
	c := e.running(planned(1, v37))
	before := c.pids()

	e.stopController()
	c.edit(func(s *spec) { s.ManagementState = v1.Stopped })
	reverted := make(chan struct{})
	// The controller has read the plan by the time that it observes etcd.
	revert := sync.OnceFunc(func() {
		c.edit(func(s *spec) { s.ManagementState = v1.Managed })
		close(reverted)
	})
	e.startController(spyOn(spy{observing: func(context.Context) { revert() }}))
	<-reverted

	c.awaitReady()
	c.expectSteps("")
	expect(t, "the members' processes", c.pids(), before)
}

func TestALearnerThatIsCutOffNamesNoLeader(t *testing.T) {
	e := newEnv(t)
	c := e.running(planned(1, v37))
	// The plan is suspended once etcd has added the learner, so the learner starts and is not promoted.
	suspended := make(chan struct{})
	suspend := sync.OnceFunc(func() {
		c.edit(func(s *spec) { s.Suspend = true })
		close(suspended)
	})
	e.stopController()
	c.edit(toMembers(2))
	e.startController(spyOn(spy{doing: func(_ cluster.Call, do func() error) error {
		err := do()
		if err == nil {
			suspend()
		}
		return err
	}}))
	<-suspended
	c.awaitReason(v1.ReasonSuspended)
	members, leader := etcd.NewClient(c.TLS), c.probe("main-1").MemberID
	defer members.Close()
	learner := func() cluster.EndpointStatus { return members.Probe(t.Context(), c.member("main-2").ClientURL) }
	e.eventually("the learner to follow", func() bool { return len(c.members()) == 2 && learner().Leader == leader })

	c.signal(syscall.SIGSTOP, "main-1")
	defer c.signal(syscall.SIGCONT, "main-1")
	// A process stops a moment after the signal is sent.
	e.eventually("the leader to be frozen", func() bool { return members.Probe(t.Context(), c.member("main-1").ClientURL).Error != "" })
	answer := learner()
	expect(t, "it answers as a learner, and its leader", []any{answer.Learner, answer.Leader}, []any{true, ""})
}
