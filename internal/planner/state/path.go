package state

import (
	"slices"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/etcd/version"
	"github.com/etcdplan/etcdplan/internal/planner/gate"
)

// anyPatch is above every patch release, so a path from it has no step within the same minor version.
const anyPatch = 9999

// UpgradePath leads from what the members run to what they should run.
type UpgradePath struct {
	// MinMinor is the lowest minor version that may still start on the members' data.
	MinMinor int
	// ClusterVersion is known if every healthy voter reports the same cluster version.
	ClusterVersion version.Version
	// DowngradeTo is known while etcd has a downgrade enabled.
	DowngradeTo version.Version
	// Settling means that every member runs a higher minor version, and etcd is about to raise the cluster version.
	Settling bool

	// Configs are the configurations that every member must still pass through, in order. The
	// members stay on the last one.
	Configs []v1.MemberConfig
	// Accepted is closed if the plan is rejected. Configs is then empty.
	Accepted gate.Result
	// Unmanaged means that the plan may not be about this cluster at all, so even repairs stop.
	Unmanaged bool
}

// Next returns the configuration that members move to next, or nil.
func (p *UpgradePath) Next() *v1.MemberConfig {
	if len(p.Configs) == 0 {
		return nil
	}
	return &p.Configs[0]
}

// Final returns the configuration that members end on, or nil.
func (p *UpgradePath) Final() *v1.MemberConfig {
	if len(p.Configs) == 0 {
		return nil
	}
	return &p.Configs[len(p.Configs)-1]
}

// Downgrading reports whether etcd has a downgrade enabled.
func (p *UpgradePath) Downgrading() bool { return p.DowngradeTo.Known() }

// ObserveVersions returns a path with only the versions that etcd and the runners report.
func (s *State) ObserveVersions() UpgradePath {
	path := UpgradePath{Accepted: gate.Open()}
	var reported []version.Version
	for _, m := range s.Members {
		if m.Status == nil {
			if m.Config != nil {
				path.MinMinor = max(path.MinMinor, m.DataMinor())
			}
			continue
		}
		path.MinMinor = max(path.MinMinor, m.Status.ClusterVersion.Minor)
		if m.Healthy() {
			reported = append(reported, m.Status.ClusterVersion)
			if m.Status.DowngradeTo.Known() {
				path.DowngradeTo = m.Status.DowngradeTo
			}
		}
	}
	if reported = slices.Compact(reported); len(reported) == 1 {
		path.ClusterVersion = reported[0]
	}

	lowest := s.Members.LowestVersion()
	switch {
	case path.Downgrading():
		path.MinMinor = path.DowngradeTo.Minor
	case len(s.Members.Answering()) == len(s.Members) && lowest.Minor > path.ClusterVersion.Minor:
		path.MinMinor, path.Settling = lowest.Minor, true
	case path.MinMinor == 0:
		path.MinMinor = lowest.Minor
	}
	return path
}

// CompletePath returns s.Path, which must come from ObserveVersions, with the configurations to go through.
func (s *State) CompletePath() UpgradePath {
	path := s.Path
	switch {
	case s.FailedAs(v1.ReasonHalted):
	case s.FailedAs(v1.ReasonRolledBack):
		path.Configs = []v1.MemberConfig{*s.Journal.Baseline}
	case s.Plan.Released:
		path.Configs, path.Accepted = s.pathToLegacyManifest()
	default:
		if path.Accepted = s.planFitsCluster(); !path.Accepted.IsOpen() {
			path.Unmanaged = true
		} else if path.Accepted = s.planIsValid(); path.Accepted.IsOpen() {
			for _, v := range s.versionsToTarget() {
				path.Configs = append(path.Configs, s.Plan.Config(v))
			}
		}
	}
	return path
}

// versionsToTarget returns the versions that lead to the plan's version, in order.
func (s *State) versionsToTarget() []version.Version {
	target, minMinor := s.Plan.Version, s.Path.MinMinor
	if minMinor == 0 {
		return []version.Version{target}
	}
	someAhead := s.Members.Any(func(m *Member) bool { return m.Version().Minor > minMinor })
	// A downgrade that was cancelled for a join continues from where it was.
	halfDowngraded := someAhead && s.Journal.Baseline != nil && MinorOf(s.Journal.Baseline) > minMinor
	if (s.Path.Downgrading() || halfDowngraded) && target.Minor <= minMinor {
		return s.Plan.Path(version.Version{Major: 3, Minor: minMinor + 1})
	}

	from := s.Members.LowestVersion()
	if from.Minor > minMinor && target.Minor > minMinor {
		// Every member has left that minor version, but etcd cannot raise the cluster version while a member is down.
		return s.Plan.Path(version.Version{Major: 3, Minor: minMinor, Patch: anyPatch})
	}
	from.Minor = minMinor
	versions := s.Plan.Path(from)
	tooOld := target.Minor < minMinor || (target.Minor == minMinor && target.BelowFloor())
	if tooOld && someAhead && s.BaselineCanRun() && VersionOf(s.Journal.Baseline) != target {
		// The target cannot run beside the member that is ahead, so the unfinished upgrade is undone first.
		versions = slices.Insert(versions, 0, VersionOf(s.Journal.Baseline))
	}
	return versions
}

// pathToLegacyManifest returns the path of a released plan. It leads back to the other tool's
// manifest, as long as some host has kept one.
func (s *State) pathToLegacyManifest() ([]v1.MemberConfig, gate.Result) {
	var configs []v1.MemberConfig
	for _, m := range s.Voters {
		switch legacy := m.Host.LegacyManifest(); {
		case legacy == nil:
		case MinorOf(&legacy.Config) < s.Path.MinMinor:
			return nil, gate.Closed(v1.ReasonDowngradeNotAllowed,
				"spec.managementState: the other tool's manifest for %s runs etcd %s, which cannot read data at 3.%d. "+
					"Downgrade to %s while the plan is Managed, or delete %s on %s to release the member as it runs now",
				m, legacy.Config.Version, s.Path.MinMinor, VersionOf(&legacy.Config).Series(), legacy.Path, m.Host.Name)
		case configs == nil:
			configs = append(configs, legacy.Config)
		}
	}
	return configs, gate.Open()
}
