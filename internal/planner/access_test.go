package planner_test

import (
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/planner"
)

func TestARejectedProbeIsNotAFailure(t *testing.T) {
	const denied = `the user "controller" must have the role root`
	needsRoot := func(status cluster.EndpointStatus) cluster.EndpointStatus { status.AuthError = denied; return status }
	givesNoStatus := func(cluster.EndpointStatus) cluster.EndpointStatus {
		return cluster.EndpointStatus{Error: "gives no status", AuthError: denied}
	}
	distrusts := func(cluster.EndpointStatus) cluster.EndpointStatus {
		return cluster.EndpointStatus{Error: "refuses the certificate", TLSFailure: true}
	}

	for name, test := range map[string]struct {
		commands, rejecting string
		rejection           func(cluster.EndpointStatus) cluster.EndpointStatus
		says                string
		available           metav1.ConditionStatus
	}{
		"at rest":                   {"", "m1 m2 m3", needsRoot, denied, metav1.ConditionTrue},
		"before a change":           {"plan upgrade.version=3.7.4", "m1 m2 m3", needsRoot, denied, metav1.ConditionTrue},
		"before a repair":           {"hang m3", "m1 m2", needsRoot, denied, metav1.ConditionTrue},
		"on nodes":                  {"kubeadm; run", "m1 m2 m3", needsRoot, "kube-etcd-healthcheck-client", metav1.ConditionTrue},
		"one gives no status":       {"", "m3", givesNoStatus, denied, metav1.ConditionTrue},
		"all give no status":        {"", "m1 m2 m3", givesNoStatus, denied, metav1.ConditionUnknown},
		"all refuse a certificate":  {"", "m1 m2 m3", distrusts, "m1 refuses the certificate", metav1.ConditionUnknown},
		"most do, and one has hung": {"hang m3", "m1 m2", distrusts, "restore nothing", metav1.ConditionUnknown},
	} {
		t.Run(name, func(t *testing.T) {
			s := (&story{t: t}).doAll("cluster hosts=4 replacement.policy=Automatic; run; " + test.commands)
			c := s.cluster
			var d cluster.Decision
			for range 4 {
				c.React()
				observed := c.Observe()
				for name := range strings.FieldsSeq(test.rejecting) {
					observed.Statuses[s.host(name).ClientURL] = test.rejection(observed.Statuses[s.host(name).ClientURL])
				}
				if d = planner.Next(s.plan(), observed, c.Now); d.Claimed || d.Hashing != nil {
					t.Fatalf("it goes on: %s", d.Message)
				}
				c.Apply(d)
				c.Now = c.Now.Add(time.Hour)
			}
			if d.Reason != v1.ReasonAccessDenied || !d.Stalled() || !strings.Contains(d.Message, test.says) {
				t.Errorf("it says %s: %s", d.Reason, d.Message)
			}
			if available := meta.FindStatusCondition(d.Status.Conditions, v1.AvailableCondition); available.Status != test.available {
				t.Errorf("Available is %+v", available)
			}
		})
	}
}
