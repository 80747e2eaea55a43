package state

import (
	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/planner/gate"
)

// ExternalMembership reports whether another controller adds and removes the members. Once such a
// controller is detected, this is true whatever the plan says.
func (s *State) ExternalMembership() bool { return s.Plan.External || s.Observed.MembershipOwner != "" }

// NoOutsideChange is closed while someone else has changed the cluster's size, and etcdplan may not correct it.
func (s *State) NoOutsideChange() gate.Result {
	if !s.ExternalMembership() || s.Journal.ClusterID == "" || len(s.Voters) == s.Plan.Members {
		return s.NoUnplannedMember()
	}
	reason := v1.ReasonWaitingForHosts
	if len(s.Voters) > s.Plan.Members {
		reason = v1.ReasonUnplannedMember
	}
	return gate.Closed(reason, "spec.scaling.members is %d, but etcd has %s. Another controller manages the members; let it finish, or correct spec.scaling.members",
		s.Plan.Members, gate.Count(len(s.Voters), "voting member"))
}

// NoUnplannedMember is closed if a voter that someone else added makes the cluster larger than planned.
func (s *State) NoUnplannedMember() gate.Result {
	staying := s.Voters.Where(s.IsStaying)
	m := staying.First(IsUnplanned)
	if m == nil || len(staying) <= s.Plan.Members {
		return gate.Open()
	}
	return gate.Closed(v1.ReasonUnplannedMember,
		"another tool added %s (%s), so etcd has %d voting members, but the plan asks for %d; raise spec.scaling.members, or choose a member to remove: %s",
		m, m.ID, len(staying), s.Plan.Members, howToReplaceAny)
}

// InstallerDone is closed while kubeadm is still joining the node of one of these voters. kubeadm
// labels the node last, and needs the API servers until then.
func (s *State) InstallerDone(voters Members) gate.Result {
	m := voters.Healthy().First(func(m *Member) bool { return m.Host == nil && m.Unplanned })
	if m == nil || !s.Observed.InstallerAddsMembers {
		return gate.Open()
	}
	return gate.Closed(v1.ReasonWaitingForHosts, "%s has joined, but the plan does not select its node; let kubeadm finish, or label the node to match spec.staticPods.nodeSelector", m)
}
