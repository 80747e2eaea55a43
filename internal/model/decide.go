package model

import (
	"context"
	"errors"
	"time"

	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/plan"
	"github.com/etcdplan/etcdplan/internal/reconcile"
)

// Decide observes the cluster, and returns the decision that the controller would make. Like the
// controller, it first publishes the endpoints and computes the hashes that the planner asks for.
func (c *Cluster) Decide(plan plan.Plan) cluster.Decision {
	in := &reconcile.Input{Plan: plan, Observation: c.Observe()}
	decision, _ := reconcile.Decide(context.Background(), source{c}, in) // only AwaitHashes could fail, and the model's never does
	return decision
}

// source is the model's reconcile.Source.
type source struct{ cluster *Cluster }

func (s source) Now() time.Time { return s.cluster.Now }

func (s source) Publish(_ context.Context, endpoints []string) error {
	if fault := s.cluster.PublishFault; fault != "" {
		return errors.New(fault)
	}
	s.cluster.Endpoints = endpoints
	return nil
}

func (s source) AwaitHashes(_ context.Context, decision cluster.Decision, in *reconcile.Input) (bool, error) {
	s.cluster.Hashings = append(s.cluster.Hashings, *decision.Hashing)
	in.Hashes = s.cluster.Hashes(*decision.Hashing)
	return true, nil
}
