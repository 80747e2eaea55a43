// Package pod runs members as ordinary pods. It is both a Platform and a runner.
//
// Each member has a StatefulSet of one replica, a claim, a Service and a record, which are all
// that it needs to return without the controller. The Service gives it an address that outlasts
// its pods, so no DNS cache matters. Everything is read from the API server, never from a cache.
package pod

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/kube"
	"github.com/etcdplan/etcdplan/internal/plan"
	"github.com/etcdplan/etcdplan/internal/runtime/platform"
	"github.com/etcdplan/etcdplan/internal/snapshot/job"
)

// Runtime is safe for concurrent use, by one caller for each cluster.
type Runtime struct {
	platform.Endpoints
	client client.Client
	logs   kubernetes.Interface
	jobs   job.Runner
	// namespace is the manager's.
	namespace string

	// credentials holds a *credentials for each cluster, so that its connections last.
	credentials sync.Map
}

type credentials struct {
	// version is the client Secret's.
	version string
	tls     *tls.Config
	source  platform.SourceCredentials
}

// +kubebuilder:rbac:groups=etcdplan.dev,resources=etcdjournals,verbs=create;update
// +kubebuilder:rbac:groups=etcdplan.dev,resources=etcdmembers,verbs=create;update;delete
// +kubebuilder:rbac:groups=etcdplan.dev,resources=etcdmembers/status,verbs=patch
// +kubebuilder:rbac:groups="",resources=secrets,verbs=get;create;update
// +kubebuilder:rbac:groups="",resources=configmaps;services,verbs=get;list;watch;create;update;delete
// +kubebuilder:rbac:groups="",resources=pods;persistentvolumeclaims,verbs=get;list;watch;create;patch;delete
// +kubebuilder:rbac:groups="",resources=pods/log;nodes,verbs=get
// +kubebuilder:rbac:groups=apps,resources=statefulsets,verbs=get;list;watch;create;update;delete
// +kubebuilder:rbac:groups=batch,resources=jobs,verbs=get;create;delete
// +kubebuilder:rbac:groups=policy,resources=poddisruptionbudgets,verbs=get;create;update;delete
// +kubebuilder:rbac:groups=storage.k8s.io,resources=storageclasses,verbs=get

// New does not need the API server to be up. The namespace and the image are the controller's own.
func New(config *rest.Config, namespace string, image func(context.Context) (string, error)) (*Runtime, error) {
	c, err := client.New(kube.Redialing(config), client.Options{Scheme: kube.Scheme(), FieldOwner: "etcdplan-controller"})
	if err != nil {
		return nil, err
	}
	logs, err := kubernetes.NewForConfig(config)
	return &Runtime{Endpoints: platform.Endpoints{Client: c}, client: c, logs: logs, jobs: job.Runner{Client: c, Image: image}, namespace: namespace}, err
}

// Observe also keeps the certificates current, since nothing can be asked without them.
func (r *Runtime) Observe(ctx context.Context, key types.NamespacedName, p plan.Plan, members []v1.EtcdMember) (platform.Observation, error) {
	if errs := p.NameErrors(); len(errs) > 0 {
		return platform.Refused(plan.Describe(errs)), nil
	}
	c := clusterKey(key)
	seen := platform.Observation{PlatformStatus: cluster.PlatformStatus{Capabilities: cluster.PodCapabilities, CanJoin: true}}
	slots, err := r.findSlots(ctx, c, p, members)
	if apierrors.IsForbidden(err) {
		return platform.Refused(lacksRole), nil
	} else if err != nil {
		return seen, err
	}
	if p.Deleted {
		// Secrets that a person deletes after the plan must not come back.
		if secret, err := read[corev1.Secret](ctx, r.client, c, c.clientName()); err != nil || !exists(secret) {
			seen.ObserveError = secretUnavailable("the Secret %s is gone, so no certificate is renewed", c.clientName())
			return seen, err
		}
	}
	secrets, fault, err := r.keepCertificates(ctx, c, p, slots)
	if err != nil {
		return seen, err
	}
	if err := r.connect(ctx, c, p, secrets, &seen); err != nil {
		seen.ObserveError = cmp.Or(fault, secretUnavailable("the Secret %s is of no use (%v); delete it, and it is issued again", c.clientName(), err))
		return seen, nil
	}

	seen.Hosts, seen.PeerName = slots.hosts(), c.peerName(secrets.server, slots)
	if !slices.ContainsFunc(slots, isUsed) {
		seen.JoinPeerError = peerFault(ctx, p.Join, seen.TLS, secrets)
	}
	if seen.SnapshotUse, err = r.snapshotUse(ctx, c, p); err != nil {
		return seen, err
	}
	taken, err := r.frontTaken(ctx, c)
	err = errors.Join(err, r.FillIn(ctx, key, &seen))
	seen.Degraded = cmp.Or(fault, seen.Degraded, taken, slots.taken())
	return seen, err
}

func (r *Runtime) connect(ctx context.Context, c clusterKey, plan plan.Plan, secrets secrets, seen *platform.Observation) (err error) {
	entry, _ := r.credentials.LoadOrStore(c, &credentials{})
	known := entry.(*credentials)
	if known.tls == nil || known.version != secrets.client.ResourceVersion {
		if known.tls, err = clientTLS(c, secrets.client); err != nil {
			return err
		}
		known.version = secrets.client.ResourceVersion
	}
	seen.TLS = known.tls
	known.source.FillIn(ctx, r.client, seen, client.ObjectKey{Namespace: c.Namespace, Name: plan.JoinSecret})
	return nil
}

// Apply sees to the client Service and the budget. Without a Budget, it leaves both.
func (r *Runtime) Apply(ctx context.Context, key types.NamespacedName, arrangement cluster.DesiredState) error {
	if arrangement.Budget == nil {
		r.credentials.Delete(clusterKey(key))
		return nil
	}
	c := clusterKey(key)
	if arrangement.Budget.UpdateOnly {
		return r.keepBudget(ctx, c, *arrangement.Budget)
	}
	return errors.Join(r.keepBudget(ctx, c, *arrangement.Budget), r.keepClientService(ctx, c), r.keepSnapshotUse(ctx, c, arrangement.SnapshotUse))
}

// read gives an empty object for one that does not exist.
func read[T any, P interface {
	*T
	client.Object
}](ctx context.Context, api client.Reader, c clusterKey, name string) (P, error) {
	object := P(new(T))
	return object, client.IgnoreNotFound(api.Get(ctx, client.ObjectKey{Namespace: c.Namespace, Name: name}, object))
}

func exists(object client.Object) bool { return object.GetResourceVersion() != "" }

// inTheWay objects have a name that we need, and are never touched.
func (c clusterKey) inTheWay(object client.Object) bool { return exists(object) && !c.owns(object) }

// write fails if the object is not as it was read, even if that was absent.
func (r *Runtime) write(ctx context.Context, object client.Object) error {
	if exists(object) {
		return r.client.Update(ctx, object)
	}
	return r.client.Create(ctx, object)
}

// remove deletes the very object that was read, if there was one.
func (r *Runtime) remove(ctx context.Context, object client.Object) error {
	if !exists(object) || object.GetDeletionTimestamp() != nil {
		return nil
	}
	return client.IgnoreNotFound(r.client.Delete(ctx, object, client.Preconditions{UID: new(object.GetUID())}))
}
