package kubeadm_test

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/etcdplan/etcdplan/internal/runtime/staticpod/kubeadm"
	"github.com/etcdplan/etcdplan/test/must"
)

func ownedBy(kind, name string) corev1.Node {
	return corev1.Node{ObjectMeta: metav1.ObjectMeta{Annotations: map[string]string{
		"cluster.x-k8s.io/owner-kind": kind, "cluster.x-k8s.io/owner-name": name,
	}}}
}

func TestMembershipOwner(t *testing.T) {
	named, nameless, other := ownedBy("KubeadmControlPlane", "prod"), ownedBy("KubeadmControlPlane", ""), ownedBy("MachineSet", "workers")
	for name, test := range map[string]struct {
		nodes []corev1.Node
		want  string
	}{
		"no nodes":         {nil, ""},
		"other owners":     {[]corev1.Node{{}, other}, ""},
		"one node of many": {[]corev1.Node{{}, nameless, named, nameless, other}, `the KubeadmControlPlane "prod"`},
		"no name":          {[]corev1.Node{nameless, other}, "a KubeadmControlPlane"},
	} {
		t.Run(name, func(t *testing.T) { must.Equal(t, kubeadm.MembershipOwner(test.nodes), test.want) })
	}
}
