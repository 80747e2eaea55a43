package state

import (
	"k8s.io/apimachinery/pkg/api/resource"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
)

// ShouldServe reports whether a voter belongs in the client Service. A voter that is about to be
// removed stays there for as long as the Service has no other.
func (s *State) ShouldServe(m *Member) bool {
	othersAgree := !s.Voters.All(s.HasDiverged)
	if m.OtherCluster || (s.HasDiverged(m) && othersAgree) || s.IsCorrupt(m) {
		return false
	}
	return !s.InProgress(v1.ActionRemoveMember, m.ID) || (m.Healthy() && !s.Voters.Except(m).Any(InService))
}

// InService reports whether the member's pod is an endpoint of the client Service.
func InService(m *Member) bool { return m.Host != nil && m.Host.Status.Pod.InService }

// LosesVolume reports whether the member's PVC is being deleted, and would go as soon as its pod stops.
func (s *State) LosesVolume(m *Member) bool { return s.Observed.DeletesVolumes && m.HostLeaving() }

// SkipsRollouts reports whether a member is to be replaced, and cannot be restarted. A rollout
// that waited for such a member would block its replacement.
func (s *State) SkipsRollouts(m *Member) bool { return s.LosesVolume(m) && !s.IsStaying(m) }

func (s *State) templateChanged(config *v1.MemberConfig) bool {
	return config.Template != s.Plan.Template && s.Path.Next() != nil && s.Journal.Failure == nil
}

// StuckOnOldTemplate reports whether a member cannot start, on a pod template that the plan has since changed.
func (s *State) StuckOnOldTemplate(m *Member) bool {
	return m.Config != nil && m.Status == nil && m.Host.Status.Waiting != "" && s.templateChanged(m.Config)
}

// HostWithLargerVolume returns the member's host with the largest volume, if that volume is above the plan's size.
func (s *State) HostWithLargerVolume() *cluster.Host {
	var larger *cluster.Host
	size, _ := resource.ParseQuantity(s.Plan.Storage.Size) // the schema has checked it
	for host := range s.Hosts {
		has, err := resource.ParseQuantity(host.Status.Pod.VolumeSize)
		if err == nil && has.Cmp(size) > 0 && s.Members.On(host) != nil {
			larger, size = host, has
		}
	}
	return larger
}
