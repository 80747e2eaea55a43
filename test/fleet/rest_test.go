package fleet_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/fluxcd/pkg/apis/meta"
	"github.com/fluxcd/pkg/runtime/conditions"
	"github.com/go-logr/logr"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/config"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/controllers"
	"github.com/etcdplan/etcdplan/internal/cli/rehearsal"
	"github.com/etcdplan/etcdplan/internal/etcd"
	"github.com/etcdplan/etcdplan/internal/kube"
	"github.com/etcdplan/etcdplan/internal/metrics"
	"github.com/etcdplan/etcdplan/internal/plan"
	"github.com/etcdplan/etcdplan/internal/runtime/platform"
	"github.com/etcdplan/etcdplan/internal/runtime/pod"
	"github.com/etcdplan/etcdplan/test/fill"
	"github.com/etcdplan/etcdplan/test/fleet"
	"github.com/etcdplan/etcdplan/test/fleet/names"
	"github.com/etcdplan/etcdplan/test/must"
	"github.com/etcdplan/etcdplan/test/requests"
)

const quota = 16 << 20

// env is a Fleet with a controller that counts its requests to the API server.
type env struct {
	*fleet.Fleet
	mu          sync.Mutex
	byNamespace map[string]int
}

type countingTransport struct {
	http.RoundTripper
	*env
}

func (c countingTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	_, path, _ := strings.Cut(request.URL.Path, "/namespaces/")
	namespace, _, _ := strings.Cut(path, "/")
	c.mu.Lock()
	c.byNamespace[namespace]++
	c.mu.Unlock()
	return c.RoundTripper.RoundTrip(request)
}

func (e *env) requestsFor(p *fleet.Plan) int {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.byNamespace[p.Namespace]
}

// runController runs the controller until the test ends.
func (e *env) runController(t *testing.T, observeInterval time.Duration) {
	api := rest.CopyConfig(e.Config)
	api.Impersonate.UserName = fleet.ManagerUser
	api.Wrap(func(next http.RoundTripper) http.RoundTripper { return countingTransport{next, e} })
	mgr := must.Have(ctrl.NewManager(api, ctrl.Options{
		Scheme: kube.Scheme(), Metrics: metricsserver.Options{BindAddress: "0"}, Controller: config.Controller{SkipNameValidation: new(true)},
		Cache: cache.Options{DefaultTransform: controllers.KeepTriggers},
	}))(t)
	pods := must.Have(pod.New(api, "etcdplan-system", func(context.Context) (string, error) { return "registry.invalid/controller", nil }))(t)
	must.Check(t, errors.Join(pods.SetupWithManager(mgr), controllers.SetupPlanReconciler(mgr, controllers.PlanOptions{
		Platform: platform.Router{plan.RuntimePods: pods}, Recorder: rehearsal.Recorder(func(rehearsal.Event) {}), Metrics: metrics.NewCollector(),
		Connect: etcd.Connect, RestInterval: 400 * time.Millisecond, BusyInterval: 200 * time.Millisecond, ObserveInterval: observeInterval,
	})))
	stopped := make(chan error)
	go func() { stopped <- mgr.Start(t.Context()) }()
	t.Cleanup(func() { must.Check(t, <-stopped) })
}

// restingPlan adds a plan with an etcd and a namespace of its own, and returns once the plan is at rest.
func (e *env) restingPlan(t *testing.T, members int) *fleet.Plan {
	namespace := strings.ToLower(t.Name()[strings.LastIndex(t.Name(), "/")+1:])
	e.AddNamespace(t, namespace)
	p := e.AddPlan(t, client.ObjectKey{Namespace: namespace, Name: "store"}, e.StartEtcd(t, members, quota))
	e.AwaitPlan(t, p, fleet.IsReady)
	e.awaitRest(t, p)
	return p
}

// awaitRest returns once the controller has polled etcd several times, with no request to the API server.
func (e *env) awaitRest(t *testing.T, p *fleet.Plan) {
	t.Helper()
	made, probes := e.requestsFor(p), p.Probes.Load()
	e.Await(t, func() error {
		if now := e.requestsFor(p); now != made {
			made, probes = now, p.Probes.Load()
		}
		if p.Probes.Load()-probes < int64(5*len(p.Etcd.Members)) {
			return errors.New("the controller keeps asking the API server, or does not poll etcd")
		}
		return nil
	})
}

// expectBack deletes one of a plan's objects, and waits until the controller has created it again.
func (e *env) expectBack(t *testing.T, p *fleet.Plan, name string, object client.Object) {
	t.Helper()
	object.SetNamespace(p.Namespace)
	object.SetName(name)
	must.Check(t, e.Client.Delete(t.Context(), object))
	e.Await(t, func() error { return e.Client.Get(t.Context(), client.ObjectKeyFromObject(object), object) })
}

func TestPlansAtRest(t *testing.T) {
	klog.SetOutput(io.Discard)
	ctrl.SetLogger(logr.Discard())
	e := &env{Fleet: fleet.Start(t), byNamespace: map[string]int{}}
	names.ResolveAllTo(e.Address)
	t.Run("RechecksNotice", e.testRechecks)
	t.Run("FullObservationsNotice", e.testFullObservations)
}

