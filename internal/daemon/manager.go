package daemon

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/config"
	"sigs.k8s.io/controller-runtime/pkg/healthz"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	ctrlmetrics "sigs.k8s.io/controller-runtime/pkg/metrics"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/controllers"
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
	// busyInterval is for what only etcd knows. An agent's report is acted on at once.
	busyInterval = 200 * time.Millisecond
)

// +kubebuilder:rbac:groups=coordination.k8s.io,resources=leases,verbs=create,namespace=etcdplan-system
// +kubebuilder:rbac:groups=coordination.k8s.io,resources=leases,resourceNames=etcdplan-manager,verbs=get;update,namespace=etcdplan-system

func newManagerCommand() *cobra.Command {
	var options staticpod.Options
	var listen, image string
	var runsPods bool
	cmd := &cobra.Command{Use: "manager", Short: "Reconcile plans, as the elected leader", Args: cobra.NoArgs}
	cmd.Flags().StringVar(&options.Namespace, "namespace", defaultNamespace, "the controller's namespace")
	cmd.Flags().StringVar(&options.ClientTLSDir, "etcd-client-dir", "", "ca.crt, tls.crt and tls.key for etcd, if the agents are not to sign")
	cmd.Flags().StringVar(&listen, "listen", ":8080", "the address of the probes and metrics")
	cmd.Flags().BoolVar(&runsPods, "pods", true, "honour plans with spec.pods, which takes the ClusterRole etcdplan-pods")
	cmd.Flags().StringVar(&image, "image", "", "the image of snapshot Jobs; by default, that of the manager's own pod")

	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		ctx := cmd.Context()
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
			router[plan.RuntimePods] = pods
		}
		if err := serve(ctx, listen, healthz.Ping); err != nil {
			return err
		}
		events := newRecorder(api, hostname)
		go events.run(ctx)
		plans := controllers.PlanOptions{
			Platform: router, Recorder: events, Metrics: metrics.NewCollector(), Memory: &controllers.Memory{}, Connect: etcd.Connect,
			RestInterval: restInterval, BusyInterval: busyInterval,
		}
		ctrlmetrics.Registry.MustRegister(plans.Metrics)

		// With one identity for every term, a lease that nobody else took is ours again at once.
		identity := hostname + "_" + rand.Text()[:8]
		for {
			err := leadOnce(ctx, kube.Redialing(apiConfig), plans, pods, spread.run, options.Namespace, identity)
			staticPods.Pause()
			ctrl.Log.Info("the manager has stopped", "cause", cmp.Or(err, ctx.Err()))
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

// ownImage asks the pod, since kustomize and mirrors rewrite an image but no flag.
func ownImage(api client.Reader, self client.ObjectKey, given string) func(context.Context) (string, error) {
	return func(ctx context.Context) (string, error) {
		if given != "" {
			return given, nil
		}
		var own corev1.Pod
		if err := api.Get(ctx, self, &own); err != nil {
			return "", fmt.Errorf("reading the manager's image from its pod, for want of --image: %w", err)
		}
		// A mesh may have put its container first.
		manager := slices.IndexFunc(own.Spec.Containers, func(c corev1.Container) bool { return c.Name == "manager" })
		return own.Spec.Containers[max(manager, 0)].Image, nil
	}
}

// leadOnce returns when the lease is lost. A reconcile that outlives it does no harm, since
// every step is claimed by compare-and-swap.
func leadOnce(ctx context.Context, apiConfig *rest.Config, plans controllers.PlanOptions, pods *pod.Runtime,
	spread func(context.Context), namespace, identity string,
) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	lock, err := resourcelock.NewFromKubeconfig(resourcelock.LeasesResourceLock, namespace, managerName,
		resourcelock.ResourceLockConfig{Identity: identity}, apiConfig, renewDeadline)
	if err != nil {
		return err
	}
	leases := lock.(*resourcelock.LeaseLock)
	leases.Client = plans.Metrics.Vouching(leases.Client)
	mgr, err := ctrl.NewManager(apiConfig, ctrl.Options{
		Scheme: kube.Scheme(), Metrics: metricsserver.Options{BindAddress: "0"},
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
		// Each call waits for a first list, without which no plan is reconciled.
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
