package staticpod

import (
	"cmp"
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/etcdplan/etcdplan/internal/backup/workload"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/etcd/imageref"
	"github.com/etcdplan/etcdplan/internal/snapshot/job"
)

// +kubebuilder:rbac:groups=apps,resources=deployments,verbs=get;create;update;delete,namespace=etcdplan-system
// +kubebuilder:rbac:groups="",resources=configmaps,verbs=delete,namespace=etcdplan-system
// +kubebuilder:rbac:groups="",resources=pods,verbs=patch,namespace=etcdplan-system
// +kubebuilder:rbac:groups="",resources=serviceaccounts,verbs=get,namespace=etcdplan-system

// backupSite places the backup worker and the restore test on the nodes whose agents have prepared a directory. Neither
// has an emptyDir, which would make `kubectl drain` refuse the node.
func (s *kubeState) backupSite(work *cluster.BackupWork) workload.Site {
	dir, nodes := s.backupNodes()
	if len(nodes) == 0 {
		return workload.Site{Problem: "no agent has prepared its node for the backup worker; see the logs of the DaemonSet etcdplan-agent"}
	}
	pod := hostFilesPod()
	pod.Tolerations = backupTolerations(nodes)
	selector := &corev1.NodeSelector{}
	for _, node := range nodes {
		selector.NodeSelectorTerms = append(selector.NodeSelectorTerms, corev1.NodeSelectorTerm{MatchFields: []corev1.NodeSelectorRequirement{
			{Key: metav1.ObjectNameField, Operator: corev1.NodeSelectorOpIn, Values: []string{node.Name}},
		}})
	}
	pod.Affinity = &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{RequiredDuringSchedulingIgnoredDuringExecution: selector}}
	if agents := s.podsOf(agentComponent); len(agents) > 0 {
		pod.ImagePullSecrets = slices.MaxFunc(agents, func(a, b corev1.Pod) int { return a.CreationTimestamp.Compare(b.CreationTimestamp.Time) }).Spec.ImagePullSecrets
	}

	within := func(name string, kind corev1.HostPathType) corev1.VolumeSource {
		return corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: path.Join(dir, name), Type: &kind}}
	}
	return workload.Site{
		// With etcdplan's name, the pods stay through etcdplan's own drain.
		Pod: pod, Labels: map[string]string{nameLabel: ownName, componentLabel: "backup"}, WorkerPriority: "system-cluster-critical",
		Client: within("client", corev1.HostPathDirectory), Spool: within("spool", corev1.HostPathDirectory),
		Etcd: job.Guest{
			Image:  cmp.Or(work.Image, work.Config.Image, imageref.KubeadmImage.At(work.Config.Version).String()),
			Volume: within("tools", corev1.HostPathDirectoryOrCreate),
		},
	}
}

// backupNodes returns the backup directory that most of the selected nodes have, and those nodes. One pod template can
// name only one directory.
func (s *kubeState) backupNodes() (dir string, nodes []corev1.Node) {
	byDir := map[string][]corev1.Node{}
	for _, node := range s.selected {
		if its := s.backupDirs[node.Name]; its != "" {
			if byDir[its] = append(byDir[its], node); len(byDir[its]) > len(nodes) {
				dir, nodes = its, byDir[its]
			}
		}
	}
	return dir, nodes
}

// backupTolerations tolerates the taints that every node has, and so a cordon only if no other node is left. It
// never tolerates a node's failure. The only node's cordon is tolerated in advance, so that a drain restarts no worker.
func backupTolerations(nodes []corev1.Node) (tolerations []corev1.Toleration) {
	taints := []corev1.Taint{{Key: "node-role.kubernetes.io/control-plane", Effect: corev1.TaintEffectNoSchedule}}
	if len(nodes) == 1 {
		taints = append(taints, corev1.Taint{Key: corev1.TaintNodeUnschedulable, Effect: corev1.TaintEffectNoSchedule})
	}
	has := func(all []corev1.Taint, taint corev1.Taint) bool {
		return slices.ContainsFunc(all, func(other corev1.Taint) bool { return taint.MatchTaint(&other) })
	}
	for _, taint := range nodes[0].Spec.Taints {
		failure := strings.HasPrefix(taint.Key, "node.kubernetes.io/") && taint.Key != corev1.TaintNodeUnschedulable
		everywhere := !slices.ContainsFunc(nodes, func(node corev1.Node) bool { return !has(node.Spec.Taints, taint) })
		if everywhere && !failure && taint.Effect != corev1.TaintEffectPreferNoSchedule && !has(taints, taint) {
			taints = append(taints, taint)
		}
	}
	for _, taint := range taints {
		tolerations = append(tolerations, corev1.Toleration{Key: taint.Key, Operator: corev1.TolerationOpExists, Effect: taint.Effect})
	}
	return tolerations
}
