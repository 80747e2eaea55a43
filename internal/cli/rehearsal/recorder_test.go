package rehearsal

import (
	"testing"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/test/must"
)

func TestOnlyAnAttemptThatChangedNothingAndWasRepeatedIsLeftOut(t *testing.T) {
	step := func(action v1.Action, member, version string) Event {
		return Event{Step: &v1.Step{Action: action, Member: member, Version: version}}
	}
	restart, other, back := step(v1.ActionRestart, "a", "3.7.4"), step(v1.ActionRestart, "b", "3.7.4"), step(v1.ActionRestart, "a", "3.6.17")
	promote := step(v1.ActionPromote, "a", "3.7.4")
	refused := Event{Reason: v1.ReasonHostError, Message: "could not restart a: just before the stop, 1 of the other voting members answered, and 2 must"}
	broken := Event{Reason: v1.ReasonHostError, Message: "could not restart a: the disk is full"}
	cancelled := Event{Reason: v1.ReasonStepCancelled}

	for name, test := range map[string]struct{ events, want []Event }{
		"refused twice":               {[]Event{restart, refused, restart, refused, restart}, []Event{restart}},
		"repeated after another step": {[]Event{restart, refused, other, restart}, []Event{other, restart}},
		"a cancelled promotion":       {[]Event{promote, cancelled, promote}, []Event{promote}},
		"never repeated":              {[]Event{restart, refused}, []Event{restart}},
		"followed by another version": {[]Event{restart, refused, back}, []Event{restart, back}},
		"repeated for no reason":      {[]Event{restart, restart, promote, promote}, []Event{restart, restart, promote, promote}},
		"refused for another reason":  {[]Event{restart, broken, restart}, []Event{restart, restart}},
		"a cancelled restart":         {[]Event{restart, cancelled, restart}, []Event{restart, restart}},
		"another step was refused":    {[]Event{restart, other, refused, restart}, []Event{restart, other, restart}},
	} {
		t.Run(name, func(t *testing.T) { must.Equal(t, StepsTaken(test.events), test.want) })
	}
}
