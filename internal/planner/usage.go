package planner

import (
	"fmt"
	"time"

	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/planner/gate"
	"github.com/etcdplan/etcdplan/internal/planner/state"
)

// remeasureAfter is the least time between two measurements during NOSPACE, while clients delete keys.
const remeasureAfter = 10 * time.Second

// warningSize returns the size from which a database is nearly full.
func warningSize(s *state.State) int64 {
	return state.Percent(s.SmallestQuota(), state.NearlyFullPercent)
}

func isNearlyFull(s *state.State) bool { return s.LargestDatabase() >= warningSize(s) }

func warnsOfQuota(s *state.State) bool {
	return isNearlyFull(s) && len(s.Alarms(cluster.AlarmNoSpace)) == 0
}

// planUsage asks for one measurement when the warning about the quota begins. The result is kept until every voter
// is known to have room, so that clients' writes cause no more reading, and no change to the status.
func planUsage(s *state.State, decision *cluster.Decision) {
	stage, _ := s.NextInCure()
	if isNearlyFull(s) || stage != state.NotCuring || len(s.Voters.Answering().Where(state.IsConfigured)) < len(s.Voters) {
		decision.Usage = s.Observed.Usage
	}
	decision.PollOften = decision.PollOften || stage == state.MustMeasure || stage == state.AwaitsBackup
	if (decision.Usage != nil || !warnsOfQuota(s)) && !cureNeedsUsage(s, stage) {
		return
	}
	isFollower := func(m *state.Member) bool { return m.Status.Leader != m.ID }
	isFull := func(m *state.Member) bool { return m.Status.DBSize >= warningSize(s) }
	if m := s.Voters.Healthy().Best(isFull, isFollower); m != nil {
		decision.Measure = m.ClientURL
	}
}

// cureNeedsUsage also asks again if the keys did not fit, and clients have deleted some since.
func cureNeedsUsage(s *state.State, stage state.CureStage) bool {
	usage := s.UsageSinceAlarm()
	outdated := usage != nil && s.LatestRevision() > usage.Revision && s.Now.Sub(usage.At) >= remeasureAfter
	return stage == state.MustMeasure || (s.CureIsStuck() && (usage == nil || outdated))
}

// describeUsage returns the sentences that a measurement adds to the warning, or "".
func describeUsage(usage *cluster.Usage) string {
	if usage == nil || len(usage.Largest) == 0 {
		return ""
	}
	return fmt.Sprintf(". When the database had %s, its current keys took %s, and the largest prefixes were %s. For the current sizes, run `etcdplan usage`",
		gate.Size(usage.Bytes), gate.Size(usage.CurrentBytes), gate.Prefixes(usage))
}
