package staticpod

import (
	"cmp"
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/etcd/logs"
	"github.com/etcdplan/etcdplan/internal/kube"
	"github.com/etcdplan/etcdplan/internal/plan"
	"github.com/etcdplan/etcdplan/internal/runtime/staticpod/kubeadm"
	"github.com/etcdplan/etcdplan/internal/runtime/staticpod/machine"
	"github.com/etcdplan/etcdplan/internal/runtime/staticpod/manifest"
)

// The labels of etcdplan's own pods.
const (
	nameLabel      = "app.kubernetes.io/name"
	componentLabel = "app.kubernetes.io/component"
	ownName        = "etcdplan"
	agentComponent = "agent"
)

// reportValidFor is how long an agent counts as reporting after its last report, even if its pod is not ready. It
// covers the time that a kubelet takes to mark its pods ready after an outage of its API server. Kubernetes takes
// about as long to notice a dead node.
const reportValidFor = 40 * time.Second

// kubeState holds the Nodes, pods and Machines of one observation.
type kubeState struct {
	plan types.NamespacedName
	// selected are the nodes that the plan selects. former are the nodes that it does not select, but that still
	// have an EtcdMember or a guard.
	selected, former []corev1.Node
	// deleted names the nodes that have an EtcdMember or a guard, but no Node object.
	deleted []string
	pods    []corev1.Pod
	// backupDirs holds the backup directory that each node's agent reports.
	backupDirs map[string]string
	// awaitingExport is the EtcdMember whose agent waits for a point from the bucket, or nil.
	awaitingExport *v1.EtcdMember

	machines     []machine.Found
	machineError string
}

func (p *Platform) readKubeState(ctx context.Context, key types.NamespacedName, plan plan.Plan, members []v1.EtcdMember) (*kubeState, error) {
	var selector client.ListOption = client.HasLabels{kubeadm.ControlPlaneLabel}
	if len(plan.NodeSelector) > 0 {
		selector = client.MatchingLabels(plan.NodeSelector)
	}
	var selected corev1.NodeList
	if err := p.client.List(ctx, &selected, selector); err != nil {
		return nil, err
	}
	var pods corev1.PodList
	if err := p.client.List(ctx, &pods, client.InNamespace(key.Namespace), client.MatchingLabels{nameLabel: ownName}); err != nil {
		return nil, err
	}
	state := &kubeState{plan: key, selected: selected.Items, pods: pods.Items, backupDirs: map[string]string{}, awaitingExport: awaitingExport(members)}
	for _, member := range members {
		state.backupDirs[member.Name] = member.Status.BackupDir
	}

	for _, name := range state.unselected(members) {
		var node corev1.Node
		switch err := p.client.Get(ctx, client.ObjectKey{Name: name}, &node); {
		case apierrors.IsNotFound(err):
			state.deleted = append(state.deleted, name)
		case err != nil:
			return nil, err
		default:
			state.former = append(state.former, node)
		}
	}

	// A repair does not need the Machines, so an error from their API is reported, and does not fail the
	// observation.
	var err error
	if state.machines, err = p.machines.Find(ctx, p.client, key.Name, slices.Concat(state.selected, state.former)); err != nil {
		state.machineError = logs.PlainText(err.Error())
	}
	return state, nil
}

// unselected names the nodes that have an EtcdMember or a guard, and that the plan does not select.
func (s *kubeState) unselected(members []v1.EtcdMember) []string {
	var names []string
	for _, member := range members {
		names = append(names, member.Name)
	}
	for _, guard := range s.podsOf(guardComponent) {
		names = append(names, guard.Spec.NodeName)
	}
	slices.Sort(names)
	return slices.DeleteFunc(slices.Compact(names), func(name string) bool {
		return name == "" || slices.ContainsFunc(s.selected, func(node corev1.Node) bool { return node.Name == name })
	})
}

func (s *kubeState) podsOf(component string) []corev1.Pod {
	return slices.DeleteFunc(slices.Clone(s.pods), func(pod corev1.Pod) bool { return pod.Labels[componentLabel] != component })
}

// podOn returns the component's pod on a node, or nil. It ignores a pod that is being deleted.
func (s *kubeState) podOn(node, component string) *corev1.Pod {
	pods := s.podsOf(component)
	if i := slices.IndexFunc(pods, func(pod corev1.Pod) bool { return pod.Spec.NodeName == node && pod.DeletionTimestamp == nil }); i >= 0 {
		return &pods[i]
	}
	return nil
}

// hosts returns the selected nodes, followed by the former and the deleted nodes.
func (s *kubeState) hosts(members []v1.EtcdMember) []cluster.Host {
	nodes := slices.Concat(s.selected, s.former)
	for _, name := range s.deleted {
		nodes = append(nodes, corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}})
	}
	statuses := map[string]v1.EtcdMemberStatus{}
	for _, member := range members {
		statuses[member.Name] = member.Status
	}

	var hosts []cluster.Host
	for i := range nodes {
		host := s.hostOf(&nodes[i], statuses[nodes[i].Name])
		host.Former = i >= len(s.selected)
		host.Leaving = host.Former || slices.ContainsFunc(s.machines, func(m machine.Found) bool { return m.Host == host.Name && m.Deleting })
		hosts = append(hosts, host)
	}
	return hosts
}

func (s *kubeState) hostOf(node *corev1.Node, status v1.EtcdMemberStatus) cluster.Host {
	host := cluster.Host{Name: node.Name, Zone: node.Labels[corev1.LabelTopologyZone]}
	address := status.Address
	if i := slices.IndexFunc(node.Status.Addresses, func(a corev1.NodeAddress) bool { return a.Type == corev1.NodeInternalIP }); i >= 0 {
		address = cmp.Or(address, node.Status.Addresses[i].Address)
	}
	if address != "" {
		host.PeerURL, host.ClientURL = manifest.DefaultURL(address, manifest.PeerPort), manifest.DefaultURL(address, manifest.ClientPort)
	}
	if reported := status.Manifest; reported != nil {
		host.PeerURL, host.ClientURL = cmp.Or(reported.PeerURL, host.PeerURL), cmp.Or(reported.ClientURL, host.ClientURL)
	}

	agent, guard := s.podOn(node.Name, agentComponent), s.podOn(node.Name, guardComponent)
	justReported := status.ReportedAt != nil && time.Since(status.ReportedAt.Time) < reportValidFor
	// A deleted Node's pods keep their last status for a minute.
	host.Reporting = agent != nil && (justReported || (kube.IsReady(agent) && node.UID != ""))
	host.Node = cluster.Node{Ready: kube.NodeIs(node, corev1.NodeReady), Cordoned: node.Spec.Unschedulable, Guarded: guard != nil, GuardReady: kube.IsReady(guard)}
	return host
}
