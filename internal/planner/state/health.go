package state

import (
	"time"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/plan"
	"github.com/etcdplan/etcdplan/internal/planner/gate"
)

const (
	// A voter that fails again within its flap window is flapping, until it has stayed healthy for a
	// whole window. The window is as long as the voter's latest outage, within these limits. The
	// upper limit is the kubelet's longest back-off.
	minFlapWindow, maxFlapWindow = time.Minute, 5 * time.Minute
	// failuresToReplace is how often a flapping voter must fail to be replaced. Two reboots do not reach it.
	failuresToReplace = 3
	// lateDisk is how long a member's data may be missing because its disk has not mounted yet.
	lateDisk = 2 * time.Minute
	// DeadAfter is how long a voter must be unhealthy to count as failed. One missed probe must not
	// turn a replacement that adds first into one that removes first.
	DeadAfter = 5 * time.Second
	// MaxLag is how many entries a member may be behind the leader. Under heavy writes, the time
	// between two probes alone causes some lag.
	MaxLag = 1000
)

// IsRecent reports whether a run of failures continues, or ended less than a flap window ago.
func (s *State) IsRecent(lapse *v1.Lapse) bool {
	return lapse != nil && (lapse.RecoveredAt == nil || !s.Elapsed(lapse.RecoveredAt, flapWindow(lapse)))
}

// RecentlyRecovered reports whether some healthy voter has failed within its flap window.
func (s *State) RecentlyRecovered() bool {
	return s.Voters.Any(func(m *Member) bool { return m.Healthy() && s.IsRecent(m.Lapse) })
}

// flapWindow needs a lapse that has ended.
func flapWindow(lapse *v1.Lapse) time.Duration {
	return min(max(lapse.RecoveredAt.Sub(lapse.FailedAt.Time), minFlapWindow), maxFlapWindow)
}

// IsFailing reports whether a voter is unhealthy through its own fault. Without a quorum, a voter
// that answers is blamed only if nothing else explains the loss.
func (s *State) IsFailing(m *Member) bool {
	if m.Healthy() || m.OtherCluster || s.HasCredentialProblem(m) || s.IsRestarting(m) || s.InProgress(v1.ActionPromote, m.ID) {
		return false
	}
	unexplained := s.Journal.Step == nil && len(s.Voters.Answering()) == len(s.Voters)
	return s.HasQuorum || m.Status == nil || unexplained
}

// IsFlapping reports whether a voter failed again soon after it recovered, and has not stayed healthy since.
func (s *State) IsFlapping(m *Member) bool {
	return s.IsRecent(m.Lapse) && m.Lapse.Failures > 1
}

// flapsFor reports whether a voter has failed again and again for d. The time since its latest recovery does not count.
func (s *State) flapsFor(m *Member, d time.Duration) bool {
	if !s.flapsOften(m) || s.HasCredentialProblem(m) || s.IsRestarting(m) {
		return false
	}
	if m.Lapse.RecoveredAt != nil {
		return m.Lapse.RecoveredAt.Sub(m.Lapse.Since.Time) >= d
	}
	return s.Elapsed(m.Lapse.Since, d)
}

func (s *State) flapsOften(m *Member) bool {
	return s.IsFlapping(m) && m.Lapse.Failures >= failuresToReplace && m.Lapse.Since != nil
}

// VotesAtTimes reports whether the cluster has a member's vote at least some of the time.
func (s *State) VotesAtTimes(m *Member) bool {
	return m.Healthy() || (s.IsFlapping(m) && !s.UnhealthyFor(m, minFlapWindow))
}

// IsSteady reports whether a voter has been healthy for long enough that a change may count on its vote.
func (s *State) IsSteady(m *Member) bool {
	return m.Healthy() && (m.Lapse == nil || (s.Elapsed(m.Lapse.RecoveredAt, plan.SteadyAfter) && !s.IsFlapping(m)))
}

// MayStopFlapping reports whether a restart on config may end the member's failures. Such a
// restart must not wait for the failures to end.
func (s *State) MayStopFlapping(m *Member, config *v1.MemberConfig) bool {
	if !m.Healthy() || s.IsSteady(m) || m.Runs(config) {
		return false
	}
	return s.IsBaseline(config) || s.IsQuotaFix(config) || (m.Exits > 0 && m.Version() == VersionOf(config))
}

// AwaitSteadyVoters explains why a step waits for a voter that is healthy, but not steady. There must be such a voter.
func (s *State) AwaitSteadyVoters() gate.Result {
	if m := s.Voters.Healthy().First(s.IsFlapping); m != nil {
		return gate.Closed(v1.ReasonQuorumAtRisk, "%s keeps failing, so it counts as healthy only if it keeps answering until %s. %s",
			m, gate.Time(m.Lapse.RecoveredAt.Add(flapWindow(m.Lapse))), s.Advice(m))
	}
	m := s.Voters.Healthy().Without(s.IsSteady)[0]
	return gate.Pending("%s has just recovered, and must stay healthy until %s", m, gate.Time(m.Lapse.RecoveredAt.Add(plan.SteadyAfter)))
}

// UnhealthyFor reports whether a voter has been unhealthy for d. It is false for a learner, which has joinTimeout instead.
func (s *State) UnhealthyFor(m *Member, d time.Duration) bool {
	return !m.Learner && s.Elapsed(m.UnhealthySince, d)
}

// diskWait returns how long a member's data must be missing to count as lost.
func (s *State) diskWait() time.Duration { return min(lateDisk, s.Plan.UnhealthyFor) }

// HasCredentialProblem reports whether certificates or authentication alone may explain why a member does not answer.
func (s *State) HasCredentialProblem(m *Member) bool {
	return m.RejectsProbe || (m.Host != nil && s.CertificateExpired(m.Host))
}

// IsRestarting reports whether a member is meant to be down, so that its silence is no failure.
func (s *State) IsRestarting(m *Member) bool {
	if s.Journal.Stopped || IsClusterWide(s.Journal.Step) || s.IsFencing() {
		return true
	}
	if s.PausedID != "" && s.PausedID == m.ID {
		return !s.StepOverdue()
	}
	return m.Host != nil && m.Host.Reporting && m.Host.Status.Restarting
}

// Lags reports whether a member that answers is more than MaxLag entries behind the leader.
func (s *State) Lags(m *Member) bool {
	return s.Leader != nil && s.Leader.Status != nil && m.Status.Applied+MaxLag < s.Leader.Status.Committed
}

// IsSoaking reports whether a member has been restarted, and must now stay healthy for rollout.soak.
func (s *State) IsSoaking(m *Member) bool {
	return s.Journal.Probation != nil && s.Journal.Probation.MemberID == m.ID
}

// SoakOver is pending while a voter is soaking.
func (s *State) SoakOver() gate.Result {
	m, soak := s.Voters.First(s.IsSoaking), s.Journal.Probation
	switch {
	case m == nil:
		return gate.Open()
	case soak.HealthySince != nil:
		return gate.Pending("%s is soaking until %s", m, gate.Time(soak.HealthySince.Add(s.Plan.Soak)))
	case soak.FirstLapse != nil:
		return gate.Pending("%s has not stayed healthy during its soak; the rollout fails if it is unhealthy again after %s", m, gate.Time(soak.FirstLapse.Add(s.Plan.MemberTimeout)))
	default:
		return gate.Pending("%s is soaking", m)
	}
}
