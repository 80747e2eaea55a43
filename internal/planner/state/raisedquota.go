package state

import (
	"maps"
	"slices"
	"strconv"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/etcd/etcdflags"
	"github.com/etcdplan/etcdplan/internal/plan"
)

// KeepRaisedQuota puts a quota that `etcdplan quota` has set into the plan and the baseline, until a person commits at
// least as much. So no rollout, rollback or new member goes back to the quota that was too small.
func (s *State) KeepRaisedQuota() {
	for host := range s.Hosts {
		// The specs pass the quota on to new hosts, so it outlasts the hosts on which it was raised.
		for _, quota := range []int64{host.Status.RaisedQuota, host.Spec.RaisedQuota} {
			if quota > host.Spec.CommittedQuota && !declaresQuota(s.Plan.Flags, quota) {
				s.RaisedQuota = max(s.RaisedQuota, quota)
			}
		}
	}
	if s.RaisedQuota == 0 {
		return
	}
	s.Plan.Flags = withQuota(s.Plan.Flags, s.RaisedQuota)
	base := s.Journal.Baseline
	if base == nil || base.Legacy || declaresQuota(base.Flags, s.RaisedQuota) {
		return
	}
	raise := func(config *v1.MemberConfig) *v1.MemberConfig {
		return new(plan.WithFlags(*config, withQuota(config.Flags, s.RaisedQuota)))
	}
	// If the members differ from the baseline only in their quota, raising the rest is a rollout, and no rollback.
	differs := func(host cluster.Host) bool {
		return host.Status.Config != nil && raise(host.Status.Config).Revision != raise(base).Revision
	}
	if s.Journal.Failure != nil || slices.ContainsFunc(s.Observed.Hosts, differs) {
		s.Journal.Baseline = raise(base)
	}
}

// CommittedQuota returns the raised quota that the host's agent may forget, or zero.
func (s *State) CommittedQuota(host *cluster.Host) int64 {
	if s.RaisedQuota > 0 && host.Status.RaisedQuota > host.Spec.CommittedQuota {
		return 0
	}
	return host.Status.RaisedQuota
}

func declaresQuota(flags map[string]string, atLeast int64) bool {
	_, declared := flags[etcdflags.Quota]
	return declared && etcdflags.QuotaBytes(flags) >= atLeast
}

func withQuota(flags map[string]string, quota int64) map[string]string {
	raised := map[string]string{}
	maps.Copy(raised, flags)
	raised[etcdflags.Quota] = strconv.FormatInt(quota, 10)
	return raised
}
