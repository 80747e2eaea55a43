// Package staticpod is the Platform for etcd that runs as static pods on control-plane nodes. It runs in the
// controller. Its counterpart on each node is the package agent.
package staticpod

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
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
	"github.com/etcdplan/etcdplan/internal/runtime/staticpod/kubeadm"
	"github.com/etcdplan/etcdplan/internal/runtime/staticpod/machine"
)

// Options configure the Platform.
type Options struct {
	// Namespace is the controller's namespace. A plan in any other namespace is rejected.
	Namespace string
	// ClientTLSDir may hold ca.crt, tls.crt and tls.key, for a cluster whose agents cannot sign.
	ClientTLSDir string
	// Image returns the controller's own image, which the Jobs run.
	Image func(context.Context) (string, error)
	// Backups runs the backup worker and the restore tests.
	Backups *workload.Workloads
}

// Platform implements platform.Platform for static pods. It is safe for concurrent use. It reads from the API
// server, not from an informer's cache.
type Platform struct {
	platform.Endpoints
	options Options
	client  client.Client
	// evictions is a separate client, because an eviction may wait long for webhooks, and that does not mean that
	// the connection to the API server is lost.
	evictions kubernetes.Interface

	// mu guards the fields below. They belong to the one plan that manages the static pods.
	mu          sync.Mutex
	credentials credentials
	drain       *drainJob
	upload      upload
	export      export
	source      platform.SourceCredentials
	machines    machine.Finder
	// lastState is what Observe last read. Apply uses it once.
	lastState *kubeState
	kubeadm   kubeadmConfig
}

// +kubebuilder:rbac:groups="",resources=nodes,verbs=get;list;patch
// +kubebuilder:rbac:groups="",resources=pods,verbs=list
// +kubebuilder:rbac:groups="",resources=pods/eviction,verbs=create
// +kubebuilder:rbac:groups="",resources=secrets,verbs=get,namespace=etcdplan-system
// +kubebuilder:rbac:groups=apps,resources=daemonsets,verbs=get
// +kubebuilder:rbac:groups="",resources=configmaps,verbs=get;create;update,namespace=etcdplan-system
// +kubebuilder:rbac:groups="",resources=configmaps,resourceNames=kubeadm-config,verbs=get;update,namespace=kube-system
// +kubebuilder:rbac:groups=cluster.x-k8s.io;machine.openshift.io,resources=machines,verbs=get;list;patch

// New returns a Platform. The API server need not be up.
func New(config *rest.Config, options Options) (*Platform, error) {
	c, err := client.New(kube.Redialing(config), client.Options{Scheme: kube.Scheme(), FieldOwner: "etcdplan-controller"})
	if err != nil {
		return nil, err
	}
	evictions, err := kubernetes.NewForConfig(config)
	return &Platform{Endpoints: platform.Endpoints{Client: c}, options: options, client: c, evictions: evictions}, err
}

// Observe returns the nodes and their state. For a rejected plan it returns no hosts, so that nothing is written
// for that plan.
func (p *Platform) Observe(ctx context.Context, key types.NamespacedName, plan plan.Plan, members []v1.EtcdMember) (platform.Observation, error) {
	if key.Namespace != p.options.Namespace {
		return platform.Rejected(fmt.Sprintf(
			"metadata.namespace: a staticPods plan gives root access to the control plane, so etcdplan accepts it only in %s; move the plan there", p.options.Namespace)), nil
	}
	if rejection, err := p.rejectSecondPlan(ctx, key, members); rejection != "" || err != nil {
		return platform.Rejected(rejection), err
	}

	p.mu.Lock()
	defer p.mu.Unlock()
	state, err := p.readKubeState(ctx, key, plan, members)
	if p.lastState = state; err != nil {
		return platform.Observation{}, err
	}

	observed := platform.Observation{Hosts: state.hosts(members), PlatformStatus: cluster.PlatformStatus{
		Capabilities: cluster.StaticPodCapabilities, CanJoin: true, Drain: p.drain.progress(), Upload: p.upload.progress, Export: p.export.progress,
		Backup: p.options.Backups.Observe(key), MachineError: state.machineError, MembershipOwner: kubeadm.MembershipOwner(state.selected),
	}}
	for _, found := range state.machines {
		observed.Machines = append(observed.Machines, found.Machine)
	}
	if err := p.credentials.fillIn(&observed, members, p.options.ClientTLSDir); err != nil {
		return observed, err
	}
	p.source.FillIn(ctx, p.client, &observed, client.ObjectKey{Namespace: key.Namespace, Name: plan.JoinSecret})
	err = p.FillIn(ctx, key, &observed)
	p.observeKubeadm(ctx, &observed)
	return observed, err
}

