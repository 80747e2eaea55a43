package kubeadm

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"
)

// Cluster API names the owner of a Node's Machine on the Node. That is all there is to
// see, since the Machines are usually in another cluster.
const (
	ownerKindAnnotation = "cluster.x-k8s.io/owner-kind"
	ownerNameAnnotation = "cluster.x-k8s.io/owner-name"
)

// MembershipOwner names the controller that adds and removes the members on these nodes,
// as in `the KubeadmControlPlane "prod"`. It is empty where there is none. The order of
// the nodes does not matter.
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
