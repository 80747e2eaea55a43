package step_test

import (
	"testing"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/model"
	"github.com/etcdplan/etcdplan/internal/plan"
	"github.com/etcdplan/etcdplan/internal/planner"
	"github.com/etcdplan/etcdplan/internal/planner/gate"
	"github.com/etcdplan/etcdplan/internal/planner/journal"
	"github.com/etcdplan/etcdplan/internal/planner/state"
	"github.com/etcdplan/etcdplan/internal/planner/step"
)

// enoughPasses is more reconciles than any step needs for its preflights, its hashes and the step before it.
const enoughPasses = 10

// world is a model of a cluster, with its plan. The clock stands still unless a test moves it.
type world struct {
	*model.Cluster
	t    *testing.T
	spec v1.EtcdLifecyclePlanSpec
	// editObservation, if set, changes every observation. It must not write through a pointer into the model.
	editObservation func(*cluster.Observation)
}

// newWorld returns a healthy cluster of three members on m1, m2 and m3, led by m1. The hosts m4 and m5 are free.
func newWorld(t *testing.T) *world {
	w := &world{t: t}
	w.spec.StaticPods, w.spec.Scaling.Members, w.spec.Upgrade.Version = &v1.StaticPods{}, 3, "3.6.17"
	w.rebuild()
	return w
}

// rebuild replaces the cluster with a healthy cluster that meets the plan.
func (w *world) rebuild() { w.Cluster = model.Healthy(w.plan(), 5) }

func (w *world) plan() plan.Plan { return plan.Parse(&v1.EtcdLifecyclePlan{Spec: w.spec}) }

// m returns the host m1, m2 and so on.
func (w *world) m(number int) *model.Host { return w.Hosts[number-1] }

// pass is one reconcile, with hashes if the planner asks for them.
func (w *world) pass() cluster.Decision {
	w.Settle()
	p, observed := w.plan(), w.Observe()
	if w.editObservation != nil {
		w.editObservation(&observed)
	}
	decision := planner.Next(p, observed, w.Now)
	if decision.Hashing != nil {
		observed.Hashes = w.Hashes(*decision.Hashing)
		decision = planner.Next(p, observed, w.Now)
	}
	w.Apply(decision)
	return decision
}

// runThrough reconciles until a step with this action has ended, and starts no step after it.
func (w *world) runThrough(action v1.Action) {
	w.t.Helper()
	w.passUntil("claim "+string(action), func(d cluster.Decision) bool { return d.Claimed && d.Journal.Step.Action == action })
	w.spec.Suspend = true
	w.passUntil("end "+string(action), func(d cluster.Decision) bool { return d.Journal.Step == nil })
	w.spec.Suspend = false
}

func (w *world) passUntil(goal string, reached func(cluster.Decision) bool) {
	w.t.Helper()
	var last cluster.Decision
	for range enoughPasses {
		if last = w.pass(); reached(last) {
			return
		}
	}
	w.t.Fatalf("the planner does not %s: %s: %s", goal, last.Reason, last.Message)
}

// state returns the cluster as a check would see it.
func (w *world) state() *state.State {
	writer := journal.NewWriter(w.plan(), w.Observe(), w.Now)
	writer.Membership = writer.IdentifyMembers()
	writer.UpdatePath()
	return writer.State
}

// outcome is what the planner did about one intent.
type outcome struct {
	// taken is true if the planner claimed a step of the intent. For AtRest, it is true if the plan became Ready.
	taken bool
	// action is the action of the claimed step.
	action v1.Action
	// results holds the latest result of each of the intent's checks.
	results map[v1.Gate]gate.Result
	last    cluster.Decision
}

// attempt reconciles until the planner claims a step of the intent, or has had enough passes to do so.
func (w *world) attempt(intent *step.Intent) outcome {
	// A claim does not record its intent, but the planner claims only the step that it has checked last.
	var checkedLast *step.Intent
	out := outcome{results: map[v1.Gate]gate.Result{}}
	step.WrapChecks(w.t, func(name v1.Gate, check step.Check, s *state.State, st step.Step) gate.Result {
		result := check(s, st)
		// During upkeep, the gates at rest are checked after the claim, for the condition Ready.
		if st.Intent != step.AtRest {
			checkedLast = st.Intent
		}
		if st.Intent == intent {
			out.results[name] = result
		}
		return result
	})
	for i := 0; i < enoughPasses && !out.taken; i++ {
		switch out.last = w.pass(); {
		case intent == step.AtRest:
			out.taken = out.last.Ready()
		case out.last.Claimed && checkedLast == intent:
			out.taken, out.action = true, out.last.Journal.Step.Action
		}
	}
	return out
}
