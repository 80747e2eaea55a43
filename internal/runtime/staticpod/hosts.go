package staticpod

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/kubeadm"
	"github.com/etcdplan/etcdplan/internal/manifest"
	"github.com/etcdplan/etcdplan/internal/planner"
)

// The labels of the controller's own pods.
const (
	nameLabel      = "app.kubernetes.io/name"
	componentLabel = "app.kubernetes.io/component"
	ownName        = "etcdplan"
)

// reportCounts bridges the time that a kubelet takes to mark its pods ready again, after its
// API server was away. It is about as long as a dead node goes unnoticed anyway.
const reportCounts = 40 * time.Second

// hosts are the selected nodes, and then those that are leaving with a member.
func (p *Platform) hosts(ctx context.Context, plan planner.Plan, members []v1.EtcdMember) ([]planner.Host, []corev1.Node, error) {
	var selector client.ListOption = client.HasLabels{kubeadm.ControlPlaneLabel}
	if len(plan.NodeSelector) > 0 {
		selector = client.MatchingLabels(plan.NodeSelector)
	}
	var selected corev1.NodeList
	if err := p.client.List(ctx, &selected, selector); err != nil {
		return nil, nil, err
	}
	var agents corev1.PodList
	if err := p.client.List(ctx, &agents, client.InNamespace(p.options.Namespace), client.MatchingLabels{nameLabel: ownName, componentLabel: "agent"}); err != nil {
		return nil, nil, err
	}

	unplaced := map[string]v1.EtcdMemberStatus{}
	for _, member := range members {
		unplaced[member.Name] = member.Status
	}
	var hosts []planner.Host
	nodes := selected.Items
	for _, node := range nodes {
		hosts = append(hosts, hostOf(&node, unplaced[node.Name], agents.Items))
		delete(unplaced, node.Name)
	}

	for _, name := range slices.Sorted(maps.Keys(unplaced)) {
		node := corev1.Node{}
		if err := p.client.Get(ctx, client.ObjectKey{Name: name}, &node); err == nil {
			nodes = append(nodes, node)
		} else if !apierrors.IsNotFound(err) {
			return nil, nil, err
		}
		node.Name = name
		if status := unplaced[name]; status.Manifest != nil {
			host := hostOf(&node, status, agents.Items)
			host.Leaving = true
			hosts = append(hosts, host)
		}
	}
	return hosts, nodes, nil
}

func hostOf(node *corev1.Node, status v1.EtcdMemberStatus, agents []corev1.Pod) planner.Host {
	host := planner.Host{Name: node.Name}
	if i := slices.IndexFunc(node.Status.Addresses, func(a corev1.NodeAddress) bool { return a.Type == corev1.NodeInternalIP }); i >= 0 {
		address := node.Status.Addresses[i].Address
		host.PeerURL, host.ClientURL = manifest.DefaultURL(address, manifest.PeerPort), manifest.DefaultURL(address, manifest.ClientPort)
	}
	if reported := status.Manifest; reported != nil {
		host.PeerURL, host.ClientURL = cmp.Or(reported.PeerURL, host.PeerURL), cmp.Or(reported.ClientURL, host.ClientURL)
	}

	justReported := status.ReportedAt != nil && time.Since(status.ReportedAt.Time) < reportCounts
	host.RunnerUp = slices.ContainsFunc(agents, func(pod corev1.Pod) bool {
		return pod.Spec.NodeName == node.Name && pod.DeletionTimestamp == nil && (justReported || isReady(&pod))
	})
	return host
}

func isReady(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
}
