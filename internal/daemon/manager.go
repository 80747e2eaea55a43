package daemon

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"slices"
	"sync/atomic"
	"time"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/config"
	"sigs.k8s.io/controller-runtime/pkg/healthz"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	ctrlmetrics "sigs.k8s.io/controller-runtime/pkg/metrics"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/controllers"
	"github.com/etcdplan/etcdplan/internal/backup/workload"
	"github.com/etcdplan/etcdplan/internal/etcd"
	"github.com/etcdplan/etcdplan/internal/kube"
	"github.com/etcdplan/etcdplan/internal/metrics"
	"github.com/etcdplan/etcdplan/internal/plan"
	"github.com/etcdplan/etcdplan/internal/runtime/platform"
	"github.com/etcdplan/etcdplan/internal/runtime/pod"
	"github.com/etcdplan/etcdplan/internal/runtime/staticpod"
)

const (
	managerName = metrics.Lease

	// The lease is long enough to try a few API servers before it is lost.
	leaseDuration = 25 * time.Second
	renewDeadline = 20 * time.Second
	retryPeriod   = 3 * time.Second

	restInterval = 10 * time.Second
	// ObserveInterval bounds how late a plan at rest notices a change to a Secret or to its PodDisruptionBudget.
	ObserveInterval = 5 * time.Minute
	// busyInterval is the shortest time between two polls of etcd. An agent's report starts a reconcile at once.
	busyInterval = 200 * time.Millisecond
)

// +kubebuilder:rbac:groups=coordination.k8s.io,resources=leases,verbs=create,namespace=etcdplan-system
// +kubebuilder:rbac:groups=coordination.k8s.io,resources=leases,resourceNames=etcdplan-manager,verbs=get;update,namespace=etcdplan-system

func newManagerCommand() *cobra.Command {
	var options staticpod.Options
	var listen, image string
	var runsPods bool
	cmd := &cobra.Command{Use: "manager", Short: "Run the controller, which reconciles plans while it is the elected leader", Args: cobra.NoArgs}
	cmd.Flags().StringVar(&options.Namespace, "namespace", defaultNamespace, "the controller's namespace")
	cmd.Flags().StringVar(&options.ClientTLSDir, "etcd-client-dir", "", "a directory with ca.crt, tls.crt and tls.key for etcd, to use instead of a certificate that the agents sign")
	cmd.Flags().StringVar(&listen, "listen", ":8080", "the address of the probes and metrics")
	cmd.Flags().BoolVar(&runsPods, "pods", true, "reconcile plans with spec.pods, which needs the ClusterRole etcdplan-pods")
	cmd.Flags().StringVar(&image, "image", "", "the image of snapshot Jobs and backup workers; by default, the image of the controller's own pod")

	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		ctx := cmd.Context()
		if err := limitMemory(); err != nil {
			return err
		}
		apiConfig, err := ctrl.GetConfig()
		if err != nil {
			return err
		}
		hostname, err := os.Hostname()
		if err != nil {
			return err
		}
		api, err := client.New(kube.Redialing(apiConfig), client.Options{Scheme: kube.Scheme()})
		if err != nil {
			return err
		}
		self := client.ObjectKey{Namespace: options.Namespace, Name: hostname}
		spread := &spreader{api: api, self: self}
		options.Image = ownImage(api, self, image)
		// The backups have their own connections, so that one of their requests that stalls drops no other.
		backupAPI, err := client.New(kube.Redialing(apiConfig), client.Options{Scheme: kube.Scheme(), FieldOwner: "etcdplan-controller"})
		if err != nil {
			return err
		}
		options.Backups = workload.New(backupAPI, options.Image)
		staticPods, err := staticpod.New(apiConfig, options)
		if err != nil {
			return err
		}
		router := platform.Router{plan.RuntimeStaticPods: staticPods, plan.RuntimePods: nil}
		var pods *pod.Runtime
		if runsPods {
			if pods, err = pod.New(apiConfig, options.Namespace, options.Image); err != nil {
				return err
			}
			pods.Backups, router[plan.RuntimePods] = options.Backups, pods
		}
		if err := serve(ctx, listen, healthz.Ping); err != nil {
			return err
		}
		events := newRecorder(api, hostname)
		go events.run(ctx)
		plans := controllers.PlanOptions{
			Platform: router, Recorder: events, Metrics: metrics.NewCollector(), Memory: &controllers.Memory{}, Connect: etcd.Connect,
			RestInterval: restInterval, ObserveInterval: ObserveInterval, BusyInterval: busyInterval,
		}
		ctrlmetrics.Registry.MustRegister(plans.Metrics)

		// The identity is the same in every term, so this process regains at once a lease that no other process
		// has taken.
		identity := hostname + "_" + rand.Text()[:8]
		for {
			term, endTerm := context.WithCancel(ctx)
			options.Backups.Lead(term)
			err := leadOnce(term, kube.Redialing(apiConfig), plans, pods, spread.run, options.Namespace, identity)
			endTerm()
			staticPods.Pause()
			ctrl.Log.Info("the controller has stopped reconciling", "cause", cmp.Or(err, ctx.Err()))
			select {
			case <-ctx.Done():
				return nil
			case <-time.After(time.Second):
			}
		}
	}
	return cmd
}

