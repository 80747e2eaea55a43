// Package staticpod is the Platform for etcd that runs as static pods on the control plane's
// own nodes. Its runner is the package agent.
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
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/kube"
	"github.com/etcdplan/etcdplan/internal/plan"
	"github.com/etcdplan/etcdplan/internal/runtime/platform"
	"github.com/etcdplan/etcdplan/internal/runtime/staticpod/kubeadm"
	"github.com/etcdplan/etcdplan/internal/runtime/staticpod/machine"
)

// Options configure the Platform.
type Options struct {
	// Namespace is the controller's own, and the only one whose plan is honoured.
	Namespace string
	// ClientTLSDir may hold ca.crt, tls.crt and tls.key, for a cluster whose agents cannot sign.
	ClientTLSDir string
	// Image is the controller's own, for Jobs.
	Image func(context.Context) (string, error)
}

// Platform is safe for concurrent use. It reads from the API server, never from a cache.
type Platform struct {
	platform.Endpoints
	options Options
	client  client.Client
	// evictions may wait long for webhooks, which is no sign of a lost API server.
	evictions kubernetes.Interface

	// mu is held only for the one plan that is honoured.
	mu          sync.Mutex
	credentials credentials
	drain       *drainJob
	upload      upload
	source      platform.SourceCredentials
	machines    machine.Finder
	// sight is the last observation, until it has been acted on.
	sight   *sight
	kubeadm kubeadmConfig
}

// +kubebuilder:rbac:groups="",resources=nodes,verbs=get;list;patch
// +kubebuilder:rbac:groups="",resources=pods,verbs=list
// +kubebuilder:rbac:groups="",resources=pods/eviction,verbs=create
// +kubebuilder:rbac:groups="",resources=secrets,verbs=get,namespace=etcdplan-system
// +kubebuilder:rbac:groups=apps,resources=daemonsets,verbs=get
// +kubebuilder:rbac:groups="",resources=configmaps,verbs=get;create;update,namespace=etcdplan-system
// +kubebuilder:rbac:groups="",resources=configmaps,resourceNames=kubeadm-config,verbs=get;update,namespace=kube-system
// +kubebuilder:rbac:groups=cluster.x-k8s.io;machine.openshift.io,resources=machines,verbs=get;list;patch

// New does not need the API server to be up.
func New(config *rest.Config, options Options) (*Platform, error) {
	c, err := client.New(kube.Redialing(config), client.Options{Scheme: kube.Scheme(), FieldOwner: "etcdplan-controller"})
	if err != nil {
		return nil, err
	}
	evictions, err := kubernetes.NewForConfig(config)
	return &Platform{Endpoints: platform.Endpoints{Client: c}, options: options, client: c, evictions: evictions}, err
}

// Observe lists no host for a plan that is not honoured, so that nothing is written for it.
func (p *Platform) Observe(ctx context.Context, key types.NamespacedName, plan plan.Plan, members []v1.EtcdMember) (platform.Observation, error) {
	if key.Namespace != p.options.Namespace {
		return platform.Refused(fmt.Sprintf(
			"metadata.namespace: a staticPods plan is root on the control plane, so it is honoured only in %s; move it there", p.options.Namespace)), nil
	}
	if refusal, err := p.secondPlan(ctx, key, members); refusal != "" || err != nil {
		return platform.Refused(refusal), err
	}

	p.mu.Lock()
	defer p.mu.Unlock()
	sight, err := p.look(ctx, key, plan, members)
	if p.sight = sight; err != nil {
		return platform.Observation{}, err
	}

	seen := platform.Observation{Hosts: sight.hosts(members), PlatformStatus: cluster.PlatformStatus{
		Capabilities: cluster.StaticPodCapabilities, CanJoin: true, Drain: p.drain.progress(), Upload: p.upload.progress,
		MachineError: sight.machineFault, MembershipOwner: kubeadm.MembershipOwner(sight.selected),
	}}
	for _, found := range sight.machines {
		seen.Machines = append(seen.Machines, found.Machine)
	}
	if err := p.credentials.fillIn(&seen, members, p.options.ClientTLSDir); err != nil {
		return seen, err
	}
	p.source.FillIn(ctx, p.client, &seen, client.ObjectKey{Namespace: key.Namespace, Name: plan.JoinSecret})
	err = p.FillIn(ctx, key, &seen)
	p.observeKubeadm(ctx, &seen)
	return seen, err
}

// secondPlan gives the nodes to the plan that has them, even once it is deleted, so that one
// which was refused never starts to act by itself. Before that, the oldest plan has them.
func (p *Platform) secondPlan(ctx context.Context, key types.NamespacedName, members []v1.EtcdMember) (refusal string, err error) {
	owner := ""
	if i := slices.IndexFunc(members, func(m v1.EtcdMember) bool { return m.Labels[v1.ClusterLabel] != "" }); i >= 0 {
		owner = members[i].Labels[v1.ClusterLabel]
	} else if owner, err = p.oldestPlan(ctx); err != nil {
		return "", err
	}
	if owner == "" || owner == key.Name {
		return "", nil
	}
	return fmt.Sprintf("metadata.name: the static pods belong to the plan %q, and only one is honoured; delete this one. "+
		"To rename a plan, delete the old one and then its EtcdJournal and EtcdMembers, which stops nothing", owner), nil
}

func (p *Platform) oldestPlan(ctx context.Context) (string, error) {
	var plans v1.EtcdLifecyclePlanList
	if err := p.client.List(ctx, &plans, client.InNamespace(p.options.Namespace)); err != nil {
		return "", err
	}
	rivals := slices.DeleteFunc(plans.Items, func(plan v1.EtcdLifecyclePlan) bool { return plan.Spec.StaticPods == nil })
	if len(rivals) == 0 {
		return "", nil
	}
	// A list is in the order of its names, which breaks a tie.
	return slices.MinFunc(rivals, func(a, b v1.EtcdLifecyclePlan) int { return a.CreationTimestamp.Compare(b.CreationTimestamp.Time) }).Name, nil
}

// Apply sees to nodes, the drain, guards, Machines, the upload and kubeadm's configuration.
func (p *Platform) Apply(ctx context.Context, key types.NamespacedName, arrangement cluster.DesiredState) error {
	if key.Namespace != p.options.Namespace {
		return nil
	}
	p.mu.Lock()
	defer p.mu.Unlock()

	seen := p.sight
	if seen != nil && seen.plan == key {
		p.sight = nil
	} else {
		var all corev1.NodeList
		if err := p.client.List(ctx, &all); err != nil {
			return err
		}
		seen = &sight{plan: key, selected: all.Items}
	}

	err := p.arrangeNodes(ctx, seen, arrangement)
	if err == nil {
		p.arrangeDrain(ctx, key, arrangement.Drain)
	}
	// The budget is set before any drain is let go, and a fault in one part holds up no other.
	err = errors.Join(err, p.arrangeGuards(ctx, seen, arrangement.Guards))
	for _, found := range seen.machines {
		if hold, named := arrangement.Hooks[found.Name]; named {
			err = errors.Join(err, found.SetHold(ctx, p.client, hold))
		}
	}
	return errors.Join(err, p.arrangeUpload(ctx, key, arrangement.Upload), p.alignKubeadm(ctx, arrangement.Kubeadm, arrangement.KubeadmRevert))
}

// Pause ends the drain, for a manager that no longer leads.
func (p *Platform) Pause() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.endDrain()
}
