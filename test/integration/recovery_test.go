package integration

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/backup/export"
	"github.com/etcdplan/etcdplan/internal/cli/rehearsal"
	"github.com/etcdplan/etcdplan/internal/etcd"
	"github.com/etcdplan/etcdplan/test/must"
)

func ordered(order v1.RecoveryOrder) func(*spec) { return func(s *spec) { s.Recovery = &order } }

func withBucket(s *spec) {
	s.Snapshots.URL, s.Snapshots.SecretRef = "s3://backups/etcd", &v1.SecretReference{Name: "keys"}
	s.Snapshots.ChangeInterval, s.Snapshots.TestSchedule = &metav1.Duration{Duration: time.Second}, v1.ScheduleNever
}

func (c *testCluster) put(name, key string) (revision int64) {
	c.t.Helper()
	return must.Have(c.client(name).Put(c.deadline(), key, "value"))(c.t).Header.Revision
}

func (c *testCluster) awaitUploaded(revision int64) {
	c.t.Helper()
	c.eventually(fmt.Sprint("the backups to have revision ", revision), func() bool { return c.Runtime.BackupReport(c.key).Revision >= revision })
}

// awaitReplaced waits until a new cluster is Ready, and checks each of its members for the keys.
func (c *testCluster) awaitReplaced(old string, above int64, keys map[string]bool) (clusterID string) {
	c.t.Helper()
	c.await("a new cluster", func(plan *v1.EtcdLifecyclePlan) bool {
		return plan.Status.ClusterID != old && plan.Status.ClusterID != ""
	})
	clusterID = c.awaitReady().Status.ClusterID
	for _, m := range c.members() {
		status := c.probe(m.Name)
		expect(c.t, m.Name+"'s cluster", status.ClusterID, clusterID)
		expect(c.t, m.Name+"'s revision is above the old cluster's", status.Revision > above, true)
		for key, want := range keys {
			expect(c.t, m.Name+" has "+key, must.Have(c.client(m.Name).Get(c.deadline(), key))(c.t).Count == 1, want)
		}
	}
	return clusterID
}

// onHosts returns the paths that match a pattern in any host's directory.
func (c *testCluster) onHosts(pattern string) []string {
	return must.Have(filepath.Glob(filepath.Join(c.hostDir(c.key.Name+"-*"), pattern)))(c.t)
}

// killAtEachStage replaces the controller twice in each stage of a recovery: when it has written the stage to the
// journal, and when its successor has acted on that stage once. finish returns the stages.
func (c *testCluster) killAtEachStage() (finish func() []v1.RecoveryStage) {
	var mu sync.Mutex
	var stages []v1.RecoveryStage
	// No etcd starts until the last stage has been seen, since the step could otherwise end before that stage.
	var hosts []string
	for i := range c.spec.Scaling.Members + 1 {
		hosts = append(hosts, fmt.Sprint(c.key.Name, "-", i+1))
	}
	letStart := sync.OnceFunc(c.crashOn(c.spec.Upgrade.Version, hosts...))
	looks, kill, done := 0, make(chan struct{}), make(chan struct{})
	connect := spyOn(spy{observing: func(ctx context.Context) {
		journal := &v1.EtcdJournal{}
		if c.Client.Get(ctx, c.key, journal) != nil || journal.Spec.Step == nil || journal.Spec.Step.Recovery == nil {
			return
		}
		mu.Lock()
		if stage := journal.Spec.Step.Recovery.Stage; len(stages) == 0 || stages[len(stages)-1] != stage {
			stages, looks = append(stages, stage), 0
		}
		looks++
		dies := looks == 1 || looks == 3
		if dies && looks > 1 && journal.Spec.Step.Recovery.Stage == v1.StageServe {
			letStart()
		}
		mu.Unlock()
		if dies {
			select {
			case kill <- struct{}{}:
				<-ctx.Done()
			case <-ctx.Done():
			}
		}
	}})
	c.replaceController(connect)
	var supervising sync.WaitGroup
	supervising.Go(func() {
		for {
			select {
			case <-kill:
				c.replaceController(connect)
			case <-done:
				return
			}
		}
	})
	finish = sync.OnceValue(func() []v1.RecoveryStage {
		close(done)
		supervising.Wait()
		mu.Lock()
		defer mu.Unlock()
		return slices.Clone(stages)
	})
	c.t.Cleanup(func() { finish() })
	return finish
}

