package integration

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	apiextensions "k8s.io/apiextensions-apiserver/pkg/client/clientset/clientset"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cli/rehearsal"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/etcd"
	"github.com/etcdplan/etcdplan/test/must"
)

func (e *env) replaceController(connect etcd.Connector) {
	e.stopController()
	e.startController(connect)
}

// fullLifecycle creates, upgrades, repairs and shrinks a cluster, and expects no step to be skipped or taken twice.
func (e *env) fullLifecycle() {
	c := e.begin("main", planned(3, v35, shortDiskWait))
	expectSteps := func(want string) {
		// One controller may report Ready before the other has recorded the Event of the last step.
		last := c.journal().Spec.Sequence
		e.eventually("the last step's Event", func() bool {
			return slices.ContainsFunc(e.recorded(), func(event rehearsal.Event) bool { return event.Sequence == last })
		})
		c.expectSteps(want)
	}
	c.awaitReady()
	expectSteps("CreateCluster AddLearner Promote AddLearner Promote")

	c.edit(toVersion(v36))
	c.awaitReady()
	expectSteps(rollout)
	for _, m := range c.members() {
		expect(e.t, m.Name+"'s versions", c.versionsRun(m.Name), v35+" "+v36)
	}

	before := c.ids()
	c.wipe("main-3")
	c.awaitRepair()
	expectSteps(repair)
	c.expectReplaced("main-3", before)

	c.edit(toMembers(2), func(s *spec) { s.Scaling.Strategy = v1.StrategyUnsafe })
	c.awaitReady()
	expectSteps("RemoveMember")

	var sequences []int64
	for _, event := range e.recorded() {
		if event.Step != nil {
			sequences = append(sequences, event.Sequence)
		}
	}
	for i, sequence := range slices.Sorted(slices.Values(sequences)) {
		expect(e.t, "the step's sequence number", sequence, int64(i+1))
	}
}

func TestTwoControllersNeverBothAct(t *testing.T) {
	e := newEnv(t)
	var mu sync.Mutex
	var last struct {
		controller string
		call       string
		at         time.Time
	}
	observed := map[string]int{}
	controller := func(name string) etcd.Connector {
		return spyOn(spy{
			observing: func(context.Context) {
				mu.Lock()
				defer mu.Unlock()
				observed[name]++
			},
			doing: func(call cluster.Call, do func() error) error {
				mu.Lock()
				// Another controller may repeat a call only once the previous call can no longer take effect.
				this := fmt.Sprint(call.Action, call.MemberID, call.PeerURL)
				if last.call == this && last.controller != name && time.Since(last.at) < cluster.CallTimeout {
					t.Errorf("both controllers called %s", this)
				}
				last.controller, last.call, last.at = name, this, time.Now()
				mu.Unlock()
				return do()
			},
		})
	}
	e.replaceController(controller("first"))
	t.Cleanup(must.Have(e.StartController(rehearsal.Recorder(e.record), controller("second")))(t))

	e.fullLifecycle()
	mu.Lock()
	defer mu.Unlock()
	expect(t, "both were at work", min(observed["first"], observed["second"]) > 13, true)
}

func TestLostRepliesRepeatNothing(t *testing.T) {
	e := newEnv(t)
	e.replaceController(spyOn(spy{doing: func(_ cluster.Call, do func() error) error {
		return errors.Join(do(), context.DeadlineExceeded)
	}}))
	e.fullLifecycle()
}

func TestDeletingResourcesDestroysNothing(t *testing.T) {
	c := newEnv(t).running(planned(3, v35))
	ids, pids, clusterID := c.ids(), c.pids(), c.get().Status.ClusterID
	expectSameCluster := func(steps string) {
		t.Helper()
		c.create()
		expect(t, "the cluster", c.awaitReady().Status.ClusterID, clusterID)
		c.expectSteps(steps)
		expect(t, "IDs", c.ids(), ids)
		expect(t, "processes", c.pids(), pids)
	}

	must.Check(t, c.Client.Delete(c.deadline(), c.get()))
	expectSameCluster("")

	// Stop the controller, so that no last reconcile recreates an object.
	c.stopController()
	for _, kind := range []client.Object{&v1.EtcdLifecyclePlan{}, &v1.EtcdJournal{}, &v1.EtcdMember{}} {
		must.Check(t, c.Client.DeleteAllOf(c.deadline(), kind, client.InNamespace(c.key.Namespace)))
	}
	c.startController(etcd.Connect)
	expectSameCluster("Adopt")

	crds := must.Have(apiextensions.NewForConfig(c.API.Config()))(t).ApiextensionsV1().CustomResourceDefinitions()
	for _, resource := range []string{"etcdlifecycleplans", "etcdjournals", "etcdmembers"} {
		must.Check(t, crds.Delete(c.deadline(), resource+".etcdplan.dev", metav1.DeleteOptions{}))
		c.eventually(resource+" to go", func() bool {
			_, err := crds.Get(c.deadline(), resource+".etcdplan.dev", metav1.GetOptions{})
			return err != nil
		})
	}
	must.Check(t, c.API.InstallCRDs(c.deadline()))
	c.watch()
	expectSameCluster("Adopt")

	c.edit(flag("log-level", "warn"))
	c.awaitReady()
	c.expectSteps("Restart Restart Restart")
}

