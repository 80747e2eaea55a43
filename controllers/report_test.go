package controllers

import (
	"errors"
	"testing"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/test/must"
)

func TestAFailedPassKeepsNoProgressThatMayBeWrong(t *testing.T) {
	plan, failure := &v1.EtcdLifecyclePlan{}, errors.New("no answer")
	plan.Status.Progress, plan.Status.Revert = &v1.Progress{Step: 4}, &v1.Revert{Possible: true}
	must.Equal(t, failedDecision(plan, cluster.Decision{}, failure).Status, plan.Status)

	irreversible := cluster.Decision{Status: v1.EtcdLifecyclePlanStatus{Revert: &v1.Revert{Message: "too late"}}}
	must.Equal(t, failedDecision(plan, irreversible, failure).Status.Revert, irreversible.Status.Revert)

	plan.Generation++
	must.Equal(t, failedDecision(plan, cluster.Decision{}, failure).Status, v1.EtcdLifecyclePlanStatus{})
}
