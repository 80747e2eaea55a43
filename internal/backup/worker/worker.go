// Package worker backs one etcd cluster up to a bucket: snapshots, and every change between them.
//
//	etcd ─ watch ─► follower ─► spool ─► uploader ─► segments ─┐
//	     └ snapshot ─► file on disk ─► upload, and read back ──┴─► bucket
//
// A Worker follows its configuration. It has one session at a time, which is tied to one cluster and one folder in a
// bucket. A session has one line at a time, which extends one history until etcd no longer continues that history.
//
// A worker keeps no state of its own, and takes no lock. It learns from the bucket where to go on, and it only ever
// adds objects that are true of their history. So it may be killed at any instant, and two may run at once.
package worker

import (
	"context"
	"crypto/tls"
	"sync"
	"time"

	"github.com/go-logr/logr"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/backup/store"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/sleep"
)

// pollInterval is how often a worker reads its configuration, and asks itself whether something is due.
const pollInterval = 200 * time.Millisecond

// Options are what a Worker needs. The functions are called again as the Worker runs, so a new configuration,
// Secret or certificate needs no restart. They must be safe for concurrent use.
type Options struct {
	// Config is called several times a second.
	Config func() (cluster.WorkerConfig, error)
	// Open opens the plan's URL with the current credentials. The Worker closes the Store.
	Open func(ctx context.Context, url string) (store.Store, error)
	// TLS returns etcd's current client credentials. It is called for each new connection.
	TLS func() (*tls.Config, error)
	// SpoolDir holds a snapshot, and changes, until they are in the bucket. Only a cluster.UploadMark in it
	// outlives the process.
	SpoolDir string
	Log      logr.Logger
	// Limits may be left empty.
	Limits Limits
}

// Worker backs up one cluster.
type Worker struct {
	options Options

	mu sync.Mutex
	// session is nil while there is no valid configuration.
	session     *session
	configError string
	// rejected answers a request that came with a configuration that is not valid.
	rejected *v1.SnapshotAnswer
}

// New returns a Worker that does nothing until Run.
func New(options Options) *Worker {
	options.Limits = options.Limits.withDefaults()
	return &Worker{options: options}
}

// Run works until the context ends. It retries after every failure, and Report says what has failed. At the end, it
// takes up to a few seconds to upload the changes that it holds.
func (w *Worker) Run(ctx context.Context) {
	var running *session
	stop := func() {}
	defer func() { stop() }()
	for ctx.Err() == nil {
		if next := w.reconfigure(); next != running {
			stop()
			if running, stop = next, func() {}; next != nil {
				stop = start(ctx, next.run)
			}
		}
		sleep.For(ctx, pollInterval)
	}
}

// reconfigure reads the configuration, and returns the session that should run. It holds the lock throughout, so
// that no report is about an earlier bucket than Config has last named.
func (w *Worker) reconfigure() *session {
	w.mu.Lock()
	defer w.mu.Unlock()
	config, err := w.options.Config()
	if err != nil {
		// The last configuration stays in force.
		w.noteConfigError(err)
		return w.session
	}
	parsed, err := parse(config)
	w.noteConfigError(err)
	switch w.rejected = nil; {
	case err != nil:
		// Nothing goes on, because the last configuration may encrypt less than this one is meant to.
		if w.session = nil; config.SnapshotRequest != "" {
			w.rejected = &v1.SnapshotAnswer{Request: config.SnapshotRequest, Error: w.configError}
		}
	case w.session == nil || !w.session.settings().sameSession(parsed):
		w.session = newSession(w.options, parsed)
	default:
		w.session.update(parsed)
	}
	return w.session
}

func (w *Worker) noteConfigError(err error) {
	if err == nil {
		w.configError = ""
	} else if w.configError != err.Error() {
		w.configError = err.Error()
		w.options.Log.Error(err, "cannot use the configuration")
	}
}

// Report returns the current summary. It never waits for etcd or the bucket, and is safe for concurrent use.
func (w *Worker) Report() (report cluster.WorkerReport) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if report.Answer = w.rejected; w.session != nil {
		report = w.session.report()
	}
	if w.configError != "" {
		report.Error = w.configError
	}
	return report
}

// start runs a function in the background. stop ends its context, and waits for it.
func start(ctx context.Context, run func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	running.Go(func() { run(ctx) })
	return func() {
		cancel()
		running.Wait()
	}
}

// await waits until a condition holds, and reports whether it does.
func await(until sleep.Context, holds func() bool) bool {
	for !holds() {
		if !sleep.For(until, pollInterval/4) {
			return false
		}
	}
	return true
}
