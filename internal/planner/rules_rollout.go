package planner

import (
	"cmp"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/planner/gate"
	"github.com/etcdplan/etcdplan/internal/planner/state"
	"github.com/etcdplan/etcdplan/internal/planner/step"
)

// finishRollout continues a rollout or a rollback that has begun. After a failed rollout, it lets no later rule run.
func finishRollout(s *state.State) ([]step.Step, bool) {
	failed := s.Journal.Failure != nil
	if !s.RolloutUnderWay() && !failed {
		return nil, false
	}
	steps := nextRolloutStep(s)
	// etcd ends a downgrade only when no member is left on the higher version. A member that skips rollouts must be replaced for that.
	downgradeEnding := s.Path.Downgrading() && !s.Voters.Any(s.SkipsRollouts)
	if len(steps) == 0 && !downgradeEnding {
		if !failed {
			return nil, false
		}
		steps = secureMember(s)
	}
	// The rollout may be waiting for an API server to get other endpoints.
	return append(steps, updateEndpoints(s)...), true
}

// startRollout begins a rollout. A rollout secures each member that it restarts, so securing comes second.
func startRollout(s *state.State) ([]step.Step, bool) {
	return append(nextRolloutStep(s), secureMember(s)...), true
}

// nextRolloutStep brings one more member to the path's next configuration. Followers go first, so
// that leadership moves only once.
func nextRolloutStep(s *state.State) []step.Step {
	next := s.Path.Next()
	switch minor := state.MinorOf(next); {
	case s.Path.Downgrading() && minor > s.Path.MinMinor:
		return only(step.CancelDowngrade(v1.PhaseRollingBack, "which the plan no longer asks for"))
	case minor < s.Path.MinMinor && len(s.Behind(next)) > 0:
		return only(step.EnableDowngrade(next))
	}

	rollingBack := s.IsBaseline(next)
	stopsFlapping := func(m *state.Member) bool { return s.MayStopFlapping(m, next) }
	// The configuration that is rolled back may be what keeps an API server down, and the other restarts wait for that API server.
	blocksOthers := func(m *state.Member) bool { return rollingBack && m.Host != nil && m.Host.APIServerDown() }
	m := s.Behind(next).Best((*state.Member).Healthy, stopsFlapping, s.IsSteady, s.IsDrained, blocksOthers, s.IsFollower)
	if m == nil {
		return nil
	}
	switch settings := state.ChangedSettings(m, next); {
	case rollingBack && m.Config == nil && !s.RolloutUnderWay():
		// Nothing has changed. The member's configuration is only unknown, and the gates at rest report that.
		return nil
	case rollingBack:
		return only(step.Restart(step.RollBack, v1.PhaseRollingBack, m, next, "roll %s back to %s%s", m, next.Version, gate.Aside(settings)))
	case next.Legacy:
		return only(step.Restart(step.RollOut, v1.PhaseReconfiguring, m, next, "hand %s back to the other tool's manifest, on %s", m, next.Version))
	case m.Version() != state.VersionOf(next):
		return only(step.Restart(step.RollOut, v1.PhaseUpgrading, m, next, "restart %s on %s%s", m, next.Version, gate.Aside(settings)))
	case m.Config != nil && m.Config.Legacy:
		return only(step.Restart(step.RollOut, v1.PhaseReconfiguring, m, next, "take %s over from another tool's manifest", m))
	default:
		return only(step.Restart(step.RollOut, v1.PhaseReconfiguring, m, next, "restart %s to %s", m, cmp.Or(settings, step.UnknownSettings)))
	}
}

// secureMember restarts one member that could start from an empty data directory, on the configuration that it
// runs. No manifest that a restart writes allows that.
func secureMember(s *state.State) []step.Step {
	m, failure := s.Unsecured().Best(s.IsFollower), s.Journal.Failure
	if m == nil || (failure != nil && failure.Secures) || !s.NoOutsideChange().IsOpen() {
		return nil
	}
	return only(step.Restart(step.Secure, v1.PhaseReconfiguring, m, m.Config, "restart %s, so that it cannot %s from an empty data directory", m, step.WhenEmpty(m)))
}
