// Package doctor judges the facts that `etcdplan doctor` has gathered, and gives each finding its fix.
//
// It has no I/O and no clock, so equal facts give equal reports. A check passes only on facts that were read.
package doctor

import (
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/etcd/version"
	"github.com/etcdplan/etcdplan/internal/runtime/staticpod/inspection"
	"github.com/etcdplan/etcdplan/internal/runtime/staticpod/kubeadm"
)

// Facts are everything that one run has found.
type Facts struct {
	Now time.Time
	// API is nil if no API server was asked, or if none answered. Outage then says why none answered.
	API    *API
	Outage string
	// Nodes are the control-plane nodes that were inspected, on the node itself or by its agent.
	Nodes []inspection.Node
	// Here is this machine, if it is a control-plane node that is not among Nodes. Foreign is true if it is known to be no
	// part of the cluster that was checked.
	Here    *inspection.Node
	Foreign bool
	// Members are the other members, as a forwarded port shows them.
	Members []Member
	// Gaps are the facts that could not be read.
	Gaps []Gap
}

// Gap is a fact that could not be read.
type Gap struct {
	Check        Check
	Subject      string
	Message, Fix string
}

// API is what the Kubernetes API says.
type API struct {
	Kubernetes version.Version
	// Target has the flags that lead another command to the same cluster.
	Target []string
	// Nodes are all nodes. Install is nil if those or the installation cannot be read.
	Nodes   []corev1.Node
	Install *Install
	// ControlPlanePods are the pods on the control-plane nodes, if their etcd is to be checked.
	ControlPlanePods []corev1.Pod
	// Adoption is set if a control plane is to be adopted, and ForPods if a first cluster is to run in pods.
	Adoption *Adoption
	ForPods  *ForPods
	Plans    []Plan
}

// Install is what runs in the controller's namespace.
type Install struct {
	Namespace string
	// Manager and Agent are nil if they do not exist.
	Manager *appsv1.Deployment
	Agent   *appsv1.DaemonSet
	// AgentFlags are the agent's arguments, by the flag's name.
	AgentFlags       map[string]string
	Managers, Agents []corev1.Pod
}

// Adoption is what `etcdplan import` reads.
type Adoption struct {
	// Nodes are the control-plane nodes, and Pods are the pods on them.
	Nodes  []corev1.Node
	Pods   []corev1.Pod
	Config *kubeadm.Config
	// Untagged is the version of an image whose tag names none.
	Untagged version.Version
	// Tolerations are those that the controller has, or will have.
	Tolerations []corev1.Toleration
}

// ForPods is what a cluster in pods needs.
type ForPods struct{ StorageClasses []storagev1.StorageClass }

// Plan is one plan.
type Plan struct {
	*v1.EtcdLifecyclePlan
	// Stale says why the status cannot be trusted, or is empty.
	Stale string
}

// Member is what a member's pod shows to a client with no certificate.
type Member struct {
	Name string
	// Plan is the plan's NAMESPACE/NAME for a member in a pod. It is empty on a control plane.
	Plan string
	Pod  *corev1.Pod
	// Healthy is true if the member completes a read that needs the quorum. Like Clock, it counts only if Vitals has no error.
	Healthy bool
	Vitals  cluster.Vitals
	Clock   cluster.Clock
	// Certificate is the serving certificate of a control plane's member, and Volume is the disk of a member in a pod.
	Certificate *inspection.Certificate
	Volume      *inspection.Disk
}

func (m Member) subject() string {
	if m.Plan == "" {
		return m.Name
	}
	return m.Pod.Namespace + "/" + m.Name
}
