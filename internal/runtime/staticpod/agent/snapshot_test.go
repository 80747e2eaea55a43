package agent

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/fsutil"
	"github.com/etcdplan/etcdplan/internal/snapshot"
	"github.com/etcdplan/etcdplan/internal/snapshot/local"
	"github.com/etcdplan/etcdplan/test/must"
)

// newServingHost returns a host whose member is a real etcd.
func newServingHost(t *testing.T) *host {
	h := newHost(t)
	h.must(os.RemoveAll(filepath.Join(h.DataDir, "member")))
	h.write(filepath.Join(h.PodLogsDir, "kube-system_etcd-n1_uid", "etcd", "0.log"), "")
	h.startRealEtcd(h.DataDir, h.journal.Member.Peer.ClientURL)
	h.learnMember()
	t.Cleanup(func() { h.stopSnapshots() })
	return h
}

// learnMember ticks until the agent knows the member that a real etcd has just become.
func (h *host) learnMember() v1.EtcdMemberStatus {
	h.t.Helper()
	return h.reportUntil(v1.EtcdMemberSpec{}, func(s v1.EtcdMemberStatus) bool { return s.ClusterID != "" && s.ClusterID != "c1" })
}

func (h *host) request(id string) v1.EtcdMemberSpec {
	return v1.EtcdMemberSpec{Snapshot: &v1.SnapshotRequest{ID: id, ClusterID: h.journal.Member.ClusterID, Keep: 2}}
}

func (h *host) reportUntil(spec v1.EtcdMemberSpec, holds func(v1.EtcdMemberStatus) bool) v1.EtcdMemberStatus {
	h.t.Helper()
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(10 * time.Millisecond) {
		if status := h.report(spec); holds(status) {
			return status
		} else if time.Now().After(deadline) {
			h.t.Fatalf("gave up at %+v\n%s", status, &h.log)
		}
	}
}

func (h *host) answerTo(spec v1.EtcdMemberSpec) v1.EtcdMemberStatus {
	h.t.Helper()
	return h.reportUntil(spec, func(s v1.EtcdMemberStatus) bool {
		return s.SnapshotAnswer != nil && s.SnapshotAnswer.Request == spec.Snapshot.ID
	})
}

func (h *host) snapshotFiles() []string {
	return must.Have(filepath.Glob(filepath.Join(h.snapshotsDir(), "*")))(h.t)
}

// holdSnapshots keeps every snapshot waiting for the directory's lock.
func (h *host) holdSnapshots() (release func()) {
	return must.Have(fsutil.LockDir(h.snapshotsDir()))(h.t)
}

func TestRetriesKeepOlderSnapshots(t *testing.T) {
	h := newServingHost(t)
	save := func() string {
		h.journal.Detail = must.Have(h.snapshot(t.Context(), h.observe(t.Context()), 2))(t)
		return h.journal.Detail
	}

	older := save()
	// A restart has come since.
	h.journal.Detail = ""
	for range 3 {
		latest := save()
		expect(t, "the snapshots", h.snapshotFiles(), []string{older, latest})
	}

	earlier := h.journal.Detail
	h.must(os.Chtimes(earlier, time.Time{}, time.Now().Add(-retriedWithin)))
	latest := save()
	expect(t, "the snapshots after another change", h.snapshotFiles(), []string{earlier, latest})
}