// The writer runs throughout, and the survivor is part of the last quorum. So no acknowledged write may be lost.
func TestRecoveryFromASurvivorOutlivesItsController(t *testing.T) {
	c := newEnv(t).running(planned(3, v36, withBucket))
	c.awaitBackedUp(v1.ReasonBackupCurrent)
	old, location := c.get().Status.ClusterID, c.get().Status.Backup.Location
	leader, followers := c.roles()
	survivor := followers[0]

	must.Check(t, c.Runtime.Destroy(types.NamespacedName{Namespace: c.key.Namespace, Name: followers[1]}))
	last := c.put(leader, "/last")
	must.Check(t, c.Runtime.Destroy(types.NamespacedName{Namespace: c.key.Namespace, Name: leader}))
	c.awaitReason(v1.ReasonQuorumLost, old)
	c.steps()

	finish := c.killAtEachStage()
	c.edit(ordered(v1.RecoveryOrder{ClusterID: old, From: v1.FromSurvivor}))
	recovered := c.awaitReplaced(old, last, map[string]bool{"/last": true})
	expect(t, "the stages", finish(), []v1.RecoveryStage{v1.StageFence, v1.StagePrepare, v1.StageStart, v1.StageServe})
	c.replaceController(etcd.Connect)
	expect(t, "recoveries", len(c.steps().only(v1.ActionRecover)), 1)
	expect(t, "the old databases", len(c.onHosts("data.before-restore-*/member/snap/db")), 1)
	expectText(t, fmt.Sprint(c.etcdMember(survivor).Status.KeptData), "data.before-restore-")

	c.awaitUploaded(c.put(survivor, "/afterwards"))
	expect(t, "the backups' location", c.Runtime.BackupReport(c.key).Location, location)

	// The block is stale now. It must not act when the new cluster loses its quorum, even for a journal that knows nothing.
	pids := c.pids()
	must.Check(t, c.Client.Delete(c.deadline(), c.journal()))
	c.reconcileNow()
	c.awaitReady()
	_, followers = c.roles()
	c.signal(syscall.SIGSTOP, followers...)
	c.awaitReason(v1.ReasonQuorumLost)
	c.reconcileNow()
	c.signal(syscall.SIGCONT, followers...)
	expect(t, "the cluster", c.awaitReady().Status.ClusterID, recovered)
	expect(t, "recoveries by the stale block", len(c.steps().only(v1.ActionRecover)), 0)
	expect(t, "processes", c.pids(), pids)
}