func TestMemberThatLosesItsLabelGetsItBack(t *testing.T) {
	c := newEnv(t).running(planned(1, v35))
	relabel := func(value string) {
		patch := fmt.Appendf(nil, `{"metadata":{"labels":{%q:%s}}}`, v1.ClusterLabel, value)
		must.Check(t, c.Client.Patch(c.deadline(), c.etcdMember("main-1"), client.RawPatch(types.MergePatchType, patch)))
	}
	relabel(`"another"`)
	c.awaitReason(v1.ReasonProgressing, "main-1", `belongs to the plan "another"`)
	relabel("null")
	c.awaitReady()
	expect(t, "the label", c.etcdMember("main-1").Labels[v1.ClusterLabel], "main")
	c.expectSteps("")
}

func TestRestoredJournalIsRebuiltNotReplayed(t *testing.T) {
	c := newEnv(t).running(planned(1, v35))
	backup := make(chan v1.EtcdJournalSpec, 1)
	c.onStep(func(rehearsal.Event) { backup <- c.journal().Spec })
	c.edit(flag("log-level", "warn"))
	c.awaitReady()
	c.onStep(nil)
	c.edit(flag("log-level", "error"))
	c.awaitReady()
	c.expectSteps("Restart Restart")
	pids := c.pids()

	journal := c.journal()
	journal.Spec = <-backup
	must.Check(t, c.Client.Update(c.deadline(), journal))
	c.reconcileNow()
	c.awaitReady()
	c.expectSteps("Adopt")
	expect(t, "processes", c.pids(), pids)
}

func TestConvergedPlanWritesNothing(t *testing.T) {
	e := newEnv(t)
	var observations atomic.Int32
	e.replaceController(spyOn(spy{observing: func(context.Context) { observations.Add(1) }}))
	c := e.running(planned(3, v35, rarely))
	c.awaitBackedUp(v1.ReasonBackupOnMembersOnly)
	awaitObservations := func(n int32) {
		target := observations.Load() + n
		c.eventually("the controller to look again", func() bool { return observations.Load() >= target })
	}
	// Any write to the API server moves the resource version of a list.
	apiState := func() string {
		var members v1.EtcdMemberList
		must.Check(t, c.Client.List(c.deadline(), &members))
		return fmt.Sprint(members.ResourceVersion, len(c.recorded()))
	}
	diskState := func() (state []string) {
		must.Check(t, filepath.WalkDir(c.dir.Path, func(path string, entry fs.DirEntry, err error) error {
			if entry.Name() == "data" || entry.IsDir() && filepath.Dir(path) == c.dir.Run && entry.Name() != c.key.Namespace {
				return fs.SkipDir
			}
			if entry.Name() != "etcd.log" {
				state = append(state, fmt.Sprint(path, must.Have(entry.Info())(t).ModTime()))
			}
			return err
		}))
		return state
	}

	awaitObservations(2)
	api, disk := apiState(), diskState()
	awaitObservations(3)
	expect(t, "the API server, while clients write", apiState(), api)

	c.stopWriting()
	index := c.probe("main-1").Committed
	awaitObservations(3)
	expect(t, "etcd's log", c.probe("main-1").Committed, index)
	expect(t, "the API server", apiState(), api)
	expect(t, "the disk", diskState(), disk)
}

func TestHungPlanDelaysNoOther(t *testing.T) {
	e := newEnv(t)
	stuck := e.begin("stuck", planned(1, v35))
	stuck.awaitReady()
	stuck.signal(syscall.SIGSTOP, "stuck-1")
	stuck.awaitReason(v1.ReasonQuorumLost)
	defer stuck.signal(syscall.SIGCONT, "stuck-1")

	// Worse than any timeout: the first plan's reconcile does not return at all.
	var first atomic.Bool
	e.replaceController(spyOn(spy{observing: func(ctx context.Context) {
		if first.CompareAndSwap(false, true) {
			<-ctx.Done()
		}
	}}))
	e.eventually("the stuck reconcile", first.Load)

	other := e.begin("other", planned(1, v35))
	other.awaitReady()
	other.edit(toVersion(v36))
	other.awaitReady()
}

func TestLateReportCannotMarkANewPlanReady(t *testing.T) {
	e := newEnv(t)
	c := e.running(planned(1, v35))
	c.stopController()

	// The reconcile reads a plan that the cluster matches, and stalls while another plan replaces that plan.
	must.Check(t, c.Client.Delete(c.deadline(), c.get()))
	c.create()
	read, replaced := make(chan struct{}), make(chan struct{})
	e.startController(spyOn(spy{observing: func(context.Context) {
		select {
		case read <- struct{}{}:
			<-replaced
		case <-replaced:
		}
	}}))
	<-read
	must.Check(t, c.Client.Delete(c.deadline(), c.get()))
	c.spec.Upgrade.Version = v36
	c.create()
	close(replaced)

	c.awaitReady()
	c.expectSteps("Snapshot Restart")
}
