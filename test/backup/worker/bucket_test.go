package worker

import (
	"context"
	"errors"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/etcdplan/etcdplan/internal/backup/store"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/test/must"
)

func TestAMissingPermissionIsReportedOnAnIdleCluster(t *testing.T) {
	t.Parallel()
	e := newEnv(t, v37, 1)
	e.configure(func(c *cluster.WorkerConfig) { c.ChangeInterval = 0 })
	for _, denied := range []string{"put", "list"} {
		e.inject(func(_ context.Context, verb, _ string) error {
			if verb == denied {
				return errors.New("the credentials may not " + verb)
			}
			return nil
		})
		if e.worker == nil {
			e.start()
		}
		must.Equal(t, e.awaitError("may not "+denied).Location, filepath.Join(e.bucket(), e.config.Load().BackupID))
		e.heal()
		e.await("the error is gone", func(r cluster.WorkerReport) bool { return r.Error == "" })
	}
	must.Equal(t, must.Have(filepath.Glob(filepath.Join(e.bucket(), "*", "*", "*")))(t), nil)
}

func TestAnErrorStaysTheSameWhileItsCauseDoes(t *testing.T) {
	t.Parallel()
	e := newEnv(t, v37, 1)
	e.start()
	e.awaitCurrent()
	var attempts atomic.Int64
	e.inject(func(_ context.Context, verb, name string) error {
		if verb == "put" {
			attempts.Add(1)
			return errors.New("the credentials may not write " + name)
		}
		return nil
	})
	e.putMany(1)
	first, before := e.awaitError("may not write"), attempts.Load()
	e.putMany(1)
	eventually(t, "the worker has tried again", func() bool { return attempts.Load() > before+3 })
	must.Equal(t, e.worker.Report().Error, first.Error)
}

func TestANewLocationNeedsNoRestart(t *testing.T) {
	t.Parallel()
	e := newEnv(t, v36, 1)
	e.start()
	e.awaitCurrent()
	moved := t.TempDir()
	for _, edit := range []func(*cluster.WorkerConfig){
		func(c *cluster.WorkerConfig) { c.URL = moved },
		func(c *cluster.WorkerConfig) { c.BackupID = "fedcba9876543210" },
	} {
		e.configure(edit)
		folder := filepath.Join(e.bucket(), e.config.Load().BackupID)
		e.await("the report is about the new folder", func(r cluster.WorkerReport) bool { return r.Location == folder })
		e.putMany(2)
		if saved := e.awaitCurrent().LastSnapshot.Location; !strings.HasPrefix(saved, folder) {
			t.Errorf("the last snapshot is %s, which is not in %s", saved, folder)
		}
		e.checkNewest()
	}
}

func TestAShortenedRetentionAppliesSoon(t *testing.T) {
	t.Parallel()
	e := newEnv(t, v37, 1)
	e.limits.Grace = fullGrace
	e.limits.Expire = time.Hour
	e.configure(func(c *cluster.WorkerConfig) { c.Retention = 168 * time.Hour })
	e.start()
	e.awaitCurrent()
	e.putMany(2)
	second := e.request("second").LastSnapshot
	e.configure(func(c *cluster.WorkerConfig) { c.Retention = time.Second })
	e.await("the first snapshot has expired", func(r cluster.WorkerReport) bool { return r.Earliest.Equal(second.Time.Time) })
	e.expect(1, 1)
}

func TestRetention(t *testing.T) {
	t.Parallel()
	e := newEnv(t, v37, 1)
	e.limits.Grace = fullGrace
	e.configure(func(c *cluster.WorkerConfig) { c.Retention, c.KeepAll = time.Millisecond, true })
	e.start()
	first := e.awaitCurrent().LastSnapshot
	e.putMany(2)
	second := e.request("second").LastSnapshot
	e.putMany(2)
	e.awaitCurrent()
	e.expect(1, 2)

	e.inject(func(_ context.Context, verb, _ string) error {
		if verb == "delete" {
			return errors.New("the credentials may not delete")
		}
		return nil
	})
	e.configure(func(c *cluster.WorkerConfig) { c.KeepAll = false })
	e.await("retention fails", func(r cluster.WorkerReport) bool { return strings.Contains(r.RetentionError, "may not delete") })
	e.awaitCurrent()

	e.heal()
	e.await("retention has worked", func(r cluster.WorkerReport) bool { return r.RetentionError == "" && r.Earliest.Equal(second.Time.Time) })
	must.Equal(t, slices.Contains(e.objects(true), first.Location), false)
	e.checkNewest()
}

func TestALockedSnapshotCostsOneDownloadOfTheNext(t *testing.T) {
	t.Parallel()
	e := newEnv(t, v37, 1)
	e.limits.Grace = fullGrace
	e.configure(func(c *cluster.WorkerConfig) { c.Retention, c.KeepAll = time.Millisecond, true })
	e.start()
	e.awaitCurrent()
	e.putMany(1)
	e.request("second")

	var downloads, runs atomic.Int64
	e.inject(func(_ context.Context, verb, name string) error {
		if isSnapshot(name) && verb == "get" {
			downloads.Add(1)
		} else if isSnapshot(name) && verb == "delete" {
			runs.Add(1)
			return store.ErrLocked
		}
		return nil
	})
	e.configure(func(c *cluster.WorkerConfig) { c.KeepAll = false })
	eventually(t, "retention has run three times", func() bool { return runs.Load() >= 3 })
	must.Equal(t, downloads.Load(), 1)
}
