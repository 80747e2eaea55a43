// Package pod runs members as ordinary pods. It is both a Platform and a runner.
//
// Each member has a StatefulSet of one replica, a PVC, a Service and a record, which are all that it needs to
// restart without the controller. The Service gives the member an address that outlasts its pods, so no DNS cache
// matters. Everything is read from the API server, never from a cache. Watches only say when to read.
package pod

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"slices"
	"sync"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/backup/workload"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/kube"
	"github.com/etcdplan/etcdplan/internal/plan"
	"github.com/etcdplan/etcdplan/internal/runtime/platform"
	"github.com/etcdplan/etcdplan/internal/snapshot/job"
)

// Runtime is the Platform and the runner for pods. It is safe for concurrent use, by one caller for each cluster.
type Runtime struct {
	platform.Endpoints
	// Backups runs the backup workers and the restore tests. Set it before the first reconcile.
	Backups *workload.Workloads

	client client.Client
	logs   kubernetes.Interface
	jobs   job.Runner
	// namespace is the controller's own namespace.
	namespace string

	// credentials holds a *credentials for each cluster, so that its connections last.
	credentials sync.Map
	// inventories holds each cluster's inventory from EnsureCredentials until the Observe that follows.
	inventories sync.Map
	// defragmentCalls holds a *defragmentCall for each slot whose member is defragmenting.
	defragmentCalls sync.Map
	// unchanged holds each cluster whose watched objects have not changed since its inventory was read.
	unchanged sync.Map
	// queue is the runner's work queue. It is nil until the runner starts.
	queue atomic.Pointer[slotQueue]
}

