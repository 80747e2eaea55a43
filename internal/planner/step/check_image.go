package step

import (
	"slices"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/etcd/etcdflags"
	"github.com/etcdplan/etcdplan/internal/plan"
	"github.com/etcdplan/etcdplan/internal/planner/gate"
	"github.com/etcdplan/etcdplan/internal/planner/state"
)

// The Image gate makes each host try out what it will run, before any member is stopped.

// preflightStep tries the step's configuration on the step's host.
func preflightStep(_ *state.State, st Step) gate.Result {
	return preflight(st, nil, nil, preflightResult)
}

// preflightPath also tries every configuration of the upgrade path on every healthy voter, so that
// a plan that cannot finish is not begun.
func preflightPath(s *state.State, st Step) gate.Result {
	return preflight(st, s.Voters.Healthy(), s.Path.Configs, preflightResult)
}

// preflightRollout is preflightPath, and also requires the standby on each host that is to restart.
func preflightRollout(s *state.State, st Step) gate.Result {
	return preflight(st, s.Voters.Healthy(), s.Path.Configs, func(host *cluster.Host, config v1.MemberConfig) gate.Result {
		return gate.MostSevere(preflightResult(host, config), standbyRuns(host))
	})
}

func preflight(st Step, voters state.Members, configs []v1.MemberConfig, judge func(*cluster.Host, v1.MemberConfig) gate.Result) gate.Result {
	var preflights []gate.Preflight
	worst := gate.Open()
	try := func(host *cluster.Host, config v1.MemberConfig) {
		if host != nil && host.Reporting && !host.IsSetTo(config) && host.CanRun(config) {
			preflights = append(preflights, gate.Preflight{Host: host.Name, Config: config})
			worst = gate.MostSevere(worst, judge(host, config))
		}
	}
	if st.Config != nil {
		try(st.Host, *st.Config)
	}
	for _, m := range voters {
		for _, config := range configs {
			try(m.Host, config)
		}
	}
	worst.Needs.Preflights = preflights
	return worst
}

// preflightResult reads what the host's runner found when it tried the configuration.
func preflightResult(host *cluster.Host, config v1.MemberConfig) gate.Result {
	i := slices.IndexFunc(host.Status.Checks, func(r v1.CheckResult) bool { return r.Revision == config.Revision })
	if i < 0 {
		return gate.Pending("checking etcd %s and its flags", config.Version)
	}
	switch result := host.Status.Checks[i]; result.Reason {
	case "":
		return gate.Open()
	case v1.ReasonHostError:
		if host.Spec.Pod != nil {
			return gate.Closed(result.Reason, "%s cannot start: %s", host.Name, result.Message)
		}
		return gate.Closed(result.Reason, "%s: %s; fix that fault on the node", host.Name, result.Message)
	case v1.ReasonInvalidPlan:
		return gate.Closed(result.Reason, "spec.pods.template: Kubernetes rejects the pod (%s); correct the template", result.Message)
	case v1.ReasonInvalidFlags:
		where := ""
		if manifest := host.Status.Manifest; manifest != nil {
			where = ", in the plan or in " + manifest.File + " on " + host.Name
		}
		return gate.Closed(result.Reason, "spec.flags: etcd %s rejects the flags (%s); correct or remove the flag%s", config.Version, result.Message, where)
	default:
		return gate.Closed(v1.ReasonImageUnavailable, "etcd %s is not available on %s (%s); correct spec.upgrade, or provide the image",
			config.Version, host.Name, result.Message)
	}
}

// standbyRuns requires the agent's standby pod. If the node rebooted during a restart, nothing else could roll that restart back.
func standbyRuns(host *cluster.Host) gate.Result {
	switch missing := host.Status.NoStandby; {
	case missing == nil:
		return gate.Open()
	case missing.Error == "":
		return gate.Pending("waiting for the pod etcdplan-standby on %s to start", host.Name)
	default:
		return gate.Closed(v1.ReasonHostError, "%s: %s; fix that fault on the node", host.Name, missing.Error)
	}
}

// quotaNotLowered blocks a restart that would undo the fix for NOSPACE. A quota that the plan had
// raised on only some members may go back, because the other members still have the old quota.
func quotaNotLowered(s *state.State, st Step) gate.Result {
	m := st.Member
	if m == nil || st.Config == nil || !m.LowersQuota(st.Config) {
		return gate.Open()
	}
	raisedByHand := m.Flags()[etcdflags.Quota] != m.Config.Flags[etcdflags.Quota]
	switch errs := s.QuotaTooLow(m, st.Config); {
	case raisedByHand && len(s.Members.Answering()) == 0:
		return gate.Closed(v1.ReasonQuorumLost, "no member reports the database's size, so etcdplan does not lower the quota that was raised by hand on %s; bring a member back", m)
	case errs == nil || (!raisedByHand && m.QuotaUnder(st.Config) >= s.SmallestQuota()):
		return gate.Open()
	case s.Journal.Failure != nil && s.QuotaTooLow(m, &v1.MemberConfig{Flags: s.Plan.Flags}) == nil:
		// The plan's quota is right, so no edit of that flag would help.
		return gate.Closed(v1.ReasonHalted, "%s. The database has outgrown the former quota, so etcdplan rolls nothing back; fix or replace the member, and %s",
			s.Journal.Failure.Message, gate.RequestReconcile)
	default:
		return gate.Closed(v1.ReasonInvalidFlags, "%s", plan.Describe(errs))
	}
}
