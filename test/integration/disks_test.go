package integration

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/fsutil"
	"github.com/etcdplan/etcdplan/internal/snapshot"
	"github.com/etcdplan/etcdplan/test/must"
)

// rarely is a schedule that adds no snapshot during a test, after the first.
func rarely(s *spec) { s.Snapshots.Schedule = "7 7 29 2 *" }

func (c *testCluster) requestSnapshot(request string) {
	c.t.Helper()
	c.update(func(plan *v1.EtcdLifecyclePlan) {
		metav1.SetMetaDataAnnotation(&plan.ObjectMeta, v1.SnapshotRequestAnnotation, request)
	})
}

func (c *testCluster) awaitSnapshot(request string) {
	c.t.Helper()
	var answer *v1.SnapshotAnswer
	c.eventually("the answer to the request "+request, func() bool {
		if backup := c.get().Status.Backup; backup != nil {
			answer = backup.LastRequest
		}
		return answer != nil && answer.Request == request
	})
	expect(c.t, "the request's error", answer.Error, "")
}

// snapshotsOnDisks returns the paths of each member's snapshots. It checks them against the member's report.
func (c *testCluster) snapshotsOnDisks() map[string][]string {
	c.t.Helper()
	paths := map[string][]string{}
	for _, m := range c.members() {
		paths[m.Name] = must.Have(filepath.Glob(filepath.Join(c.hostDir(m.Name), "snapshots", "*")))(c.t)
		var reported []string
		for _, saved := range c.etcdMember(m.Name).Status.Snapshots {
			reported = append(reported, saved.Location)
			must.Check(c.t, snapshot.Verify(saved.Location))
			expect(c.t, "a snapshot's size", saved.Bytes, must.Have(os.Stat(saved.Location))(c.t).Size())
		}
		expect(c.t, "the snapshots that "+m.Name+" reports", reported, paths[m.Name])
	}
	return paths
}

func TestSnapshotsRotateAmongTheMembers(t *testing.T) {
	c := newEnv(t).running(planned(3, v36, rarely, func(s *spec) { s.Snapshots.Keep = 2 }))
	c.eventually("the first snapshot, which nobody asks for", func() bool {
		backup := c.get().Status.Backup
		return backup != nil && backup.LastSnapshot != nil
	})
	pids := c.pids()
	var takers []string
	for i := range 7 {
		revision := must.Have(c.client("main-1").Put(c.deadline(), "before", "the snapshot"))(t).Header.Revision
		before := c.snapshotsOnDisks()
		c.requestSnapshot(strconv.Itoa(i))
		c.awaitSnapshot(strconv.Itoa(i))
		last := c.get().Status.Backup.LastSnapshot
		name, path, _ := strings.Cut(last.Location, ":")
		if takers = append(takers, name); last.Revision < revision || slices.Contains(before[name], path) {
			t.Errorf("after the write at revision %d, the last snapshot is %+v", revision, last)
		}
	}
	for name, paths := range c.snapshotsOnDisks() {
		if len(paths) != 2 {
			t.Errorf("%s keeps %q after snapshots on %q, want two", name, paths, takers)
		}
	}
	expect(t, "the processes", c.pids(), pids)
	c.expectSteps("")
}

func TestAStuckSnapshotDelaysNoUpgrade(t *testing.T) {
	c := newEnv(t).running(planned(3, v36, rarely))
	c.requestSnapshot("first")
	c.awaitSnapshot("first")
	before := c.snapshotsOnDisks()

	// A scheduled snapshot waits for these locks until it is cancelled. They are released only for the upgrade's own
	// snapshot.
	var unlocks []func()
	for name := range before {
		unlocks = append(unlocks, must.Have(fsutil.LockDir(filepath.Join(c.hostDir(name), "snapshots")))(t))
	}
	isAsked := func() bool {
		return slices.ContainsFunc(slices.Collect(maps.Keys(before)), func(name string) bool { return c.etcdMember(name).Spec.Snapshot != nil })
	}
	c.requestSnapshot("stuck")
	c.eventually("a request to a member", isAsked)
	c.edit(toVersion(v37))
	c.eventually("the upgrade's first step", func() bool { return c.journal().Spec.Step != nil && !isAsked() })
	for name := range before {
		if answer := c.etcdMember(name).Status.SnapshotAnswer; answer != nil && answer.Error != "" {
			t.Errorf("the upgrade waited until the snapshot on %s had failed: %s", name, answer.Error)
		}
	}
	for _, unlock := range unlocks {
		unlock()
	}

	plan := c.awaitReady()
	c.expectSteps(rollout)
	c.awaitSnapshot("stuck")
	name, path, _ := strings.Cut(plan.Status.Snapshot, ":")
	if paths := c.snapshotsOnDisks()[name]; !slices.Contains(paths, path) {
		t.Errorf("%s has %q, without the upgrade's snapshot %s", name, paths, path)
	}
}
