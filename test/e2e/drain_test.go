//go:build e2e

package e2e

import (
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
)

// Pods for a drain to meet, in the default namespace.
const (
	// guarded has a disruption budget that allows nothing.
	guarded = "guarded"
	// stranger has a controller of a kind that does not exist.
	stranger = "stranger"
	plain    = "plain"
)

const podTemplate = `---
apiVersion: v1
kind: Pod
metadata: {name: %[1]s, labels: {app: %[1]s}, ownerReferences: [%[3]s]}
spec:
  nodeName: %[2]s
  terminationGracePeriodSeconds: 1
  containers: [{name: pause, image: "registry.k8s.io/pause:3.10.1", imagePullPolicy: IfNotPresent}]
`

const budgetTemplate = `---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: %[1]s}
spec: {minAvailable: 1, selector: {matchLabels: {app: %[1]s}}}
`

func (c *cluster) createPods(n *node, names ...string) (remove func()) {
	c.t.Helper()
	var objects strings.Builder
	for _, name := range names {
		owner := ""
		if name == stranger {
			owner = "{apiVersion: e2e.invalid/v1, kind: Unknown, name: unknown, uid: unknown, controller: true}"
		}
		fmt.Fprintf(&objects, podTemplate, name, n.name, owner)
		if name == guarded {
			fmt.Fprintf(&objects, budgetTemplate, name)
		}
	}
	c.kubectl(objects.String(), "apply", "-f", "-")
	for _, name := range names {
		c.kubectl("", "wait", "--for=condition=Ready", "--timeout=90s", "pod/"+name)
		if name == guarded {
			c.within(promptly, func() error {
				return same("guarded pods", get(c, "default", name, &policyv1.PodDisruptionBudget{}).Status.CurrentHealthy, 1)
			})
		}
	}
	return func() { c.kubectl(objects.String(), "delete", "--ignore-not-found", "-f", "-") }
}

// createWorkloads gives each node a pod whose eviction only its kubelet can complete.
func (c *cluster) createWorkloads(nodes ...*node) {
	c.t.Helper()
	for _, n := range nodes {
		c.createPods(n, workloadOn(n))
	}
}

func workloadOn(n *node) string { return "workload-" + n.name }

func (c *cluster) isCordoned(n *node) bool {
	c.t.Helper()
	return get(c, "", n.name, &corev1.Node{}).Spec.Unschedulable
}

// expectCordon checks whether the node is cordoned, and whether that is marked as ours.
func (c *cluster) expectCordon(n *node, cordoned, ours bool) {
	c.t.Helper()
	c.within(aWhile, func() error {
		object := get(c, "", n.name, &corev1.Node{})
		_, marked := object.Annotations["etcdplan.dev/cordoned-by"]
		return same(n.name+" is cordoned, and by us", []bool{object.Spec.Unschedulable, marked}, []bool{cordoned, ours})
	})
}
