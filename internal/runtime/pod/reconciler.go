package pod

import (
	"context"
	"errors"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/workqueue"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/etcd/logs"
	"github.com/etcdplan/etcdplan/internal/runtime/runner"
)

const (
	workers = 16
	// busyInterval is the pause between two polls of etcd. waitInterval is the pause while only a timeout can
	// change anything.
	busyInterval = 250 * time.Millisecond
	waitInterval = 2 * time.Second
	// restInterval is the pause while a slot waits for something slow, such as the expiry of a PVC.
	restInterval = time.Minute
)

// SetupWithManager runs the members of every namespace, whether or not their plans exist.
func (r *Runtime) SetupWithManager(mgr ctrl.Manager) error {
	ofClusters, err := labels.Parse(v1.ClusterLabel)
	if err != nil {
		return err
	}
	// This cache holds only the metadata of etcdplan's objects, and serves only to trigger reconciles.
	owned, err := cache.New(mgr.GetConfig(), cache.Options{
		Scheme: mgr.GetScheme(), Mapper: mgr.GetRESTMapper(), HTTPClient: mgr.GetHTTPClient(), DefaultTransform: keepIdentity,
		DefaultLabelSelector: ofClusters,
	})
	if err != nil {
		return err
	}
	if err := mgr.Add(owned); err != nil {
		return err
	}

	builder := ctrl.NewControllerManagedBy(mgr).For(&v1.EtcdMember{}).WithOptions(controller.Options{
		MaxConcurrentReconciles: workers, ReconciliationTimeout: time.Minute,
		RateLimiter: workqueue.NewTypedItemExponentialFailureRateLimiter[reconcile.Request](20*time.Millisecond, 5*time.Second),
	})
	for kind, version := range map[string]string{"Pod": "v1", "PersistentVolumeClaim": "v1", "ConfigMap": "v1", "Service": "v1", "StatefulSet": "apps/v1"} {
		object := &metav1.PartialObjectMetadata{TypeMeta: metav1.TypeMeta{APIVersion: version, Kind: kind}}
		builder = builder.WatchesRawSource(afterFirstMember(mgr.GetCache(), source.Kind[client.Object](owned, object, handler.EnqueueRequestsFromMapFunc(r.noteChange))))
	}
	builder = builder.WatchesRawSource(source.Func(func(_ context.Context, queue slotQueue) error {
		r.queue.Store(&queue)
		return nil
	}))
	return builder.Complete(reconcile.Func(r.reconcile))
}

// keepIdentity drops from a cached object what no event handler reads.
func keepIdentity(cached any) (any, error) {
	if object, is := cached.(client.Object); is {
		object.SetManagedFields(nil)
		object.SetAnnotations(nil)
	}
	return cached, nil
}

// member is the working state of one reconcile.
type member struct {
	*Runtime
	slot
	now      time.Time
	spec     v1.EtcdMemberSpec
	reported v1.EtcdMemberStatus

	// An object that does not exist is empty, not nil.
	stored        *corev1.ConfigMap
	pvc           *corev1.PersistentVolumeClaim
	service       *corev1.Service
	set           *appsv1.StatefulSet
	pod           *corev1.Pod
	preflightPods []corev1.Pod

	record record
	// waiting and notExpanded are collected during the reconcile, for the status.
	waiting, notExpanded string
	next                 time.Duration
	// awaitsTime means that the passing of time alone may change the status, or call for work.
	awaitsTime bool
}

func (m *member) requeueWithin(pause time.Duration) { m.next = min(m.next, pause) }

func (r *Runtime) reconcile(ctx context.Context, request ctrl.Request) (ctrl.Result, error) {
	var object v1.EtcdMember
	if err := r.client.Get(ctx, request.NamespacedName, &object); apierrors.IsNotFound(err) {
		return ctrl.Result{}, r.forgetIfRetired(ctx, request.NamespacedName)
	} else if err != nil {
		return ctrl.Result{}, err
	}
	s, is := clusterKey{Namespace: object.Namespace, Name: object.Labels[v1.ClusterLabel]}.slotNamed(object.Name)
	if !is || object.Spec.Pod == nil {
		return ctrl.Result{}, nil
	}

	m := &member{Runtime: r, slot: s, now: time.Now(), spec: object.Spec, reported: object.Status, next: restInterval}
	status, err := m.run(ctx)
	if err == nil && !equality.Semantic.DeepEqual(status, object.Status) {
		err = client.IgnoreNotFound(runner.Report(ctx, r.client, &object, status))
	}
	if apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) {
		return ctrl.Result{RequeueAfter: busyInterval}, nil
	} else if err != nil {
		return ctrl.Result{}, err
	}
	return ctrl.Result{RequeueAfter: m.pause(status)}, nil
}