// +kubebuilder:rbac:groups="",resources=pods,verbs=get,namespace=etcdplan-system

// ownImage returns a function that finds the controller's image. Unless the image is given, the function reads it
// once from the controller's pod, since kustomize and mirrors rewrite images but not flags.
func ownImage(api client.Reader, self client.ObjectKey, given string) func(context.Context) (string, error) {
	var known atomic.Value
	known.Store(given)
	return func(ctx context.Context) (string, error) {
		if image := known.Load().(string); image != "" {
			return image, nil
		}
		var own corev1.Pod
		if err := api.Get(ctx, self, &own); err != nil {
			return "", fmt.Errorf("reading the controller's image from its pod, since --image is not set: %w", err)
		}
		// A service mesh may have put its own container first.
		manager := slices.IndexFunc(own.Spec.Containers, func(c corev1.Container) bool { return c.Name == "manager" })
		image := own.Spec.Containers[max(manager, 0)].Image
		known.Store(image)
		return image, nil
	}
}

// leadOnce waits for the lease, and reconciles until the lease is lost. A reconcile that outlives the lease does
// no harm, since every step is claimed by compare-and-swap.
func leadOnce(ctx context.Context, apiConfig *rest.Config, plans controllers.PlanOptions, pods *pod.Runtime,
	spread func(context.Context), namespace, identity string,
) error {
	lock, err := resourcelock.NewFromKubeconfig(resourcelock.LeasesResourceLock, namespace, managerName,
		resourcelock.ResourceLockConfig{Identity: identity}, apiConfig, renewDeadline)
	if err != nil {
		return err
	}
	leases := lock.(*resourcelock.LeaseLock)
	leases.Client = plans.Metrics.StampingLeases(leases.Client)
	mgr, err := ctrl.NewManager(apiConfig, ctrl.Options{
		Scheme: kube.Scheme(), Metrics: metricsserver.Options{BindAddress: "0"},
		Cache:          cache.Options{DefaultTransform: controllers.KeepTriggers},
		Controller:     config.Controller{SkipNameValidation: new(true)},
		LeaderElection: true, LeaderElectionID: managerName, LeaderElectionResourceLockInterface: lock, LeaderElectionReleaseOnCancel: true,
		LeaseDuration: new(leaseDuration), RenewDeadline: new(renewDeadline), RetryPeriod: new(retryPeriod),
	})
	if err != nil {
		return err
	}
	if err := controllers.SetupPlanReconciler(mgr, plans); err != nil {
		return err
	}
	err = mgr.Add(manager.RunnableFunc(func(ctx context.Context) error {
		// Each call waits for the informer's first list. No plan is reconciled before that.
		for _, kind := range []client.Object{&v1.EtcdLifecyclePlan{}, &v1.EtcdJournal{}, &v1.EtcdMember{}} {
			if _, err := mgr.GetCache().GetInformer(ctx, kind); err != nil {
				return err
			}
		}
		go spread(ctx)
		plans.Metrics.Lead(ctx)
		return nil
	}))
	if err != nil {
		return err
	}
	if pods != nil {
		if err := pods.SetupWithManager(mgr); err != nil {
			return err
		}
	}
	return mgr.Start(ctx)
}
