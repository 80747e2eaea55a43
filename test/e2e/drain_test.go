//go:build e2e

package e2e

import (
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
)

// These are the names of pods, in the default namespace, that a drain must deal with.
const (
	// guarded has a PodDisruptionBudget that allows no eviction.
	guarded = "guarded"
	// stranger has a controller of a kind that does not exist.
	stranger = "stranger"
	// bare has no controller, scratch has an emptyDir, and policy serves a webhook that fails closed.
	bare, scratch, policy = "bare", "scratch", "policy"
	plain                 = "plain"
)

const podTemplate = `---
apiVersion: v1
kind: Pod
metadata: {name: %[1]s, labels: {app: %[1]s}, ownerReferences: [%[3]s]}
spec:
  nodeName: %[2]s
  terminationGracePeriodSeconds: 1
  volumes: [%[4]s]
  containers: [{name: pause, image: "registry.k8s.io/pause:3.10.1", imagePullPolicy: IfNotPresent}]
`

// controllerTemplate is a ReplicaSet that adopts the pod. The pod's replacement is never scheduled.
const controllerTemplate = `---
apiVersion: apps/v1
kind: ReplicaSet
metadata: {name: %[1]s}
spec:
  selector: {matchLabels: {app: %[1]s}}
  template:
    metadata: {labels: {app: %[1]s}}
    spec: {schedulerName: none, containers: [{name: pause, image: "registry.k8s.io/pause:3.10.1"}]}
`

// webhookTemplate is a webhook whose rules match no request that a test makes.
const webhookTemplate = `---
apiVersion: v1
kind: Service
metadata: {name: %[1]s}
spec: {selector: {app: %[1]s}, ports: [{port: 443}]}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: %[1]s}
webhooks:
- name: %[1]s.e2e.invalid
  clientConfig: {service: {namespace: default, name: %[1]s}}
  rules: [{apiGroups: [""], apiVersions: [v1], resources: [podtemplates], operations: [CREATE]}]
  admissionReviewVersions: [v1]
  sideEffects: None
`

const budgetTemplate = `---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: %[1]s}
spec: {minAvailable: 1, selector: {matchLabels: {app: %[1]s}}}
`

func (c *testCluster) createPods(n *node, names ...string) (remove func()) {
	c.t.Helper()
	var pods, others strings.Builder
	for _, name := range names {
		owner, volume := "", ""
		switch name {
		case stranger:
			owner = "{apiVersion: e2e.invalid/v1, kind: Unknown, name: unknown, uid: unknown, controller: true}"
		case scratch:
			volume = "{name: scratch, emptyDir: {}}"
		case guarded:
			fmt.Fprintf(&others, budgetTemplate, name)
		case policy:
			fmt.Fprintf(&others, webhookTemplate, name)
		}
		fmt.Fprintf(&pods, podTemplate, name, n.name, owner, volume)
		if name != stranger && name != bare {
			fmt.Fprintf(&others, controllerTemplate, name)
		}
	}
	c.kubectl(pods.String()+others.String(), "apply", "-f", "-")
	for _, name := range names {
		c.kubectl("", "wait", "--for=condition=Ready", "--timeout=90s", "pod/"+name)
		if name == guarded {
			c.within(promptly, func() error {
				return same("guarded pods", get(c, "default", name, &policyv1.PodDisruptionBudget{}).Status.CurrentHealthy, 1)
			})
		}
	}
	return func() { c.kubectl(others.String()+pods.String(), "delete", "--ignore-not-found", "-f", "-") }
}

// createWorkloads gives each node a pod whose eviction only its kubelet can complete.
func (c *testCluster) createWorkloads(nodes ...*node) {
	c.t.Helper()
	for _, n := range nodes {
		c.createPods(n, workloadOn(n))
	}
}

func workloadOn(n *node) string { return "workload-" + n.name }

func (c *testCluster) isCordoned(n *node) bool {
	c.t.Helper()
	return get(c, "", n.name, &corev1.Node{}).Spec.Unschedulable
}

// expectCordon checks whether the node is cordoned, and whether the node has etcdplan's cordon annotation.
func (c *testCluster) expectCordon(n *node, cordoned, byEtcdplan bool) {
	c.t.Helper()
	c.within(aWhile, func() error {
		object := get(c, "", n.name, &corev1.Node{})
		_, marked := object.Annotations["etcdplan.dev/cordoned-by"]
		return same(n.name+" is cordoned, and by etcdplan", []bool{object.Spec.Unschedulable, marked}, []bool{cordoned, byEtcdplan})
	})
}
