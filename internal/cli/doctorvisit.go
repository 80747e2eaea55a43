package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/url"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cli/doctor"
	"github.com/etcdplan/etcdplan/internal/cli/podio"
	"github.com/etcdplan/etcdplan/internal/etcd"
	"github.com/etcdplan/etcdplan/internal/kube"
	"github.com/etcdplan/etcdplan/internal/runtime/staticpod/inspection"
	"github.com/etcdplan/etcdplan/internal/runtime/staticpod/kubeadm"
	"github.com/etcdplan/etcdplan/internal/runtime/staticpod/manifest"
)

const (
	// inspectWithin covers an agent's survey of nodes that are off.
	inspectWithin = 25 * time.Second
	// visitWithin limits the requests to one member's pod, or to one kubelet.
	visitWithin  = 10 * time.Second
	visitsAtOnce = 16
	// podMetricsPort is where a member in a pod serves its metrics.
	podMetricsPort = "2381"
)

// visitor reaches the agents and the members through the API server.
type visitor struct {
	*examiner
	api    kubernetes.Interface
	config *rest.Config
	// volumes holds a function for each node, which asks its kubelet once.
	volumes sync.Map
}

// visit inspects each control-plane node, and reads each member in a pod. found and here may be nil.
func (v *visitor) visit(ctx context.Context, found *controlPlane, here *inspection.Node) {
	say(v.cmd.ErrOrStderr(), "Asking the members...")
	var visits errgroup.Group
	visits.SetLimit(visitsAtOnce)
	start := func(visit func()) { visits.Go(func() error { visit(); return nil }) }
	for _, node := range cmp.Or(found, &controlPlane{}).nodes {
		switch {
		case isHere(here, node.Name, found.pods):
			v.record(here, nil)
		case kube.NodeIs(&node, corev1.NodeReady):
			start(func() { v.visitNode(ctx, node.Name, found.pods) })
		default:
			start(func() { v.tryNode(ctx, node.Name) })
		}
	}
	for _, plan := range v.facts.API.Plans {
		for _, member := range plan.Status.Members {
			if plan.Spec.StaticPods == nil && plan.Status.Phase != v1.PhaseStopped && member.Name != "" {
				start(func() { v.visitPod(ctx, plan.EtcdLifecyclePlan, member) })
			}
		}
	}
	_ = visits.Wait() // a visit records its own errors

	slices.SortFunc(v.facts.Nodes, func(a, b inspection.Node) int { return cmp.Compare(a.Name, b.Name) })
	slices.SortFunc(v.facts.Members, func(a, b doctor.Member) int { return cmp.Or(cmp.Compare(a.Plan, b.Plan), cmp.Compare(a.Name, b.Name)) })
	slices.SortStableFunc(v.facts.Gaps, func(a, b doctor.Gap) int { return cmp.Compare(a.Subject, b.Subject) })
}

// isHere reports whether this machine is one of the cluster's nodes. Another cluster may have a node of the same name.
func isHere(here *inspection.Node, node string, pods []corev1.Pod) bool {
	return here != nil && here.Name == node && !slices.ContainsFunc(pods, func(pod corev1.Pod) bool {
		member := kubeadm.MemberIn(&pod)
		return member != nil && pod.Spec.NodeName == node && cmp.Or(member.FirstURL("advertise-client-urls"), here.ClientURL) != here.ClientURL
	})
}

func (v *visitor) record(node *inspection.Node, member *doctor.Member) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if node != nil {
		v.facts.Nodes = append(v.facts.Nodes, *node)
	} else {
		v.facts.Members = append(v.facts.Members, *member)
	}
}

// visitNode has the node's agent inspect the node. With no agent, it reads what etcd's own pod shows.
func (v *visitor) visitNode(ctx context.Context, node string, pods []corev1.Pod) {
	const unread = "the node's files, its free space and most of its certificates were not checked"
	// Both ways share one limit, since a node that is off answers neither.
	ctx, cancel := context.WithTimeout(ctx, inspectWithin)
	defer cancel()
	if agent := v.agentOn(node); agent == nil {
		v.skip(doctor.Nodes, node, unread+", since no agent runs there", "run `etcdplan doctor` as root on the node, or again once the agent runs")
	} else if found, err := v.askAgent(ctx, agent); err != nil {
		v.skip(doctor.Nodes, node, fmt.Sprintf("%s, since its agent cannot be asked (%v)", unread, err),
			"run `etcdplan doctor` as root on the node. From elsewhere, you need pods/exec, and an agent that is no older than this command")
	} else {
		v.record(&found, nil)
		return
	}

	for _, pod := range pods {
		program := kubeadm.MemberIn(&pod)
		if program == nil || pod.Spec.NodeName != node {
			continue
		}
		ctx, cancel := context.WithTimeout(ctx, visitWithin)
		member := doctor.Member{Name: node, Pod: &pod}
		if metrics, err := url.Parse(program.MetricsURL()); err == nil && metrics.Port() != "" {
			v.measure(ctx, &member, metrics.Port())
		} else {
			member.Vitals.Error = "etcd has no http address in " + manifest.MetricsFlag
		}
		member.Certificate = v.servingCertificate(ctx, &pod, cmp.Or(program.Flags["cert-file"], "server.crt"))
		cancel()
		v.record(nil, &member)
	}
}

