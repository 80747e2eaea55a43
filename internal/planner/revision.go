package planner

import v1 "github.com/etcdplan/etcdplan/api/v1alpha1"

// revisionGate keeps two changes from overlapping, whoever began them. It looks only at
// live members, or a dead one would block its own removal.
func (s *pass) revisionGate(mv *move) verdict {
	if busy := s.restartInFlight(mv.member); !busy.isOpen() || mv.kind == removingFailed || mv.kind == removingUnsound {
		return busy
	}
	if len(s.learners) > 0 && s.membershipIsTheirs() {
		return closed(v1.ReasonRevisionUnstable, "%s is joining; the controller of its membership must promote or remove it", s.learners[0].name())
	}
	if len(s.learners) > 0 {
		return closed(v1.ReasonRevisionUnstable, "%s is joining; it must be promoted, or it is removed at %s",
			s.learners[0].name(), clock(s.joinDeadline(s.learners[0])))
	}
	switch mv.kind {
	case rollingForward, securing:
		return s.soaking()
	case resting, growing, shrinking:
		return gravest(s.oneRevision(), s.soaking())
	default:
		return open
	}
}

// restartInFlight also finds an armed fallback, which must not outlive the point of no return.
func (s *pass) restartInFlight(subject *member) verdict {
	for _, m := range s.members {
		if m.host == nil || !m.host.RunnerUp && m.answer == nil || m == subject && !m.healthy() {
			continue
		}
		switch {
		case !m.host.Status.Restarting && !m.host.owesAnswer():
		case m.healthy() && m.host.RunnerUp:
			return pending("waiting for the runner on %s to confirm that its restart is over", m.host.Name)
		default:
			return closed(v1.ReasonRevisionUnstable, "%s has a restart in flight; its runner must report that it is over", m.name())
		}
	}
	return open
}

func (s *pass) oneRevision() verdict {
	live := s.voters.answering().where(func(m *member) bool { return m.config != nil && !s.sitsOutRollouts(m) })
	for _, m := range live {
		if !m.runs(m.config) {
			return closed(v1.ReasonRevisionUnstable, "%s reports %s, but is set to run %s", m.name(), m.version(), m.config.Version)
		}
		if m.revision() != live[0].revision() {
			return closed(v1.ReasonRevisionUnstable, "%s runs revision %s, and %s runs %s; the rollout must finish first",
				live[0].name(), live[0].revision(), m.name(), m.revision())
		}
	}
	return open
}
