package worker

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdplan/etcdplan/internal/backup"
	"github.com/etcdplan/etcdplan/internal/backup/store"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/snapshot/restore"
	"github.com/etcdplan/etcdplan/test/must"
)

func TestResumingAroundACompaction(t *testing.T) {
	onEachMinor(t, func(t *testing.T, version string) {
		e := newEnv(t, version, 1)
		compact := func(revision int64) {
			must.Have(e.Client.Compact(t.Context(), revision, clientv3.WithCompactPhysical()))(t)
		}
		remove := func(key string) int64 { return must.Have(e.Client.Delete(t.Context(), key))(t).Header.Revision }
		histories := 1
		again := func(whileAway func(last int64)) {
			t.Helper()
			last := e.awaitCurrent().Revision
			e.stop()
			whileAway(last)
			e.start()
			e.checkNewest()
			e.expect(histories, histories)
		}

		e.start()
		// The first revision of a cluster has no events.
		again(func(int64) {})
		again(func(int64) { e.putMany(5) })
		remove("/key/0")
		again(func(last int64) {
			e.putMany(1)
			compact(last)
		})

		// The next revision is still there, but nothing shows that it follows the backup's last.
		histories++
		again(func(int64) { compact(remove("/key/1")) })
		// That history began with a snapshot at the revision of a compaction.
		again(func(int64) { e.putMany(1) })
	})
}

// replace starts an empty cluster at the same addresses, which therefore has the same ID. It writes to the cluster at
// another client URL, so that no worker sees it before it has that many revisions.
func (e *env) replace(writes int) {
	m, id := e.Members[0], e.ID
	m.Process.Stop(0)
	must.Check(e.t, os.RemoveAll(m.DataDir))
	clientURL, client := m.ClientURL, e.Client
	m.ClientURL = e.FreeURL("https")
	e.Client = e.Dial(m.ClientURL)
	e.Start()
	e.putMany(writes)
	m.Stop()
	m.ClientURL, e.Client = clientURL, client
	e.Start()
	must.Equal(e.t, e.ID, id)
}

func TestAnotherClusterWithTheSameIDBeginsANewHistory(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		writes   int
		restarts bool
	}{
		"an earlier revision": {2, false}, "the same revision": {5, true}, "a later revision": {9, false},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			e := newEnv(t, v36, 1)
			e.start()
			e.awaitCurrent()
			last := e.putMany(5)
			e.awaitCurrent()
			if test.restarts {
				e.stop()
			}
			e.replace(test.writes)
			if test.restarts {
				e.start()
			}
			e.checkNewest()
			must.Equal(t, e.expect(2, 2).Ranges[0].ToRevision, last)
		})
	}
}

func TestALongBacklogIsNotReadFromAMember(t *testing.T) {
	t.Parallel()
	e := newEnv(t, v37, 1)
	e.limits.Backlog = 10
	e.start()
	e.awaitCurrent()
	e.stop()
	e.putMany(11)
	e.start()
	e.checkNewest()
	e.expect(2, 2)
}

func TestACrashLoopDoesNotFillTheBucket(t *testing.T) {
	t.Parallel()
	e := newEnv(t, v37, 1)
	e.limits.FreeSnapshots, e.limits.Grace = 2, fullGrace

	// The request stays, as it does until the controller has seen the answer.
	e.configure(func(c *cluster.WorkerConfig) { c.SnapshotRequest = "once" })
	for range 3 {
		e.start()
		must.Equal(t, e.awaitAnswer("once").Answer.Error, "")
		e.awaitCurrent()
		e.stop()
	}
	e.expect(1, 1)

	// Each of these starts needs a new history.
	gap := func() {
		must.Have(e.Client.Compact(t.Context(), e.putMany(2)))(t)
		e.start()
	}
	gap()
	e.awaitCurrent()
	e.stop()
	gap()
	e.awaitError("the last hour has had many")
	e.expect(2, 2)
	must.Equal(t, e.request("by a person").Answer.Error, "")
	e.checkNewest()
}

func TestDeletedBackupsAreTakenAgain(t *testing.T) {
	t.Parallel()
	e := newEnv(t, v37, 1)
	e.start()
	first := e.awaitCurrent()
	awaitOther := func(than cluster.WorkerReport) {
		t.Helper()
		e.await("there is a new snapshot", func(r cluster.WorkerReport) bool {
			return r.LastSnapshot != nil && r.LastSnapshot.Location != than.LastSnapshot.Location
		})
	}

	must.Check(t, os.Rename(first.Location, filepath.Join(t.TempDir(), "deleted")))
	awaitOther(first)
	e.checkNewest()
	// If retention finds the loss before the check of the bucket does, only its next run corrects this time.
	second := e.await("the earliest time has moved on", func(r cluster.WorkerReport) bool { return r.Earliest.After(first.Earliest) && r.LastSnapshot != nil })

	// A segment in the middle of the chain is deleted.
	before := len(e.objects(false))
	e.putMany(1)
	e.awaitCurrent()
	middle := e.objects(false)[before:]
	e.putMany(1)
	e.awaitCurrent()
	for _, segment := range middle {
		must.Check(t, os.Remove(segment))
	}
	awaitOther(second)
	e.checkNewest()
}

func TestTimesFromAClockThatWasAheadAreReported(t *testing.T) {
	t.Parallel()
	e := newEnv(t, v37, 1)
	e.putMany(1)
	e.start()
	e.awaitCurrent()
	e.stop()

	// This is the heartbeat of a worker whose clock was a day ahead.
	bucket, config := store.Dir(e.bucket()), e.config.Load()
	tip, _, err := must.Have(backup.ReadCatalog(t.Context(), bucket, config.BackupID))(t).Resume(t.Context(), bucket, config.ClusterID)
	must.Check(t, err)
	var content bytes.Buffer
	heartbeat, _, err := must.Have(backup.Writer{History: tip.History}.Segment(&content, tip.Position))(t).Close(time.Now().Add(24 * time.Hour))
	must.Check(t, err)
	must.Check(t, bucket.Put(t.Context(), heartbeat.Name, &content))

	e.start()
	e.putMany(1)
	e.awaitError("ahead of the worker's clock")
	e.configure(func(c *cluster.WorkerConfig) { c.URL = t.TempDir() })
	e.checkNewest()
}

func TestARestoredClusterIsBackedUp(t *testing.T) {
	onEachMinor(t, func(t *testing.T, version string) {
		e := newEnv(t, version, 1)
		e.limits.Hash = 500 * time.Millisecond
		e.putMany(3)
		e.start()
		e.awaitCurrent()
		_, file := e.exportNewest()

		m := e.Members[0]
		m.Process.Stop(0)
		must.Check(t, os.RemoveAll(m.DataDir))
		must.Check(t, restore.Into(m.DataDir, file, restore.Alone(m.Name, m.PeerURL, "restored")))
		e.Start()
		e.configure(func(c *cluster.WorkerConfig) { c.ClusterID = e.ID })
		e.await("the restored cluster has a snapshot", func(r cluster.WorkerReport) bool { return r.Revision > restore.RevisionBump })
		e.compareHash(version, e.awaitHash(e.awaitCurrent().Revision, ""))

		// The worker resumes at the revision that the restore has made up, and has marked as compacted.
		e.stop()
		revision := e.putMany(2)
		e.start()
		e.checkNewest()
		e.compareHash(version, e.awaitHash(revision, ""))
		e.expect(2, 2)
	})
}
