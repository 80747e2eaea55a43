package worker

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdplan/etcdplan/internal/backup"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/test/fill"
	"github.com/etcdplan/etcdplan/test/must"
)

func TestChangesFlowWhileASnapshotIsUploaded(t *testing.T) {
	t.Parallel()
	e := newEnv(t, v37, 1)
	e.limits.Grace = fullGrace
	e.start()
	e.awaitCurrent()

	// The snapshot is held up twice: at its upload, and when it is read back.
	reached, proceed := make(chan string, 2), make(chan struct{})
	e.inject(func(ctx context.Context, verb, name string) error {
		if isSnapshot(name) && (verb == "put" || verb == "get") {
			reached <- verb
			select {
			case <-proceed:
			case <-ctx.Done():
			}
		}
		return ctx.Err()
	})
	e.configure(func(c *cluster.WorkerConfig) { c.SnapshotRequest = "now" })
	for _, verb := range []string{"put", "get"} {
		must.Equal(t, <-reached, verb)
		revision := e.putMany(3)
		if report := e.awaitCurrent(); report.Revision != revision || report.Answer != nil {
			t.Fatalf("before the snapshot's %s, want revision %d and no answer, and got %+v", verb, revision, report)
		}
		proceed <- struct{}{}
	}
	must.Equal(t, e.awaitAnswer("now").Answer.Error, "")
	e.checkNewest()
	e.expect(1, 2)
}

func TestLeasesKeepTheirGrantedTTL(t *testing.T) {
	t.Parallel()
	e := newEnv(t, v35, 1)
	e.start()
	e.awaitCurrent()
	want := map[int64]int64{}
	for i := range int64(40) {
		lease := must.Have(e.Client.Grant(t.Context(), 1000+i))(t)
		e.Put(fmt.Sprint("/leased/", i), clientv3.WithLease(lease.ID))
		want[int64(lease.ID)] = 1000 + i
	}
	must.Equal(t, e.checkNewest().ttls, want)
}

func TestHeartbeatsMoveTheTimeOn(t *testing.T) {
	t.Parallel()
	e := newEnv(t, v36, 1)
	e.start()
	e.awaitCurrent()
	e.Put("/last")
	e.awaitCurrent()
	idleFrom, before := time.Now(), len(e.objects(false))
	eventually(t, "a time can be restored that is well after the last write", func() bool {
		return e.list().Ranges[0].ToTime.After(idleFrom.Add(4 * time.Second))
	})
	// Each needs a new confirmation from etcd, which the worker asks for every 400 ms.
	if heartbeats := len(e.objects(false)) - before; heartbeats > int(time.Since(idleFrom)/(400*time.Millisecond))+1 {
		t.Errorf("%d heartbeats came in %s", heartbeats, time.Since(idleFrom))
	}
	e.expect(1, 1)
}

func TestAStopKeepsTheIdleTimeRestorable(t *testing.T) {
	t.Parallel()
	e := newEnv(t, v37, 1)
	e.configure(func(c *cluster.WorkerConfig) { c.ChangeInterval = time.Hour })
	e.start()
	e.awaitHash(1, backup.HashPages)
	e.awaitCurrent()
	idleAt := time.Now()
	e.await("the worker knows that nothing has changed", func(r cluster.WorkerReport) bool { return r.CurrentAt.After(idleAt.Add(time.Millisecond)) })
	e.stop()
	if end := e.list().Ranges[0].ToTime; end.Before(idleAt) {
		t.Errorf("the backup ends at %s, before %s", end, idleAt)
	}
}

func TestLargeRevisionsArriveWhole(t *testing.T) {
	t.Parallel()
	e := newEnv(t, v37, 1)
	e.limits.SpoolMemory = 1 << 20
	e.start()
	e.awaitCurrent()
	e.stop()

	// etcd sends these in fragments that end within a revision, and the delete alone is several fragments.
	fill.Etcd(t, e.Client, 6<<20, 100<<10)
	for i := range 50 {
		e.Put(fmt.Sprint("/long/", i, strings.Repeat("k", 100<<10)))
	}
	must.Have(e.Client.Delete(t.Context(), "/long/", clientv3.WithPrefix()))(t)
	e.putMany(1)
	e.start()
	e.checkNewest()
	e.expect(1, 1)
}

