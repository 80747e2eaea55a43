package workload

import (
	"cmp"
	"context"
	"errors"
	"reflect"
	"sync"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/etcd/logs"
	"github.com/etcdplan/etcdplan/internal/snapshot/job"
)

const (
	// pollInterval is how often the worker is asked for its report, which costs the API server nothing.
	pollInterval = time.Second
	// busyInterval is how often the objects are read while something is about to happen. That lasts for at most
	// busyFor after a change. Otherwise they are read every restInterval.
	busyInterval = 2 * time.Second
	busyFor      = time.Minute
	restInterval = 20 * time.Second
	syncTimeout  = 15 * time.Second
	// patience is how long a worker may be silent, as during a normal start, before that is a problem.
	patience = 30 * time.Second
	// abandonedAfter is how long a keeper outlives the last reconcile of its plan.
	abandonedAfter = 5 * time.Minute
)

// order is the latest work that a plan has asked for.
type order struct {
	cluster.BackupWork
	site Site
	// hold is true if nothing may be created or changed.
	hold bool
}

func (o order) hasBucket() bool { return o.Worker.URL != "" }

// keeper maintains one plan's objects.
type keeper struct {
	key  types.NamespacedName
	jobs job.Runner
	api  client.Client
	wake chan struct{}

	// mu guards the fields that a reconcile shares with the keeper's goroutine.
	mu     sync.Mutex
	wanted order
	usedAt time.Time
	known  cluster.BackupObservation
	// knownFor is the digest of the bucket that known is about.
	knownFor string

	// absent is true if the plan is known to have no object. written is true if it may have some, but no Deployment.
	absent, written bool
	changedAt       time.Time
	// rejection is a problem that the objects show, and that needs no patience.
	rejection string
	lastError string
	worker    workerState
	test      testState
}

func newKeeper(key types.NamespacedName, jobs job.Runner) *keeper {
	return &keeper{key: key, jobs: jobs, api: jobs.Client, wake: make(chan struct{}, 1)}
}

// give replaces the order, and wakes the keeper if the order has changed.
func (k *keeper) give(wanted order) {
	k.mu.Lock()
	defer k.mu.Unlock()
	before := k.wanted
	if wanted.hold {
		wanted.BackupWork, wanted.site = before.BackupWork, before.site
	}
	// The database's size changes with every write, and matters only when a test starts.
	before.DBSize = wanted.DBSize
	if k.wanted, k.usedAt = wanted, time.Now(); !reflect.DeepEqual(before, wanted) {
		select {
		case k.wake <- struct{}{}:
		default:
		}
	}
}

func (k *keeper) order() order {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.wanted
}

func (k *keeper) observation() cluster.BackupObservation {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.usedAt = time.Now(); k.knownFor != bucketDigest(k.wanted.Worker) {
		return cluster.BackupObservation{}
	}
	return k.known
}

func (k *keeper) isAbandoned() bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	return time.Since(k.usedAt) > abandonedAfter
}

// run works until ctx ends, or until retired returns true.
func (k *keeper) run(ctx context.Context, retired func() bool) {
	var syncedAt time.Time
	for changed := true; !retired(); {
		if changed {
			select {
			case <-k.wake: // the order that is read next has this change too
			default:
			}
			k.changedAt = time.Now()
		}
		wanted := k.order()
		if bucket := bucketDigest(wanted.Worker); bucket != k.worker.bucket {
			k.worker, k.rejection = workerState{bucket: bucket, heardAt: time.Now()}, ""
		}
		if changed || time.Since(syncedAt) >= k.syncInterval(wanted) {
			k.sync(ctx, wanted)
			syncedAt = time.Now()
		}
		k.worker.poll(ctx)
		k.publish(wanted)

		pause := pollInterval
		if k.absent && (wanted.hold || !wanted.hasBucket()) {
			pause = restInterval
		}
		select {
		case <-ctx.Done():
			return
		case <-k.wake:
			changed = true
		case <-time.After(pause):
			changed = false
		}
	}
}

