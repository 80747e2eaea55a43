package staticpod

import (
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/etcdplan/etcdplan/internal/cluster"
)

func TestTheUploadCanPullAndReadAsTheAgentCan(t *testing.T) {
	agent := &corev1.Pod{Spec: corev1.PodSpec{ImagePullSecrets: []corev1.LocalObjectReference{{Name: "registry"}}}}
	wanted := uploadJob(metav1.ObjectMeta{}, &cluster.Upload{Host: "n1", File: "/var/lib/etcdplan/snapshots/c1-20300102T120000.000Z.db"}, "ours", agent)
	if !slices.Equal(wanted.Pod.ImagePullSecrets, agent.Spec.ImagePullSecrets) {
		t.Errorf("its pull secrets are %v", wanted.Pod.ImagePullSecrets)
	}
	if label := wanted.Pod.SecurityContext.SELinuxOptions; label == nil || label.Type != "spc_t" {
		t.Errorf("its SELinux label is %v", label)
	}
	if !slices.Contains(wanted.Args, "--file=/snapshots/c1-20300102T120000.000Z.db") {
		t.Errorf("the file loses its name in %q", wanted.Args)
	}
}
