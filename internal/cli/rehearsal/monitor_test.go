package rehearsal

import (
	"testing"
	"time"

	"github.com/fluxcd/pkg/apis/meta"
	"github.com/fluxcd/pkg/runtime/conditions"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/plan"
)

func TestAStageTimesOut(t *testing.T) {
	// A period is a Ready reason that lasts some seconds, perhaps begun by a step on a member.
	type period struct {
		reason  string
		seconds int
		step    string
	}
	const closed, waiting = v1.ReasonSnapshotFailed, v1.ReasonProgressing
	for name, tc := range map[string]struct {
		periods []period
		// timeoutAfter is in seconds, and 0 for never.
		timeoutAfter int
	}{
		"a gate stays closed":            {[]period{{closed, 100, ""}}, 61},
		"waiting does not count":         {[]period{{waiting, 900, ""}, {closed, 59, ""}}, 0},
		"another gate starts afresh":     {[]period{{closed, 50, ""}, {v1.ReasonQuorumAtRisk, 50, ""}}, 0},
		"a new step starts afresh":       {[]period{{closed, 50, ""}, {waiting, 1, "a"}, {closed, 50, ""}}, 0},
		"the same step again does not":   {[]period{{closed, 50, "a"}, {waiting, 1, "a"}, {closed, 50, ""}}, 62},
		"a wait beyond every timeout is": {[]period{{waiting, 2000, ""}}, 60 + 15*60 + 60 + 2},
	} {
		t.Run(name, func(t *testing.T) {
			object, start := &v1.EtcdLifecyclePlan{}, time.Now()
			p := newStageMonitor(time.Minute, plan.Parse(object), start)
			var steps []v1.Step
			second, timeoutAfter := 0, 0
			for _, period := range tc.periods {
				conditions.MarkFalse(object, meta.ReadyCondition, period.reason, "the same message")
				if period.step != "" {
					steps = append(steps, v1.Step{Member: period.step})
				}
				for range period.seconds {
					second++
					if p.outcome(object, steps, start.Add(time.Duration(second)*time.Second)) == Timeout && timeoutAfter == 0 {
						timeoutAfter = second
					}
				}
			}
			if timeoutAfter != tc.timeoutAfter {
				t.Errorf("timed out after %d s, want %d", timeoutAfter, tc.timeoutAfter)
			}
		})
	}
}

func TestAnEarlierGenerationEndsNoStage(t *testing.T) {
	object := &v1.EtcdLifecyclePlan{}
	conditions.MarkTrue(object, meta.ReadyCondition, v1.ReasonReconciled, "met")
	object.Generation, object.Status.ObservedGeneration = 2, 1
	p := newStageMonitor(time.Minute, plan.Parse(object), time.Now())
	if outcome := p.outcome(object, nil, time.Now()); outcome != "" {
		t.Errorf("the outcome is %s before the controller has seen the plan", outcome)
	}
	object.Status.ObservedGeneration = 2
	if outcome := p.outcome(object, nil, time.Now()); outcome != Ready {
		t.Errorf("the outcome is %q, want Ready", outcome)
	}
}
