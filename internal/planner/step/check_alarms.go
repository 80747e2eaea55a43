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

// noAlarms is the Alarms gate.
func noAlarms(s *state.State, st Step) gate.Result {
	if corrupt := noCorruptAlarm(s, st); !corrupt.IsOpen() || len(s.Alarms(cluster.AlarmNoSpace)) == 0 {
		return corrupt
	}
	return noSpaceAlarm(s)
}

func noCorruptAlarm(s *state.State, _ Step) gate.Result {
	if corrupt := s.Alarms(cluster.AlarmCorrupt); len(corrupt) > 0 {
		return corruptAlarm(s, s.Members.ByID(corrupt[0].MemberID))
	}
	return gate.Open()
}

// belowQuota is closed for a full file with no alarm. etcd raises NOSPACE only when it has rejected a write.
func belowQuota(s *state.State, _ Step) gate.Result {
	if m := s.Voters.Healthy().First(func(m *state.Member) bool { return m.Config != nil && m.Status.DBSize >= m.Quota() }); m != nil {
		return gate.Closed(v1.ReasonAlarmActive, "the database of %s has reached its quota of %s, so the next write raises NOSPACE; raise spec.flags.%s, or compact and defragment",
			m, gate.Size(m.Quota()), etcdflags.Quota)
	}
	return gate.Open()
}

// AcceptsWrites is closed if the cluster is known to reject writes. Even a released plan is then not Ready.
func AcceptsWrites(s *state.State) gate.Result {
	if s.ClusterID == "" {
		return gate.Open()
	}
	if quorum := hasQuorum(s, Step{}); quorum.Reason == v1.ReasonQuorumLost {
		return quorum
	}
	return inOrder(noAlarms, belowQuota)(s, Step{})
}

// corruptAlarm explains CORRUPT. m is the member that the alarm names, or nil.
func corruptAlarm(s *state.State, m *state.Member) gate.Result {
	switch {
	case m == nil && s.Observed.StoresPlan:
		return gate.Closed(v1.ReasonAlarmActive, "etcd has raised CORRUPT, and names no member. "+
			"Find the corrupt member. On the node of another member, run `etcdctl member remove ID`, and then `etcdctl alarm disarm`")
	case m == nil:
		return gate.Closed(v1.ReasonAlarmActive, "etcd has raised CORRUPT, and names no member; find and replace the corrupt member, and then run `etcdctl alarm disarm`")
	case s.Observed.StoresPlan:
		return gate.Closed(v1.ReasonAlarmActive, "etcd has raised CORRUPT for %s and rejects writes, so the API server cannot store a change to the plan. "+
			"On the node of another member, run `etcdctl member remove %s`, and then `etcdctl alarm disarm`. If you can still change the plan, instead %s",
			m, m.ID, m.HowToReplace())
	default:
		return gate.Closed(v1.ReasonAlarmActive, "etcd has raised CORRUPT for %s; to replace the member, %s", m, m.HowToReplace())
	}
}

// noSpaceAlarm explains NOSPACE, and who is to cure it.
func noSpaceAlarm(s *state.State) gate.Result {
	alarm := func(format string, args ...any) gate.Result {
		return gate.Closed(v1.ReasonAlarmActive, "etcd has raised NOSPACE and rejects writes"+format, args...)
	}
	switch stage, _ := s.NextInCure(); {
	case s.Observed.StoresPlan && s.Plan.Defragments && !s.Plan.Released:
		return alarm(", so the API server cannot store a change to the plan. The agents cure that, and `etcdplan status` shows how far they are. " +
			"If the current keys do not fit, raise the quota with `etcdplan quota` on a control-plane node")
	case s.Observed.StoresPlan:
		return alarm(", so the API server cannot store a change to the plan. The plan leaves the cure to you. On the control-plane nodes, " +
			"compact and defragment with etcdctl, and then run `etcdctl alarm disarm`. If the current keys do not fit, raise the quota with `etcdplan quota`")
	case stage == state.NotCuring:
		return alarm("; raise spec.flags.%s, or compact, defragment and run `etcdctl alarm disarm`", etcdflags.Quota)
	case stage == state.MustMeasure:
		return alarm("; etcdplan is reading the keys, to find out whether a compaction would make room")
	case stage == state.AwaitsBackup:
		return alarm("; etcdplan gives the backup worker a moment to upload the history that has to go")
	case !s.CureIsStuck():
		return alarm("; etcdplan compacts, defragments and disarms the alarm")
	default:
		otherwise := "delete keys, after which etcdplan makes room by itself"
		if s.Plan.KeepsAllHistory() {
			otherwise = "compact with etcdctl, after which etcdplan does the rest"
		}
		return alarm(", and %s. To accept writes again, raise spec.flags.%s to %d, or %s", whyNoRoom(s, stage), etcdflags.Quota, s.QuotaToSet(), otherwise)
	}
}

// whyNoRoom says why the cure can do no more.
func whyNoRoom(s *state.State, stage state.CureStage) string {
	quota, usage := s.SmallestQuota(), s.UsageSinceAlarm()
	cause := "the current keys fill the quota of " + gate.Size(quota)
	switch unfit := s.Members.Answering().First(func(m *state.Member) bool { return m.Status.DBSize >= quota && !slices.Contains(s.Defragmentable(), m) }); {
	case stage == state.MustShrink && unfit != nil:
		return "etcdplan cannot restart " + unfit.String() + " to defragment it"
	case s.Plan.KeepsAllHistory():
		cause = "the keys and their history fill the quota of " + gate.Size(quota) + ". etcdplan compacts nothing while spec.flags." + plan.RetentionFlag + " is 0"
	case s.Journal.Cure.CompactedTo == 0:
		cause += ", so etcdplan has deleted nothing"
	}
	if usage != nil && len(usage.Largest) > 0 {
		cause += ". The largest prefixes are " + gate.Prefixes(usage)
	}
	return cause
}
