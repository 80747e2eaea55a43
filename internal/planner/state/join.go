package state

import (
	"cmp"
	"time"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/plan"
)

// ModelForJoin returns the healthy voter whose configuration a new member copies, or nil.
func (s *State) ModelForJoin() *Member {
	return s.Voters.Healthy().Where(func(m *Member) bool { return m.Runs(m.Config) }).Best(
		func(m *Member) bool { return m.Runs(s.Path.Next()) },
		func(m *Member) bool { return m.Runs(s.Journal.Baseline) },
	)
}

// ConfigForJoin returns the configuration for a new member. If possible, a healthy voter already
// runs it, so that a failed join cannot be blamed on the configuration.
func (s *State) ConfigForJoin() *v1.MemberConfig {
	config := s.provenConfig()
	if config == nil || config.TrustedCAs == "" || !s.Rotation.Known || s.Rotation.To != "" {
		return config
	}
	// The files of a rotation are lost, so only the CA that signs is left.
	alone := *config
	alone.TrustedCAs = ""
	return new(plan.Rehash(alone))
}

func (s *State) provenConfig() *v1.MemberConfig {
	switch model := s.ModelForJoin(); {
	case model != nil && model.Config.Legacy:
		return new(s.Plan.Config(model.Version()))
	case model != nil && s.templateChanged(model.Config):
		// The old template may be what keeps the new pod from being scheduled, and no rollout can start while a member is missing.
		return new(plan.WithTemplate(*model.Config, s.Plan.Template))
	case model != nil:
		return model.Config
	case s.Journal.Baseline == nil && s.Migrating() && s.Plan.Version.Minor != s.Path.MinMinor:
		// Another minor version must wait for its snapshot, and for members that can be rolled back.
		return new(s.Plan.Config(s.Members.LowestVersion()))
	default:
		return cmp.Or(s.Journal.Baseline, s.Path.Next())
	}
}

// JoinDeadline returns the time at which a learner is removed, unless it has been promoted.
func (s *State) JoinDeadline(learner *Member) time.Time {
	if learner.LearnerSince == nil {
		return s.Now.Add(s.Plan.JoinTimeout)
	}
	return learner.LearnerSince.Add(s.Plan.JoinTimeout)
}

// JoinPhase returns the phase in which a member is added.
func (s *State) JoinPhase() v1.Phase {
	switch {
	case s.IsRegrowing():
		return v1.PhaseRecovering
	case s.Migrating():
		return v1.PhaseBootstrapping
	case len(s.Voters) < min(int(s.Journal.Size), s.Plan.Members) || !s.Voters.All(s.IsStaying):
		return v1.PhaseReplacing
	case !s.Journal.Bootstrapped:
		return v1.PhaseBootstrapping
	default:
		return v1.PhaseScaling
	}
}