// rejectSecondPlan returns a message if the static pods belong to another plan. They belong to the plan that the
// EtcdMembers name, even after that plan is deleted, so that a rejected plan never starts to act by itself. If no
// EtcdMember names a plan, they belong to the oldest plan.
func (p *Platform) rejectSecondPlan(ctx context.Context, key types.NamespacedName, members []v1.EtcdMember) (rejection string, err error) {
	owner := ""
	if i := slices.IndexFunc(members, func(m v1.EtcdMember) bool { return m.Labels[v1.ClusterLabel] != "" }); i >= 0 {
		owner = members[i].Labels[v1.ClusterLabel]
	} else if owner, err = p.oldestPlan(ctx); err != nil {
		return "", err
	}
	if owner == "" || owner == key.Name {
		return "", nil
	}
	return fmt.Sprintf("metadata.name: the static pods belong to the plan %q, and only one plan can manage them; delete this plan. "+
		"To rename a plan, delete the old plan and then its EtcdJournal and EtcdMembers, which stops no member", owner), nil
}

func (p *Platform) oldestPlan(ctx context.Context) (string, error) {
	var plans v1.EtcdLifecyclePlanList
	if err := p.client.List(ctx, &plans, client.InNamespace(p.options.Namespace)); err != nil {
		return "", err
	}
	candidates := slices.DeleteFunc(plans.Items, func(plan v1.EtcdLifecyclePlan) bool { return plan.Spec.StaticPods == nil })
	if len(candidates) == 0 {
		return "", nil
	}
	// The API server sorts a list by name, so the name breaks a tie.
	return slices.MinFunc(candidates, func(a, b v1.EtcdLifecyclePlan) int { return a.CreationTimestamp.Compare(b.CreationTimestamp.Time) }).Name, nil
}

// Apply brings the nodes, the drain, the guards, the Machines' hooks, the snapshot upload, a recovery's export, the
// backups and kubeadm's ConfigMap to the desired state.
func (p *Platform) Apply(ctx context.Context, key types.NamespacedName, desired cluster.DesiredState) error {
	if key.Namespace != p.options.Namespace {
		return nil
	}
	p.mu.Lock()
	defer p.mu.Unlock()

	var exportErr error
	state := p.lastState
	if state != nil && state.plan == key {
		p.lastState, exportErr = nil, p.applyExport(ctx, state)
	} else {
		// The worker can be removed without an observation, but it cannot be placed.
		if desired.Backup != nil && !desired.Backup.Off {
			desired.Backup = nil
		}
		var all corev1.NodeList
		if err := p.client.List(ctx, &all); err != nil {
			return err
		}
		state = &kubeState{plan: key, selected: all.Items}
	}

	p.options.Backups.Apply(ctx, key, desired.Backup, func() workload.Site { return state.backupSite(desired.Backup) })
	err := p.applyNodes(ctx, state, desired)
	if err == nil {
		p.applyDrain(ctx, key, desired.Drain)
	}
	// The PodDisruptionBudget is set before a hook is removed, which lets a drain begin. An error in one part does
	// not stop the other parts.
	err = errors.Join(err, p.applyGuards(ctx, state, desired.Guards))
	for _, found := range state.machines {
		if hooks, named := desired.Hooks[found.Name]; named {
			err = errors.Join(err, found.SetHooks(ctx, p.client, hooks))
		}
	}
	return errors.Join(err, exportErr, p.applyUpload(ctx, key, desired.Upload), p.alignKubeadm(ctx, desired.Kubeadm, desired.KubeadmRevert))
}

// Pause stops the background drain. The controller calls it when it is no longer the leader.
func (p *Platform) Pause() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.endDrain()
	p.export = export{}
}
