// Package worker runs the backup worker against real etcd, and checks its backups by exporting them.
package worker

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"errors"
	"flag"
	"fmt"
	"io"
	"iter"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"filippo.io/age"
	"github.com/go-logr/logr"

	"github.com/etcdplan/etcdplan/internal/backup/export"
	"github.com/etcdplan/etcdplan/internal/backup/store"
	"github.com/etcdplan/etcdplan/internal/backup/worker"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/test/backup/workertest"
	"github.com/etcdplan/etcdplan/test/must"
)

const v35, v36, v37 = "3.5.36", "3.6.17", "3.7.4"

var (
	eventually = workertest.Eventually
	errAway    = errors.New("the bucket is away")
)

func TestMain(m *testing.M) {
	if file := os.Getenv(childEnv); file != "" {
		runChild(file)
	}
	// These tests mostly wait for a worker's timers, so more of them run at once than elsewhere.
	flag.Parse()
	if parallel := flag.Lookup("test.parallel").Value; parallel.String() != "1" {
		_ = parallel.Set("12") // it is a valid number
	}
	m.Run()
}

func onEachMinor(t *testing.T, test func(t *testing.T, version string)) {
	t.Parallel()
	for _, version := range []string{v35, v36, v37} {
		t.Run(version, func(t *testing.T) {
			t.Parallel()
			test(t, version)
		})
	}
}

// quickLimits are the periods with which a test need not wait long.
func quickLimits() worker.Limits {
	return worker.Limits{Check: 300 * time.Millisecond, Probe: 300 * time.Millisecond, Expire: 300 * time.Millisecond, Grace: 500 * time.Millisecond, FreeSnapshots: 1000}
}

// fullGrace is the grace of a real worker, for a test whose request must succeed. The quick grace is shorter than a
// probe's timeout, so one late answer from etcd would fail the request.
const fullGrace = 10 * time.Second

// fault is called before each request to a bucket, and after each Put with the verb "stored". It may wait.
type fault func(ctx context.Context, verb, name string) error

// faultyStore is a store whose requests may fail.
type faultyStore struct {
	store.Store
	fault fault
}

func (s faultyStore) Put(ctx context.Context, name string, content io.Reader) error {
	if err := s.fault(ctx, "put", name); err != nil {
		return err
	}
	if err := s.Store.Put(ctx, name, content); err != nil {
		return err
	}
	return s.fault(ctx, "stored", name)
}

func (s faultyStore) Get(ctx context.Context, name string, offset int64) (io.ReadCloser, error) {
	if err := s.fault(ctx, "get", name); err != nil {
		return nil, err
	}
	return s.Store.Get(ctx, name, offset)
}

func (s faultyStore) Delete(ctx context.Context, name string) error {
	if err := s.fault(ctx, "delete", name); err != nil {
		return err
	}
	return s.Store.Delete(ctx, name)
}

func (s faultyStore) List(ctx context.Context, folder string) iter.Seq2[store.Entry, error] {
	if err := s.fault(ctx, "list", folder); err != nil {
		return func(yield func(store.Entry, error) bool) { yield(store.Entry{}, err) }
	}
	return s.Store.List(ctx, folder)
}

func isSnapshot(name string) bool { return strings.HasSuffix(name, ".snapshot") }

// env is a cluster, a bucket, and a worker in this process.
type env struct {
	*workertest.Cluster
	t          *testing.T
	spoolDir   string
	limits     worker.Limits
	identities []age.Identity

	config atomic.Pointer[cluster.WorkerConfig]
	fault  atomic.Pointer[fault]

	worker *worker.Worker
	// stop ends the worker.
	stop func()
}

// newEnv starts a cluster, and no worker yet.
func newEnv(t *testing.T, version string, size int) *env {
	e := &env{t: t, Cluster: workertest.New(t, version, size).Start(), spoolDir: t.TempDir(), limits: quickLimits()}
	config := e.Config(t.TempDir())
	e.config.Store(&config)
	e.heal()
	return e
}

func (e *env) bucket() string { return e.config.Load().URL }

func (e *env) configure(edit func(*cluster.WorkerConfig)) {
	config := *e.config.Load()
	edit(&config)
	e.config.Store(&config)
}

func (e *env) inject(f fault) { e.fault.Store(&f) }

func (e *env) heal() { e.inject(func(context.Context, string, string) error { return nil }) }

func (e *env) takeBucketAway() {
	e.inject(func(context.Context, string, string) error { return errAway })
}

