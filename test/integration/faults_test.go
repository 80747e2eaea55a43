package integration

import (
	"context"
	goflag "flag"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/fluxcd/pkg/apis/meta"
	"github.com/fluxcd/pkg/runtime/conditions"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cli/rehearsal"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/runtime/process"
)

var (
	leastFaults = goflag.Int("faults", faultsInARound, "the fewest faults that TestRandomFaults injects")
	firstSeed   = goflag.Uint64("seed", 1, "the seed of its first round")
)

const (
	// faultsInARound is safely below the number of steps in everyChange. Each step draws one fault.
	faultsInARound = 15
	// A fault comes before, during or just after its step's effect.
	longestDelay = 400 * time.Millisecond
	// longestHang outlasts an election, a probe and a call.
	longestHang = 4 * time.Second
)

// change is an edit, and the steps that it takes if no member fails.
type change struct {
	edit  func(*spec)
	steps string
}

// everyChange returns edits that scale, upgrade, downgrade and replace members of a three-member cluster. The cluster
// ends with its first size and version.
func (c *testCluster) everyChange(older, newer string) []change {
	return []change{
		{toMembers(5), "AddLearner Promote AddLearner Promote"},
		{toMembers(3), "RemoveMember RemoveMember"},
		{toVersion(newer), rollout},
		{func(s *spec) { s.Upgrade.Version, s.Upgrade.AllowDowngrade = older, true }, "Snapshot EnableDowngrade Restart Restart Restart"},
		{func(s *spec) { s.Replacement.Members = []string{c.probe(c.members()[0].Name).Leader} }, "AddLearner Promote RemoveMember"},
	}
}

func TestControllerKilledAroundEveryStep(t *testing.T) {
	t.Parallel()
	for _, moment := range []string{"before it acts", "after it has acted"} {
		t.Run("whole life, "+moment, func(t *testing.T) {
			e := newEnv(t)
			defer e.killAtEachStep(moment == "before it acts")()
			e.fullLifecycle()
		})
		t.Run("every change, "+moment, func(t *testing.T) {
			c := newEnv(t).running(planned(3, v36))
			defer c.killAtEachStep(moment == "before it acts")()
			finish := c.recordHistory(*firstSeed)
			for _, change := range c.everyChange(v36, v37) {
				c.edit(change.edit)
				c.awaitReady()
				c.expectSteps(change.steps)
			}
			t.Logf("%d operations were linearizable", finish())
		})
	}
}

// killAtEachStep replaces the controller once for each step that it claims, until finish.
func (e *env) killAtEachStep(beforeItActs bool) (finish func()) {
	var reconcile atomic.Pointer[context.Context]
	var claimed atomic.Bool
	var steps, deaths atomic.Int32
	kill := make(chan struct{})
	// die kills the controller. It returns once the reconcile's context has ended, so that the reconcile sends nothing more.
	die := func() {
		ctx := *reconcile.Load()
		select {
		case kill <- struct{}{}:
		case <-ctx.Done():
		}
		<-ctx.Done()
	}
	dieIfClaimed := func() {
		if claimed.Swap(false) {
			die()
		}
	}
	// A step that calls etcd has acted once the call returns. A step that writes an instruction has acted by the next
	// observation.
	connect := spyOn(spy{
		observing: func(ctx context.Context) { reconcile.Store(&ctx); dieIfClaimed() },
		doing:     func(_ cluster.Call, do func() error) error { defer dieIfClaimed(); return do() },
	})
	e.replaceController(connect)
	e.onStep(func(rehearsal.Event) {
		if steps.Add(1); beforeItActs {
			die()
		} else {
			claimed.Store(true)
		}
	})

	done := make(chan struct{})
	var supervising sync.WaitGroup
	supervising.Go(func() {
		for {
			select {
			case <-kill:
				e.replaceController(connect)
				deaths.Add(1)
			case <-done:
				return
			}
		}
	})
	return func() {
		close(done)
		supervising.Wait()
		e.t.Logf("the controller was killed %d times", deaths.Load())
		expect(e.t, "deaths", deaths.Load(), max(steps.Load(), 1))
	}
}

