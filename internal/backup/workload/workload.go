// Package workload runs a cluster's backup worker and its restore tests in Kubernetes, for every Platform that has
// pods.
//
// A reconcile only hands over what it wants, and reads what is already known. One goroutine for each plan makes the
// requests, so a slow API server or a silent worker never delays a repair. The controller touches no bucket, and reads
// only the metadata of the bucket's Secret.
package workload

import (
	"context"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/snapshot/job"
)

// Site is where a Platform runs the worker and the restore test.
type Site struct {
	// Problem says why there is no such place, with the fix. A worker that runs already is left as it is.
	Problem string
	// Pod has the placement, the user and the pull secrets. Labels and Annotations go on both kinds of pod.
	Pod                 corev1.PodSpec
	Labels, Annotations map[string]string
	// WorkerPriority, if set, replaces Pod's priority class for the worker.
	WorkerPriority string
	// Admitted are resources that the namespace is known to accept. They are used if it rejects the default ones.
	Admitted *corev1.ResourceRequirements

	// Client has ca.crt, tls.crt and tls.key for etcd. Spool holds what waits for its upload.
	Client, Spool corev1.VolumeSource
	// Etcd is the image in which a restore test runs. Its WorkingDir is ignored.
	Etcd job.Guest
	// Scratch holds a restore test's data. If it is nil, the container's own file system does.
	Scratch *corev1.VolumeSource
}

// Workloads runs the backups of all plans. It is safe for concurrent use. A nil Workloads runs nothing.
type Workloads struct {
	jobs job.Runner

	mu sync.Mutex
	// term ends when the controller loses its Lease.
	term    context.Context
	keepers map[types.NamespacedName]*keeper
}

// New returns Workloads that do nothing until Lead. image returns the controller's own image.
func New(api client.Client, image func(context.Context) (string, error)) *Workloads {
	return &Workloads{jobs: job.Runner{Client: api, Image: image}}
}

// Lead lets the Workloads act until ctx ends. The workers themselves go on after that.
func (w *Workloads) Lead(ctx context.Context) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.term, w.keepers = ctx, map[types.NamespacedName]*keeper{}
}

// Apply hands a plan's work over, and returns at once. With nil work, the objects stay as they are, unless their
// ServiceAccount loses its label. site is called only for work that has a bucket.
func (w *Workloads) Apply(ctx context.Context, key types.NamespacedName, work *cluster.BackupWork, site func() Site) {
	// A reconcile that has outlived its term may know less than the next term does.
	if w == nil || ctx.Err() != nil {
		return
	}
	wanted := order{hold: work == nil}
	if work != nil {
		if wanted.BackupWork = *work; !work.Off {
			wanted.site = site()
		}
	}

	w.mu.Lock()
	defer w.mu.Unlock()
	if w.term == nil || w.term.Err() != nil {
		return
	}
	k, running := w.keepers[key]
	if !running {
		k = newKeeper(key, w.jobs)
		w.keepers[key] = k
	}
	if k.give(wanted); !running {
		term := w.term
		go k.run(term, func() bool { return w.retire(k) })
	}
}

// Observe returns what is known about a plan's work. It makes no request.
func (w *Workloads) Observe(key types.NamespacedName) cluster.BackupObservation {
	if w == nil {
		return cluster.BackupObservation{}
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if k := w.keepers[key]; k != nil {
		return k.observation()
	}
	return cluster.BackupObservation{}
}

// retire forgets a keeper whose plan is no longer reconciled, and reports whether it did.
func (w *Workloads) retire(k *keeper) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	abandoned := k.isAbandoned()
	if abandoned && w.keepers[k.key] == k {
		delete(w.keepers, k.key)
	}
	return abandoned
}
