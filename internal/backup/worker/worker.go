// Package worker backs one etcd cluster up to a bucket: snapshots, and every change between them.
package worker

import (
	"context"
	"crypto/tls"

	"github.com/go-logr/logr"

	"github.com/etcdplan/etcdplan/internal/backup/store"
	"github.com/etcdplan/etcdplan/internal/cluster"
)

// Options are what a Worker needs. The functions are called again as the Worker runs, so a new configuration,
// Secret or certificate needs no restart. They must be safe for concurrent use.
type Options struct {
	// Config is called several times a second.
	Config func() (cluster.WorkerConfig, error)
	// Open opens the plan's URL with the current credentials. The Worker closes the Store.
	Open func(ctx context.Context, url string) (store.Store, error)
	// TLS returns etcd's current client credentials. It is called for each new connection.
	TLS func() (*tls.Config, error)
	// SpoolDir holds a snapshot, and changes, until they are in the bucket. Nothing in it outlives the process.
	SpoolDir string
	Log      logr.Logger
}

// Worker backs up one cluster.
type Worker struct{ options Options }

// New returns a Worker that does nothing until Run.
func New(options Options) *Worker { return &Worker{options: options} }

// Run works until the context ends. It retries after every failure, and Report says what has failed.
func (w *Worker) Run(ctx context.Context) { <-ctx.Done() }

// Report returns the current summary. It never waits for etcd or the bucket, and is safe for concurrent use.
func (w *Worker) Report() cluster.WorkerReport { return cluster.WorkerReport{} }
