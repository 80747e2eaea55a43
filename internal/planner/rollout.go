package planner

import (
	"fmt"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
)

// behind are the voters that do not run config yet.
func (s *pass) behind(config *v1.MemberConfig) members {
	return s.voters.without(func(m *member) bool { return m.runs(config) || s.sitsOutRollouts(m) })
}

// rolloutUnderWay reports whether the cluster has left its baseline in part.
func (s *pass) rolloutUnderWay() bool {
	moved := s.voters.first(func(m *member) bool { return m.config != nil && !m.runs(s.journal.Baseline) })
	return moved != nil || s.route.downgrading()
}

// rolloutMove brings one more member to the route's next configuration. Followers go
// first, so that leadership moves once.
func (s *pass) rolloutMove() *move {
	target := s.route.target()
	switch {
	case s.route.downgrading() && minorOf(target) > s.route.floor:
		return cancelDowngrade(v1.PhaseRollingBack, "which the plan no longer asks for")
	case minorOf(target) < s.route.floor && len(s.behind(target)) > 0:
		return &move{kind: rollingForward, action: v1.ActionEnableDowngrade, phase: v1.PhaseUpgrading, config: target,
			summary: fmt.Sprintf("have etcd prepare its data for %s", seriesOf(target))}
	}

	// What is rolled back may be what keeps an API server down, and the others wait for that one.
	culprit := func(m *member) bool { return s.atBaseline(target) && m.host != nil && m.host.apiServerDown() }
	cured := func(m *member) bool { return s.mayCure(m, target) }
	m := s.behind(target).best((*member).healthy, cured, s.isSteady, s.isDrained, culprit, s.isFollower)
	switch {
	case m == nil:
		return nil
	case m.config == nil && !s.rolloutUnderWay() && s.atBaseline(target):
		// Nothing has changed; we only cannot see what it runs, which the resting gates say.
		return nil
	case s.atBaseline(target):
		return restart(rollingBack, v1.PhaseRollingBack, m, target, "roll %s back to %s", m.name(), describe(target))
	case target.Legacy:
		return restart(rollingForward, v1.PhaseReconfiguring, m, target, "hand %s back to its legacy manifest, on %s", m.name(), target.Version)
	case m.config != nil && m.config.Legacy && m.version() == versionOf(target):
		return restart(rollingForward, v1.PhaseReconfiguring, m, target, "take %s over from its legacy manifest", m.name())
	case m.version() != versionOf(target):
		return restart(rollingForward, v1.PhaseUpgrading, m, target, "restart %s on %s", m.name(), target.Version)
	default:
		return restart(rollingForward, v1.PhaseReconfiguring, m, target, "restart %s with revision %s", m.name(), target.Revision)
	}
}

func cancelDowngrade(phase v1.Phase, why string) *move {
	return &move{kind: undoing, action: v1.ActionCancelDowngrade, phase: phase, summary: "cancel the downgrade, " + why}
}

func seriesOf(config *v1.MemberConfig) string { return versionOf(config).Series() }
