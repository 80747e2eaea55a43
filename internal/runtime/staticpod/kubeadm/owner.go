package kubeadm

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"
)

// Cluster API sets these annotations on a Node, to name the owner of the Node's Machine. They are the only
// evidence, because the Machines are usually in another cluster.
const (
	ownerKindAnnotation = "cluster.x-k8s.io/owner-kind"
	ownerNameAnnotation = "cluster.x-k8s.io/owner-name"
)

// MembershipOwner names the controller that adds and removes the members on these nodes, such as `the
// KubeadmControlPlane "prod"`. It returns "" if there is no such controller. The order of the nodes does not
// matter.
func MembershipOwner(nodes []corev1.Node) string {
	var owned bool
	var name string
	for _, node := range nodes {
		if node.Annotations[ownerKindAnnotation] == "KubeadmControlPlane" {
			owned, name = true, max(name, node.Annotations[ownerNameAnnotation])
		}
	}
	switch {
	case !owned:
		return ""
	case name == "":
		return "a KubeadmControlPlane"
	default:
		return fmt.Sprintf("the KubeadmControlPlane %q", name)
	}
}
