package state

import (
	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
)

// ConfigRepair is a member that its configuration has brought down, and the configuration to restart it on.
type ConfigRepair struct {
	Member *Member
	Config *v1.MemberConfig
}

// ConfigRepairs returns the members that are down because of their configuration. Restarting such a
// member costs no vote, so it needs no quorum, and it may bring the quorum back.
func (s *State) ConfigRepairs() []ConfigRepair {
	var repairs []ConfigRepair
	for _, m := range s.Members.Where(s.mayVote) {
		if m.Status != nil || m.OtherCluster || m.Config == nil || m.DataLost || s.HasCredentialProblem(m) || s.mayBeVoting(m) {
			continue
		}
		// Another tool has changed the manifest and is waiting for the member. If that fails, kubeadm rolls the data back.
		if manifest := m.Host.Status.Manifest; manifest != nil && manifest.Changing {
			continue
		}
		if config := s.repairConfig(m); config != nil && !m.Runs(config) {
			repairs = append(repairs, ConfigRepair{m, config})
		}
	}
	return repairs
}

// mayBeVoting reports whether a member that does not answer may still vote. That is so if it runs,
// and the voters that answer have a quorum although they are too few for one. A member that is
// defragmenting votes, but returns no status.
func (s *State) mayBeVoting(m *Member) bool {
	return s.HasQuorum && len(s.Voters.Answering()) < Quorum(len(s.Voters)) && m.Host.Status.State == v1.StateRunning && !m.CrashLooping()
}

// mayVote selects the voters, and any learner that may have been promoted just before the quorum was lost.
func (s *State) mayVote(m *Member) bool {
	return !m.Learner || (!s.HasQuorum && m.Host != nil && m.Host.Status.Data == v1.DataPresent)
}

// repairConfig returns what a member that is down should run instead, or nil. A member that only
// hangs on a proven or a wanted configuration is left alone.
func (s *State) repairConfig(m *Member) *v1.MemberConfig {
	next := s.Path.Next()
	switch {
	case s.IsWanted(m.Config) && !s.IsBaseline(m.Config):
		return nil
	case s.IsBaseline(m.Config):
		if (m.CrashLooping() && next != nil && s.Journal.Failure == nil) || s.StuckOnOldTemplate(m) {
			// Only the flags and the template change. A new version waits for a healthy cluster and a snapshot.
			return new(s.Plan.Config(m.Version()))
		}
		return nil
	case next == nil && !m.CrashLooping():
		return nil
	case s.BaselineCanRun() && next != nil && s.QuotaTooLow(m, s.Journal.Baseline) != nil && s.QuotaTooLow(m, next) == nil:
		// The database has outgrown the baseline's quota, and the plan has raised it, so there is no way back.
		if m.CrashLooping() {
			return new(s.Plan.Config(m.Version()))
		}
		return nil
	case s.BaselineCanRun() && m.DataMinor() <= MinorOf(s.Journal.Baseline):
		// Go back to the proven configuration, unless the member has missed a downgrade. From there, the plan passes every gate again.
		return s.Journal.Baseline
	case next != nil && MinorOf(next) == MinorOf(m.Config):
		return next
	case next != nil && m.CrashLooping():
		return new(s.Plan.Config(m.Version()))
	default:
		return nil
	}
}