// segmentsWithChanges counts the segments that are not heartbeats.
func (e *env) segmentsWithChanges() (count int) {
	for _, file := range e.objects(false) {
		o, ok := backup.History{}.ParseObject(filepath.Base(filepath.Dir(file)) + "/" + filepath.Base(file))
		if must.Equal(e.t, ok, true); o.From.Revision < o.To.Revision {
			count++
		}
	}
	return count
}

func TestAnOutageOverACompactionMakesNoGap(t *testing.T) {
	t.Parallel()
	e := newEnv(t, v36, 1)
	e.limits.SpoolMemory = 256 << 10
	e.start()
	e.awaitCurrent()

	e.takeBucketAway()
	behind := e.awaitError(errAway.Error())
	fill.Etcd(t, e.Client, 12<<20, 64<<10)
	// A watch that is behind would lose what the compaction deletes.
	eventually(t, "the worker has read every change", func() bool { return e.metric(e.Members[0], "etcd_debugging_mvcc_pending_events_total") == 0 })
	must.Have(e.Client.Compact(t.Context(), e.putMany(5), clientv3.WithCompactPhysical()))(t)
	must.Equal(t, e.worker.Report().Revision, behind.Revision)
	// The spool's only named file tells the cure of NOSPACE what the bucket still lacks. Each other file has a name
	// only for an instant.
	eventually(t, "the spool has one named file", func() bool { return len(must.Have(os.ReadDir(e.spoolDir))(t)) == 1 })
	var mark cluster.UploadMark
	must.Check(t, json.Unmarshal(must.Have(os.ReadFile(filepath.Join(e.spoolDir, cluster.UploadMarkFile)))(t), &mark))
	must.Equal(t, mark.Revision, behind.Revision)

	before := e.segmentsWithChanges()
	e.heal()
	e.checkNewest()
	e.expect(1, 1)
	if segments := e.segmentsWithChanges() - before; segments > 5 {
		t.Errorf("the worker has caught up in %d segments", segments)
	}
}

func TestAnOutageBeyondTheSpool(t *testing.T) {
	t.Parallel()
	for name, compacts := range map[string]bool{"goes on from etcd": false, "begins a new history after a compaction": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			e := newEnv(t, v37, 1)
			e.limits.SpoolMemory, e.limits.SpoolDisk = 256<<10, 1<<20
			e.start()
			first := e.awaitCurrent()

			e.takeBucketAway()
			fill.Etcd(t, e.Client, 8<<20, 64<<10)
			eventually(t, "the worker has stopped reading", func() bool { return e.watched() == nil })
			histories, revision := 1, e.putMany(2)
			if compacts {
				histories++
				must.Have(e.Client.Compact(t.Context(), revision))(t)
			}
			e.heal()
			e.checkNewest()
			if old := e.expect(histories, histories).Ranges[0]; old.ToRevision <= first.Revision {
				t.Errorf("the changes in the spool are lost: the first range is %+v", old)
			}
		})
	}
}

func TestAStopUploadsWhatTheWorkerHolds(t *testing.T) {
	t.Parallel()
	e := newEnv(t, v37, 1)
	e.configure(func(c *cluster.WorkerConfig) { c.ChangeInterval = time.Hour })
	e.start()
	eventually(t, "the first hash is in the bucket", func() bool {
		if e.worker.Report().LastSnapshot == nil {
			return false
		}
		result, _ := e.exportNewest()
		return result.Hash != nil
	})
	revision := e.putMany(3)
	// The worker reads a few times a second, so several of its reads take far longer than an event does.
	reads := func() float64 { return e.metric(e.Members[0], "etcd_mvcc_range_total") }
	before := reads()
	eventually(t, "the worker has seen the writes", func() bool { return reads() > before+6 })
	e.stop()
	must.Equal(t, e.list().Ranges[0].ToRevision, revision)
}
