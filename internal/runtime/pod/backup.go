package pod

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/backup/workload"
	"github.com/etcdplan/etcdplan/internal/kube"
	"github.com/etcdplan/etcdplan/internal/snapshot/job"
)

// +kubebuilder:rbac:groups=apps,resources=deployments,verbs=get;create;update;delete
// +kubebuilder:rbac:groups="",resources=serviceaccounts,verbs=get

// backupSite places the backup worker and the restore test as the snapshot Jobs are placed. They lack the template's
// labels, since a user's Service may select by them.
func (c clusterKey) backupSite(config *v1.MemberConfig) workload.Site {
	template, err := templateOf(config)
	if err != nil {
		return workload.Site{Problem: err.Error()}
	}
	etcd, empty := baseContainer(config, template, nil), corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}
	// The cluster autoscaler would keep a node for the sake of an emptyDir, and these hold nothing that must last.
	annotations := labels.Merge(template.Metadata.Annotations, map[string]string{"cluster-autoscaler.kubernetes.io/safe-to-evict": "true"})
	return workload.Site{
		Pod: basePod(template), Annotations: annotations, Admitted: new(resourcesOf(template)),
		Client: kube.SecretVolume("", c.clientName()).VolumeSource, Spool: empty, Scratch: &empty,
		Etcd: job.Guest{Image: etcd.Image, PullPolicy: etcd.ImagePullPolicy, Volume: empty},
	}
}
