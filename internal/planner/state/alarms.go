package state

import (
	"slices"

	"github.com/etcdplan/etcdplan/internal/cluster"
)

// Alarms returns the alarms of one kind that any member reports.
func (s *State) Alarms(kind string) []cluster.Alarm {
	var alarms []cluster.Alarm
	for _, m := range s.Members.Answering() {
		for _, alarm := range m.Status.Alarms {
			if alarm.Kind == kind && !slices.Contains(alarms, alarm) {
				alarms = append(alarms, alarm)
			}
		}
	}
	return alarms
}

// IsCorrupt reports whether etcd has raised CORRUPT for the member.
func (s *State) IsCorrupt(m *Member) bool {
	return slices.Contains(s.Alarms(cluster.AlarmCorrupt), cluster.Alarm{Kind: cluster.AlarmCorrupt, MemberID: m.ID})
}

// ResolvedAlarms returns the alarms whose cause is gone: CORRUPT for a member that has been
// removed, and NOSPACE once every voter has a larger quota, or the cure has made room.
func (s *State) ResolvedAlarms() []cluster.Alarm {
	resolved := slices.DeleteFunc(s.Alarms(cluster.AlarmCorrupt), func(alarm cluster.Alarm) bool {
		return alarm.MemberID == "0" || s.Members.ByID(alarm.MemberID) != nil
	})
	exhausted := s.Journal.ExhaustedQuota
	raised := exhausted > 0 && s.Voters.Answering().All(IsConfigured) && s.SmallestQuota() > max(exhausted, s.LargestDatabase())
	if raised || s.CureMadeRoom() {
		resolved = append(resolved, s.Alarms(cluster.AlarmNoSpace)...)
	}
	return resolved
}
