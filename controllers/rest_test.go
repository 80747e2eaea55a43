package controllers

import (
	"testing"
	"time"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/etcd"
)

func TestALargerFleetIsObservedLessOften(t *testing.T) {
	for plans, want := range map[int]time.Duration{1: 30 * time.Second, 12: 30 * time.Second, 50: 2 * time.Minute, 125: 5 * time.Minute, 1000: 5 * time.Minute} {
		if got := observeEvery(5*time.Minute, plans); got != want {
			t.Errorf("%d plans are observed every %s, want %s", plans, got, want)
		}
	}
}

type closingEtcd struct {
	etcd.Cluster
	closed bool
}

func (c *closingEtcd) CloseIdleHTTP() { c.closed = true }

func TestOnlyALargeDatabaseKeepsHTTPAtRest(t *testing.T) {
	for size, want := range map[int64]bool{cluster.SmallDatabase: true, cluster.SmallDatabase + 1: false} {
		members := &closingEtcd{}
		p := &pass{
			r: &planReconciler{PlanOptions: PlanOptions{ObserveInterval: time.Minute}}, object: &v1.EtcdLifecyclePlan{}, connection: &connection{etcd: members},
			refresh: func(*cluster.PlatformStatus) bool { return true }, decision: cluster.Decision{Reason: v1.ReasonReconciled},
		}
		p.Statuses = map[string]cluster.EndpointStatus{"member": {HasQuorum: true, DBSize: size}}
		if begun := p.beginRest(&rest{}); !begun || members.closed != want {
			t.Errorf("with %d bytes: at rest is %t, and closed is %t", size, begun, members.closed)
		}
	}
}
