package planner

import (
	"cmp"
	"fmt"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
)

// foundingMove is the first step for a plan whose journal knows no cluster.
func (s *pass) foundingMove() *move {
	if s.clusterID != "" {
		return &move{kind: adopting, action: v1.ActionAdopt, phase: v1.PhaseBootstrapping,
			summary: fmt.Sprintf("adopt the cluster %s as it runs", s.clusterID)}
	}
	if len(s.sources()) > 0 {
		return &move{kind: adopting, action: v1.ActionAdopt, phase: v1.PhaseBootstrapping, summary: "adopt the cluster to take over from"}
	}
	config := s.route.target()
	if config == nil {
		return nil
	}
	mv := &move{kind: creating, action: v1.ActionCreateCluster, phase: v1.PhaseBootstrapping, host: s.freeHost(), config: config}
	for i := range s.seen.Hosts {
		// A founder that never served is started again, so that there is never a second.
		if host := &s.seen.Hosts[i]; host.Status.Config != nil {
			mv.host = host
		}
	}
	mv.summary = fmt.Sprintf("found the cluster on %s, with etcd %s", mv.hostName(), config.Version)
	if s.restoresFrom() != nil {
		mv.summary = fmt.Sprintf("restore the cluster on %s from its snapshot, with etcd %s", mv.hostName(), config.Version)
	}
	return mv
}

// restoresFrom is nil for stand-ins, which never reach a bucket.
func (s *pass) restoresFrom() *v1.Bucket {
	if !s.seen.InPods {
		return nil
	}
	return s.plan.Restore
}

// adoptMove takes in a voter that someone else added, once the plan has room for it.
func (s *pass) adoptMove() *move {
	m := s.voters.where(isUnplanned).without(s.isBeingInstalled).first(s.isStaying)
	if m == nil || !s.unplannedMember().isOpen() {
		return nil
	}
	return &move{kind: adopting, action: v1.ActionAdopt, phase: v1.PhaseScaling, member: m,
		summary: fmt.Sprintf("adopt %s (%s), which joined from outside", m.name(), m.ID)}
}

// isBeingInstalled members have no eligible node yet, or no etcd on their host.
func (s *pass) isBeingInstalled(m *member) bool {
	if m.host == nil {
		return s.seen.CanDrain
	}
	return m.host.blank() && m.answer == nil
}

// adopt changes only the journal. Without a member, it is the cluster that is adopted.
func (s *pass) adopt(m *member) {
	if m != nil {
		m.Unplanned = false
	} else {
		s.markTemporary()
	}
	s.journal.ClusterID = s.clusterID
	s.journal.Runtime = cmp.Or(s.journal.Runtime, s.plan.Runtime)
}

func isUnplanned(m *member) bool { return m.Unplanned }

func (s *pass) unplannedMember() verdict {
	staying := s.voters.where(s.isStaying)
	m := staying.first(isUnplanned)
	if m == nil || len(staying) <= s.plan.Members {
		return open
	}
	return closed(v1.ReasonUnplannedMember,
		"%s (%s) joined from outside, which makes %d voters where %d are planned; raise scaling.members, or list one in replacement.members",
		m.name(), m.ID, len(staying), s.plan.Members)
}
