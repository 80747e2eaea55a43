package planner

import (
	"cmp"
	"maps"
	"net/url"
	"strings"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
)

// joinerModel is the healthy voter that a new member copies, or nil.
func (s *pass) joinerModel() *member {
	return s.voters.healthy().where(func(m *member) bool { return m.runs(m.config) }).best(
		func(m *member) bool { return m.runs(s.route.target()) },
		func(m *member) bool { return m.runs(s.journal.Baseline) },
	)
}

// joinerConfig is one that a healthy voter has proven, so that a join tests only the join.
func (s *pass) joinerConfig() *v1.MemberConfig {
	switch model := s.joinerModel(); {
	case model != nil && model.config.Legacy:
		return new(s.plan.Config(model.version()))
	case model != nil:
		return s.withPlannedTemplate(model.config)
	case s.journal.Baseline == nil && s.takingOver() && s.plan.Version.Minor != s.route.floor:
		// Another minor waits for its snapshot, and for members that we could roll back.
		return new(s.plan.Config(lowestVersion(s.members)))
	default:
		return cmp.Or(s.journal.Baseline, s.route.target())
	}
}

// vacancyOn is for a node that has no member, or whose learner has yet to start.
func (s *pass) vacancyOn(host *Host) *v1.Vacancy {
	listed := s.members.on(host)
	switch {
	case host.Status.Address == "" || host.Status.Config != nil || host.Leaving || s.plan.Released:
		return nil
	case !s.quorate:
		return host.Spec.Vacancy
	case listed != nil && !listed.Learner:
		return nil
	}
	model := s.joinerModel()
	if model == nil || model.host.Status.Manifest == nil {
		return &v1.Vacancy{}
	}

	manifest := model.host.Status.Manifest
	vacancy := &v1.Vacancy{Image: manifest.Image, Flags: maps.Clone(manifest.AdoptedFlags)}
	peers := s.voters.where(func(m *member) bool { return m.runs(model.config) && m.host.Status.Manifest != nil })
	maps.DeleteFunc(vacancy.Flags, func(name, value string) bool {
		shared := peers.all(func(m *member) bool { return m.host.Status.Manifest.AdoptedFlags[name] == value })
		address, err := url.Parse(model.ClientURL)
		// What a script or the kubelet would expand means nothing in another manifest.
		return !shared || err != nil || strings.Contains(value, address.Hostname()) || model.config.Legacy && strings.ContainsAny(value, "$`")
	})
	return vacancy
}
