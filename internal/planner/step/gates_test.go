package step_test

import (
	"testing"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/planner/step"
	"github.com/etcdplan/etcdplan/test/sim"
)

// harms are what each gate is there to prevent, in the simulator's words.
var harms = map[v1.Gate][]string{
	v1.GateHosts: {"HA scaled on fewer than three hosts", "a restart was ordered on a host with no runner", "a recovery began on a faulty host"},
	v1.GateQuorum: {"a step cost the quorum", "a restart began without a spare vote", "a step relied on a member that flaps", "a member was removed after the revision went back",
		"a recovery began although the cluster had a quorum"},
	v1.GateRevision: {"a restart began while a member was joining", "a member restarted before the last had soaked"},
	v1.GateSync:     {"a step relied on a member whose data differs", "a step relied on a member that lags", "a learner was promoted that was down or behind"},
	v1.GateEndpoints: {
		"a removal cut off the API server of a node that is not drained", "a step took a second API server away",
		"a step took an API server away before load balancers had the last one back",
	},
	v1.GateVersion:  {"a member was sent to a minor below the cluster's", "a member was sent past the next minor"},
	v1.GateImage:    {"a restart was ordered onto an image that the host lacks", "a recovery began with an image that the host lacks"},
	v1.GateAlarms:   {"a planned change began under an alarm"},
	v1.GateSnapshot: {"a version changed without a snapshot"},
	v1.GateWindow:   {"a planned change began outside the window"},
}

// TestEachGateIsMissed shows that the simulation can fail. A panic or a stall does not count.
func TestEachGateIsMissed(t *testing.T) {
	for _, gate := range step.Gates {
		if len(harms[gate]) == 0 {
			t.Errorf("say in harms what the gate %s prevents", gate)
		}
		for _, harm := range harms[gate] {
			var script []string
			t.Run(string(gate), func(t *testing.T) {
				step.ForceOpen(t, gate)
				script = firstToBreak(t, harm)
			})
			if script != nil && sim.Play(script).Broken != "" {
				t.Errorf("the history fails with the gate %s in place, too:\n%s", gate, sim.Transcript(script))
			}
		}
	}
}

func firstToBreak(t *testing.T, harm string) []string {
	const histories = 3000
	for seed := uint64(1); seed <= histories; seed++ {
		if script := sim.Script(seed); sim.Play(script).Broken == harm {
			t.Logf("seed %d: %s", seed, harm)
			return script
		}
	}
	t.Errorf("in none of %d histories: %s", histories, harm)
	return nil
}
