package planner

import (
	"slices"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/planner/gate"
	"github.com/etcdplan/etcdplan/internal/planner/journal"
	"github.com/etcdplan/etcdplan/internal/planner/state"
	"github.com/etcdplan/etcdplan/internal/planner/step"
)

// turn is one call to Next. It follows the step in progress, or chooses and claims the next step.
type turn struct {
	*journal.Writer

	// shown is the step that the status shows: the step in progress, or the step that waits.
	shown *v1.Step
	phase v1.Phase
	// shownHost is the host of the step that waits.
	shownHost string
	// gates are the statuses of the shown step's gates, and wait is what blocks that step.
	gates []v1.GateStatus
	wait  gate.Result

	claimed bool
	// pollOften means that upkeep is about to go on, although the plan may be Ready.
	pollOften bool
	// preflights are the configurations that each host should try out. Nil leaves the hosts' lists as they are.
	preflights map[string][]v1.MemberConfig
}

// startNextStep claims the most urgent step whose gates are open. comparison is the result of a
// comparison of the members' data that no step has asked for.
func (t *turn) startNextStep(comparison gate.Result) {
	t.shown, t.phase, t.gates, t.wait, t.preflights = nil, "", nil, gate.Open(), map[string][]v1.MemberConfig{}
	steps, upkeep := splitUpkeep(candidates(t.State))
	if len(steps) == 0 {
		t.rest(comparison)
	} else if st, open := t.firstOpen(steps); open && !t.Plan.Suspend {
		t.claim(st)
	}
	switch {
	case len(upkeep) > 0 && !t.claimed && (len(steps) == 0 || !t.wait.IsPending()):
		t.keepUp(upkeep)
	case len(steps) == 0 && comparison.IsOpen():
		// The change is over, and the next change begins with a comparison of its own.
		t.Journal.Comparison = nil
	}
	if t.wait.Reason == v1.ReasonRecovered {
		t.Journal.Recovery.Holding = true
	}
}

// rest finds what, if anything, keeps a plan with no step due from being Ready.
func (t *turn) rest(comparison gate.Result) {
	switch {
	case t.Plan.Stopped:
		t.wait = t.AllStopped()
	case t.Plan.Released:
		t.wait = gate.MostSevere(runnersAtRest(t.State), step.AcceptsWrites(t.State))
	case t.Journal.ClusterID != "":
		t.gates, t.wait = t.evaluate(step.Step{Intent: step.AtRest})
		if t.wait = gate.MostSevere(t.wait, comparison); !comparison.IsOpen() {
			t.gates = append(t.gates, v1.GateStatus{Name: v1.GateSync, Reason: comparison.Reason, Message: comparison.Message})
		}
	}
}

// runnersAtRest is open once a released cluster no longer needs its runners, so that they can be uninstalled.
func runnersAtRest(s *state.State) gate.Result {
	for host := range s.Hosts {
		if !host.Leaving && (!s.IsReleased(host) || len(host.Status.Checks) > 0) {
			return gate.MostSevere(s.HostReports(host), gate.Pending("waiting for %s to finish its work", s.Observed.RunnerName(host.Name)))
		}
	}
	return s.MachinesReadable()
}

// firstOpen returns the first step whose gates are open, or the step that must prepare it. If a gate
// is closed, the next step is tried, because that step may fix the cause. If a gate is only
// pending, the search ends, so that the order is kept.
func (t *turn) firstOpen(steps []step.Step) (chosen step.Step, open bool) {
	for i, st := range steps {
		gates, result := t.evaluate(st)
		if result.IsOpen() {
			st = st.Prepared(t.State)
		}
		if i == 0 || !result.IsClosed() || result.MoreSevereThan(t.wait) {
			t.shown, t.shownHost, t.phase, t.gates, t.wait = new(st.Describe(t.State)), st.HostName(), st.Phase, gates, result
		}
		if !result.IsClosed() {
			return st, result.IsOpen()
		}
	}
	return step.Step{}, false
}

// evaluate checks a step's gates, and does the work that they need.
func (t *turn) evaluate(st step.Step) ([]v1.GateStatus, gate.Result) {
	gates, result := st.Evaluate(t.State)
	t.RequestComparison(result.Needs)
	if t.preflights == nil && st.Intent.Has(v1.GateImage) {
		t.preflights = map[string][]v1.MemberConfig{}
	}
	t.requestPreflights(result.Needs)
	return gates, result
}

func (t *turn) requestPreflights(needs gate.Needs) {
	if t.preflights == nil && len(needs.Preflights) > 0 {
		t.preflights = map[string][]v1.MemberConfig{}
	}
	for _, p := range needs.Preflights {
		if !slices.ContainsFunc(t.preflights[p.Host], func(c v1.MemberConfig) bool { return c.Revision == p.Config.Revision }) {
			t.preflights[p.Host] = append(t.preflights[p.Host], p.Config)
		}
	}
}

func (t *turn) claim(st step.Step) {
	t.wait, t.claimed = st.Claim(t.Writer), true
	t.show(t.Journal.Step)
}

func (t *turn) show(claim *v1.Claim) { t.shown, t.phase = &claim.Step, claim.Phase }

// endCordon lets a drained node be uncordoned once no step is about to happen on it, however its restart ended.
func (t *turn) endCordon() {
	drained, claim := t.Journal.Drained, t.Journal.Step
	switch {
	case claim != nil && (claim.Host == drained || claim.Action == v1.ActionMoveLeader || claim.Action == v1.ActionSnapshot):
	case claim == nil && t.shownHost == drained && t.wait.IsPending() && !t.Plan.Suspend:
	default:
		t.Journal.Drained = ""
	}
}