func TestRecoveryToAPointInTime(t *testing.T) {
	c := newEnv(t).running(planned(3, v37, withBucket))
	c.awaitBackedUp(v1.ReasonBackupCurrent)
	old, location, pids := c.get().Status.ClusterID, c.get().Status.Backup.Location, c.pids()
	point := c.put("main-1", "/wanted")
	c.awaitUploaded(point)
	moment := time.Now().UTC().Format(time.RFC3339Nano)
	c.writer.ExpectRecovery(old, point)
	must.Have(c.client("main-1").Delete(c.deadline(), "/wanted"))(t)
	last := c.put("main-1", "/unwanted")
	c.awaitUploaded(last)

	c.edit(ordered(v1.RecoveryOrder{ClusterID: old, From: v1.FromBackup, Time: "2020-01-01T00:00:00Z"}))
	c.awaitReason(v1.ReasonRecoveryRefused, "2020-01-01")
	expect(t, "processes after a refusal", c.pids(), pids)
	c.steps()

	finish := c.killAtEachStage()
	c.edit(ordered(v1.RecoveryOrder{ClusterID: old, From: v1.FromBackup, Time: moment}))
	recovered := c.awaitReplaced(old, last, map[string]bool{"/wanted": true, "/unwanted": false})
	expect(t, "the stages", finish(), []v1.RecoveryStage{v1.StagePrepare, v1.StageFence, v1.StageStart, v1.StageServe})
	expect(t, "recoveries", len(c.steps().only(v1.ActionRecover)), 1)
	c.eventually("every old member's data to be set aside", func() bool { return len(c.onHosts("data.before-restore-*/member/snap/db")) == 3 })
	expect(t, "unused data", c.onHosts("recovery-*"), nil)

	// Two controllers now get an order for a point that the first recovery gave up.
	var observations atomic.Int32
	c.replaceController(etcd.Connect)
	t.Cleanup(must.Have(c.StartController(rehearsal.Recorder(c.record), spyOn(spy{observing: func(context.Context) { observations.Add(1) }})))(t))
	served := c.put(c.members()[0].Name, "/between")
	c.awaitUploaded(served)
	c.writer.ExpectRecovery(recovered, 0)
	c.edit(ordered(v1.RecoveryOrder{ClusterID: recovered, From: v1.FromBackup, Revision: last}))
	newest := c.awaitReplaced(recovered, served, map[string]bool{"/wanted": false, "/unwanted": true, "/between": false})
	expect(t, "recoveries by two controllers", len(c.steps().only(v1.ActionRecover)), 1)
	expect(t, "the second controller was at work", observations.Load() > 4, true)

	c.awaitUploaded(c.put(c.members()[0].Name, "/afterwards"))
	expect(t, "the backups' location", c.Runtime.BackupReport(c.key).Location, location)
	backups := must.Have(export.Open(c.deadline(), c.dir.Backups, export.Options{}))(t)
	defer backups.Close()
	listed := must.Have(backups.List(c.deadline()))(t)
	var clusters []string
	for i, r := range listed.Ranges {
		if clusters = append(clusters, r.ClusterID); i > 0 && !listed.Ranges[i-1].ToTime.Before(r.FromTime) {
			t.Errorf("the backups of a replaced cluster went on after its successor's had begun: %+v", listed.Ranges)
		}
	}
	expect(t, "the clusters in the backups", clusters, []string{old, recovered, newest})
	expect(t, "notes on the backups", listed.Notes, nil)
}

func TestRecoveryFromASnapshotOnAMembersDisk(t *testing.T) {
	c := newEnv(t).running(planned(1, v35, rarely))
	c.awaitBackedUp(v1.ReasonBackupOnMembersOnly)
	c.stopWriting()
	point := c.put("main-1", "/wanted")
	c.requestSnapshot("before the disaster")
	c.awaitSnapshot("before the disaster")
	old, last := c.get().Status.ClusterID, c.put("main-1", "/unwanted")

	c.edit(ordered(v1.RecoveryOrder{ClusterID: old, From: v1.FromBackup, Revision: point}))
	c.awaitReplaced(old, last, map[string]bool{"/wanted": true, "/unwanted": false})
	expect(t, "the old databases", len(c.onHosts("data.before-restore-*/member/snap/db")), 1)
}

func TestWithdrawnRecoveryStartsTheMembersAgain(t *testing.T) {
	c := newEnv(t).running(planned(1, v36, withBucket))
	c.awaitBackedUp(v1.ReasonBackupCurrent)
	old, point := c.get().Status.ClusterID, c.put("main-1", "/wanted")
	c.awaitUploaded(point)

	// The controller stalls once the member has stopped, so the order is withdrawn just before the new cluster would start.
	var fenced atomic.Bool
	c.replaceController(spyOn(spy{observing: func(ctx context.Context) {
		member := &v1.EtcdMember{}
		if c.Client.Get(ctx, types.NamespacedName{Namespace: c.key.Namespace, Name: "main-1"}, member) == nil && member.Spec.Fence != nil {
			fenced.Store(true)
			<-ctx.Done()
		}
	}}))
	c.edit(ordered(v1.RecoveryOrder{ClusterID: old, From: v1.FromBackup, Revision: point}))
	c.eventually("the member to be fenced", func() bool { return fenced.Load() && c.etcdMember("main-1").Status.Fenced })
	expect(t, "the fenced member's process", c.member("main-1").PID, 0)
	expect(t, "prepared databases", len(c.onHosts("recovery-*/data/member/snap/db")), 1)

	c.edit(func(s *spec) { s.Recovery = nil })
	c.replaceController(etcd.Connect)
	expect(t, "the cluster", c.awaitReady().Status.ClusterID, old)
	expect(t, "data that was set aside", c.onHosts("data.*"), nil)
	c.eventually("the prepared data to be deleted", func() bool { return len(c.onHosts("recovery-*")) == 0 })
}
