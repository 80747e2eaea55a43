package worker

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	"filippo.io/age"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/backup/export"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/test/must"
)

func (e *env) awaitSnapshots(count int) {
	e.t.Helper()
	eventually(e.t, "the bucket has more snapshots", func() bool {
		all, last := e.objects(true), e.worker.Report().LastSnapshot
		return len(all) >= count && last != nil && last.Location == all[len(all)-1]
	})
}

func TestSnapshotsFollowTheSchedule(t *testing.T) {
	t.Parallel()
	e := newEnv(t, v36, 1)
	e.configure(func(c *cluster.WorkerConfig) { c.Schedule = "@every 2s" })
	e.start()
	e.awaitSnapshots(3)
	e.configure(func(c *cluster.WorkerConfig) { c.Schedule = v1.ScheduleNever })
	e.checkNewest()
	contents := e.list()
	must.Equal(t, len(contents.Ranges), 1)
	if apart := contents.Snapshots[2].Time.Sub(contents.Snapshots[1].Time); apart < time.Second {
		t.Errorf("two snapshots are only %s apart", apart)
	}
}

func TestALongChainGetsASnapshot(t *testing.T) {
	t.Parallel()
	e := newEnv(t, v37, 1)
	e.limits.ChainRevisions = 20
	e.start()
	e.awaitCurrent()
	e.putMany(19)
	e.awaitCurrent()
	e.expect(1, 1)

	// The length of the chain is not forgotten with the worker.
	e.stop()
	e.start()
	revision := e.putMany(1)
	e.awaitSnapshots(2)
	must.Equal(t, e.expect(1, 2).Snapshots[1].Revision, revision)
}

func TestNewRecipientsGetASnapshot(t *testing.T) {
	t.Parallel()
	e := newEnv(t, v37, 1)
	encrypt := func() {
		identity := must.Have(age.GenerateX25519Identity())(t)
		e.identities = []age.Identity{identity}
		e.configure(func(c *cluster.WorkerConfig) { c.Recipients = []string{identity.Recipient().String()} })
	}
	e.start()
	e.awaitCurrent()
	encrypt()
	e.awaitSnapshots(2)
	e.putMany(2)
	e.checkNewest()

	// The recipients change while no worker runs, and the new identity alone must restore the newest point.
	e.stop()
	encrypt()
	e.start()
	e.awaitSnapshots(3)
	e.putMany(2)
	e.checkNewest()
	e.expect(1, 3)

	e.identities = nil
	if _, err := e.open(e.bucket()).Export(t.Context(), export.Point{}, filepath.Join(t.TempDir(), "file")); err == nil {
		t.Error("the newest point was restored with no identity")
	}

	// With a recipient that is no key, nothing goes to the bucket at all.
	e.configure(func(c *cluster.WorkerConfig) { c.Recipients = []string{"age1mistyped"} })
	e.awaitError("recipient 1 is not an age public key")
	if e.request("now").Answer.Error == "" {
		t.Error("a snapshot was taken with a bad recipient")
	}
}

func TestSnapshotsWithNoChanges(t *testing.T) {
	t.Parallel()
	e := newEnv(t, v35, 1)
	e.limits.Grace = fullGrace
	e.configure(func(c *cluster.WorkerConfig) { c.ChangeInterval = 0 })
	var lists atomic.Int64
	e.inject(func(_ context.Context, verb, _ string) error {
		if verb == "list" {
			lists.Add(1)
		}
		return nil
	})
	e.start()
	eventually(t, "the worker has checked the bucket several times", func() bool { return lists.Load() > 5 })
	must.Equal(t, len(e.objects(true)), 0)

	revision := e.putMany(2)
	must.Equal(t, e.request("first").LastSnapshot.Revision, revision)
	e.awaitCurrent()
	e.compareHash(v35, e.awaitHash(revision, ""))

	// After a write, the snapshot is no longer current, and the write is not uploaded.
	e.putMany(1)
	written, checks := time.Now(), lists.Load()
	eventually(t, "the worker has checked the bucket several times", func() bool { return lists.Load() > checks+8 })
	if report := e.worker.Report(); report.CurrentAt.After(written) || report.Revision != revision {
		t.Errorf("after a write at %s, the report is %+v", written, report)
	}

	// Once changes are turned on, they follow that snapshot.
	e.configure(func(c *cluster.WorkerConfig) { c.ChangeInterval = time.Second })
	e.checkNewest()
	e.expect(1, 1)
}