func (k *keeper) syncInterval(wanted order) time.Duration {
	unsettled := k.lastError != "" || k.worker.lacks(wanted.Worker) || k.test.isDue(wanted)
	justLost := k.worker.silent && time.Since(k.worker.heardAt) < busyFor
	if justLost || (unsettled && time.Since(k.changedAt) < busyFor) {
		return busyInterval
	}
	return restInterval
}

func (k *keeper) publish(wanted order) {
	var known cluster.BackupObservation
	if wanted.hasBucket() {
		known = cluster.BackupObservation{Problem: k.rejection, Worker: k.worker.report}
		if known.Problem == "" && time.Since(k.worker.heardAt) > patience {
			known.Problem = cmp.Or(k.lastError, wanted.site.Problem, k.worker.whySilent(k.workerName()))
		}
		if k.test.result != nil && k.test.id == testID(wanted) {
			known.Test, known.TestResult = wanted.Test, k.test.result
		}
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	k.known, k.knownFor = known, k.worker.bucket
}

// sync brings the objects to the order. An error that passes, such as a timeout, changes nothing that is known.
func (k *keeper) sync(ctx context.Context, wanted order) {
	if k.absent && (wanted.hold || !wanted.hasBucket()) {
		return
	}
	attempt, cancel := context.WithTimeout(ctx, syncTimeout)
	defer cancel()
	rejection, err := k.converge(attempt, wanted)
	if apierrors.IsForbidden(err) || apierrors.IsInvalid(err) {
		rejection = cmp.Or(rejection, "the backup worker's objects are rejected; check the controller's roles, and the namespace's quotas and policies: "+logs.PlainText(err.Error()))
	}
	if err == nil || rejection != "" {
		k.rejection = rejection
	}
	before := k.lastError
	if k.lastError = ""; err != nil && ctx.Err() == nil {
		if k.lastError = "the controller cannot maintain the backup worker: " + logs.PlainText(err.Error()); k.lastError != before {
			ctrl.Log.Error(err, "could not maintain the backup worker", "namespace", k.key.Namespace, "plan", k.key.Name)
		}
	}
}

func (k *keeper) converge(ctx context.Context, wanted order) (rejection string, err error) {
	active := wanted.hasBucket() && !wanted.hold
	deployment := &appsv1.Deployment{}
	// Roles that allow no Deployments have let the controller create none.
	if err := k.read(ctx, k.workerName(), deployment); err != nil && (active || !apierrors.IsForbidden(err)) {
		return "", err
	}
	switch {
	case !active && !k.owns(deployment) && !k.written:
		k.absent = true
		return "", nil
	case !active && !wanted.hold:
		return "", k.removeAll(ctx, deployment)
	}

	account := wanted.Bucket.ServiceAccountName
	if wanted.hold {
		account = deployment.Annotations[accountAnnotation]
	}
	if problem, err := job.CheckAccount(ctx, k.api, k.key.Namespace, account); err != nil {
		return "", err
	} else if problem != "" {
		k.worker = workerState{bucket: k.worker.bucket, heardAt: time.Now()}
		if k.absent {
			return problem, nil
		}
		return problem, k.removeAll(ctx, deployment)
	}

	// The Deployment keeps its earlier account for as long as it cannot be updated.
	if earlier := deployment.Annotations[accountAnnotation]; earlier != account && k.owns(deployment) {
		if problem, err := job.CheckAccount(ctx, k.api, k.key.Namespace, earlier); err != nil {
			return "", err
		} else if problem != "" {
			if err := k.remove(ctx, deployment); err != nil {
				return "", err
			}
			deployment = &appsv1.Deployment{}
		}
	}

	secretVersion, rejection, err := job.CheckSecret(ctx, k.api, k.key.Namespace, wanted.Bucket.SecretRef.Name, "spec.snapshots.secretRef")
	if err != nil {
		return "", err
	}
	if active {
		k.absent, k.written = false, true
		if taken, err := k.ensureWorker(ctx, wanted, deployment); taken != "" || err != nil {
			return cmp.Or(taken, rejection), err
		}
	}
	cannotRun, err := k.findWorker(ctx, deployment)
	if active && err == nil {
		err = errors.Join(k.refreshVolumes(ctx, wanted.Worker, secretVersion), k.followTest(ctx, wanted))
	}
	return cmp.Or(rejection, cannotRun), err
}