// tryNode briefly asks the agent of a node that is not Ready. The node may be off, or may only have lost its own API server.
func (v *visitor) tryNode(ctx context.Context, node string) {
	ctx, cancel := context.WithTimeout(ctx, visitWithin)
	defer cancel()
	if agent := v.agentOn(node); agent != nil {
		if found, err := v.askAgent(ctx, agent); err == nil {
			v.record(&found, nil)
		}
	}
}

// agentOn returns nil if no agent runs on the node.
func (v *visitor) agentOn(node string) *corev1.Pod {
	for _, pod := range v.facts.API.Install.Agents {
		if pod.Spec.NodeName == node && pod.Status.Phase == corev1.PodRunning {
			return &pod
		}
	}
	return nil
}

func (v *visitor) askAgent(ctx context.Context, pod *corev1.Pod) (found inspection.Node, err error) {
	container := pod.Spec.Containers[0]
	command := append([]string{imageCommand, "inspect"}, agentFlags(container.Args, v.host.Dirs(), "node", "address", "peer-port")...)
	printed, err := podio.Exec(ctx, v.config, client.ObjectKeyFromObject(pod), container.Name, command)
	if err == nil {
		err = json.Unmarshal(printed, &found)
	}
	found.ByAgent = true
	return found, err
}

// measure reads a member's metrics listener, which asks for no certificate.
func (v *visitor) measure(ctx context.Context, member *doctor.Member, port string) {
	address, err := podio.Forward(ctx, v.config, client.ObjectKeyFromObject(member.Pod), port)
	if err != nil {
		member.Vitals.Error = err.Error()
		return
	}
	listener, plain := "http://"+address, etcd.NewClient(nil)
	defer plain.Close()
	if member.Vitals = plain.Vitals(ctx, listener+"/metrics"); member.Vitals.Error == "" {
		member.Clock = plain.Clock(ctx, listener)
		member.Healthy = plain.ReadsThroughLeader(ctx, listener)
	}
}

func (v *visitor) servingCertificate(ctx context.Context, pod *corev1.Pod, path string) *inspection.Certificate {
	found := &inspection.Certificate{Path: path, Name: "etcd-server"}
	address, err := podio.Forward(ctx, v.config, client.ObjectKeyFromObject(pod), manifest.ClientPort)
	if err == nil {
		found.NotBefore, found.NotAfter, err = etcd.CertificateDates(ctx, address)
	}
	if err != nil {
		found.Error = "etcd's certificate cannot be read through a forwarded port: " + etcd.Cause(err)
	}
	return found
}

func (v *visitor) visitPod(ctx context.Context, plan *v1.EtcdLifecyclePlan, status v1.MemberStatus) {
	ctx, cancel := context.WithTimeout(ctx, visitWithin)
	defer cancel()
	subject := plan.Namespace + "/" + status.Name
	pod, err := v.api.CoreV1().Pods(plan.Namespace).Get(ctx, status.Name+"-0", metav1.GetOptions{})
	if err != nil {
		v.skip(doctor.DiskLatency, subject, "the member's disk and clock were not checked: "+err.Error(), "run the command again once you can read the member's pod")
		return
	}
	member := doctor.Member{Name: status.Name, Plan: client.ObjectKeyFromObject(plan).String(), Pod: pod}
	if member.Volume, err = v.volumeOf(ctx, pod); err != nil {
		v.skip(doctor.FreeSpace, subject, err.Error(), "if you may not use nodes/proxy, ask for that permission. Otherwise check the volume on its node with `df`")
	}
	v.measure(ctx, &member, podMetricsPort)
	v.record(nil, &member)
}

// podVolumes is the part of a kubelet's summary that has the sizes of volumes.
type podVolumes struct {
	PodRef struct{ Name, Namespace string }
	Volume []struct {
		PVCRef                        *struct{ Name string }
		AvailableBytes, CapacityBytes int64
	}
}

// volumeOf returns the size of a member's volume, as the kubelet has last measured it.
func (v *visitor) volumeOf(ctx context.Context, pod *corev1.Pod) (*inspection.Disk, error) {
	node := pod.Spec.NodeName
	if node == "" {
		return nil, fmt.Errorf("the pod %s has no node", pod.Name)
	}
	ask, _ := v.volumes.LoadOrStore(node, sync.OnceValues(func() ([]podVolumes, error) {
		var summary struct{ Pods []podVolumes }
		page, err := v.api.CoreV1().RESTClient().Get().Resource("nodes").Name(node).SubResource("proxy").Suffix("stats", "summary").DoRaw(ctx)
		if err == nil {
			err = json.Unmarshal(page, &summary)
		}
		return summary.Pods, err
	}))
	pods, err := ask.(func() ([]podVolumes, error))()
	if err != nil {
		return nil, fmt.Errorf("the kubelet on %s cannot be asked for the volume's size: %w", node, err)
	}
	for _, measured := range pods {
		for _, volume := range measured.Volume {
			if measured.PodRef.Name == pod.Name && measured.PodRef.Namespace == pod.Namespace && volume.PVCRef != nil && volume.CapacityBytes > 0 {
				return &inspection.Disk{Dir: "the PVC " + volume.PVCRef.Name, Free: volume.AvailableBytes, Total: volume.CapacityBytes}, nil
			}
		}
	}
	return nil, fmt.Errorf("the kubelet on %s has not measured the volume", node)
}
