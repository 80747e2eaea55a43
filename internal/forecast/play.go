// Package forecast says which steps lead to a plan, by running the real planner on a model of the cluster.
// `etcdplan diff` starts from a model of a healthy cluster, and the controller from the cluster that it has observed.
//
// A forecast is only ever shown. The package has no I/O and no clock, and no decision depends on it.
package forecast

import (
	"time"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/model"
	"github.com/etcdplan/etcdplan/internal/plan"
)

const (
	// maxPasses is far more than the longest change takes. Beyond it, a plan is reported as it stands.
	maxPasses = 2000
	// maxIdlePasses is how many passes in a row may neither claim a step nor let time pass.
	maxIdlePasses = 20
)

// Run is what the planner did about a plan.
type Run struct {
	// Steps are all the steps that were claimed, with or without a number.
	Steps []*v1.Claim
	// Soaked and Balanced are the time spent in soaks, and waiting for load balancers.
	Soaked, Balanced time.Duration
	// Hashings are the comparisons of the members' data.
	Hashings []cluster.Hashing
	// Last is the final decision. It is Ready, or says what the plan waits for.
	Last cluster.Decision

	// numbers has the number that the planner gave each of Steps.
	numbers []int32
}

// Play runs the planner until the plan is Ready, or until only a person could make it continue.
func Play(c *model.Cluster, p plan.Plan) Run {
	var r Run
	r.play(c, p)
	return r
}

func (r *Run) play(c *model.Cluster, p plan.Plan) {
	var earlier cluster.Decision
	for pass, idle := 0, 0; pass < maxPasses && idle < maxIdlePasses; pass++ {
		decision, began := c.Decide(p), c.Now
		c.Apply(decision)
		c.RunMachines()
		r.Last, r.Hashings, c.Hashings = decision, append(r.Hashings, c.Hashings...), nil

		repeats := decision.Reason == earlier.Reason && decision.Message == earlier.Message && !earlier.Claimed
		switch {
		case decision.Claimed:
			r.Steps, r.numbers = append(r.Steps, decision.Journal.Step), append(r.numbers, numberOf(decision))
		case decision.Ready():
			return
		case decision.Reason == v1.ReasonProgressing:
			c.Settle()
			r.wait(c, p, repeats)
		case repeats:
			// The run ends only when a decision repeats, because applying a decision may open its gate, as publishing endpoints does.
			return
		}
		if earlier, idle = decision, idle+1; decision.Claimed || c.Now.After(began) {
			idle = 0
		}
	}
}

// wait lets the time pass that the last decision waits for. repeats means that the decision before it was the same.
func (r *Run) wait(c *model.Cluster, p plan.Plan, repeats bool) {
	journal, next := &r.Last.Journal, r.Last.Status.NextStep
	switch soak := journal.Probation; {
	case soak != nil && soak.HealthySince != nil:
		left := max(soak.HealthySince.Add(p.Soak).Sub(c.Now), 0)
		c.Now, r.Soaked = c.Now.Add(left), r.Soaked+left
	case next != nil && next.Action == v1.ActionRecover && journal.Step == nil:
		// An order waits for a moment, in case the quorum returns.
		c.Now = c.Now.Add(time.Second)
	case repeats && (journal.Step == nil || journal.Step.Phase != v1.PhaseRecovering):
		// A recovery waits for no load balancer.
		left := c.BalancersNeed(p)
		c.Now, r.Balanced = c.Now.Add(left), r.Balanced+left
	}
}

// numberOf returns the number of the step that is in progress or comes next, or 0.
func numberOf(decision cluster.Decision) int32 {
	if decision.Status.Progress == nil {
		return 0
	}
	return decision.Status.Progress.Step
}

// Numbered returns the steps that a review lists and that the status counts. It never returns nil.
func (r Run) Numbered() []v1.Step {
	steps := []v1.Step{}
	for _, claim := range r.Steps {
		if cluster.IsNumbered(claim) {
			steps = append(steps, claim.Step)
		}
	}
	return steps
}