// start starts a worker that knows nothing of earlier ones.
func (e *env) start() {
	w := worker.New(worker.Options{
		Config: func() (cluster.WorkerConfig, error) { return *e.config.Load(), nil },
		Open: func(_ context.Context, url string) (store.Store, error) {
			return faultyStore{store.Dir(url), func(ctx context.Context, verb, name string) error { return (*e.fault.Load())(ctx, verb, name) }}, nil
		},
		TLS:      func() (*tls.Config, error) { return e.TLS, nil },
		SpoolDir: e.spoolDir, Limits: e.limits, Log: logr.FromSlogHandler(slog.NewTextHandler(e.t.Output(), nil)),
	})
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { w.Run(ctx) })
	e.worker, e.stop = w, func() {
		cancel()
		running.Wait()
	}
	e.t.Cleanup(e.stop)
}

func (e *env) await(what string, holds func(cluster.WorkerReport) bool) (report cluster.WorkerReport) {
	e.t.Helper()
	defer func() {
		if e.t.Failed() {
			e.t.Logf("the last report was %+v", report)
		}
	}()
	eventually(e.t, what, func() bool {
		report = e.worker.Report()
		return holds(report)
	})
	return report
}

// awaitCurrent waits until the worker says that the bucket has every write so far.
func (e *env) awaitCurrent() cluster.WorkerReport {
	e.t.Helper()
	now := time.Now()
	return e.await("the backup is current", func(r cluster.WorkerReport) bool { return r.CurrentAt.After(now) && r.Error == "" })
}

func (e *env) awaitError(part string) cluster.WorkerReport {
	e.t.Helper()
	return e.await("the report says "+part, func(r cluster.WorkerReport) bool { return strings.Contains(r.Error, part) })
}

// request asks for a snapshot, and returns the report with the answer.
func (e *env) request(id string) cluster.WorkerReport {
	e.t.Helper()
	e.configure(func(c *cluster.WorkerConfig) { c.SnapshotRequest = id })
	return e.awaitAnswer(id)
}

// requestInVain asks for a snapshot that must fail for a cause. An answer has the cause of the latest attempt, so it
// asks again if etcd was too slow for that attempt.
func (e *env) requestInVain(cause string) (report cluster.WorkerReport) {
	e.t.Helper()
	eventually(e.t, "a request fails with "+cause, func() bool {
		report = e.request(rand.Text())
		failure := report.Answer.Error
		isSlow := strings.Contains(failure, "does not answer") || strings.Contains(failure, "cannot confirm")
		if !isSlow && !strings.Contains(failure, cause) {
			e.t.Fatalf("the answer is %+v, want %q", report.Answer, cause)
		}
		return !isSlow
	})
	return report
}

func (e *env) awaitAnswer(id string) cluster.WorkerReport {
	e.t.Helper()
	return e.await("the request is answered", func(r cluster.WorkerReport) bool { return r.Answer != nil && r.Answer.Request == id })
}

func (e *env) open(source string) *export.Source {
	e.t.Helper()
	opened := must.Have(export.Open(e.t.Context(), source, export.Options{Identities: e.identities, ScratchDir: e.t.TempDir()}))(e.t)
	e.t.Cleanup(opened.Close)
	return opened
}

func (e *env) list() export.Contents {
	e.t.Helper()
	return must.Have(e.open(e.bucket()).List(e.t.Context()))(e.t)
}

// objects returns the paths of the bucket's snapshots or segments.
func (e *env) objects(snapshots bool) []string {
	// The name of a file that is still being written begins with a dot.
	pattern := "*/*/*/[^.]*.changes"
	if snapshots {
		pattern = "*/*/[^.]*.snapshot"
	}
	return must.Have(filepath.Glob(filepath.Join(e.bucket(), pattern)))(e.t)
}

// expect checks the number of ranges and of snapshots in the bucket.
func (e *env) expect(ranges, snapshots int) export.Contents {
	e.t.Helper()
	contents := e.list()
	if len(contents.Ranges) != ranges || len(contents.Snapshots) != snapshots {
		e.t.Fatalf("want %d ranges and %d snapshots, and the bucket has %+v", ranges, snapshots, contents)
	}
	return contents
}

// exportNewest exports the newest point of the newest history.
func (e *env) exportNewest() (result export.Result, file string) {
	e.t.Helper()
	ranges, file := e.list().Ranges, filepath.Join(e.t.TempDir(), "export.db")
	return must.Have(e.open(ranges[len(ranges)-1].Location).Export(e.t.Context(), export.Point{}, file))(e.t), file
}

// checkNewest waits until the backup is current, and compares its newest point with the cluster.
func (e *env) checkNewest() database {
	e.t.Helper()
	report := e.awaitCurrent()
	result, file := e.exportNewest()
	want, revision := e.read(0)
	must.Equal(e.t, []int64{report.Revision, result.Revision}, []int64{revision, revision})
	got := readDatabase(e.t, file)
	must.Equal(e.t, got.keys, want)
	return got
}

func (e *env) putMany(count int) (revision int64) {
	for i := range count {
		revision = e.Put(fmt.Sprint("/key/", i))
	}
	return revision
}
