package plan_test

import (
	"strings"
	"testing"
	"time"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/plan"
)

func withOrder(order *v1.RecoveryOrder) plan.Plan {
	return plan.Parse(&v1.EtcdLifecyclePlan{Spec: v1.EtcdLifecyclePlanSpec{
		Pods: &v1.Pods{}, Scaling: v1.Scaling{Members: 3}, Upgrade: v1.Upgrade{Version: "3.6.17"}, Recovery: order,
	}})
}

func TestOnlyAnotherMeaningIsAnotherOrder(t *testing.T) {
	given := v1.RecoveryOrder{ClusterID: "c1", From: v1.FromBackup, Time: "2027-01-09T02:04:00Z", Stopped: []string{"a", "b"}}
	first := withOrder(&given)
	for name, c := range map[string]struct {
		edit  func(*v1.RecoveryOrder)
		isNew bool
	}{
		"leading zeros":      {func(o *v1.RecoveryOrder) { o.ClusterID = "00c1" }, false},
		"another time zone":  {func(o *v1.RecoveryOrder) { o.Time = "2027-01-09T03:04:00+01:00" }, false},
		"names in new order": {func(o *v1.RecoveryOrder) { o.Stopped = []string{"b", "a"} }, false},
		"another time":       {func(o *v1.RecoveryOrder) { o.Time = "2027-01-09T02:04:01Z" }, true},
		"one name fewer":     {func(o *v1.RecoveryOrder) { o.Stopped = []string{"a"} }, true},
		"another attempt":    {func(o *v1.RecoveryOrder) { o.Attempt = 1 }, true},
	} {
		edited := given
		c.edit(&edited)
		second := withOrder(&edited)
		if isNew := second.Order.Digest != first.Order.Digest; isNew != c.isNew {
			t.Errorf("with %s, whether the order is new is %t", name, isNew)
		}
		if second.ChangedSince(withOrder(nil).Attempt) {
			t.Errorf("with %s, the order would retry a step that has failed", name)
		}
	}
}

func TestInvalidOrders(t *testing.T) {
	for field, orders := range map[string][]v1.RecoveryOrder{
		"spec.recovery.clusterID": {{ClusterID: "000", From: v1.FromSurvivor}},
		"spec.recovery.time":      {{ClusterID: "c1", From: v1.FromBackup, Time: "2027-01-09 02:04"}, {ClusterID: "c1", From: v1.FromBackup, Time: "0001-01-01T00:00:00Z"}},
	} {
		for _, order := range orders {
			if got := plan.Describe(withOrder(&order).Validate(time.Now())); !strings.HasPrefix(got, field+": ") {
				t.Errorf("%+v has the errors %q, want one about %s", order, got, field)
			}
		}
	}
}
