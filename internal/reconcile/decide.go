// Package reconcile asks the planner for a decision, and carries the decision out in the one order
// that is safe. The controller and the simulation both run this code, each behind its own interfaces.
package reconcile

import (
	"context"
	"fmt"
	"slices"
	"time"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/plan"
	"github.com/etcdplan/etcdplan/internal/planner"
)

// Input is a plan, with one observation of its cluster. The journal must have been read before
// anything else, so that a later compare-and-swap of the journal proves that no step came between.
type Input struct {
	Plan plan.Plan
	cluster.Observation
}

// Source does the work that the planner may ask for before its decision is final.
type Source interface {
	Now() time.Time
	// Publish tells clients where the voters are.
	Publish(ctx context.Context, endpoints []string) error
	// AwaitHashes starts the decision's hashing, unless that is running already. If the hashes arrive in
	// time, it puts them into the input, and returns true. If that took long, it first observes again.
	AwaitHashes(ctx context.Context, decision cluster.Decision, in *Input) (ready bool, err error)
}

// Decide returns the planner's decision. If the planner asks for endpoints to be published, or for
// hashes, Decide has that done and asks again.
func Decide(ctx context.Context, source Source, in *Input) (cluster.Decision, error) {
	next := func() cluster.Decision { return planner.Next(in.Plan, in.Observation, source.Now()) }
	decision := next()

	if decision.Endpoints != nil && !slices.Equal(decision.Endpoints, in.Endpoints) {
		// A failure is no error here: a repair needs no endpoints, and the Endpoints gate blocks the steps that do.
		if err := source.Publish(ctx, decision.Endpoints); err == nil {
			in.Endpoints = decision.Endpoints
			decision = next()
		} else if decision.Reason == v1.ReasonEndpointsInUse {
			decision.Message += fmt.Sprintf(" (etcdplan cannot publish the endpoints: %s)", err)
		}
	}

	// If the input has hashes, their result must reach the journal before the next hashing starts.
	if decision.Hashing == nil || in.Hashes != nil {
		return decision, nil
	}
	if ready, err := source.AwaitHashes(ctx, decision, in); !ready || err != nil {
		return decision, err
	}
	return next(), nil
}

// DecideWithoutPlan returns the decision for a cluster whose plan was deleted goneFor ago. It never has a step.
func DecideWithoutPlan(in *Input, goneFor time.Duration, now time.Time) cluster.Decision {
	return planner.WithoutPlan(in.Plan, in.Observation, goneFor, now)
}