func TestARequestIsCarriedOutOnce(t *testing.T) {
	h := newServingHost(t)
	spec := h.request("a")
	first := h.answerTo(spec)
	expect(t, "the answer", first.SnapshotAnswer, &v1.SnapshotAnswer{Request: "a"})
	file := h.snapshotFiles()[0]
	h.must(snapshot.Verify(file))
	expect(t, "the snapshots", first.Snapshots, []v1.SavedSnapshot{{
		Location: file, ClusterID: spec.Snapshot.ClusterID, Time: first.Snapshots[0].Time, Revision: 1, Bytes: must.Have(os.Stat(file))(t).Size(),
	}})

	h.boot(h.Options)
	again := h.report(spec)
	expect(t, "the request in progress after a restart", h.journal.Snapshots.Begun, "")
	expect(t, "the snapshots after a restart", again.Snapshots, first.Snapshots)
	expect(t, "the answer after a restart", again.SnapshotAnswer, first.SnapshotAnswer)

	// The agent is killed after the snapshot has its name, and before the answer is in the journal.
	release := h.holdSnapshots()
	h.reportUntil(h.request("b"), func(v1.EtcdMemberStatus) bool { return h.journal.Snapshots.Begun == "b" })
	release()
	for deadline := time.Now().Add(time.Minute); len(h.snapshotFiles()) < 2 || filepath.Ext(h.snapshotFiles()[0]) != ".db"; time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("no snapshot was saved")
		}
	}
	h.snapshots.Close(h.Log, &local.Memory{})
	h.boot(h.Options)
	expect(t, "the answer to a request that ended unseen", h.report(h.request("b")).SnapshotAnswer, &v1.SnapshotAnswer{Request: "b"})

	// The agent is killed earlier.
	h.journal.Snapshots.Begun, h.journal.Snapshots.BegunAt = "c", time.Now()
	h.must(h.journal.save())
	h.boot(h.Options)
	expectText(t, h.report(h.request("c")).SnapshotAnswer.Error, "killed during the snapshot")
	expect(t, "the number of snapshots", len(h.snapshotFiles()), 2)

	h.must(os.Remove(file))
	h.must(os.Truncate(h.snapshotFiles()[0], 4096))
	expect(t, "the snapshots once they are deleted or cut short", h.report(spec).Snapshots, nil)

	foreign := h.request("d")
	foreign.Snapshot.ClusterID = "ff"
	expectText(t, h.answerTo(foreign).SnapshotAnswer.Error, "cluster ff, which has no member here")
}

func TestAScheduledSnapshotGivesWay(t *testing.T) {
	h := newServingHost(t)
	release := h.holdSnapshots()
	begin := func(id string) {
		h.reportUntil(h.request(id), func(v1.EtcdMemberStatus) bool { return h.journal.Snapshots.Begun == id })
	}
	begin("replaced")
	begin("withdrawn")
	status := h.reportUntil(v1.EtcdMemberSpec{}, func(v1.EtcdMemberStatus) bool { return h.journal.Snapshots.Begun == "" })
	expect(t, "the answer to cancelled requests", status.SnapshotAnswer, nil)

	begin("interrupted")
	h.stopSnapshots()
	h.boot(h.Options)
	begin("interrupted")
	spec := h.request("interrupted")
	spec.Instruction = &v1.Instruction{
		Sequence: 1, Task: v1.TaskSnapshot, Incarnation: status.Incarnation, ClusterID: status.ClusterID, MemberID: status.MemberID, Keep: 5,
	}
	time.AfterFunc(time.Second, release)
	status = h.report(spec)
	expect(t, "the outcome", status.Outcome, v1.OutcomeDone)
	expect(t, "the snapshots", h.snapshotFiles(), []string{status.Detail})
	expect(t, "the reported snapshot", status.Snapshots[0].Location, status.Detail)
	expect(t, "the answer", h.answerTo(spec).SnapshotAnswer.Error, "")
	expect(t, "the snapshots once the request is answered", h.snapshotFiles(), []string{status.Detail})
}

func TestTheAgentGivesOlderSnapshotsBack(t *testing.T) {
	h := newServingHost(t)
	newest := h.answerTo(h.request("a")).Snapshots[0]
	// Sparse files stand for snapshots. The quota leaves them no room on any disk.
	older := func(hours time.Duration) string {
		path := filepath.Join(h.snapshotsDir(), snapshot.Name(newest.ClusterID, newest.Time.Add(-hours*time.Hour)))
		h.write(path, "")
		h.must(os.Truncate(path, 200<<20))
		return path
	}
	protected, _ := older(2), older(1)
	h.journal.Snapshots.Protect = protected
	h.write(h.manifestPath(etcdFile), strings.Replace(h.original, "--snapshot-count=10000", "--quota-backend-bytes=-1", 1))
	h.must(h.journal.save())
	h.boot(h.Options)

	h.report(v1.EtcdMemberSpec{Released: true})
	h.stopSnapshots()
	expect(t, "the number of snapshots on a released node", len(h.snapshotFiles()), 3)
	h.reportUntil(v1.EtcdMemberSpec{}, func(v1.EtcdMemberStatus) bool { return len(h.snapshotFiles()) < 3 })
	expect(t, "the snapshots", h.snapshotFiles(), []string{protected, newest.Location})
}
