package planner

import (
	"slices"
	"strings"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/etcd/etcdflags"
	"github.com/etcdplan/etcdplan/internal/etcd/version"
)

// route is the way from what runs to what should.
type route struct {
	versions
	// configs are those that every member has yet to pass, or rest on, in order.
	configs []v1.MemberConfig
	// refusal, if closed, is why there are none.
	refusal verdict
	// handsOff means that the plan may not be about this cluster at all, so not even repairs go on.
	handsOff bool
}

// versions is where the cluster stands.
type versions struct {
	// floor is the lowest minor that may still start.
	floor int
	// agreed is the cluster version that every healthy voter reads, if they do.
	agreed      version.Version
	downgradeTo version.Version
	// settling means that every member runs a higher minor, and etcd is about to follow.
	settling bool
}

func (r route) target() *v1.MemberConfig {
	if len(r.configs) == 0 {
		return nil
	}
	return &r.configs[0]
}

func (r route) final() *v1.MemberConfig {
	if len(r.configs) == 0 {
		return nil
	}
	return &r.configs[len(r.configs)-1]
}

func (r route) downgrading() bool { return r.downgradeTo.Known() }

func versionOf(config *v1.MemberConfig) version.Version { return version.Of(config.Version) }

func minorOf(config *v1.MemberConfig) int { return versionOf(config).Minor }

func (s *pass) findRoute() {
	s.route = route{versions: s.observeVersions()}

	if s.failedAs(v1.ReasonRolledBack) && !s.baselineCanRun() {
		s.journal.Failure.Reason = v1.ReasonHalted
	}
	switch {
	case s.failedAs(v1.ReasonHalted):
		return
	case s.failedAs(v1.ReasonRolledBack):
		s.route.configs = []v1.MemberConfig{*s.journal.Baseline}
		return
	case s.plan.Released:
		s.route.configs, s.route.refusal = s.wayBack()
		return
	}

	if s.route.refusal = s.refuseCluster(); !s.route.refusal.isOpen() {
		s.route.handsOff = true
	} else if s.route.refusal = s.refusePlan(); s.route.refusal.isOpen() {
		for _, hop := range s.path() {
			s.route.configs = append(s.route.configs, s.plan.Config(hop))
		}
	}
}

func (s *pass) baselineCanRun() bool {
	return s.journal.Baseline != nil && minorOf(s.journal.Baseline) >= s.route.floor
}

// isWanted reports whether members are still meant to move to config. That includes the plan's
// flags on the old version, which mend a member, and a stop that the route has put behind
// it because the last member is just starting there.
func (s *pass) isWanted(config *v1.MemberConfig) bool {
	if config.Legacy && s.plan.Released {
		return s.journal.Failure == nil
	}
	wanted := []*v1.MemberConfig{s.route.target()}
	if s.route.target() != nil && s.journal.Failure == nil && s.journal.Baseline != nil {
		from := versionOf(s.journal.Baseline)
		wanted = append(wanted, new(s.plan.Config(from)), new(s.plan.Config(s.plan.Path(from)[0])))
	}
	return s.isQuotaCure(config) || slices.ContainsFunc(wanted, func(w *v1.MemberConfig) bool { return w != nil && w.Revision == config.Revision })
}

func (s *pass) observeVersions() versions {
	var at versions
	var read []version.Version
	for _, m := range s.members {
		if m.answer == nil {
			if m.config != nil {
				at.floor = max(at.floor, m.dataMinor())
			}
			continue
		}
		at.floor = max(at.floor, m.answer.ClusterVersion.Minor)
		if m.healthy() {
			read = append(read, m.answer.ClusterVersion)
			if m.answer.DowngradeTo.Known() {
				at.downgradeTo = m.answer.DowngradeTo
			}
		}
	}
	if read = slices.Compact(read); len(read) == 1 {
		at.agreed = read[0]
	}

	lowest := lowestVersion(s.members)
	switch {
	case at.downgradeTo.Known():
		at.floor = at.downgradeTo.Minor
	case len(s.members.answering()) == len(s.members) && lowest.Minor > at.agreed.Minor:
		at.floor, at.settling = lowest.Minor, true
	case at.floor == 0:
		at.floor = lowest.Minor
	}
	return at
}

func lowestVersion(ms members) version.Version {
	var lowest version.Version
	for _, m := range ms {
		if v := m.version(); v.Known() && (!lowest.Known() || v.Less(lowest)) {
			lowest = v
		}
	}
	return lowest
}

