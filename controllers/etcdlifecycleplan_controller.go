// Package controllers holds the reconcilers. They observe, ask the planner and act; they
// decide nothing. The package is wired up by etcdplan's own commands, and is no library.
package controllers

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"slices"
	"time"

	"github.com/fluxcd/pkg/runtime/events"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/workqueue"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/predicate"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/etcd"
	"github.com/etcdplan/etcdplan/internal/metrics"
	"github.com/etcdplan/etcdplan/internal/reconcile"
	"github.com/etcdplan/etcdplan/internal/runtime/platform"
)

const (
	fieldOwner = "etcdplan-controller"
	// workers is the number of concurrent reconciles. It is high because each plan with a silent member holds a
	// worker until its probe times out.
	workers = 256
	// readers is how many of the workers may read their plans' objects at once. After a start every plan is due,
	// and more readers would only cost memory, and slow the API server down.
	readers = 64
	// reconcileTimeout covers etcd's own hash of a large database on each voter.
	reconcileTimeout = 5 * time.Minute
)

// PlanOptions configures the plan reconciler.
type PlanOptions struct {
	// Platform selects the platform for each plan.
	Platform platform.Selector
	// Recorder gets an Event for each step, with the journal that claims it as the related object.
	Recorder events.Recorder
	// BeforeStep, if set, is called once the journal holds a new step, and before the step is acted on.
	BeforeStep func(*v1.EtcdJournal)
	// Metrics exports each decision as metrics.
	Metrics *metrics.Collector
	// Memory may be shared with the next ctrl.Manager in this process. If it is nil, a new Memory is used.
	Memory *Memory
	// Connect reaches a cluster's members.
	Connect etcd.Connector
	// RestInterval is the time between two reconciles of a cluster in which nothing is in progress.
	RestInterval time.Duration
	// ObserveInterval is the longest time between two full observations of a plan at rest, if its Platform watches
	// the plan's objects. The reconciles in between are only rechecks. With zero, every reconcile observes in full.
	ObserveInterval time.Duration
	// BusyInterval is the shortest time between two reconciles. Zero means 20ms.
	BusyInterval time.Duration
}

type planReconciler struct {
	PlanOptions
	// client reads from the API server, not from a cache: each step needs a fresh observation.
	client client.Client
	// identity names this controller process in the journal.
	identity    string
	connections connections
	rests       rests
	// reading has an element for each of the readers that is at work.
	reading chan struct{}
}

// +kubebuilder:rbac:groups=etcdplan.dev,resources=etcdlifecycleplans,verbs=get;list;watch
// +kubebuilder:rbac:groups=etcdplan.dev,resources=etcdlifecycleplans/status,verbs=patch
// +kubebuilder:rbac:groups=etcdplan.dev,resources=etcdjournals;etcdmembers,verbs=get;list;watch
// +kubebuilder:rbac:groups=etcdplan.dev,resources=etcdjournals;etcdmembers,verbs=create;update,namespace=etcdplan-system
// +kubebuilder:rbac:groups=etcdplan.dev,resources=etcdmembers,verbs=delete,namespace=etcdplan-system
// +kubebuilder:rbac:groups=events.k8s.io,resources=events,verbs=create

// SetupPlanReconciler adds the reconciler of EtcdLifecyclePlans to a manager.
func SetupPlanReconciler(mgr ctrl.Manager, options PlanOptions) error {
	uncached, err := client.New(mgr.GetConfig(), client.Options{
		Scheme: mgr.GetScheme(), Mapper: mgr.GetRESTMapper(), HTTPClient: mgr.GetHTTPClient(), FieldOwner: fieldOwner,
	})
	if err != nil {
		return err
	}
	options.Memory = cmp.Or(options.Memory, &Memory{})
	r := &planReconciler{PlanOptions: options, client: uncached, identity: rand.Text(), reading: make(chan struct{}, readers)}

	err = mgr.Add(manager.RunnableFunc(func(ctx context.Context) error {
		<-ctx.Done()
		r.connections.forgetAll()
		r.Metrics.Clear()
		return nil
	}))
	if err != nil {
		return err
	}
	return ctrl.NewControllerManagedBy(mgr).
		For(&v1.EtcdLifecyclePlan{}, builder.WithPredicates(r.rests.endOnChange(), predicate.Or[client.Object](
			predicate.GenerationChangedPredicate{}, predicate.AnnotationChangedPredicate{}))).
		Watches(&v1.EtcdJournal{}, &handler.EnqueueRequestForObject{}, builder.WithPredicates(r.rests.endOnChange())).
		Watches(&v1.EtcdMember{}, handler.EnqueueRequestsFromMapFunc(r.planOfMember)).
		WithOptions(queueOptions(options.RestInterval)).
		Complete(r)
}