type credentials struct {
	// version is the client Secret's resource version.
	version string
	tls     *tls.Config
	source  platform.SourceCredentials
	// shared has the resource versions for which the members were last woken.
	shared []string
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

// New returns a Runtime, and does not need the API server to be up. The namespace and the image are the
// controller's own.
func New(config *rest.Config, namespace string, image func(context.Context) (string, error)) (*Runtime, error) {
	c, err := client.New(kube.Redialing(config), client.Options{Scheme: kube.Scheme(), FieldOwner: "etcdplan-controller"})
	if err != nil {
		return nil, err
	}
	logs, err := kubernetes.NewForConfig(config)
	return &Runtime{Endpoints: platform.Endpoints{Client: c}, client: c, logs: logs, jobs: job.Runner{Client: c, Image: image}, namespace: namespace}, err
}

// inventory is what EnsureCredentials and Observe both need to know about a cluster. They share one
// inventory, so that a reconcile reads each object once.
type inventory struct {
	slots   slots
	secrets secrets
	// rejection is why the plan cannot be reconciled at all.
	rejection string
	// abandoned means that both the plan and the client Secret are deleted. Such Secrets must not come back.
	abandoned bool
	// fault is why EnsureCredentials could issue no certificate, or could not begin a rotation.
	fault *cluster.Event
	// namedCA is as in the observation.
	namedCA string
}

func (r *Runtime) readInventory(ctx context.Context, c clusterKey, p plan.Plan, members []v1.EtcdMember) (found inventory, err error) {
	if errs := p.NameErrors(); len(errs) > 0 {
		return inventory{rejection: plan.Describe(errs)}, nil
	}
	r.unchanged.Store(c, true)
	if found.slots, err = r.findSlots(ctx, c, p, members); apierrors.IsForbidden(err) {
		return inventory{rejection: lacksRole}, nil
	} else if err != nil {
		return found, err
	}
	if p.Deleted {
		if secret, err := read[corev1.Secret](ctx, r.client, c, c.clientName()); err != nil || !exists(secret) {
			return inventory{abandoned: true}, err
		}
	}
	if found.secrets.server, err = read[corev1.Secret](ctx, r.client, c, c.serverName()); err != nil {
		return found, err
	}
	found.secrets.client, err = read[corev1.Secret](ctx, r.client, c, c.clientName())
	return found, err
}

// EnsureCredentials creates the cluster's CA if it needs one, and issues the certificates that are missing or due.
func (r *Runtime) EnsureCredentials(ctx context.Context, key types.NamespacedName, p plan.Plan, members []v1.EtcdMember) error {
	c := clusterKey(key)
	found, err := r.readInventory(ctx, c, p, members)
	if err == nil && found.rejection == "" && !found.abandoned {
		err = r.ensureCertificates(ctx, c, p, &found)
	}
	if err == nil {
		r.inventories.Store(c, found)
	}
	return err
}

// takeInventory returns the inventory that EnsureCredentials has left, or else reads a new one.
func (r *Runtime) takeInventory(ctx context.Context, c clusterKey, p plan.Plan, members []v1.EtcdMember) (inventory, error) {
	if left, is := r.inventories.LoadAndDelete(c); is {
		return left.(inventory), nil
	}
	return r.readInventory(ctx, c, p, members)
}

// Observe lists the cluster's slots as hosts, and takes the controller's credentials from the client Secret.
func (r *Runtime) Observe(ctx context.Context, key types.NamespacedName, p plan.Plan, members []v1.EtcdMember) (platform.Observation, error) {
	c := clusterKey(key)
	observed := platform.Observation{PlatformStatus: cluster.PlatformStatus{Capabilities: cluster.PodCapabilities, CanJoin: true, Backup: r.Backups.Observe(key)}}
	found, err := r.takeInventory(ctx, c, p, members)
	switch {
	case err != nil:
		return observed, err
	case found.rejection != "":
		return platform.Rejected(found.rejection), nil
	case found.abandoned:
		observed.ObserveError = secretUnavailable("the Secret %s is gone, so no certificate is renewed", c.clientName())
		return observed, nil
	}
	slots, secrets, fault := found.slots, found.secrets, found.fault
	if err := r.connect(ctx, c, p, secrets, &observed); err != nil {
		observed.ObserveError = cmp.Or(fault, secretUnavailable("the Secret %s cannot be used (%v); delete it, and etcdplan issues it again", c.clientName(), err))
		return observed, nil
	}

	r.wakeOnSharedChange(c, found)
	observed.Refresh = func(status *cluster.PlatformStatus) bool { return r.refresh(c, status) }
	observed.Hosts, observed.PeerName, observed.NamedCA = slots.hosts(), c.peerName(secrets.server, slots), found.namedCA
	if !slices.ContainsFunc(slots, isUsed) {
		observed.JoinPeerError = checkSourcePeers(ctx, p.Join, observed.TLS, secrets)
	}
	if observed.SnapshotUse, err = r.snapshotUse(ctx, c, p); err != nil {
		return observed, err
	}
	taken, err := r.clusterNameTaken(ctx, c)
	err = errors.Join(err, r.FillIn(ctx, key, &observed))
	observed.Degraded = cmp.Or(fault, observed.Degraded, taken, slots.taken())
	return observed, err
}

func (r *Runtime) connect(ctx context.Context, c clusterKey, plan plan.Plan, secrets secrets, observed *platform.Observation) (err error) {
	entry, _ := r.credentials.LoadOrStore(c, &credentials{})
	known := entry.(*credentials)
	if known.tls == nil || known.version != secrets.client.ResourceVersion {
		if known.tls, err = clientTLS(c, secrets.client); err != nil {
			return err
		}
		known.version = secrets.client.ResourceVersion
	}
	observed.TLS = known.tls
	known.source.FillIn(ctx, r.client, observed, client.ObjectKey{Namespace: c.Namespace, Name: plan.JoinSecret})
	return nil
}

// Apply maintains the client Service, the PodDisruptionBudget, the record of the snapshot's use and the backups. A
// desired state without a Budget comes from a deleted plan, and drops the cached credentials.
func (r *Runtime) Apply(ctx context.Context, key types.NamespacedName, desired cluster.DesiredState) error {
	c := clusterKey(key)
	r.Backups.Apply(ctx, key, desired.Backup, func() workload.Site { return c.backupSite(&desired.Backup.Config) })
	if desired.Budget == nil {
		r.credentials.Delete(c)
		r.unchanged.Delete(c)
		return nil
	}
	if desired.Budget.UpdateOnly {
		return r.ensureBudget(ctx, c, *desired.Budget)
	}
	return errors.Join(r.ensureBudget(ctx, c, *desired.Budget), r.ensureClientService(ctx, c), r.storeSnapshotUse(ctx, c, desired.SnapshotUse))
}

// read gets one of the cluster's objects. It returns an empty object if the object does not exist.
func read[T any, P interface {
	*T
	client.Object
}](ctx context.Context, api client.Reader, c clusterKey, name string) (P, error) {
	object := P(new(T))
	return object, client.IgnoreNotFound(api.Get(ctx, client.ObjectKey{Namespace: c.Namespace, Name: name}, object))
}

func exists(object client.Object) bool { return object.GetResourceVersion() != "" }

// isForeign reports whether an object with a name that the cluster needs belongs to someone else. Such an object
// is never touched.
func (c clusterKey) isForeign(object client.Object) bool { return exists(object) && !c.owns(object) }

// write creates or updates an object. It fails if the object has been changed or created since it was read.
func (r *Runtime) write(ctx context.Context, object client.Object) error {
	if exists(object) {
		return r.client.Update(ctx, object)
	}
	return r.client.Create(ctx, object)
}

// remove deletes the object that was read, if it existed, and never a newer object of the same name.
func (r *Runtime) remove(ctx context.Context, object client.Object) error {
	if !exists(object) || object.GetDeletionTimestamp() != nil {
		return nil
	}
	return client.IgnoreNotFound(r.client.Delete(ctx, object, client.Preconditions{UID: new(object.GetUID())}))
}
