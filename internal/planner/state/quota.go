package state

import (
	"fmt"
	"maps"
	"math"
	"slices"

	"k8s.io/apimachinery/pkg/util/validation/field"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/etcd/etcdflags"
	"github.com/etcdplan/etcdplan/internal/plan"
	"github.com/etcdplan/etcdplan/internal/planner/gate"
)

// LargestDatabase returns the size of the largest database, in bytes.
func (s *State) LargestDatabase() int64 {
	var size int64
	for _, m := range s.Members.Answering() {
		size = max(size, m.Status.DBSize)
	}
	return size
}

// SmallestQuota returns the size at which etcd raises NOSPACE, or math.MaxInt64 if no voter's quota is known.
func (s *State) SmallestQuota() int64 {
	quota := int64(math.MaxInt64)
	for _, m := range s.Voters.Answering().Where(IsConfigured) {
		quota = min(quota, m.Quota())
	}
	return quota
}

// PlannedQuota returns the plan's quota. If the plan sets none, it returns the smallest quota that a member was adopted with.
func (s *State) PlannedQuota() int64 {
	var adopted []int64
	for _, m := range s.Voters {
		if m.Config != nil && m.Host.Status.Manifest != nil {
			adopted = append(adopted, etcdflags.QuotaBytes(m.Host.Status.Manifest.AdoptedFlags))
		}
	}
	if _, declared := s.Plan.Flags[etcdflags.Quota]; declared || len(adopted) == 0 {
		return etcdflags.QuotaBytes(s.Plan.Flags)
	}
	return slices.Min(adopted)
}

// PlanFixesNoSpace reports whether NOSPACE is raised, and the plan's quota is above the exhausted one.
func (s *State) PlanFixesNoSpace() bool {
	exhausted := s.Journal.ExhaustedQuota
	return exhausted > 0 && s.Journal.Failure == nil && s.Path.Next() != nil && s.PlannedQuota() > exhausted
}

// IsQuotaFix reports whether config only raises the quota, to end NOSPACE. During a restart the
// member no longer shows what it ran before, so the step's own configuration counts as a base too.
func (s *State) IsQuotaFix(config *v1.MemberConfig) bool {
	if !s.PlanFixesNoSpace() {
		return false
	}
	fixes := func(base *v1.MemberConfig) bool {
		return base != nil && s.WithPlannedQuota(base).Revision == config.Revision
	}
	claim := s.Journal.Step
	return fixes(s.Journal.Baseline) || (claim != nil && claim.Action == v1.ActionRestart && fixes(claim.Config))
}

// WithPlannedQuota returns base with the plan's quota, and no other change. The rest of the plan
// waits until the alarm is gone. The base is not always the baseline, which may be what made a member fail.
func (s *State) WithPlannedQuota(base *v1.MemberConfig) *v1.MemberConfig {
	flags := map[string]string{}
	maps.Copy(flags, base.Flags)
	delete(flags, etcdflags.Quota)
	if quota, declared := s.Plan.Flags[etcdflags.Quota]; declared {
		flags[etcdflags.Quota] = quota
	}
	return new(plan.WithFlags(*base, flags))
}

// Quota returns the quota that a configured member runs with.
func (m *Member) Quota() int64 { return etcdflags.QuotaBytes(m.Flags()) }

// QuotaUnder returns the quota that the member would have after a restart on config.
func (m *Member) QuotaUnder(config *v1.MemberConfig) int64 {
	if _, declared := config.Flags[etcdflags.Quota]; !declared && m.Host.Status.Manifest != nil {
		return etcdflags.QuotaBytes(m.Host.Status.Manifest.AdoptedFlags)
	}
	return etcdflags.QuotaBytes(config.Flags)
}

// LowersQuota reports whether a restart on config would lower the member's quota.
func (m *Member) LowersQuota(config *v1.MemberConfig) bool {
	return m.Config != nil && !config.Legacy && m.QuotaUnder(config) < m.Quota()
}

// QuotaTooLow returns an error if config would lower the member's quota, and leave under a third of it free.
func (s *State) QuotaTooLow(m *Member, config *v1.MemberConfig) field.ErrorList {
	if !m.LowersQuota(config) || s.LargestDatabase() <= m.QuotaUnder(config)/3*2 {
		return nil
	}
	return field.ErrorList{etcdflags.Invalid(etcdflags.Quota, fmt.Sprintf(
		"the database takes over two thirds of %s, so etcdplan does not lower the quota of %s to that; set the flag to %d, which %[2]s runs with, or compact and defragment first",
		gate.Size(m.QuotaUnder(config)), m, m.Quota()))}
}

// quotaErrors rejects a new quota that the database has outgrown, and a lower quota that it would
// soon outgrow. The Alarms gate deals with the quota that the members run with.
func (s *State) quotaErrors() field.ErrorList {
	planned := &v1.MemberConfig{Flags: s.Plan.Flags}
	for _, m := range s.Voters {
		if errs := s.QuotaTooLow(m, planned); errs != nil {
			return errs
		}
	}
	quota := s.PlannedQuota()
	changes := s.Voters.Any(func(m *Member) bool { return m.Config != nil && m.Quota() != quota })
	if !changes || quota > s.LargestDatabase() {
		return nil
	}
	return field.ErrorList{etcdflags.Invalid(etcdflags.Quota,
		fmt.Sprintf("the database already takes %s or more; choose a larger quota, or compact and defragment first", gate.Size(quota)))}
}
