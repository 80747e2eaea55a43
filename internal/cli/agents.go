package cli

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/etcdplan/etcdplan/internal/kube"
	"github.com/etcdplan/etcdplan/internal/metrics"
)

// agentAnswer is what an agent's metrics say of the member on its node.
type agentAnswer struct {
	node   string
	member metrics.Member
	err    error
}

// startAsking reads all agents' metrics at once, and closes the channel after the last answer. It needs neither the
// controller nor a write, so it works during a NOSPACE alarm.
func (m *controllerMonitor) startAsking(ctx context.Context) (<-chan agentAnswer, error) {
	pods, err := m.api.CoreV1().Pods(m.namespace).List(ctx, metav1.ListOptions{LabelSelector: labels.FormatLabels(kube.Component("agent"))})
	if err != nil {
		return nil, err
	}
	answers := make(chan agentAnswer, len(pods.Items))
	var asking sync.WaitGroup
	for _, pod := range pods.Items {
		if pod.Spec.NodeName != "" {
			asking.Go(func() { answers <- m.askAgent(ctx, &pod) })
		}
	}
	go func() {
		asking.Wait()
		close(answers)
	}()
	return answers, nil
}

// askAgents returns a description of the member on each node, and of the cure of NOSPACE if an agent drives one.
func (m *controllerMonitor) askAgents(ctx context.Context) (nodes map[string]string, cure string, err error) {
	answers, err := m.startAsking(ctx)
	if err != nil {
		return nil, "", err
	}
	nodes = map[string]string{}
	var cures []string
	for answer := range answers {
		if nodes[answer.node] = answer.String(); answer.member.CureMessage != "" {
			cures = append(cures, fmt.Sprintf("%s, says the agent on %s: %s", answer.member.CureReason, answer.node, answer.member.CureMessage))
		}
	}
	slices.Sort(cures)
	return nodes, strings.Join(cures, ". "), nil
}

// raisedAlarms names etcd's alarms, or is empty if there are none or no agent says. Every member knows every alarm, so
// the first healthy member's answer is enough.
func (m *controllerMonitor) raisedAlarms(ctx context.Context) string {
	ctx, cancel := context.WithTimeout(ctx, readingsTimeout)
	defer cancel()
	answers, err := m.startAsking(ctx)
	if err != nil {
		return ""
	}
	for answer := range answers {
		if answer.member.Healthy || len(answer.member.Alarms) > 0 {
			return answer.alarms()
		}
	}
	return ""
}

func (m *controllerMonitor) askAgent(ctx context.Context, pod *corev1.Pod) agentAnswer {
	port := metrics.AgentPortIn(pod.Spec.Containers[0].Args)
	var member metrics.Member
	page, err := m.api.CoreV1().Pods(m.namespace).ProxyGet("", pod.Name, port, "metrics", nil).DoRaw(ctx)
	if err == nil {
		member, err = metrics.ReadMember(bytes.NewReader(page))
	}
	return agentAnswer{pod.Spec.NodeName, member, err}
}

func (a agentAnswer) alarms() string {
	return strings.Join(slices.Compact(slices.Sorted(slices.Values(a.member.Alarms))), " and ")
}

func (a agentAnswer) String() string {
	switch member, err := a.member, a.err; {
	case isNoResponse(err):
		return "unknown: the agent does not answer"
	case err != nil:
		return "unknown: " + err.Error()
	case !member.Exists:
		return "the node has no member"
	case len(member.Alarms) > 0:
		return "etcd has raised " + a.alarms() + ", and rejects writes"
	case member.Healthy:
		return "the member is healthy"
	case member.Up:
		return "the member has no quorum"
	default:
		return "the member does not answer"
	}
}
