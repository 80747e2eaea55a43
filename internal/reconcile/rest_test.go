package reconcile_test

import (
	"testing"
	"time"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/model"
	"github.com/etcdplan/etcdplan/internal/plan"
	"github.com/etcdplan/etcdplan/internal/reconcile"
)

func TestOnlyTrafficLeavesADecisionConfirmed(t *testing.T) {
	onDisks := v1.Snapshots{Schedule: "0 6 * * *"}
	inBucket := v1.Snapshots{Schedule: "0 6 * * *", URL: "s3://backups/etcd", SecretRef: &v1.SecretReference{Name: "keys"}}
	moveRevision := func(c *model.Cluster, by int64) {
		for _, host := range c.Hosts {
			host.Revision += by
		}
	}
	traffic := func(c *model.Cluster) {
		moveRevision(c, 100)
		c.DBSize, c.Now = 2*c.DBSize, c.Now.Add(10*time.Second)
	}
	for what, tc := range map[string]struct {
		snapshots v1.Snapshots
		change    func(*model.Cluster)
		confirmed bool
	}{
		"writes":                  {onDisks, traffic, true},
		"writes, with a bucket":   {inBucket, traffic, true},
		"a due snapshot":          {onDisks, func(c *model.Cluster) { c.Now = c.Now.Add(6 * time.Hour) }, false},
		"a worker that is silent": {inBucket, func(c *model.Cluster) { c.Now = c.Now.Add(time.Hour) }, false},
		"a lower revision":        {onDisks, func(c *model.Cluster) { moveRevision(c, -1) }, false},
		"a nearly full database":  {onDisks, func(c *model.Cluster) { c.DBSize = 1900 << 20 }, false},
	} {
		p := plan.Parse(&v1.EtcdLifecyclePlan{Spec: v1.EtcdLifecyclePlanSpec{
			Pods: &v1.Pods{}, Scaling: v1.Scaling{Members: 3}, Upgrade: v1.Upgrade{Version: "3.6.17"}, Snapshots: tc.snapshots,
		}})
		c := model.Healthy(p, 3)
		in, decision := &reconcile.Input{Plan: p, Observation: c.Observe()}, c.Decide(p)
		if !reconcile.IsAtRest(in, decision) {
			t.Fatalf("before %s, the cluster is not at rest: %+v", what, decision)
		}
		tc.change(c)
		in.Statuses = c.Observe().Statuses
		if _, confirmed := reconcile.Confirm(in, decision, c.Now); confirmed != tc.confirmed {
			t.Errorf("after %s, the decision is confirmed: got %t", what, confirmed)
		}
	}
}
