package planner_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/model"
	"github.com/etcdplan/etcdplan/internal/plan"
	"github.com/etcdplan/etcdplan/internal/planner"
)

func controlPlaneOn(version string) plan.Plan {
	return plan.Parse(&v1.EtcdLifecyclePlan{Spec: v1.EtcdLifecyclePlanSpec{
		StaticPods: &v1.StaticPods{}, Scaling: v1.Scaling{Members: 3}, Upgrade: v1.Upgrade{Version: version},
	}})
}

func kubeadmOn(version string) *model.Cluster {
	c := model.Healthy(controlPlaneOn(version), 3)
	c.BecomeKubeadm()
	return c
}

// play runs 100 decisions, 10 s apart, and shows each decision to watch.
func play(c *model.Cluster, plan plan.Plan, watch func(cluster.Decision)) (decision cluster.Decision) {
	for range 100 {
		decision = c.Decide(plan)
		watch(decision)
		c.Apply(decision)
		c.React()
		c.Settle()
		c.Now = c.Now.Add(10 * time.Second)
	}
	return decision
}

func TestNodesKeepTheOldImageUntilTheRolloutEnds(t *testing.T) {
	c, kept := kubeadmOn("3.6.16"), map[string]bool{}
	last := play(c, controlPlaneOn("3.6.17"), func(d cluster.Decision) {
		for _, host := range c.Hosts {
			baseline := d.Members[host.Name].Baseline
			if needed := host.Actual.Config.Version != d.Journal.Baseline.Version; needed && (baseline == nil || baseline.Version != "3.6.16") {
				t.Errorf("%s has moved on, and keeps the image of %v", host.Name, baseline)
			}
			kept[host.Name] = kept[host.Name] || baseline != nil
		}
	})
	for name, spec := range last.Members {
		if !last.Ready() || spec.Baseline != nil || !kept[name] {
			t.Errorf("at the end, the plan says %s, and %s keeps %v (it has kept one: %t)", last.Reason, name, spec.Baseline, kept[name])
		}
	}
}

func TestARolloutWaitsForEveryStandby(t *testing.T) {
	for want, missing := range map[string]v1.NoStandby{v1.ReasonProgressing: {}, v1.ReasonHostError: {Error: "the standby cannot start"}} {
		c := kubeadmOn("3.6.16")
		c.Hosts[2].Actual.NoStandby = &missing
		last := play(c, controlPlaneOn("3.6.17"), func(d cluster.Decision) {
			if d.Claimed {
				t.Errorf("it would %s", d.Journal.Step.Summary)
			}
		})
		if last.Reason != want || !strings.Contains(last.Message, "standby") {
			t.Errorf("got %s: %s", last.Reason, last.Message)
		}
	}
}

func TestHostsWarnOfWhatOnlyAPersonMayDo(t *testing.T) {
	c := kubeadmOn("3.6.17")
	observed := c.Observe()
	for i, left := range []time.Duration{-time.Hour, 29 * 24 * time.Hour, 31 * 24 * time.Hour} {
		observed.Hosts[i].Status.APIServer = &v1.APIServerStatus{CertificateNotAfter: new(metav1.NewTime(c.Now.Add(left)))}
	}
	observed.Hosts[2].Status.KeptData = &v1.KeptData{Where: "/var/lib/etcd/before-restore-*", Bytes: 300 << 20}

	want := []cluster.Event{
		{Reason: v1.ReasonCertificateExpiring, Message: "API server on m1"}, {Reason: v1.ReasonCertificateExpiring, Message: "API server on m2"},
		{Reason: v1.ReasonDataSetAside, Message: "300 MiB in /var/lib/etcd/before-restore-* on m3"},
	}
	got := planner.Next(controlPlaneOn("3.6.17"), observed, c.Now).Warnings
	if !slices.EqualFunc(got, want, func(a, b cluster.Event) bool { return a.Reason == b.Reason && strings.Contains(a.Message, b.Message) }) {
		t.Errorf("got %v", got)
	}
}
