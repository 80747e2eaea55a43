package planner_test

import (
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/planner"
)

func (s *story) doAll(commands string) *story {
	for command := range strings.SplitSeq(commands, ";") {
		if words := strings.Fields(command); len(words) > 0 {
			s.do(words)
		}
	}
	return s
}

// withoutPlan runs the controller with no plan, beside a machine controller, and returns the final guards and hooks.
func (s *story) withoutPlan(goneFor time.Duration) (protection string, last cluster.Decision) {
	c, plan := s.cluster, s.plan()
	plan.Deleted, plan.Members = true, 0
	s.out.Reset()
	for range 20 {
		c.React()
		last = planner.WithoutPlan(plan, c.Observe(), goneFor, c.Now)
		if last.Claimed || last.Call != nil || last.Journal.Sequence != c.Journal.Sequence {
			s.t.Fatalf("a step was taken with no plan: %+v", last)
		}
		for _, host := range c.Hosts {
			if spec, written := last.Members[host.Name]; written && !cmp.Equal(spec, host.Spec) {
				s.t.Fatalf("%s was told something with no plan: %+v", host.Name, spec)
			}
		}
		c.Journal = last.Journal
		c.ApplyDesiredState(*last.DesiredState)
		for _, event := range c.RunMachines() {
			if !strings.HasSuffix(event, "drained") {
				s.printf("%s;", event)
			}
		}
		if !c.HasQuorum() {
			s.t.Fatalf("the quorum is lost:\n%s", s.out.String())
		}
	}
	s.printProtection()
	return strings.Join(strings.Fields(s.out.String()), " "), last
}

func TestProtectionWithoutAPlan(t *testing.T) {
	const (
		three = "cluster hosts=3; kubeadm; machine m1 m2 m3; run; "
		five  = "cluster hosts=5 scaling.members=5; kubeadm; machine m1 m2 m3 m4 m5; run; "
		lone  = "cluster hosts=1 scaling.members=1 scaling.strategy=Unsafe; kubeadm; machine m1; run; "
	)
	for name, test := range map[string]struct {
		commands, want, waits string
		goneFor               time.Duration
	}{
		"an evicted guard returns": {three + "evict m1", "minAvailable=2 guards=[m1 m2 m3] held=[m1 m2 m3]", "", 0},
		"not under a cordon":       {three + "cordon m1; evict m1", "minAvailable=2 guards=[m2 m3] held=[m1 m2 m3] avoid=m1", "", 0},
		"a newcomer is guarded":    {three + "join m4", "minAvailable=3 guards=[m1 m2 m3 m4] held=[m1 m2 m3]", "", 0},
		"a Machine gives the plan time to return": {three + "delete-machine m2",
			"minAvailable=2 guards=[m1 m2 m3] held=[m1 m2 m3] avoid=m2", "", time.Second},
		"then it goes": {three + "delete-machine m2", "m2 is powered off; minAvailable=2 guards=[m1 m3] held=[m1 m3]", "", time.Hour},
		"of all three, one goes": {three + "delete-machine m1 m2 m3",
			"m1 is powered off; minAvailable=2 guards=[m2 m3] held=[m2 m3] avoid=m2,m3", "machine-m2", time.Hour},
		"of all five, two go": {five + "delete-machine m1 m2 m3 m4 m5",
			"m1 is powered off; m2 is powered off; minAvailable=3 guards=[m3 m4 m5] held=[m3 m4 m5] avoid=m3,m4,m5", "machine-m3", time.Hour},
		"a dead member's goes first": {three + "power-off m3; delete-machine m1 m3",
			"m3 is powered off; minAvailable=2 guards=[m1 m2] held=[m1 m2] avoid=m1", "machine-m1", time.Hour},
		"a lone member's stays":   {lone + "delete-machine m1", "minAvailable=0 guards=[] held=[m1] avoid=m1", "machine-m1", time.Hour},
		"one with no member goes": {three + "join-no-etcd m4; machine m4; run; delete-machine m4", "m4 is powered off; minAvailable=2 guards=[m1 m2 m3] held=[m1 m2 m3]", "", time.Hour},
		"a release stands":        {three + "plan managementState=Released; run", "minAvailable=0 guards=[] held=[]", "", time.Hour},
		"with no journal, only a waiting Machine is held": {lone + "join-no-etcd m2; machine m2; run; delete-machine m1; delete-journal; plan managementState=Released",
			"minAvailable=0 guards=[] held=[m1]", "", 0},
		"pods keep the budget of the members that they have": {"cluster hosts=5 staticPods pods={}; pods; run; plan scaling.members=5; run steps=1",
			"minAvailable=2 guards=[]", "", 0},
	} {
		t.Run(name, func(t *testing.T) {
			got, last := (&story{t: t}).doAll(test.commands).withoutPlan(test.goneFor)
			if got != test.want {
				t.Errorf("got  %s\nwant %s", got, test.want)
			}
			if last.Reason != v1.ReasonPlanDeleted || strings.Contains(last.Message, " waits") != (test.waits != "") || !strings.Contains(last.Message, test.waits) {
				t.Errorf("it says %s: %s", last.Reason, last.Message)
			}
		})
	}
}
