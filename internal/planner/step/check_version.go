package step

import (
	"slices"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/planner/gate"
	"github.com/etcdplan/etcdplan/internal/planner/state"
)

// The Version gate holds a step until etcd is ready for the version that the step brings.

func versionAccepted(s *state.State, _ Step) gate.Result {
	if reason := s.Path.Accepted.Reason; reason == v1.ReasonUnsupportedVersion || reason == v1.ReasonDowngradeNotAllowed {
		return s.Path.Accepted
	}
	return gate.Open()
}

// clusterVersionAtRest waits while etcd is changing its cluster version.
func clusterVersionAtRest(s *state.State, _ Step) gate.Result {
	switch settled := clusterVersionSettled(s); {
	case !s.HasQuorum:
		return gate.Open()
	case settled.IsOpen() && s.Path.Downgrading():
		return awaitEtcd(s, "waiting for etcd to end the downgrade to %s", s.Path.DowngradeTo.Series())
	default:
		return settled
	}
}

// etcdReadyForVersion is open for a step that keeps its member's version.
func etcdReadyForVersion(s *state.State, st Step) gate.Result {
	if !s.HasQuorum || !st.changesVersion() {
		return gate.Open()
	}
	if st.Member == nil {
		return clusterVersionAtRest(s, st)
	}
	minor := state.MinorOf(st.Config)
	if settled := clusterVersionSettled(s); !settled.IsOpen() || minor >= st.Member.Version().Minor {
		return settled
	}
	unconverted := s.Members.Answering().Any(func(m *state.Member) bool { return m.Status.StorageVersion.Minor > minor })
	if unconverted || s.Path.ClusterVersion.Minor > minor {
		return awaitEtcd(s, "waiting for every member to convert its data to 3.%d", minor)
	}
	return gate.Open()
}

func clusterVersionSettled(s *state.State) gate.Result {
	if s.Path.Settling || !s.Path.ClusterVersion.Known() {
		return awaitEtcd(s, "waiting for etcd to settle on cluster version 3.%d", s.Path.MinMinor)
	}
	return gate.Open()
}

// awaitEtcd waits for a change of the cluster version. etcd makes that change only while every member answers.
func awaitEtcd(s *state.State, format string, args ...any) gate.Result {
	if !s.Voters.AllHealthy() {
		return s.QuorumAtRisk("etcd changes its cluster version only while every member answers")
	}
	return gate.Pending(format, args...)
}

// notUndoneByRestore keeps a rollout from starting again by itself after the restore that undid it.
func notUndoneByRestore(s *state.State, st Step) gate.Result {
	recovery := s.Journal.Recovery
	if recovery == nil || s.Plan.Released || (recovery.Matched && !restoreUndidPlan(s)) {
		return gate.Open()
	}
	if preflightRollout(s, st).IsPending() {
		// A runner may yet find that its member matches the plan as it is.
		return gate.Open()
	}
	return gate.Closed(v1.ReasonRecovered, "the cluster was restored or recovered, and runs %s. The plan asks for %s, which may be the change that this undid; "+
		"revert the plan, or, to roll the change out, %s", s.Members.LowestVersion(), s.DescribeConfig(s.Path.Final()), gate.RequestReconcile)
}

// restoreUndidPlan reports whether the plan asks for what some member was set to run before the restore.
func restoreUndidPlan(s *state.State) bool {
	final, running := s.Path.Final(), s.Members.LowestVersion()
	for host := range s.Hosts {
		before := host.Status.BeforeRestore
		if before == nil || s.IsBaseline(before) {
			continue
		}
		was := state.VersionOf(before)
		if before.Revision == final.Revision || (was != running && slices.Contains(s.Plan.Path(running), was)) {
			return true
		}
	}
	return false
}
