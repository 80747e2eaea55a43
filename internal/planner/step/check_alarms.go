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
		if m := s.Members.ByID(corrupt[0].MemberID); m != nil {
			return gate.Closed(v1.ReasonAlarmActive, "etcd has raised CORRUPT for %s; list %s in replacement.members", m, m.ID)
		}
		return gate.Closed(v1.ReasonAlarmActive, "etcd has raised CORRUPT and names no member; find and replace it, then disarm the alarm")
	}
	if len(s.Alarms(cluster.AlarmNoSpace)) > 0 {
		return gate.Closed(v1.ReasonAlarmActive,
			"etcd has raised NOSPACE and refuses writes; raise flags.%s, or compact, defragment and disarm the alarm", etcdflags.Quota)
	}
	return gate.Open()
}