// testRechecks has no periodic full observation, so only a recheck or a watch can notice each change.
func (e *env) testRechecks(t *testing.T) {
	e.runController(t, 100*365*24*time.Hour)
	run := func(name string, members int, test func(*testing.T, *fleet.Plan)) {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, e.restingPlan(t, members))
		})
	}

	run("DeadMember", 3, func(t *testing.T, p *fleet.Plan) {
		finish := requests.Start(p.Etcd.Client, 50*time.Millisecond)
		e.awaitRest(t, p) // writes alone end no rest
		finish()
		p.Etcd.Members[1].Stop(0)
		e.AwaitPlan(t, p, func(object *v1.EtcdLifecyclePlan) bool { return !object.Status.Members[1].Healthy })
	})
	run("Alarm", 1, func(t *testing.T, p *fleet.Plan) {
		id := must.Have(p.Etcd.Client.MemberList(t.Context()))(t).Members[0].ID
		alarm := &pb.AlarmRequest{Action: pb.AlarmRequest_ACTIVATE, Alarm: pb.AlarmType_CORRUPT, MemberID: id}
		must.Have(pb.NewMaintenanceClient(p.Etcd.Client.ActiveConnection()).Alarm(t.Context(), alarm))(t)
		e.AwaitPlan(t, p, func(object *v1.EtcdLifecyclePlan) bool {
			return strings.Contains(conditions.GetMessage(object, meta.ReadyCondition), "CORRUPT")
		})
	})
	run("RevisionWentBack", 1, func(t *testing.T, p *fleet.Plan) {
		must.Have(p.Etcd.Client.Put(t.Context(), "key", "value"))(t)
		e.awaitRest(t, p)
		p.Etcd.Members[0].Stop(0)
		p.Etcd.Members[0].StartEmpty(t)
		e.AwaitPlan(t, p, func(object *v1.EtcdLifecyclePlan) bool {
			return conditions.GetReason(object, meta.ReadyCondition) == v1.ReasonRevisionWentBack
		})
	})
	run("NewMember", 1, func(t *testing.T, p *fleet.Plan) {
		must.Have(p.Etcd.Client.MemberAddAsLearner(t.Context(), []string{fmt.Sprint("http://", e.Address, ":2380")}))(t)
		e.AwaitPlan(t, p, func(object *v1.EtcdLifecyclePlan) bool { return len(object.Status.Members) == 2 })
	})
	run("FillingDatabase", 1, func(t *testing.T, p *fleet.Plan) {
		// Larger values would leave free pages at each commit, and take a slow writer close to NOSPACE.
		fill.Etcd(t, p.Etcd.Client, quota*82/100, fill.ObjectSize)
		e.AwaitPlan(t, p, func(object *v1.EtcdLifecyclePlan) bool {
			return slices.ContainsFunc(object.Status.Warnings, func(warning string) bool { return strings.Contains(warning, "quota") })
		})
	})
	run("ChangedObjects", 1, func(t *testing.T, p *fleet.Plan) {
		e.expectBack(t, p, "store-client", &corev1.Service{})
		e.awaitRest(t, p)
		e.expectBack(t, p, "store-endpoints", &corev1.ConfigMap{})
		e.awaitRest(t, p)
		e.expectBack(t, p, "store-2", &v1.EtcdMember{})
		e.awaitRest(t, p)
		e.expectBack(t, p, "store", &v1.EtcdJournal{})
		e.awaitRest(t, p)

		object := &v1.EtcdLifecyclePlan{}
		object.Namespace, object.Name = p.Namespace, p.Name
		must.Check(t, e.Client.Patch(t.Context(), object, client.RawPatch(types.MergePatchType, []byte(`{"spec": {"suspend": true, "scaling": {"members": 3}}}`))))
		e.AwaitPlan(t, p, func(object *v1.EtcdLifecyclePlan) bool {
			return conditions.GetReason(object, meta.ReadyCondition) == v1.ReasonSuspended
		})
	})
}

// testFullObservations changes the objects that the controller may not watch.
func (e *env) testFullObservations(t *testing.T) {
	e.runController(t, 40*time.Second)
	p := e.restingPlan(t, 3)
	e.expectBack(t, p, "store", &policyv1.PodDisruptionBudget{})

	expiry := func() time.Time {
		var member v1.EtcdMember
		must.Check(t, e.Client.Get(t.Context(), client.ObjectKey{Namespace: p.Namespace, Name: "store-1"}, &member))
		if member.Status.CertificateNotAfter == nil {
			return time.Time{}
		}
		return member.Status.CertificateNotAfter.Time
	}
	before := expiry()
	e.expectBack(t, p, "store-server", &corev1.Secret{})
	e.Await(t, func() error {
		if !expiry().After(before) {
			return errors.New("the member has not reported its new certificate")
		}
		return nil
	})
}
