package process

import (
	"context"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/workqueue"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/runtime/runner"
)

// SetupWithManager connects the hosts to their EtcdMembers. The hosts keep running if the ctrl.Manager stops.
func (r *Runtime) SetupWithManager(mgr ctrl.Manager) error {
	return ctrl.NewControllerManagedBy(mgr).
		For(&v1.EtcdMember{}).
		WatchesRawSource(r.reports).
		WithOptions(controller.Options{
			MaxConcurrentReconciles: 4,
			RateLimiter:             workqueue.NewTypedItemExponentialFailureRateLimiter[reconcile.Request](20*time.Millisecond, time.Second),
		}).
		Complete(reconcile.AsReconciler(mgr.GetClient(), memberReconciler{r, mgr.GetClient()}))
}

type memberReconciler struct {
	runtime *Runtime
	client  client.Client
}

// Reconcile hands the spec to the host, and the host's status back. It never waits for etcd.
func (m memberReconciler) Reconcile(ctx context.Context, member *v1.EtcdMember) (ctrl.Result, error) {
	h := m.runtime.host(client.ObjectKeyFromObject(member))
	if h == nil {
		return ctrl.Result{}, nil
	}
	status := h.exchange(member.Spec)
	if equality.Semantic.DeepEqual(member.Status, status) {
		return ctrl.Result{}, nil
	}
	return ctrl.Result{}, client.IgnoreNotFound(runner.Report(ctx, m.client, member, status))
}

// reportQueue is a source through which hosts request a reconcile. Requests before its start are dropped safely,
// since a controller begins by reconciling everything.
type reportQueue struct {
	queue atomic.Pointer[workqueue.TypedRateLimitingInterface[reconcile.Request]]
}

func (q *reportQueue) Start(_ context.Context, queue workqueue.TypedRateLimitingInterface[reconcile.Request]) error {
	q.queue.Store(&queue)
	return nil
}

func (q *reportQueue) add(key types.NamespacedName) {
	if queue := q.queue.Load(); queue != nil {
		(*queue).Add(reconcile.Request{NamespacedName: key})
	}
}
