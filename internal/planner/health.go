package planner

import (
	"time"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
)

const (
	// SteadyAfter is how long a voter must stay healthy after a failure, before a change counts on its vote.
	SteadyAfter = 30 * time.Second
	// flapWindow is how soon a second failure makes a voter a flapping one, and how long that voter
	// must then stay healthy.
	flapWindow = time.Minute
	// exitsReportedWithin keeps a runner's late report of an exit from counting as another failure.
	exitsReportedWithin = 10 * time.Second
	// lateDisk is how long a member's data may be missing, and still be on a disk that has yet to mount.
	lateDisk = 2 * time.Minute
)

// runHealthClocks times each unhealthy voter. Without a quorum everyone looks unhealthy,
// so nobody is timed. A learner that has started and fallen silent is noted too, only so that
// the journal changes under a manager that is still about to claim its promotion.
func (s *pass) runHealthClocks() {
	for _, m := range s.members {
		switch {
		case m.Learner && (m.answer != nil || m.Name == ""), m.healthy() || !s.quorate || m.foreign || s.lacksTrust(m) || s.isRestarting(m) || s.onProbation(m):
			m.recovered, m.UnhealthySince = m.UnhealthySince != nil && m.answer != nil, nil
		case m.UnhealthySince == nil:
			m.UnhealthySince = s.stamp()
		}
		if !m.dataLost || s.journal.Stopped {
			m.DataLostSince = nil
		} else if m.DataLostSince == nil {
			m.DataLostSince = s.stamp()
		}
		s.followLapse(m)
		s.decision.Watchful = s.decision.Watchful || m.healthy() && m.Lapse != nil && !s.elapsed(m.Lapse.RecoveredAt, flapWindow)
	}
}

// followLapse remembers a voter's failures across its recoveries. An old lapse stays in the
// journal, since forgetting it would be a write at rest.
func (s *pass) followLapse(m *member) {
	// A member that exits between two looks is never seen down. Its first exit may be a learner's planned restart.
	exited := false
	if m.config != nil {
		exited = m.host.Status.Exits > max(m.Exits, 1) && len(s.journal.Members) > 0
		m.Exits = m.host.Status.Exits
	}
	switch {
	case m.Learner:
	case s.isFailing(m):
		s.noteFailure(m)
	case !m.healthy():
	case m.Lapse != nil && m.Lapse.RecoveredAt == nil:
		m.Lapse.RecoveredAt = s.stamp()
	case exited && (m.Lapse == nil || s.elapsed(m.Lapse.RecoveredAt, exitsReportedWithin)):
		s.noteFailure(m)
		m.Lapse.RecoveredAt = s.stamp()
	}
	if m.Lapse != nil && !s.quorate {
		m.Lapse.Since = nil
	}
}

func (s *pass) noteFailure(m *member) {
	switch {
	case m.Lapse == nil || s.elapsed(m.Lapse.RecoveredAt, flapWindow):
		m.Lapse = &v1.Lapse{}
		s.recordHighest()
	case m.Lapse.RecoveredAt != nil:
		m.Lapse.RecoveredAt, m.Lapse.Repeated = nil, true
		s.recordHighest()
	}
	if m.Lapse.Since == nil {
		m.Lapse.Since = s.stamp()
	}
}

// isFailing is true of a voter that is unhealthy by its own fault. Without a quorum, the voters
// that answer are to blame only if nothing else explains it.
func (s *pass) isFailing(m *member) bool {
	if m.healthy() || m.foreign || s.lacksTrust(m) || s.isRestarting(m) || s.inFlight(v1.ActionPromote, m.ID) {
		return false
	}
	return s.quorate || m.answer == nil || s.journal.Step == nil && len(s.voters.answering()) == len(s.voters)
}

// isFlapping is true of a voter that has failed again soon after it recovered, until it has stayed healthy.
func (s *pass) isFlapping(m *member) bool {
	return m.Lapse != nil && m.Lapse.Repeated && !s.elapsed(m.Lapse.RecoveredAt, flapWindow)
}

// flapsFor is true of a voter that has failed again and again for d. The health since its latest failure does not count.
func (s *pass) flapsFor(m *member, d time.Duration) bool {
	if !s.isFlapping(m) || m.Lapse.Since == nil || s.lacksTrust(m) || s.isRestarting(m) {
		return false
	}
	if m.Lapse.RecoveredAt != nil {
		return m.Lapse.RecoveredAt.Sub(m.Lapse.Since.Time) >= d
	}
	return s.elapsed(m.Lapse.Since, d)
}

// isSteady is true of a healthy voter whose vote a change may count on.
func (s *pass) isSteady(m *member) bool {
	return m.healthy() && (m.Lapse == nil || s.elapsed(m.Lapse.RecoveredAt, SteadyAfter) && !s.isFlapping(m))
}

// awaitSteadiness is the verdict on a step that needs the vote of a healthy voter that is not steady.
func (s *pass) awaitSteadiness() verdict {
	if m := s.voters.healthy().first(s.isFlapping); m != nil {
		return closed(v1.ReasonQuorumAtRisk, "%s keeps failing, so it counts as healthy only once it has answered for a minute. %s", m.name(), s.outlook(m))
	}
	m := s.voters.healthy().without(s.isSteady)[0]
	return pending("%s has just recovered, and must stay healthy until %s", m.name(), clock(m.Lapse.RecoveredAt.Add(SteadyAfter)))
}

// unhealthyFor is false for a learner, which has joinTimeout instead.
func (s *pass) unhealthyFor(m *member, d time.Duration) bool {
	return !m.Learner && s.elapsed(m.UnhealthySince, d)
}

// diskWait is how long a member's data must be missing to count as lost.
func (s *pass) diskWait() time.Duration { return min(lateDisk, s.plan.UnhealthyFor) }

// lacksTrust reports whether a member's silence may be down to certificates or authentication alone.
func (s *pass) lacksTrust(m *member) bool {
	return m.refuses || m.host != nil && s.certificateExpired(m.host)
}

// isRestarting excuses a member that is down because someone means it to be.
func (s *pass) isRestarting(m *member) bool {
	if s.journal.Stopped || isSwitch(s.journal.Step) {
		return true
	}
	if s.inFlight(v1.ActionRestart, m.ID) {
		return !s.stepOverdue()
	}
	return m.host != nil && m.host.RunnerUp && m.host.Status.Restarting
}