func TestASnapshotThatTheBucketDamagesIsUploadedAgain(t *testing.T) {
	t.Parallel()
	e := newEnv(t, v37, 1)
	e.inject(func(_ context.Context, verb, name string) error {
		if verb == "stored" && isSnapshot(name) {
			return os.Truncate(filepath.Join(e.bucket(), name), 700)
		}
		return nil
	})
	e.start()
	if report := e.requestInVain("does not give back the snapshot"); report.LastSnapshot != nil {
		t.Fatalf("a damaged snapshot is reported: %+v", report.LastSnapshot)
	}
	e.heal()
	e.checkNewest()
}

func TestADamagedSnapshotThatCannotBeDeletedIsNotResumed(t *testing.T) {
	t.Parallel()
	e := newEnv(t, v37, 1)
	e.limits.FreeSnapshots = 2
	e.inject(func(_ context.Context, verb, name string) error {
		switch {
		case verb == "stored" && isSnapshot(name):
			return os.Truncate(filepath.Join(e.bucket(), name), 700)
		case verb == "delete":
			return errors.New("the object is locked")
		}
		return nil
	})
	e.configure(func(c *cluster.WorkerConfig) { c.SnapshotRequest = "now" })
	e.start()
	if report := e.awaitError("the last hour has had many"); report.LastSnapshot != nil {
		t.Errorf("a damaged snapshot is reported: %+v", report.LastSnapshot)
	}
	must.Equal(t, len(e.objects(true)), 2)
}

func TestLostAnswersCostNoSnapshot(t *testing.T) {
	t.Parallel()
	e := newEnv(t, v37, 1)
	var stored atomic.Int64
	e.inject(func(_ context.Context, verb, name string) error {
		if verb == "stored" && (isSnapshot(name) || stored.Add(1)%2 == 0) {
			return errors.New("the answer was lost")
		}
		return nil
	})
	e.start()
	for range 2 {
		e.putMany(2)
		e.awaitCurrent()
	}
	e.checkNewest()
	e.expect(1, 1)
}

func TestChangesGoOnWithNoRoomForASnapshot(t *testing.T) {
	t.Parallel()
	e := newEnv(t, v37, 1)
	e.limits.Grace = fullGrace
	e.start()
	e.awaitCurrent()
	must.Check(t, os.Rename(e.spoolDir, e.spoolDir+".away"))
	must.Check(t, os.WriteFile(e.spoolDir, nil, 0o600))

	e.requestInVain("no room on the worker's disk")
	revision := e.putMany(2)
	e.await("the changes are uploaded", func(r cluster.WorkerReport) bool { return r.Revision == revision })
	must.Check(t, os.Remove(e.spoolDir))
	must.Equal(t, e.request("again").Answer.Error, "")
}

func TestALostAnswerDoesNotHideASnapshotForEarlierRecipients(t *testing.T) {
	t.Parallel()
	e := newEnv(t, v37, 1)
	identity := must.Have(age.GenerateX25519Identity())(t)
	var lost atomic.Bool
	e.inject(func(_ context.Context, verb, name string) error {
		if verb != "stored" || !isSnapshot(name) || lost.Swap(true) {
			return nil
		}
		e.configure(func(c *cluster.WorkerConfig) { c.Recipients = []string{identity.Recipient().String()} })
		return errors.New("the answer was lost")
	})
	e.limits.Check = time.Second // the retry comes after the worker has read its configuration
	e.start()
	e.awaitSnapshots(2)
	e.identities = []age.Identity{identity}
	e.checkNewest()
}
