package staticpod

import (
	"context"
	"errors"
	"io"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/kubectl/pkg/drain"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/etcd/logs"
)

const (
	drainPoll = time.Second
	// evictionRetryInterval is how often a strict drain retries an eviction that was rejected.
	evictionRetryInterval = 5 * time.Second
	// requestTimeout limits the client's own retries, which the API server can ask for because of a
	// PodDisruptionBudget.
	requestTimeout    = 15 * time.Second
	parallelEvictions = 8
)

// drainJob drains one node in the background, because the reconciler must not wait for pods. It is safe to start
// the drain again at any point, for example in another controller pod.
type drainJob struct {
	plan    types.NamespacedName
	request cluster.Drain
	stop    context.CancelFunc
	latest  atomic.Pointer[cluster.DrainProgress]

	client       kubernetes.Interface
	reader       client.Reader
	ownNamespace string
}

// eviction tracks the eviction of one pod.
type eviction struct {
	pod     corev1.Pod
	askedAt time.Time
	// blocker is why the pod stays on the node. It is empty before the first attempt, and once the eviction is
	// accepted.
	blocker string
}

// applyDrain starts, replaces or stops the background drain. A plan that requests no drain does not stop the drain
// of another plan.
func (p *Platform) applyDrain(ctx context.Context, key types.NamespacedName, request *cluster.Drain) {
	if job := p.drain; job != nil && ((job.plan != key && request == nil) || (request != nil && *request == job.request)) {
		return
	}
	p.endDrain()
	if request != nil {
		p.drain = &drainJob{plan: key, request: *request, client: p.evictions, reader: p.client, ownNamespace: p.options.Namespace}
		ctx, p.drain.stop = context.WithCancel(context.WithoutCancel(ctx))
		go p.drain.run(ctx)
	}
}

func (p *Platform) endDrain() {
	if p.drain != nil {
		p.drain.stop()
		p.drain = nil
	}
}

func (j *drainJob) progress() cluster.DrainProgress {
	if j == nil || j.latest.Load() == nil {
		return cluster.DrainProgress{}
	}
	return *j.latest.Load()
}

func (j *drainJob) run(ctx context.Context) {
	deadline := time.Now().Add(j.request.Timeout)
	var tracked map[types.UID]*eviction
	for {
		progress := cluster.DrainProgress{Sequence: j.request.Sequence}
		if remaining, err := j.remainingPods(ctx, tracked); err != nil {
			progress.Remaining = []string{"its pods, which etcdplan cannot check (" + logs.PlainText(err.Error()) + ")"}
		} else {
			tracked = remaining
			j.evict(ctx, tracked)
			progress.Remaining, progress.Done = j.summarise(tracked, time.Now().After(deadline))
		}
		progress.Done = progress.Done || (!j.request.Strict && time.Now().After(deadline))
		if ctx.Err() != nil {
			return
		}
		if j.latest.Store(&progress); progress.Done {
			return
		}
		select {
		case <-ctx.Done():
		case <-time.After(drainPoll):
		}
	}
}

// helper returns kubectl's drain helper. It selects every pod that a strict drain evicts, which excludes mirror
// pods, DaemonSet pods and etcdplan's own pods.
func (j *drainJob) helper(ctx context.Context) *drain.Helper {
	// The controller is not evicted: on a single node it has nowhere to go, and it must still do the restart.
	skipOwnPods := func(pod corev1.Pod) drain.PodDeleteStatus {
		if pod.Namespace == j.ownNamespace && pod.Labels[nameLabel] == ownName {
			return drain.MakePodDeleteStatusSkip()
		}
		return drain.MakePodDeleteStatusOkay()
	}
	return &drain.Helper{
		Ctx: ctx, Client: j.client, Force: true, IgnoreAllDaemonSets: true, DeleteEmptyDirData: true, GracePeriodSeconds: -1,
		AdditionalFilters: []drain.PodFilter{skipOwnPods}, Out: io.Discard, ErrOut: io.Discard,
	}
}

// remainingPods returns the tracked pods that are still on the node. The first call, with nil, chooses the pods to
// track. Later pods are ignored, because a pod that tolerates the cordon could be created again and again. Pods
// are matched by UID, so a new pod with the same name does not count.
func (j *drainJob) remainingPods(ctx context.Context, tracked map[types.UID]*eviction) (map[types.UID]*eviction, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	list, errs := j.helper(ctx).GetPodsForDeletion(j.request.Host)
	if len(errs) > 0 {
		return nil, errors.Join(errs...)
	}

	remaining := map[types.UID]*eviction{}
	for _, pod := range list.Pods() {
		switch finished := pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed; {
		case tracked[pod.UID] != nil:
			remaining[pod.UID] = tracked[pod.UID]
		case tracked == nil && (j.request.Strict || !finished):
			remaining[pod.UID] = &eviction{pod: pod}
		}
	}
	if tracked == nil && !j.request.Strict {
		return remaining, skipUnsafePods(ctx, j.reader, remaining)
	}
	return remaining, nil
}

func (j *drainJob) evict(ctx context.Context, tracked map[types.UID]*eviction) {
	var group errgroup.Group
	group.SetLimit(parallelEvictions)
	for e := range maps.Values(tracked) {
		first := e.askedAt.IsZero() && e.blocker == ""
		if again := j.request.Strict && e.blocker != "" && time.Since(e.askedAt) > evictionRetryInterval; !first && !again {
			continue
		}
		group.Go(func() error {
			ctx, cancel := context.WithTimeout(ctx, requestTimeout)
			defer cancel()
			e.askedAt, e.blocker = time.Now(), blockerOf(j.helper(ctx).EvictPod(e.pod, policyv1.SchemeGroupVersion))
			return nil
		})
	}
	_ = group.Wait() // each eviction holds its own result
}

func blockerOf(err error) string {
	switch {
	case err == nil || apierrors.IsNotFound(err):
		return ""
	case apierrors.HasStatusCause(err, policyv1.DisruptionBudgetCause):
		return "a PodDisruptionBudget blocks its eviction"
	default:
		return logs.PlainText(err.Error())
	}
}

// summarise lists the pods that are blocked and, after the timeout, the pods that have not stopped. It also
// reports whether the drain is over.
func (j *drainJob) summarise(tracked map[types.UID]*eviction, overdue bool) (staying []string, over bool) {
	leaving := 0
	for _, e := range tracked {
		name := e.pod.Namespace + "/" + e.pod.Name
		switch {
		case e.blocker != "":
			staying = append(staying, name+" ("+e.blocker+")")
		case overdue:
			staying = append(staying, name+" (it has not stopped yet)")
		default:
			leaving++
		}
	}
	slices.Sort(staying)
	if !j.request.Strict && leaving > 0 {
		return nil, false
	}
	return staying, !j.request.Strict || len(tracked) == 0
}
