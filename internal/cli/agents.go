package cli

import (
	"bytes"
	"context"
	"slices"
	"strconv"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/etcdplan/etcdplan/internal/kube"
	"github.com/etcdplan/etcdplan/internal/metrics"
)

// askAgents returns a description of the member on each node, from the agents' metrics. It needs neither the
// controller nor a write, so it works during a NOSPACE alarm.
func (m *controllerMonitor) askAgents(ctx context.Context) (map[string]string, error) {
	pods, err := m.api.CoreV1().Pods(m.namespace).List(ctx, metav1.ListOptions{LabelSelector: labels.FormatLabels(kube.Component("agent"))})
	if err != nil {
		return nil, err
	}
	nodes := map[string]string{}
	var mu sync.Mutex
	var asking sync.WaitGroup
	for _, pod := range pods.Items {
		if pod.Spec.NodeName == "" {
			continue
		}
		asking.Go(func() {
			words := m.askAgent(ctx, &pod)
			mu.Lock()
			defer mu.Unlock()
			nodes[pod.Spec.NodeName] = words
		})
	}
	asking.Wait()
	return nodes, nil
}

func (m *controllerMonitor) askAgent(ctx context.Context, pod *corev1.Pod) string {
	port := strconv.Itoa(metrics.AgentPort)
	for _, arg := range pod.Spec.Containers[0].Args {
		if other, given := strings.CutPrefix(arg, "--metrics-port="); given {
			port = other
		}
	}
	var member metrics.Member
	page, err := m.api.CoreV1().Pods(m.namespace).ProxyGet("", pod.Name, port, "metrics", nil).DoRaw(ctx)
	if err == nil {
		member, err = metrics.ReadMember(bytes.NewReader(page))
	}
	switch {
	case isNoResponse(err):
		return "unknown: the agent does not answer"
	case err != nil:
		return "unknown: " + err.Error()
	case !member.Exists:
		return "the node has no member"
	case len(member.Alarms) > 0:
		slices.Sort(member.Alarms)
		return "etcd has raised " + strings.Join(member.Alarms, " and ") + ", and rejects writes"
	case member.Healthy:
		return "the member is healthy"
	case member.Up:
		return "the member has no quorum"
	default:
		return "the member does not answer"
	}
}
