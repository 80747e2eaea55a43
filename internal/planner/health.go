package planner

import (
	"cmp"
	"time"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
)

const (
	// SteadyAfter is how long a voter must stay healthy after a failure, before a change counts on its vote.
	SteadyAfter = 30 * time.Second
	// A voter that fails again within its flap window is flapping, until it has stayed healthy for that long. The
	// window is as long as its latest outage, within these limits. The longest is the kubelet's back-off.
	shortestFlapWindow, longestFlapWindow = time.Minute, 5 * time.Minute
	// flapsReplacedFrom is a number of failures that two reboots do not reach.
	flapsReplacedFrom = 3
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
		// Each start of etcd on an empty directory makes it look present for a moment, which does not stop this clock.
		if s.journal.Stopped || !m.dataLost && (m.answer != nil || m.host == nil || !m.host.RunnerUp) {
			m.DataLostSince = nil
		} else if m.dataLost && m.DataLostSince == nil {
			m.DataLostSince = s.stamp()
		}
		s.followLapse(m)
		s.decision.Watchful = s.decision.Watchful || m.healthy() && s.isRecent(m.Lapse)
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
		m.Lapse.RecoveredAt, m.Lapse.ExitPending = s.stamp(), true
	case exited && s.isRecent(m.Lapse) && m.Lapse.ExitPending:
		m.Lapse.ExitPending = false
	case exited:
		s.noteFailure(m)
		m.Lapse.RecoveredAt = s.stamp()
	}
	if m.Lapse != nil && !s.quorate {
		m.Lapse.Since = nil
	}
}

func (s *pass) noteFailure(m *member) {
	if !s.isRecent(m.Lapse) {
		m.Lapse = &v1.Lapse{}
	}
	if m.Lapse.Failures == 0 || m.Lapse.RecoveredAt != nil {
		m.Lapse = &v1.Lapse{Failures: m.Lapse.Failures + 1, Since: m.Lapse.Since, FailedAt: *s.stamp()}
		s.recordHighest()
	}
	m.Lapse.Since = cmp.Or(m.Lapse.Since, s.stamp())
}

// isRecent is true of a lapse that goes on, or whose flap window has yet to pass.
func (s *pass) isRecent(lapse *v1.Lapse) bool {
	return lapse != nil && (lapse.RecoveredAt == nil || !s.elapsed(lapse.RecoveredAt, flapWindow(lapse)))
}

// flapWindow is for a lapse that has ended.
func flapWindow(lapse *v1.Lapse) time.Duration {
	return min(max(lapse.RecoveredAt.Sub(lapse.FailedAt.Time), shortestFlapWindow), longestFlapWindow)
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
	return s.isRecent(m.Lapse) && m.Lapse.Failures > 1
}

// flapsFor is true of a voter that has failed again and again for d. The health since its latest failure does not count.
func (s *pass) flapsFor(m *member, d time.Duration) bool {
	if !s.isFlapping(m) || m.Lapse.Failures < flapsReplacedFrom || m.Lapse.Since == nil || s.lacksTrust(m) || s.isRestarting(m) {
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

// mayCure reports whether a restart on config may be what ends its member's failures, and so must not wait for their end.
func (s *pass) mayCure(m *member, config *v1.MemberConfig) bool {
	if !m.healthy() || s.isSteady(m) || m.runs(config) {
		return false
	}
	return s.atBaseline(config) || s.isQuotaCure(config) || m.Exits > 0 && m.version() == versionOf(config)
}

// steadyFor says whose vote a step may count on. If a configuration makes several members
// fail, a rollback of one counts on the others, or none could ever be rolled back.
func (s *pass) steadyFor(mv *move) func(*member) bool {
	cures := mv.action == v1.ActionRestart && s.mayCure(mv.member, mv.config)
	return func(m *member) bool {
		return s.isSteady(m) || cures && m.healthy() && (m == mv.member || mv.kind == rollingBack && m.runs(mv.member.config))
	}
}

// awaitSteadiness is the verdict on a step that needs the vote of a healthy voter that is not steady.
func (s *pass) awaitSteadiness() verdict {
	if m := s.voters.healthy().first(s.isFlapping); m != nil {
		return closed(v1.ReasonQuorumAtRisk, "%s keeps failing, so it counts as healthy only once it has answered until %s. %s",
			m.name(), clock(m.Lapse.RecoveredAt.Add(flapWindow(m.Lapse))), s.outlook(m))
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
