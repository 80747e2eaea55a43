package planner

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/planner/gate"
	"github.com/etcdplan/etcdplan/internal/planner/state"
)

const quotaWarningPercent = 80

// warningSize returns the size from which a database is nearly full.
func warningSize(s *state.State) int64 { return s.SmallestQuota() / 100 * quotaWarningPercent }

func isNearlyFull(s *state.State) bool { return s.LargestDatabase() >= warningSize(s) }

func warnsOfQuota(s *state.State) bool {
	return isNearlyFull(s) && len(s.Alarms(cluster.AlarmNoSpace)) == 0
}

// planUsage asks for one measurement when the warning about the quota begins. The result is kept until every voter
// is known to have room, so that clients' writes cause no more reading, and no change to the status.
func planUsage(s *state.State, decision *cluster.Decision) {
	if isNearlyFull(s) || len(s.Voters.Answering().Where(state.IsConfigured)) < len(s.Voters) {
		decision.Usage = s.Observed.Usage
	}
	if decision.Usage != nil || !warnsOfQuota(s) {
		return
	}
	isFollower := func(m *state.Member) bool { return m.Status.Leader != m.ID }
	isFull := func(m *state.Member) bool { return m.Status.DBSize >= warningSize(s) }
	if m := s.Voters.Healthy().Best(isFull, isFollower); m != nil {
		decision.Measure = m.ClientURL
	}
}

// describeUsage returns the sentences that a measurement adds to the warning, or "".
func describeUsage(usage *cluster.Usage) string {
	if usage == nil || len(usage.Largest) == 0 {
		return ""
	}
	var largest []string
	for _, one := range usage.Largest {
		largest = append(largest, fmt.Sprintf("%s (%s)", shorten(cmp.Or(one.Prefix, "keys with no prefix")), gate.Size(one.Bytes)))
	}
	return fmt.Sprintf(". When the database had %s, its current keys took %s, and the largest prefixes were %s. For the current sizes, run `etcdplan usage`",
		gate.Size(usage.Bytes), gate.Size(usage.CurrentBytes), strings.Join(largest, ", "))
}

// shorten cuts a long prefix, because an Event's message has at most 1 KiB.
func shorten(prefix string) string {
	const longest = 150
	if len(prefix) <= longest {
		return prefix
	}
	return strings.ToValidUTF8(prefix[:longest], "") + "..."
}
