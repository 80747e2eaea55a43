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
	// evictAgainAfter is how often a strict drain asks again for a pod that was refused.
	evictAgainAfter = 5 * time.Second
	// requestTimeout ends the client's own retries, which a disruption budget can ask for.
	requestTimeout    = 15 * time.Second
	parallelEvictions = 8
)

// drainJob runs beside the reconciler, which must not wait for pods. It may be begun again
// at any point, as by another manager.
type drainJob struct {
	plan   types.NamespacedName
	order  cluster.Drain
	stop   context.CancelFunc
	latest atomic.Pointer[cluster.DrainProgress]

	client       kubernetes.Interface
	reader       client.Reader
	ownNamespace string
}

// eviction is how far one pod has come.
type eviction struct {
	pod     corev1.Pod
	askedAt time.Time
	// refusal is why the pod stays. It is empty once the pod has agreed to go.
	refusal string
}

func (p *Platform) arrangeDrain(ctx context.Context, key types.NamespacedName, order *cluster.Drain) {
	if job := p.drain; job != nil && (job.plan != key && order == nil || order != nil && *order == job.order) {
		return
	}
	p.endDrain()
	if order != nil {
		p.drain = &drainJob{plan: key, order: *order, client: p.evictions, reader: p.client, ownNamespace: p.options.Namespace}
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
	deadline := time.Now().Add(j.order.Timeout)
	var left map[types.UID]*eviction
	for {
		progress := cluster.DrainProgress{Sequence: j.order.Sequence}
		if there, err := j.stillThere(ctx, left); err != nil {
			progress.Remaining = []string{"its pods, which cannot be examined (" + logs.PlainText(err.Error()) + ")"}
		} else {
			left = there
			j.evict(ctx, left)
			progress.Remaining, progress.Done = j.summarise(left, time.Now().After(deadline))
		}
		progress.Done = progress.Done || !j.order.Strict && time.Now().After(deadline)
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

// helper lists every pod that a strict drain evicts, which leaves out mirror and DaemonSet pods.
func (j *drainJob) helper(ctx context.Context) *drain.Helper {
	// On a lone node the manager has nowhere to go, and it has the restart still to do.
	spareOurselves := func(pod corev1.Pod) drain.PodDeleteStatus {
		if pod.Namespace == j.ownNamespace && pod.Labels[nameLabel] == ownName {
			return drain.MakePodDeleteStatusSkip()
		}
		return drain.MakePodDeleteStatusOkay()
	}
	return &drain.Helper{
		Ctx: ctx, Client: j.client, Force: true, IgnoreAllDaemonSets: true, DeleteEmptyDirData: true, GracePeriodSeconds: -1,
		AdditionalFilters: []drain.PodFilter{spareOurselves}, Out: io.Discard, ErrOut: io.Discard,
	}
}

// stillThere follows only the pods that were there at first, since one that tolerates the cordon
// could come back for ever. It goes by UID, so that a successor of the same name counts as gone.
func (j *drainJob) stillThere(ctx context.Context, left map[types.UID]*eviction) (map[types.UID]*eviction, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	list, errs := j.helper(ctx).GetPodsForDeletion(j.order.Host)
	if len(errs) > 0 {
		return nil, errors.Join(errs...)
	}

	there := map[types.UID]*eviction{}
	for _, pod := range list.Pods() {
		switch finished := pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed; {
		case left[pod.UID] != nil:
			there[pod.UID] = left[pod.UID]
		case left == nil && (j.order.Strict || !finished):
			there[pod.UID] = &eviction{pod: pod}
		}
	}
	if left == nil && !j.order.Strict {
		return there, spare(ctx, j.reader, there)
	}
	return there, nil
}

func (j *drainJob) evict(ctx context.Context, left map[types.UID]*eviction) {
	var asking errgroup.Group
	asking.SetLimit(parallelEvictions)
	for e := range maps.Values(left) {
		first := e.askedAt.IsZero() && e.refusal == ""
		if again := j.order.Strict && e.refusal != "" && time.Since(e.askedAt) > evictAgainAfter; !first && !again {
			continue
		}
		asking.Go(func() error {
			ctx, cancel := context.WithTimeout(ctx, requestTimeout)
			defer cancel()
			e.askedAt, e.refusal = time.Now(), refusalOf(j.helper(ctx).EvictPod(e.pod, policyv1.SchemeGroupVersion))
			return nil
		})
	}
	_ = asking.Wait() // each outcome is in its eviction
}

func refusalOf(err error) string {
	switch {
	case err == nil || apierrors.IsNotFound(err):
		return ""
	case apierrors.HasStatusCause(err, policyv1.DisruptionBudgetCause):
		return "a disruption budget holds it"
	default:
		return logs.PlainText(err.Error())
	}
}

// summarise names the pods that were refused, and those that are slow once that matters.
func (j *drainJob) summarise(left map[types.UID]*eviction, overdue bool) (staying []string, over bool) {
	leaving := 0
	for _, e := range left {
		name := e.pod.Namespace + "/" + e.pod.Name
		switch {
		case e.refusal != "":
			staying = append(staying, name+" ("+e.refusal+")")
		case overdue:
			staying = append(staying, name+" (it has yet to stop)")
		default:
			leaving++
		}
	}
	slices.Sort(staying)
	if !j.order.Strict && leaving > 0 {
		return nil, false
	}
	return staying, !j.order.Strict || len(left) == 0
}