// TestRandomFaults kills or freezes a member at each step of every change. A seed fixes the faults, but not how the real
// processes react to them.
func TestRandomFaults(t *testing.T) {
	t.Parallel()
	var faults, operations atomic.Int64
	t.Cleanup(func() {
		t.Logf("%d faults, and %d operations checked", faults.Load(), operations.Load())
		expect(t, "enough faults", faults.Load() >= int64(*leastFaults), true)
	})
	for round := range uint64(*leastFaults+faultsInARound-1) / faultsInARound {
		seed := *firstSeed + round
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			versions := []string{v35, v36, v37}[seed%2:]
			c := newEnv(t).running(planned(3, versions[0]))
			finish := c.recordHistory(seed)

			random := rand.New(rand.NewPCG(seed, 0))
			var inProgress sync.RWMutex
			c.onStep(func(event rehearsal.Event) {
				fault := drawFault(random, event.Step.Member)
				inProgress.RLock()
				go func() {
					defer inProgress.RUnlock()
					if c.inject(fault) {
						faults.Add(1)
					}
				}()
			})
			awaitHealing := func() { inProgress.Lock(); defer inProgress.Unlock() }
			defer awaitHealing()
			defer c.onStep(nil)

			for _, change := range c.everyChange(versions[0], versions[1]) {
				c.edit(change.edit)
				c.awaitReadyWithRetries()
				awaitHealing()
				c.reconcileNow()
				c.awaitReadyWithRetries()
			}
			operations.Add(int64(finish()))
		})
	}
}

type fault struct {
	// hang is zero for a kill.
	delay, hang time.Duration
	// victim is a member's name. If that member is not running, lot picks one of the running members.
	victim string
	lot    int
}

// drawFault picks a random fault. The member that the step acts on is the likeliest victim.
func drawFault(random *rand.Rand, subject string) fault {
	f := fault{delay: time.Duration(random.Int64N(int64(longestDelay))), lot: random.Int()}
	if random.IntN(2) == 0 {
		f.hang = time.Duration(1 + random.Int64N(int64(longestHang)))
	}
	if random.IntN(3) == 0 {
		f.victim = subject
	}
	return f
}

// inject returns once the fault is over, and reports whether it struck a process.
func (c *testCluster) inject(f fault) bool {
	time.Sleep(f.delay)
	running := slices.DeleteFunc(c.members(), func(m process.Member) bool { return m.PID == 0 })
	if len(running) == 0 {
		return false
	}
	victim := running[f.lot%len(running)]
	if i := slices.IndexFunc(running, func(m process.Member) bool { return m.Name == f.victim }); i >= 0 {
		victim = running[i]
	}
	// A PID could be reused during the hang, but a handle always means the same process.
	handle, err := os.FindProcess(victim.PID)
	if err != nil {
		return false
	}
	defer func() { _ = handle.Release() }()

	if f.hang == 0 {
		c.note("-- killing %s", victim.Name)
		return handle.Kill() == nil
	}
	c.note("-- freezing %s for %s", victim.Name, f.hang.Round(time.Millisecond))
	struck := handle.Signal(syscall.SIGSTOP) == nil
	time.Sleep(f.hang)
	_ = handle.Signal(syscall.SIGCONT) // it may have been stopped for good meanwhile
	return struck
}

// awaitReadyWithRetries waits for Ready, and retries after a rollback that a kill caused. A member that is killed on a
// new configuration makes the configuration look broken.
func (c *testCluster) awaitReadyWithRetries() {
	c.t.Helper()
	for {
		plan := c.await("a verdict", func(plan *v1.EtcdLifecyclePlan) bool {
			return isCurrent(plan) || conditions.IsTrue(plan, meta.StalledCondition) && plan.Status.ObservedGeneration == plan.Generation
		})
		if isCurrent(plan) {
			c.awaitReady()
			return
		}
		if message := conditions.GetMessage(plan, meta.StalledCondition); conditions.GetReason(plan, meta.StalledCondition) != v1.ReasonRolledBack ||
			!strings.Contains(message, "killed") {
			c.t.Fatalf("the plan has stalled: %s", message)
		}
		c.reconcileNow()
	}
}