// run reconciles the member, and returns its status. It updates the record, saves the record, and only then makes
// the objects match it.
func (m *member) run(ctx context.Context) (v1.EtcdMemberStatus, error) {
	if err := m.readObjects(ctx); err != nil {
		return v1.EtcdMemberStatus{}, err
	}
	if fault := m.unusable(); fault != "" {
		m.requeueWithin(5 * waitInterval)
		return m.errorStatus(fault), nil
	}
	if err := m.followPod(ctx); err != nil {
		return v1.EtcdMemberStatus{}, err
	}
	if err := m.noteDenial(m.followRecovery(ctx)); err != nil {
		return v1.EtcdMemberStatus{}, err
	}
	answered, err := m.handleInstruction(ctx)
	if err != nil {
		return v1.EtcdMemberStatus{}, err
	}
	m.followSnapshotRequest(ctx)
	if err := m.saveRecord(ctx); err != nil {
		return v1.EtcdMemberStatus{}, err
	}
	if answered {
		err = m.jobs.Remove(ctx, m.jobMeta(m.record.Sequence))
	}
	if err := errors.Join(err, m.noteDenial(m.syncObjects(ctx))); err != nil {
		return v1.EtcdMemberStatus{}, err
	}
	return m.status(ctx)
}

// readObjects reads the slot's objects, and the record last. If a controller has lost its lease, its write then
// conflicts on any object that was changed for a newer record.
func (m *member) readObjects(ctx context.Context) error {
	var pods corev1.PodList
	var errs [5]error
	errs[0] = m.client.List(ctx, &pods, append(m.selection(), client.MatchingLabels{memberLabel: m.name()})...)
	m.set, errs[1] = read[appsv1.StatefulSet](ctx, m.client, m.clusterKey, m.name())
	m.service, errs[2] = read[corev1.Service](ctx, m.client, m.clusterKey, m.name())
	m.pvc, errs[3] = read[corev1.PersistentVolumeClaim](ctx, m.client, m.clusterKey, m.name())
	m.stored, errs[4] = read[corev1.ConfigMap](ctx, m.client, m.clusterKey, m.name())

	m.pod = &corev1.Pod{}
	for _, pod := range pods.Items {
		if pod.Name == m.name()+"-0" {
			m.pod = &pod
		} else if pod.Labels[roleLabel] == roleCheck {
			m.preflightPods = append(m.preflightPods, pod)
		}
	}
	return errors.Join(errs[:]...)
}

// noteDenial puts a request that a quota, a policy or a webhook has denied into the status, so that the plan shows
// it. It returns any other error.
func (m *member) noteDenial(err error) error {
	// A webhook's denial is a bad request, unless it says otherwise.
	byWebhook := apierrors.IsBadRequest(err) || (apierrors.IsInternalError(err) && strings.Contains(err.Error(), "failed calling webhook"))
	if (!apierrors.IsForbidden(err) && !apierrors.IsInvalid(err) && !byWebhook) || m.record.Retired {
		return err
	}
	m.waiting = logs.PlainText(err.Error())
	m.requeueWithin(5 * waitInterval)
	return nil
}

// forgetIfRetired cleans up a decommissioned slot whose EtcdMember is gone. It deletes the record last, since the
// record keeps the slot from being used again.
func (r *Runtime) forgetIfRetired(ctx context.Context, key types.NamespacedName) error {
	stored, err := read[corev1.ConfigMap](ctx, r.client, clusterKey{Namespace: key.Namespace}, key.Name)
	s, is := clusterKey{Namespace: key.Namespace, Name: stored.Labels[v1.ClusterLabel]}.slotNamed(key.Name)
	if err != nil || !is {
		return err
	}
	m := &member{Runtime: r, slot: s}
	if err := m.readObjects(ctx); err != nil || m.unusable() != "" || !m.record.Retired {
		return err
	}
	if err := m.removeObjects(ctx); err != nil {
		return err
	}
	return r.remove(ctx, m.stored)
}
