package step

import (
	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/etcd/etcdflags"
	"github.com/etcdplan/etcdplan/internal/planner/gate"
	"github.com/etcdplan/etcdplan/internal/planner/state"
)

// noAlarms is the Alarms gate.
func noAlarms(s *state.State, _ Step) gate.Result {
	if corrupt := s.Alarms(cluster.AlarmCorrupt); len(corrupt) > 0 {
		return corruptAlarm(s, s.Members.ByID(corrupt[0].MemberID))
	}
	if len(s.Alarms(cluster.AlarmNoSpace)) > 0 {
		return noSpaceAlarm(s)
	}
	return gate.Open()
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

func noSpaceAlarm(s *state.State) gate.Result {
	if s.Observed.StoresPlan {
		return gate.Closed(v1.ReasonAlarmActive, "etcd has raised NOSPACE and rejects writes, so the API server cannot store a change to the plan. "+
			"On the control-plane nodes, compact and defragment with etcdctl, and then run `etcdctl alarm disarm`. If the data does not fit, "+
			"add a larger --%s to etcd's manifest on one node at a time, disarm the alarm, and then raise spec.flags.%[1]s to match", etcdflags.Quota)
	}
	return gate.Closed(v1.ReasonAlarmActive,
		"etcd has raised NOSPACE and rejects writes; raise spec.flags.%s, or compact, defragment and run `etcdctl alarm disarm`", etcdflags.Quota)
}
