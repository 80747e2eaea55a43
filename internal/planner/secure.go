package planner

import v1 "github.com/etcdplan/etcdplan/api/v1alpha1"

// SecuredFrom is the number of voters from which a restart costs no outage.
const SecuredFrom = 3

// canFound is true of a member that would start a new cluster if its data directory were empty.
// kubeadm writes such a manifest on the first node, and on every node that it upgrades.
func canFound(m *member) bool {
	return m.config != nil && !m.config.Legacy && m.host.Status.Manifest != nil && m.host.Status.Manifest.CanFound
}

// unsecured are the voters that are due a restart only because they can found a cluster.
func (s *pass) unsecured() members {
	if min(len(s.voters), s.plan.Members) < SecuredFrom {
		return nil
	}
	return s.voters.where(canFound).where(func(m *member) bool { return s.isStaying(m) && m.version().Supported() })
}

// securingMove restarts one of them on what it runs. Every manifest that a restart writes is safe.
func (s *pass) securingMove() *move {
	m := s.unsecured().best(s.isFollower)
	if failure := s.journal.Failure; m == nil || failure != nil && failure.Secures || !s.othersAtWork().isOpen() {
		return nil
	}
	return restart(securing, v1.PhaseReconfiguring, m, m.config, "restart %s, so that it cannot found a new cluster from an empty data directory", m.name())
}
