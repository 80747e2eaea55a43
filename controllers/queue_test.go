package controllers

import (
	"context"
	"crypto/tls"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/workqueue"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/etcd"
	"github.com/etcdplan/etcdplan/internal/plan"
	"github.com/etcdplan/etcdplan/internal/runtime/platform"
	"github.com/etcdplan/etcdplan/test/must"
)

func TestAWideOutageStarvesNoPlan(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const silent, probeTimeout, pause = 600, 2 * time.Second, 9 * time.Second
		var polls atomic.Int64
		options := queueOptions(10 * time.Second)
		options.SkipNameValidation, options.Logger = new(true), logr.Discard()
		options.Reconciler = reconcile.Func(func(_ context.Context, request ctrl.Request) (ctrl.Result, error) {
			if request.Name == "0" {
				polls.Add(1)
				return ctrl.Result{RequeueAfter: pause}, nil
			}
			time.Sleep(probeTimeout)
			return ctrl.Result{RequeueAfter: slowestPoll}, nil
		})
		c := must.Have(controller.NewUnmanaged("plans", options))(t)
		must.Check(t, c.Watch(source.Func(func(ctx context.Context, queue workqueue.TypedRateLimitingInterface[ctrl.Request]) error {
			for i := range 1 + silent {
				object := &v1.EtcdLifecyclePlan{}
				object.Name = fmt.Sprint(i)
				(&handler.EnqueueRequestForObject{}).Create(ctx, event.CreateEvent{Object: object, IsInInitialList: i == 0}, queue)
			}
			return nil
		})))

		// A poll may come 12 s after the last one, which leaves 3 s of 15 s to find a member dead.
		ctx, cancel := context.WithTimeout(t.Context(), 10*12*time.Second)
		defer cancel()
		must.Check(t, c.Start(ctx))
		if polls.Load() < 10 {
			t.Errorf("the healthy plan was polled %d times in two minutes", polls.Load())
		}
	})
}

type emptyAPI struct{ client.Client }

func (emptyAPI) Get(context.Context, client.ObjectKey, client.Object, ...client.GetOption) error {
	return nil
}

func (emptyAPI) List(context.Context, client.ObjectList, ...client.ListOption) error { return nil }

// slowPlatform takes a second to find no hosts.
type slowPlatform struct {
	platform.Platform
	begun *atomic.Int64
}

func (slowPlatform) EnsureCredentials(context.Context, types.NamespacedName, plan.Plan, []v1.EtcdMember) error {
	return nil
}

func (s slowPlatform) Observe(context.Context, types.NamespacedName, plan.Plan, []v1.EtcdMember) (platform.Observation, error) {
	s.begun.Add(1)
	time.Sleep(time.Second)
	return platform.Observation{}, nil
}

// silentEtcd takes a minute to give no answer.
type silentEtcd struct{ etcd.Cluster }

func (silentEtcd) Observe(context.Context, []string) map[string]cluster.EndpointStatus {
	time.Sleep(time.Minute)
	return nil
}

func TestReadersAreLimitedAndWaitForNoProbe(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var begun atomic.Int64
		r := &planReconciler{client: emptyAPI{}, reading: make(chan struct{}, readers), PlanOptions: PlanOptions{
			Platform: platform.Router{plan.Parse(&v1.EtcdLifecyclePlan{}).Runtime: slowPlatform{begun: &begun}},
			Memory:   &Memory{}, Connect: func(*tls.Config) etcd.Cluster { return silentEtcd{} },
		}}
		var observing sync.WaitGroup
		defer observing.Wait()
		for i := range workers {
			observing.Go(func() {
				if err := (&pass{r: r, key: types.NamespacedName{Name: fmt.Sprint(i)}}).observe(t.Context()); err != nil {
					t.Error(err)
				}
			})
		}
		if synctest.Wait(); begun.Load() != readers {
			t.Errorf("%d plans are read at once, want %d", begun.Load(), readers)
		}
		if time.Sleep(30 * time.Second); begun.Load() != workers {
			t.Errorf("only %d plans were read while the first probes lasted", begun.Load())
		}
	})
}
