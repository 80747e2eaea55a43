//go:build e2e

package e2e

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/test/must"
)

func (c *testCluster) expectLeastPrivilege() {
	controllers, agents := c.pods("manager"), c.pods("agent")
	expect(c.t, "controller pods and agents", []int{len(controllers), len(agents)}, []int{2, len(c.nodes)})
	for _, pod := range controllers {
		for _, volume := range pod.Spec.Volumes {
			expect(c.t, "the host path of "+pod.Name, volume.HostPath, nil)
		}
	}
	for _, pod := range slices.Concat(controllers, agents) {
		for _, container := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
			if security := container.SecurityContext; security != nil && security.Privileged != nil {
				expect(c.t, pod.Name+" is privileged", *security.Privileged, false)
			}
		}
	}
	for _, pod := range []corev1.Pod{controllers[0], agents[0]} {
		err := c.clientOf(pod).List(c.t.Context(), &corev1.SecretList{}, client.InNamespace("kube-system"))
		expect(c.t, pod.Name+" is refused Secrets", apierrors.IsForbidden(err), true)
	}
}

// clientOf returns a client with the pod's identity. Its token carries the name of the pod's node.
func (c *testCluster) clientOf(pod corev1.Pod) client.Client {
	c.t.Helper()
	config := rest.AnonymousClientConfig(c.nodes[0].config)
	config.BearerToken = strings.TrimSpace(c.kubectl("", "-n", namespace, "create", "token", pod.Spec.ServiceAccountName,
		"--bound-object-kind=Pod", "--bound-object-name="+pod.Name, "--bound-object-uid="+string(pod.UID)))
	return c.newClient(config)
}

func (c *testCluster) expectAgentConfined() {
	pod := c.pods("agent")[0]
	agent, own := client.NewDryRunClient(c.clientOf(pod)), c.node(pod.Spec.NodeName)
	member := func(n *node) *v1.EtcdMember { return get(c, namespace, n.name, &v1.EtcdMember{}) }
	patch := func(json string) client.Patch { return client.RawPatch(types.MergePatchType, []byte(json)) }
	report := patch(`{"status": {"error": "made up"}}`)

	must.Check(c.t, agent.Status().Patch(c.t.Context(), member(own), report))
	for _, other := range c.running(own) {
		err := agent.Status().Patch(c.t.Context(), member(other), report)
		if err == nil {
			c.t.Fatalf("the agent on %s may report for %s", own.name, other.name)
		}
		expectText(c.t, err.Error(), "ValidatingAdmissionPolicy 'etcdplan-agent'")
	}
	err := agent.Patch(c.t.Context(), member(own), patch(`{"spec": {"released": true}}`))
	expect(c.t, "the agent may not instruct itself", apierrors.IsForbidden(err), true)
}
