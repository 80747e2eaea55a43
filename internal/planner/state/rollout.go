package state

import (
	"slices"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/planner/gate"
)

// IsBaseline reports whether config is the last configuration on which every voter was healthy.
func (s *State) IsBaseline(config *v1.MemberConfig) bool {
	return config != nil && s.Journal.Baseline != nil && config.Revision == s.Journal.Baseline.Revision
}

// BaselineCanRun reports whether the baseline's version can still start on the members' data.
func (s *State) BaselineCanRun() bool {
	return s.Journal.Baseline != nil && MinorOf(s.Journal.Baseline) >= s.Path.MinMinor
}

// Behind returns the voters that a rollout must still restart on config.
func (s *State) Behind(config *v1.MemberConfig) Members {
	return s.Voters.Without(func(m *Member) bool { return m.Runs(config) || s.SkipsRollouts(m) })
}

// RolloutUnderWay reports whether some voter has left the baseline, or a downgrade is enabled.
func (s *State) RolloutUnderWay() bool {
	return s.Path.Downgrading() || s.Voters.Any(func(m *Member) bool { return m.Config != nil && !m.Runs(s.Journal.Baseline) })
}

// IsWanted reports whether members are still meant to move to config. Besides the path's next
// configuration, that includes:
//   - the plan's flags on the old version, which repair a member;
//   - the path's first version, which the path drops while the last member is still starting on it;
//   - a larger quota, during NOSPACE.
func (s *State) IsWanted(config *v1.MemberConfig) bool {
	if config.Legacy && s.Plan.Released {
		return s.Journal.Failure == nil
	}
	wanted := []*v1.MemberConfig{s.Path.Next()}
	if s.Path.Next() != nil && s.Journal.Failure == nil && s.Journal.Baseline != nil {
		from := VersionOf(s.Journal.Baseline)
		wanted = append(wanted, new(s.Plan.Config(from)), new(s.Plan.Config(s.Plan.Path(from)[0])))
	}
	return s.IsQuotaFix(config) || slices.ContainsFunc(wanted, func(w *v1.MemberConfig) bool { return w != nil && w.Revision == config.Revision })
}

// HeadingFor reports whether the members are moving to this version of etcd. A rollback to the
// baseline's version counts until the last member has arrived.
func (s *State) HeadingFor(etcdVersion string) bool {
	next, baseline := s.Path.Next(), s.Journal.Baseline
	if next == nil || next.Version != etcdVersion {
		return false
	}
	arrived := s.Voters.All(func(m *Member) bool { return m.Version() == VersionOf(next) })
	return !arrived || baseline == nil || baseline.Version != etcdVersion
}

// IsLastOnOldMinor reports whether m is the only member that may still run the baseline's minor
// version. Upgrading or removing that member is the point of no return.
func (s *State) IsLastOnOldMinor(m *Member) bool {
	if s.Journal.Baseline == nil {
		return false
	}
	old := MinorOf(s.Journal.Baseline)
	mayBeOld := s.Members.Where(func(m *Member) bool { return m.Version().Minor == old || (!m.Version().Known() && !m.Learner) })
	return len(mayBeOld) == 1 && mayBeOld[0] == m
}

// OneConfig is open if every live voter runs the same configuration, on the version that it names.
func (s *State) OneConfig() gate.Result {
	live := s.Voters.Answering().Where(func(m *Member) bool { return m.Config != nil && !s.SkipsRollouts(m) })
	for _, m := range live {
		if !m.Runs(m.Config) {
			return gate.Closed(v1.ReasonRevisionUnstable, "%s reports version %s, but is configured to run %s", m, m.Version(), m.Config.Version)
		}
		if m.ConfigHash() != live[0].ConfigHash() {
			return gate.Closed(v1.ReasonRevisionUnstable, "the configurations differ: %s runs %s, and %s runs %s; the rollout must finish first",
				live[0], s.DescribeConfig(live[0].Config), m, s.DescribeConfig(m.Config))
		}
	}
	return gate.Open()
}

// RunsKubeadmsMinor reports whether every voter runs the minor version that kubeadm comes with.
func (s *State) RunsKubeadmsMinor() bool {
	return s.Voters.All(func(m *Member) bool { return m.Version().Minor == s.Observed.Kubeadm.EtcdMinor() })
}
