package planner

import (
	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
)

// wayBack is the route of a released plan: to a legacy manifest, while any is set aside.
func (s *pass) wayBack() ([]v1.MemberConfig, verdict) {
	var configs []v1.MemberConfig
	for _, m := range s.voters {
		legacy := m.host.setAside()
		switch {
		case legacy == nil:
		case minorOf(&legacy.Config) < s.route.floor:
			return nil, closed(v1.ReasonDowngradeNotAllowed,
				"spec.managementState: the legacy manifest of %s runs etcd %s, which cannot read data at 3.%d. "+
					"Downgrade to %s while Managed, or delete %s on %s to release the member as it runs",
				m.name(), legacy.Config.Version, s.route.floor, seriesOf(&legacy.Config), legacy.Path, m.host.Name)
		case configs == nil:
			configs = append(configs, legacy.Config)
		}
	}
	return configs, open
}

// releaseMoves hand members back, or undo a hand-back that failed, and do nothing else.
func (s *pass) releaseMoves() []*move {
	if s.route.target() == nil || s.journal.Baseline == nil {
		return nil
	}
	return append(s.mendingMoves(), compact(s.rolloutMove())...)
}

// runnersAtRest holds a release until the runners can be taken away.
func (s *pass) runnersAtRest() verdict {
	for _, host := range s.seen.Hosts {
		if !host.Leaving && (!s.isReleased(&host) || len(host.Status.Checks) > 0) {
			return gravest(s.runnerHeard(&host), pending("waiting for the runner on %s to finish", host.Name))
		}
	}
	return s.machinesKnown()
}

// isReleased stays true through the restarts that others make afterwards.
func (s *pass) isReleased(host *Host) bool {
	return s.plan.Released && !s.journal.Stopped && !isSwitch(s.journal.Step) && host.setAside() == nil && (host.Spec.Released || !host.Status.Restarting)
}

// canRun is false for another host's legacy manifest.
func canRun(host *Host, config v1.MemberConfig) bool {
	legacy := host.setAside()
	return !config.Legacy || legacy != nil && legacy.Config.Revision == config.Revision
}
