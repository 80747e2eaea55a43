package doctor

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/etcdplan/etcdplan/internal/kube"
	"github.com/etcdplan/etcdplan/internal/runtime/staticpod"
	"github.com/etcdplan/etcdplan/internal/runtime/staticpod/inspection"
	"github.com/etcdplan/etcdplan/internal/runtime/staticpod/kubeadm"
)

// checkOutage judges an API server that does not answer. On a node, the other checks say whether etcd is the cause.
func (j *judge) checkOutage() {
	switch {
	case j.Outage == "":
	case len(j.Nodes) == 0:
		j.add(Problem, APIServer, "", j.Outage, "run `etcdplan doctor` as root on a control-plane node, where it needs no API server")
	case slices.ContainsFunc(j.Nodes, func(n inspection.Node) bool { return n.Healthy }):
		j.add(Problem, APIServer, "", "the kubeconfig's API server does not answer, although etcd has a quorum",
			"on that API server's node, run `etcdplan doctor --local`, and read the log of the container that `crictl ps -a --name kube-apiserver` shows")
	default:
		j.add(Problem, APIServer, "", "the kubeconfig's API server does not answer", "bring etcd back first. The API server then returns by itself")
	}
}

func (j *judge) checkInstall() {
	install := j.API.Install
	if install == nil {
		return
	}
	controlPlane := slices.DeleteFunc(slices.Clone(j.API.Nodes), func(n corev1.Node) bool { return !metav1.HasLabel(n.ObjectMeta, kubeadm.ControlPlaneLabel) })
	if j.API.Adoption != nil || j.API.hasStaticPods() {
		j.checkReadiness(controlPlane)
	}
	switch {
	case install.Manager != nil:
		j.checkManagers(install)
		j.checkAgents(install, controlPlane)
	case len(j.API.Plans) > 0 || install.Agent != nil:
		j.add(Problem, Controller, "", fmt.Sprintf("the namespace %s has no controller, so nothing repairs or backs up a cluster", install.Namespace),
			"install etcdplan again. If it runs in another namespace, give --manager-namespace")
	default:
		j.pass(Controller, "etcdplan is not installed yet")
	}
}

func (j *judge) checkReadiness(nodes []corev1.Node) {
	for _, node := range nodes {
		j.pass(Nodes, "%s Ready", count(len(nodes), "control-plane node"))
		if !kube.NodeIs(&node, corev1.NodeReady) {
			j.add(Problem, Nodes, node.Name, "the node is not Ready", "check that the node is on. If it is, run `etcdplan doctor` as root there, and "+checkKubelet)
		}
		if kube.NodeIs(&node, corev1.NodeDiskPressure) {
			j.add(Problem, FreeSpace, node.Name, "the kubelet reports DiskPressure, and evicts pods", "free some space on the node, or enlarge its disk")
		}
	}
}

// isDown reports whether a node is known not to be Ready. Its pods then need no finding of their own.
func (j *judge) isDown(node string) bool {
	return slices.ContainsFunc(j.API.Nodes, func(n corev1.Node) bool { return n.Name == node && !kube.NodeIs(&n, corev1.NodeReady) })
}

// whyNotReady says why a pod is not ready, and where to look.
func (j *judge) whyNotReady(pod *corev1.Pod) (cause, fix string) {
	if image, cannot := kube.CannotPull(pod); cannot {
		return "the image " + image + " cannot be pulled", "push the image to that registry, or import it on the node"
	}
	if pod.Status.Phase == corev1.PodPending {
		return cmp.Or(kube.WhyPending(pod, j.Now), "it is starting"), "read the Events in " + j.kubectl("-n", pod.Namespace, "describe", "pod", pod.Name)
	}
	cause, logs := "its readiness probe fails", []string{"-n", pod.Namespace, "logs", pod.Name}
	for _, container := range pod.Status.ContainerStatuses {
		if container.State.Running == nil && container.RestartCount > 0 {
			cause, logs = "it has exited "+count(int(container.RestartCount), "time"), append(logs, "--previous")
			break
		}
	}
	return cause, "read its log with " + j.kubectl(logs...)
}

