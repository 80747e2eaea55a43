package planner

import (
	"maps"
	"math"
	"slices"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/etcd/etcdflags"
)

func (s *pass) alarms(kind string) []Alarm {
	var alarms []Alarm
	for _, m := range s.members.answering() {
		for _, alarm := range m.answer.Alarms {
			if alarm.Kind == kind && !slices.Contains(alarms, alarm) {
				alarms = append(alarms, alarm)
			}
		}
	}
	return alarms
}

func (s *pass) alarmsGate() verdict {
	if corrupt := s.alarms(AlarmCorrupt); len(corrupt) > 0 {
		if m := s.members.byID(corrupt[0].MemberID); m != nil {
			return closed(v1.ReasonAlarmActive, "etcd has raised CORRUPT for %s; list %s in replacement.members", m.name(), m.ID)
		}
		return closed(v1.ReasonAlarmActive, "etcd has raised CORRUPT and names no member; find and replace it, then disarm the alarm")
	}
	if len(s.alarms(AlarmNoSpace)) > 0 {
		return closed(v1.ReasonAlarmActive,
			"etcd has raised NOSPACE and refuses writes; raise flags.%s, or compact, defragment and disarm the alarm", etcdflags.Quota)
	}
	return open
}

func (s *pass) isCorrupt(m *member) bool {
	return slices.Contains(s.alarms(AlarmCorrupt), Alarm{AlarmCorrupt, m.ID})
}

func (s *pass) largestDatabase() int64 {
	var size int64
	for _, m := range s.members.answering() {
		size = max(size, m.answer.DBSize)
	}
	return size
}

// smallestQuota is the one at which etcd raises NOSPACE.
func (s *pass) smallestQuota() int64 {
	quota := int64(math.MaxInt64)
	for _, m := range s.voters.answering() {
		if m.config != nil {
			quota = min(quota, etcdflags.QuotaBytes(m.flags()))
		}
	}
	return quota
}

// plannedQuota is the plan's, or else the smallest that a member was adopted with.
func (s *pass) plannedQuota() int64 {
	var adopted []int64
	for _, m := range s.voters {
		if m.config != nil && m.host.Status.Manifest != nil {
			adopted = append(adopted, etcdflags.QuotaBytes(m.host.Status.Manifest.AdoptedFlags))
		}
	}
	if _, declared := s.plan.flags[etcdflags.Quota]; declared || len(adopted) == 0 {
		return etcdflags.QuotaBytes(s.plan.flags)
	}
	return slices.Min(adopted)
}

func (s *pass) recordExhaustedQuota() {
	switch {
	case !s.quorate:
	case len(s.alarms(AlarmNoSpace)) == 0:
		s.journal.ExhaustedQuota = 0
	case s.journal.ExhaustedQuota == 0 && s.smallestQuota() < math.MaxInt64:
		s.journal.ExhaustedQuota = s.smallestQuota()
	}
}

// quotaCures reports whether the plan's quota would cure NOSPACE.
func (s *pass) quotaCures() bool {
	exhausted := s.journal.ExhaustedQuota
	return exhausted > 0 && s.journal.Failure == nil && s.route.target() != nil && s.plannedQuota() > exhausted
}

// isQuotaCure takes the step in flight at its word, since its member no longer shows what it ran.
func (s *pass) isQuotaCure(config *v1.MemberConfig) bool {
	if !s.quotaCures() {
		return false
	}
	cures := func(base *v1.MemberConfig) bool { return base != nil && s.withQuota(base).Revision == config.Revision }
	step := s.journal.Step
	return cures(s.journal.Baseline) || step != nil && step.Action == v1.ActionRestart && cures(step.Config)
}

// withQuota changes nothing else. The rest of the plan waits until the alarm is gone, and
// the baseline may be what a member has just been mended from.
func (s *pass) withQuota(base *v1.MemberConfig) *v1.MemberConfig {
	flags := map[string]string{}
	maps.Copy(flags, base.Flags)
	delete(flags, etcdflags.Quota)
	if quota, declared := s.plan.flags[etcdflags.Quota]; declared {
		flags[etcdflags.Quota] = quota
	}
	return new(withTemplate(NewConfig(base.Version, base.Image, flags), base.Template))
}

// curedAlarms are those whose cause is gone.
func (s *pass) curedAlarms() []Alarm {
	cured := slices.DeleteFunc(s.alarms(AlarmCorrupt), func(alarm Alarm) bool {
		return alarm.MemberID == "0" || s.members.byID(alarm.MemberID) != nil
	})
	known := s.voters.answering().all(func(m *member) bool { return m.config != nil })
	if exhausted := s.journal.ExhaustedQuota; known && exhausted > 0 && s.smallestQuota() > max(exhausted, s.largestDatabase()) {
		cured = append(cured, s.alarms(AlarmNoSpace)...)
	}
	return cured
}

func (s *pass) alarmMove() *move {
	if len(s.curedAlarms()) > 0 {
		return &move{kind: undoing, action: v1.ActionDisarmAlarm, phase: v1.PhaseReconfiguring, summary: "disarm the alarm, whose cause is gone"}
	}
	// With no spare vote to be had, the third voter comes first, and says what it waits for.
	if !s.quotaCures() || s.tooFewToRestart() && !s.membershipIsTheirs() {
		return nil
	}
	cramped := s.voters.healthy().where(func(m *member) bool {
		return m.config != nil && etcdflags.QuotaBytes(m.flags()) < s.plannedQuota()
	})
	m := cramped.best(s.isFollower)
	if m == nil {
		return nil
	}
	return restart(raisingQuota, v1.PhaseReconfiguring, m, s.withQuota(m.config), "restart %s with a larger quota, to cure NOSPACE", m.name())
}
