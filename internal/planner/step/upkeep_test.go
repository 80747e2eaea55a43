package step_test

import (
	"slices"
	"strings"
	"testing"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/planner/step"
	"github.com/etcdplan/etcdplan/test/sim"
)

// TestEachGateOfUpkeepIsMissed is TestEachGateIsMissed for single cells. It has its own histories, because a random
// history rarely has a fault at the moment when a file is to be shrunk.
func TestEachGateOfUpkeepIsMissed(t *testing.T) {
	const (
		fragmented = "churn 30; drop-history"
		nearlyFull = "fill 60; churn 25; drop-history"
		full       = "churn 100"

		faultyHost = "a defragmentation was ordered on a faulty host"
		noSpare    = "a defragmentation began without a spare vote"
		lags       = "a defragmentation relied on a member that lags"
		join       = "a defragmentation overlapped a join"
		corrupt    = "a defragmentation began under CORRUPT"
		apiServer  = "a step took a second API server away"
	)
	for _, c := range []struct {
		intent               *step.Intent
		gate                 v1.Gate
		runtime, story, harm string
	}{
		{step.Upkeep, v1.GateHosts, "hosts", "host-error m2; " + fragmented, faultyHost},
		{step.Upkeep, v1.GateQuorum, "hosts", "kill m3; pass; wait 6s; " + fragmented, noSpare},
		{step.Upkeep, v1.GateEndpoints, "nodes", "break-api-server m3; " + fragmented, apiServer},
		{step.Upkeep, v1.GateAlarms, "nodes", "plan auto-compaction-retention=0; wait 5m; " + strings.Repeat("pass; wait 1m; ", 12) + fragmented + "; nospace",
			"the controller defragmented while the agents cure NOSPACE"},
		{step.Upkeep, v1.GateWindow, "hosts", "plan window=true; " + fragmented, "a planned defragmentation began outside the window"},
		{step.Upkeep, v1.GateSync, "hosts", "lag m3; " + fragmented, lags},

		{step.AvertNoSpace, v1.GateHosts, "hosts", "host-error m2; " + nearlyFull, faultyHost},
		{step.AvertNoSpace, v1.GateQuorum, "hosts", "kill m3; pass; wait 6s; " + nearlyFull, noSpare},
		{step.AvertNoSpace, v1.GateRevision, "hosts", "stray-learner; " + nearlyFull, join},
		{step.AvertNoSpace, v1.GateEndpoints, "nodes", "break-api-server m3; " + nearlyFull, apiServer},
		{step.AvertNoSpace, v1.GateAlarms, "hosts", nearlyFull + "; raise-corrupt", corrupt},
		{step.AvertNoSpace, v1.GateSync, "hosts", "lag m3; " + nearlyFull, lags},

		{step.DropHistory, v1.GateAlarms, "hosts", full + "; raise-corrupt", "history was deleted under CORRUPT"},
		{step.DropHistory, v1.GateQuorum, "hosts", "rewind m3; " + full, "history was deleted while writes were missing"},

		{step.CureNoSpace, v1.GateHosts, "hosts", "host-error m2; " + full, faultyHost},
		{step.CureNoSpace, v1.GateQuorum, "hosts", "kill m3; pass; wait 6s; " + full, noSpare},
		{step.CureNoSpace, v1.GateRevision, "hosts", "stray-learner; " + full, join},
		{step.CureNoSpace, v1.GateAlarms, "hosts", full + "; pass; pass; pass; raise-corrupt", corrupt},
		{step.CureNoSpace, v1.GateSync, "hosts", "lag m3; " + full, lags},
	} {
		t.Run(cell{c.intent, c.gate}.String(), func(t *testing.T) {
			script := slices.Concat([]string{c.runtime + " 3 running members=3 version=3.6.17 quota-backend-bytes=500000000", "pass", "pass"},
				strings.Split(c.story, "; "), slices.Repeat([]string{"pass"}, 8), []string{"clear-corrupt"})
			if sim.Play(script).Broken != "" {
				t.Errorf("the history fails with the gate in place:\n%s", sim.Transcript(script))
			}
			step.ForceCellOpen(t, c.intent, c.gate)
			if broken := sim.Play(script).Broken; broken != c.harm {
				t.Errorf("without the gate, the simulation finds %q, want %q:\n%s", broken, c.harm, sim.Transcript(script))
			}
		})
	}
}