func (s *pass) path() []version.Version {
	target, floor := s.plan.Version, s.route.floor
	if floor == 0 {
		return []version.Version{target}
	}
	ahead := s.members.first(func(m *member) bool { return m.version().Minor > floor })
	// A downgrade that was cancelled for a join goes on from where it was.
	halfDown := ahead != nil && s.journal.Baseline != nil && minorOf(s.journal.Baseline) > floor
	if (s.route.downgrading() || halfDown) && target.Minor <= floor {
		return s.plan.Path(version.Version{Major: 3, Minor: floor + 1})
	}

	from := lowestVersion(s.members)
	if from.Minor > floor && target.Minor > floor {
		// Everyone has left the floor, but etcd cannot follow while a member is down.
		return s.plan.Path(version.Version{Major: 3, Minor: floor, Patch: 9999})
	}
	from.Minor = floor
	path := s.plan.Path(from)
	tooOld := target.Minor < floor || target.Minor == floor && target.BelowFloor()
	if tooOld && ahead != nil && s.baselineCanRun() && versionOf(s.journal.Baseline) != target {
		// The target cannot run beside that member, so the half-done upgrade is undone first.
		path = slices.Insert(path, 0, versionOf(s.journal.Baseline))
	}
	return path
}

func (s *pass) refuseCluster() verdict {
	if s.journal.Runtime != "" && s.journal.Runtime != s.plan.Runtime {
		return closed(v1.ReasonInvalidPlan, "spec.%s: this cluster runs as %s, and cannot switch; restore spec.%[2]s", s.plan.Runtime, s.journal.Runtime)
	}
	return s.refuseMembership()
}

// refusePlan finds what is wrong with the plan without asking any host.
func (s *pass) refusePlan() verdict {
	plan, lowest := s.plan, lowestVersion(s.members)
	switch {
	case len(plan.windowProblems) > 0:
		return closed(v1.ReasonInvalidPlan, "%s", sentences(plan.windowProblems))
	case len(s.podProblems()) > 0:
		return closed(v1.ReasonInvalidPlan, "%s", sentences(s.podProblems()))
	case len(s.bucketProblems()) > 0:
		return closed(v1.ReasonInvalidPlan, "%s", s.bucketProblems()[0])
	case !plan.Version.Supported():
		return closed(v1.ReasonUnsupportedVersion, "spec.upgrade.version: %s is not supported; choose a version from %s",
			plan.Version, version.Range)
	case lowest.Known() && !lowest.Supported():
		return closed(v1.ReasonUnsupportedVersion, "a member runs %s; bring the cluster to a version from %s by hand first",
			lowest, version.Range)
	case !plan.AllowDowngrade && (plan.Version.Minor < s.route.floor || s.route.downgrading() && plan.Version.Minor == s.route.floor):
		return closed(v1.ReasonDowngradeNotAllowed,
			"spec.upgrade.version: %s is a lower minor than the cluster's; set upgrade.allowDowngrade, or go back to the version that runs",
			plan.Version)
	}

	_, untranslatable := etcdflags.Translate(plan.flags, plan.Version.Minor)
	if problems := slices.Concat(plan.flagProblems, untranslatable, s.quotaProblems()); len(problems) > 0 {
		return closed(v1.ReasonInvalidFlags, "%s", sentences(problems))
	}
	if problem := plan.NameProblem(); problem != "" {
		return closed(v1.ReasonInvalidPlan, "%s", problem)
	}
	return s.refuseForKubeadm()
}

func sentences[T error](problems []T) string {
	var texts []string
	for _, problem := range problems {
		texts = append(texts, problem.Error())
	}
	return strings.Join(texts, ". ")
}

// versionGate holds a step until etcd is ready for the version that it brings.
func (s *pass) versionGate(mv *move) verdict {
	r := s.route
	if reason := r.refusal.reason; reason == v1.ReasonUnsupportedVersion || reason == v1.ReasonDowngradeNotAllowed {
		return r.refusal
	}
	bringsVersion := mv.action == v1.ActionEnableDowngrade || mv.action == v1.ActionRestart && mv.changesVersion()
	if !s.quorate || !bringsVersion && mv.kind != resting {
		return open
	}

	switch {
	case r.settling || !r.agreed.Known():
		return s.awaitEtcd("waiting for etcd to settle on cluster version 3.%d", r.floor)
	case mv.action == v1.ActionRestart && minorOf(mv.config) < mv.member.version().Minor:
		minor := minorOf(mv.config)
		behind := s.members.answering().first(func(m *member) bool { return m.answer.StorageVersion.Minor > minor })
		if behind != nil || r.agreed.Minor > minor {
			return s.awaitEtcd("waiting for every member to convert its data to 3.%d", minor)
		}
	case r.downgrading() && mv.action != v1.ActionRestart:
		return s.awaitEtcd("waiting for etcd to end the downgrade to %s", r.downgradeTo.Series())
	}
	return open
}

// awaitEtcd is for a change of the cluster version, which etcd makes only while every member answers.
func (s *pass) awaitEtcd(format string, args ...any) verdict {
	if !s.voters.all((*member).healthy) {
		return s.atRisk("etcd changes its cluster version only while every member answers")
	}
	return pending(format, args...)
}