func (j *judge) checkManagers(install *Install) {
	var ready []corev1.Pod
	var nodes []string
	for _, pod := range install.Managers {
		if kube.IsReady(&pod) && !j.isDown(pod.Spec.NodeName) {
			ready, nodes = append(ready, pod), append(nodes, pod.Spec.NodeName)
		}
	}
	nodes = slices.Compact(slices.Sorted(slices.Values(nodes)))
	result := Warning
	if len(ready) == 0 {
		result = Problem
	}
	for _, pod := range install.Managers {
		if j.isDown(pod.Spec.NodeName) {
			j.add(result, Controller, pod.Name, "the pod is on "+pod.Spec.NodeName+", which is not Ready", "wait half a minute, after which Kubernetes starts the pod on another node")
		} else if !kube.IsReady(&pod) {
			cause, fix := j.whyNotReady(&pod)
			j.add(result, Controller, pod.Name, "the pod is not ready: "+cause, fix)
		}
	}

	describe := j.kubectl("-n", install.Namespace, "describe", "deployment", install.Manager.Name)
	switch {
	case len(install.Managers) == 0:
		j.add(Problem, Controller, "", "the controller has no pod, so nothing repairs or backs up a cluster", "look at the replicas and the conditions in "+describe)
	case len(nodes) != 1 || len(ready) < len(install.Managers) || !j.couldSpread(&ready[0]):
	case len(ready) == 1:
		j.add(Warning, Controller, nodes[0], "the controller's only pod runs there, so no pod takes over at once if that node fails",
			"give the controller 2 replicas. If it has them, look at the conditions in "+describe)
	default:
		j.add(Warning, Controller, nodes[0], "every pod of the controller runs there, so no pod takes over at once if that node fails",
			"wait a minute, since the leading pod moves the other pod. If nothing moves, run "+j.kubectl("-n", install.Namespace, "delete", "pod", ready[1].Name))
	}
	j.pass(Controller, "%s ready, on %s", count(len(ready), "pod"), list(nodes))

	for _, node := range j.API.Nodes {
		if install.Agent != nil && slices.Contains(nodes, node.Name) && !metav1.HasLabel(node.ObjectMeta, kubeadm.ControlPlaneLabel) {
			j.add(Warning, Controller, node.Name, "the controller, whose key gives full access to the control plane's etcd, runs on a worker",
				"give the controller its node selector "+kubeadm.ControlPlaneLabel+" back")
		}
	}
}

// couldSpread reports whether another node could take a pod of the controller.
func (j *judge) couldSpread(pod *corev1.Pod) bool {
	return slices.ContainsFunc(j.API.Nodes, func(node corev1.Node) bool {
		return labels.SelectorFromSet(pod.Spec.NodeSelector).Matches(labels.Set(node.Labels)) && staticpod.CouldTakeManager(&node, pod)
	})
}

func (j *judge) checkAgents(install *Install, nodes []corev1.Node) {
	if install.Agent == nil {
		if j.API.hasStaticPods() {
			j.add(Problem, Agents, "", "a plan has staticPods, but the agents are not installed", "apply install.yaml, or set agent.enabled in the Helm chart's values")
		}
		return
	}
	var ready []string
	for _, node := range nodes {
		i := slices.IndexFunc(install.Agents, func(pod corev1.Pod) bool { return pod.Spec.NodeName == node.Name })
		switch taints := lastingTaints(&node, install.Agent.Spec.Template.Spec.Tolerations); {
		case j.isDown(node.Name):
		case i >= 0 && kube.IsReady(&install.Agents[i]):
			ready = append(ready, node.Name)
		case i >= 0:
			cause, fix := j.whyNotReady(&install.Agents[i])
			j.add(Problem, Agents, node.Name, "the agent is not ready: "+cause, fix)
		case len(taints) > 0:
			j.add(Problem, Agents, node.Name, "the node has no agent, which does not tolerate the taint "+strings.Join(taints, " or "),
				"add a toleration to agent.tolerations in the Helm chart's values, or to the DaemonSet "+install.Agent.Name)
		default:
			j.add(Problem, Agents, node.Name, "the node has no agent", "check that the namespace has the Pod Security level privileged, and read the Events in "+
				j.kubectl("-n", install.Namespace, "describe", "daemonset", install.Agent.Name))
		}
	}
	if len(ready) > 0 {
		j.pass(Agents, "ready on %s", list(ready))
	}
}
