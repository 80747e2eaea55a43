package process

import (
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/etcdplan/etcdplan/internal/cluster"
)

// HurryBackups makes the workers upload changes within a second, whatever their plans say, until relax is called.
func (r *Runtime) HurryBackups() (relax func()) {
	r.hurry.Store(true)
	return func() { r.hurry.Store(false) }
}

func (r *Runtime) hurried(config cluster.WorkerConfig) cluster.WorkerConfig {
	if r.hurry.Load() {
		config.ChangeInterval = min(config.ChangeInterval, time.Second)
	}
	return config
}

// BackupReport returns the report of a cluster's worker. It is empty if the cluster has no worker.
func (r *Runtime) BackupReport(key types.NamespacedName) cluster.WorkerReport {
	r.mu.Lock()
	defer r.mu.Unlock()
	if c := r.clusters[key]; c != nil && c.backups != nil {
		return c.backups.worker.Report()
	}
	return cluster.WorkerReport{}
}
