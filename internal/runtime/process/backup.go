package process

import (
	"cmp"
	"context"
	"crypto/tls"
	"os"
	"path/filepath"
	"sync/atomic"

	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/types"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/backup/restoretest"
	"github.com/etcdplan/etcdplan/internal/backup/store"
	"github.com/etcdplan/etcdplan/internal/backup/worker"
	"github.com/etcdplan/etcdplan/internal/cluster"
)

// backups are one cluster's worker and its latest restore test. Both use a directory in place of the plan's bucket, and
// read no Secret. So objects are encrypted to the plan's recipients, and a test of them checks only digests.
type backups struct {
	ctx    context.Context
	stop   context.CancelFunc
	config atomic.Pointer[cluster.WorkerConfig]
	worker *worker.Worker
	test   *restoreTest
}

type restoreTest struct {
	id     string
	stop   context.CancelFunc
	result atomic.Pointer[v1.RestoreTest]
}

func (r *Runtime) backupDir() string {
	return cmp.Or(r.options.BackupDir, filepath.Join(r.options.Dir, "backups"))
}

// applyBackups starts, changes or stops a cluster's backups. The caller holds r.mu.
func (r *Runtime) applyBackups(key types.NamespacedName, c *localCluster, work cluster.BackupWork) error {
	if c.backups != nil && (work.Off || c.backups.config.Load().BackupID != work.Worker.BackupID) {
		c.backups.stop()
		c.backups = nil
	}
	if work.Off {
		return nil
	}
	// The status then names the directory, so no command looks for these backups in the plan's bucket.
	work.Worker.URL = r.backupDir()
	// No namespace has an underscore, so no member has this directory.
	scratch := filepath.Join(r.options.Dir, "backup_work", key.Namespace, key.Name)
	if c.backups == nil {
		spool := filepath.Join(scratch, "spool")
		if err := cmp.Or(os.MkdirAll(spool, 0o700), os.MkdirAll(r.backupDir(), 0o700)); err != nil {
			return err
		}
		c.backups = r.startWorker(work.Worker, spool)
	}
	b := c.backups
	b.config.Store(&work.Worker)

	if b.test != nil && b.test.id != work.Test {
		b.test.stop()
		b.test = nil
	}
	if b.test == nil && work.Test != "" {
		b.test = r.startTest(b.ctx, work, scratch)
	}
	return nil
}

func (r *Runtime) startWorker(config cluster.WorkerConfig, spool string) *backups {
	b := &backups{}
	b.config.Store(&config)
	b.ctx, b.stop = context.WithCancel(r.ctx)
	b.worker = worker.New(worker.Options{
		Config:   func() (cluster.WorkerConfig, error) { return r.hurried(*b.config.Load()), nil },
		Open:     func(context.Context, string) (store.Store, error) { return store.Dir(r.backupDir()), nil },
		TLS:      func() (*tls.Config, error) { return r.currentTLS(), nil },
		SpoolDir: spool, Log: logr.Discard(),
	})
	r.running.Go(func() { b.worker.Run(b.ctx) })
	return b
}

func (r *Runtime) startTest(ctx context.Context, work cluster.BackupWork, scratch string) *restoreTest {
	test := &restoreTest{id: work.Test}
	ctx, test.stop = context.WithCancel(ctx)
	r.running.Go(func() {
		test.result.Store(new(restoretest.Run(ctx, restoretest.Options{
			Source: filepath.Join(r.backupDir(), work.Worker.BackupID), ScratchDir: scratch, Size: work.DBSize,
			Encrypted: len(work.Worker.Recipients) > 0, Version: work.Config.Version, Etcd: r.options.Binaries.Ensure,
		})))
	})
	return test
}

func (b *backups) observation() (observed cluster.BackupObservation) {
	if b == nil {
		return observed
	}
	if observed.Worker = new(b.worker.Report()); b.test != nil {
		observed.Test, observed.TestResult = b.test.id, b.test.result.Load()
	}
	return observed
}
