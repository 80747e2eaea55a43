package step

import (
	"fmt"
	"testing"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/plan"
	"github.com/etcdplan/etcdplan/internal/planner/state"
	"github.com/etcdplan/etcdplan/test/must"
)

func TestEveryActionHasADescription(t *testing.T) {
	for _, action := range memberActions {
		if action.Name() != v1.ActionRestart && (Step{Action: action}).description() == "" {
			t.Errorf("%s has no description", action.Name())
		}
	}
}

func TestDescriptionOfARestart(t *testing.T) {
	type flags = map[string]string
	on := func(version string, declared flags) v1.MemberConfig { return plan.NewConfig(version, "", declared) }
	plain, many := on("3.6.17", nil), flags{}
	for i := range 8 {
		many[fmt.Sprint("f", i)] = "1"
	}
	for _, test := range []struct {
		from, to v1.MemberConfig
		want     string
	}{
		{plain, on("3.6.17", flags{"log-level": "secret"}), "set the flag log-level"},
		{on("3.6.17", flags{"a": "1", "b": "1", "c": "1", "d": "1"}), on("3.6.17", flags{"a": "2", "b": "1", "e": "1"}), "set the flags a, e; remove the flags c, d"},
		{plain, on("3.6.17", many), "set the flags f0, f1, f2, f3, f4, f5 and 2 more"},
		{on("3.6.17", flags{"feature-gates": "A=true,B=true"}), on("3.6.17", flags{"feature-gates": "A=true"}), "set the flag feature-gates"},
		{on("3.5.36", flags{"experimental-initial-corrupt-check": "true"}), on("3.6.17", flags{"feature-gates": "InitialCorruptCheck=true"}), "upgrade from 3.5.36"},
		{on("3.7.4", flags{"log-level": "warn"}), plain, "downgrade from 3.7.4; remove the flag log-level"},
		{plain, plan.NewConfig("3.6.17", "example.com/etcd", nil), "change the image"},
		{plain, plan.WithTemplate(plain, "{}"), "change the pod template"},
		{plan.LegacyConfig("3.6.17"), plain, "take over from another tool's manifest"},
		{plain, plain, UnknownSettings},
	} {
		must.Equal(t, describeRestart(&state.Member{Host: &cluster.Host{}, Config: &test.from}, &test.to), test.want)
	}
}
