package worker

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"log/slog"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/go-logr/logr"

	"github.com/etcdplan/etcdplan/internal/backup/store"
	"github.com/etcdplan/etcdplan/internal/backup/worker"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/runtime/process/child"
	"github.com/etcdplan/etcdplan/test/backup/workertest"
	"github.com/etcdplan/etcdplan/test/must"
)

// childEnv turns the test binary into a worker, which can be killed and frozen. Its value is a file with orders.
const childEnv = "ETCDPLAN_TEST_WORKER"

// orders are what a child is told. It reads them again as it runs.
type orders struct {
	Config cluster.WorkerConfig
	TLSDir string
	// Failures is the share of requests to the bucket that fail, before or after they have taken effect.
	Failures float64
	Seed     uint64
}

func readOrders(file string) (o orders, err error) {
	content, err := os.ReadFile(file)
	if err == nil {
		err = json.Unmarshal(content, &o)
	}
	return o, err
}

func (e *env) writeOrders(file string, o orders) {
	must.Check(e.t, os.WriteFile(file+".new", must.Have(json.Marshal(o))(e.t), 0o600))
	must.Check(e.t, os.Rename(file+".new", file))
}

func (e *env) startChild(file string) *child.Process {
	cmd := exec.Command(os.Args[0])
	cmd.Env, cmd.Stderr = []string{childEnv + "=" + file, "TMPDIR=" + e.t.TempDir()}, e.t.Output()
	process := must.Have(child.Start(cmd))(e.t)
	e.t.Cleanup(func() { process.Stop(0) })
	return process
}

func runChild(file string) {
	first, _ := readOrders(file) // Config reports the error
	dice := make(chan float64)
	go func() {
		for random := rand.New(rand.NewPCG(first.Seed, 0)); ; {
			dice <- random.Float64()
		}
	}()
	limits := quickLimits()
	limits.SpoolMemory, limits.ChainRevisions, limits.Hash = 8<<10, 120, time.Second
	worker.New(worker.Options{
		Config: func() (cluster.WorkerConfig, error) {
			o, err := readOrders(file)
			return o.Config, err
		},
		Open: func(_ context.Context, url string) (store.Store, error) {
			return faultyStore{store.Dir(url), func(context.Context, string, string) error {
				o, err := readOrders(file)
				if <-dice < o.Failures {
					return errAway
				}
				return err
			}}, nil
		},
		TLS:      func() (*tls.Config, error) { return workertest.LoadTLS(first.TLSDir) },
		SpoolDir: filepath.Join(os.TempDir(), "spool"), Limits: limits,
		Log: logr.FromSlogHandler(slog.NewTextHandler(os.Stderr, nil)).WithValues("pid", os.Getpid()),
	}).Run(context.Background())
}
