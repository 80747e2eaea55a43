package runner

import (
	"k8s.io/apimachinery/pkg/api/resource"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
)

// StandInVolume returns the volume size that a stand-in for a pod reports. Its volume always expands, and never
// shrinks.
func StandInVolume(spec v1.EtcdMemberSpec, host v1.EtcdMemberStatus) string {
	if spec.Pod == nil || host.Config == nil {
		return ""
	}
	has, _ := resource.ParseQuantity(host.Pod.VolumeSize) // an empty size counts as zero
	if wanted, err := resource.ParseQuantity(spec.Pod.Storage.Size); err == nil && wanted.Cmp(has) > 0 {
		return spec.Pod.Storage.Size
	}
	return host.Pod.VolumeSize
}

// Stopped reports whether the member is meant not to run.
func Stopped(spec v1.EtcdMemberSpec) bool { return spec.Pod != nil && spec.Pod.Stopped }
