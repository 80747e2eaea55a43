package platform_test

import (
	"context"
	"slices"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/plan"
	"github.com/etcdplan/etcdplan/internal/runtime/platform"
	"github.com/etcdplan/etcdplan/test/must"
)

// spy records its calls, each with the names of the members that it was given.
type spy struct {
	platform.Platform
	calls []string
}

func (s *spy) called(call string, members []v1.EtcdMember) {
	for _, m := range members {
		call += " " + m.Name
	}
	s.calls = append(s.calls, call)
}

func (s *spy) EnsureCredentials(_ context.Context, _ types.NamespacedName, _ plan.Plan, members []v1.EtcdMember) error {
	s.called("ensure", members)
	return nil
}

func (s *spy) Observe(_ context.Context, _ types.NamespacedName, _ plan.Plan, members []v1.EtcdMember) (platform.Observation, error) {
	s.called("observe", members)
	return platform.Observation{}, nil
}

func TestRouter(t *testing.T) {
	members := []v1.EtcdMember{
		{ObjectMeta: metav1.ObjectMeta{Name: "node", Labels: map[string]string{v1.ClusterLabel: "main"}}},
		{ObjectMeta: metav1.ObjectMeta{Name: "store-1", Labels: map[string]string{v1.ClusterLabel: "store"}}, Spec: v1.EtcdMemberSpec{Pod: &v1.PodSettings{}}},
	}
	for name, tc := range map[string]struct {
		plan, runtime string
		podsOff       bool
		calls         []string
		rejection     string
	}{
		"pods":                  {plan: "store", runtime: plan.RuntimePods, calls: []string{"ensure store-1", "observe store-1"}},
		"static pods":           {plan: "main", runtime: plan.RuntimeStaticPods, podsOff: true, calls: []string{"ensure node", "observe node"}},
		"switch to pods":        {plan: "main", runtime: plan.RuntimePods, rejection: "restore spec.staticPods"},
		"switch to static pods": {plan: "store", runtime: plan.RuntimeStaticPods, rejection: "restore spec.pods"},
		"pods turned off":       {plan: "store", runtime: plan.RuntimePods, podsOff: true, rejection: "--pods=false"},
	} {
		pods, staticPods := &spy{}, &spy{}
		router, all := platform.Router{plan.RuntimePods: pods, plan.RuntimeStaticPods: staticPods}, []platform.Platform{pods, staticPods}
		if tc.podsOff {
			router[plan.RuntimePods], all = nil, all[1:]
		}
		if !slices.Equal(router.All(), all) {
			t.Errorf("%s: All returns %v, want %v", name, router.All(), all)
		}

		target, key := must.Have(router.For(tc.runtime))(t), types.NamespacedName{Name: tc.plan}
		must.Check(t, target.EnsureCredentials(t.Context(), key, plan.Plan{}, members))
		rejected := must.Have(target.Observe(t.Context(), key, plan.Plan{}, members))(t).ObserveError
		if (rejected == nil) != (tc.rejection == "") || (rejected != nil && !strings.Contains(rejected.Message, tc.rejection)) {
			t.Errorf("%s: rejected with %v, want %q", name, rejected, tc.rejection)
		}
		chosen, other := pods, staticPods
		if tc.runtime == plan.RuntimeStaticPods {
			chosen, other = other, chosen
		}
		if !slices.Equal(chosen.calls, tc.calls) || other.calls != nil {
			t.Errorf("%s: its platform got %q and the other got %q, want only %q", name, chosen.calls, other.calls, tc.calls)
		}
	}

	if _, err := (platform.Router{plan.RuntimePods: &spy{}}).For("systemd"); err == nil {
		t.Error("an unknown runtime has a platform")
	}
}