func queueOptions(restInterval time.Duration) controller.Options {
	return controller.Options{
		MaxConcurrentReconciles: workers,
		ReconciliationTimeout:   reconcileTimeout,
		// In the priority queue, a plan that has not changed since the start would wait for as long as others are due.
		UsePriorityQueue: new(false),
		// The default would back off for up to 16 minutes after an API server outage.
		RateLimiter: workqueue.NewTypedItemExponentialFailureRateLimiter[ctrl.Request](fastestPoll, min(restInterval, slowestRetry)),
	}
}

// planOfMember also ends the plan's rest.
func (r *planReconciler) planOfMember(_ context.Context, member client.Object) []ctrl.Request {
	name := member.GetLabels()[v1.ClusterLabel]
	if name == "" {
		return nil
	}
	key := types.NamespacedName{Namespace: member.GetNamespace(), Name: name}
	r.rests.end(key)
	return []ctrl.Request{{NamespacedName: key}}
}

// Reconcile rechecks a plan that is at rest. Any other plan, and any plan whose recheck finds a difference, is
// observed in full.
func (r *planReconciler) Reconcile(ctx context.Context, request ctrl.Request) (ctrl.Result, error) {
	if r.recheck(ctx, request.NamespacedName) {
		return ctrl.Result{RequeueAfter: r.recheckInterval()}, nil
	}
	p, next := &pass{r: r, key: request.NamespacedName}, r.rests.expect(request.NamespacedName)
	result, err := p.run(ctx)
	if p.reported && p.beginRest(next) {
		return ctrl.Result{RequeueAfter: r.recheckInterval()}, nil
	}
	r.rests.end(p.key)
	return result, err
}

// run takes at most one step. Plans have no finalizer, so the plan may already be deleted.
func (p *pass) run(ctx context.Context) (ctrl.Result, error) {
	r := p.r
	err := p.observe(ctx)
	if err == nil {
		p.decision, err = reconcile.Decide(ctx, p, &p.Input)
	}
	if errors.Is(err, errPlanGone) {
		if err := p.reconcileWithoutPlan(ctx); err != nil || p.journal.ResourceVersion == "" {
			return retry(err)
		}
		return ctrl.Result{RequeueAfter: r.RestInterval}, nil
	}

	if err == nil {
		p.remember(ctx, p.decision)
		err = reconcile.Act(ctx, p, r.identity, &p.Input, &p.decision)
		if err == nil || p.claimed {
			p.addProgress(ctx)
		}
		if err == nil && p.measure(ctx) {
			return ctrl.Result{RequeueAfter: fastestPoll}, nil
		}
	} else {
		p.decision = cluster.Decision{}
	}
	if p.object != nil && !isRace(err) && (err != nil || !p.keepsLastReport()) {
		err = errors.Join(err, r.report(ctx, p.object, p.decision, err))
	}
	if err != nil {
		return retry(err)
	}
	p.reported = true
	return ctrl.Result{RequeueAfter: p.connection.nextPoll(p.decision, max(r.BusyInterval, fastestPoll), r.RestInterval)}, nil
}

// remember keeps what the next observation and the metrics need of a decision.
func (p *pass) remember(ctx context.Context, decision cluster.Decision) {
	p.memory.highest, p.memory.backup = decision.HighestRevision, cmp.Or(decision.Backup, p.memory.backup)
	if ctx.Err() == nil {
		p.r.Metrics.Record(p.key, p.Plan, decision)
	}
}

func retry(err error) (ctrl.Result, error) {
	if isRace(err) {
		return ctrl.Result{RequeueAfter: fastestPoll}, nil
	}
	return ctrl.Result{}, err
}

// isRace reports whether the error only means that someone else wrote first, which calls for a new observation. A
// joined error is a race only if all its parts are, because one race would otherwise hide the other errors.
func isRace(err error) bool {
	for wrapped := err; wrapped != nil; wrapped = errors.Unwrap(wrapped) {
		if several, is := wrapped.(interface{ Unwrap() []error }); is {
			return !slices.ContainsFunc(several.Unwrap(), func(one error) bool { return !isRace(one) })
		}
	}
	return apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) || errors.Is(err, errPlanChanged)
}
