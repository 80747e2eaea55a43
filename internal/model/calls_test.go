package model_test

import (
	"strings"
	"testing"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/model"
	"github.com/etcdplan/etcdplan/internal/plan"
)

func TestAnUnknownCallFails(t *testing.T) {
	spec := v1.EtcdLifecyclePlanSpec{Scaling: v1.Scaling{Members: 3}, Upgrade: v1.Upgrade{Version: "3.6.17"}}
	c := model.Running(plan.Parse(&v1.EtcdLifecyclePlan{Spec: spec}), 3)

	err := c.Call(cluster.Call{Action: "NoSuchAction", Via: c.Hosts[0].ClientURL})
	if err == nil || !strings.Contains(err.Error(), "NoSuchAction") {
		t.Errorf("got %v, want an error that names the action", err)
	}
}
