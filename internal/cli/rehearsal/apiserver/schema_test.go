package apiserver_test

import (
	"strings"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/etcdplan/etcdplan/internal/cli/rehearsal/apiserver"
	"github.com/etcdplan/etcdplan/test/must"
)

func TestARejectionNamesTheFieldAndTheFix(t *testing.T) {
	c := connect(t, start(t, apiserver.Options{}).Config())
	for name, test := range map[string]struct{ spec, field, fix string }{
		"no members": {
			`{pods: {}, scaling: {members: 0}, upgrade: {version: 3.7.4}}`,
			"spec.scaling.members", "must be from 1 to 9",
		},
		"two members under HA": {
			`{pods: {}, scaling: {members: 2}, upgrade: {version: 3.7.4}}`,
			"spec.scaling.members", "HA needs at least 3 members, not 2; raise it, or set strategy: Unsafe",
		},
		"a numeric version": {
			`{pods: {}, scaling: {members: 3}, upgrade: {version: 3.7}}`,
			"spec.upgrade.version", "must be of type string",
		},
		"a floating version": {
			`{pods: {}, scaling: {members: 3}, upgrade: {version: latest}}`,
			"spec.upgrade.version", "three parts, such as 3.6.17",
		},
		"both runtimes": {
			`{pods: {}, staticPods: {}, scaling: {members: 3}, upgrade: {version: 3.7.4}}`,
			"spec", "staticPods and pods exclude each other; remove one",
		},
		"no runtime": {
			`{scaling: {members: 3}, upgrade: {version: 3.7.4}}`,
			"spec", "add `staticPods: {}` or `pods: {}`",
		},
		"a duration in days": {
			`{pods: {}, scaling: {members: 3, joinTimeout: 1d}, upgrade: {version: 3.7.4}}`,
			"spec.scaling.joinTimeout", "a unit of s, m or h, such as 15m",
		},
	} {
		t.Run(name, func(t *testing.T) {
			err := c.Create(t.Context(), newPlan(t, test.spec))
			if !apierrors.IsInvalid(err) {
				t.Fatalf("Create = %v, want it rejected as invalid", err)
			}
			if message := err.Error(); !strings.Contains(message, test.field+":") || !strings.Contains(message, test.fix) {
				t.Errorf("the message lacks %q or %q: %s", test.field, test.fix, message)
			}
		})
	}
}

func TestAMinimalPlanIsDefaulted(t *testing.T) {
	plan := newPlan(t, minimalSpec)
	must.Check(t, connect(t, start(t, apiserver.Options{}).Config()).Create(t.Context(), plan))
	for path, want := range map[string]any{
		"spec.scaling.strategy":         "HA",
		"spec.scaling.joinTimeout":      "15m",
		"spec.rollout.onFailure":        "Rollback",
		"spec.rollout.memberTimeout":    "5m",
		"spec.rollout.soak":             "0s",
		"spec.replacement.policy":       "OnDelete",
		"spec.replacement.unhealthyFor": "10m",
		"spec.snapshots.keep":           int64(5),
		"status.observedGeneration":     int64(-1),
	} {
		got, _, err := unstructured.NestedFieldNoCopy(plan.Object, strings.Split(path, ".")...)
		if err != nil || got != want {
			t.Errorf("%s = %v (%v), want %v", path, got, err, want)
		}
	}
}
