package load_test

import (
	"strings"
	"testing"

	"github.com/etcdplan/etcdplan/internal/cli/load"
	"github.com/etcdplan/etcdplan/test/must"
)

func TestAPatchThatMissesItsPlanIsPlaced(t *testing.T) {
	const (
		overlay = "prod/kustomization.yaml"
		kind    = `:2: kind: must be EtcdLifecyclePlan, not "EtcdLifeCyclePlan"`
		version = `:1: apiVersion: must be etcdplan.dev/v1alpha1, not "etcdplan.io/v1alpha1"`
		fix     = " to patch; give the namespace and name of etcdplan-system/main"
	)
	for _, tc := range []struct{ file, old, slip, want string }{
		{"base/plan.yaml", "Lifecycle", "LifeCycle", "base/plan.yaml" + kind},
		{"prod/patch.yaml", "Lifecycle", "LifeCycle", "prod/patch.yaml" + kind},
		{"base/plan.yaml", ".dev", ".io", "base/plan.yaml" + version},
		{"prod/patch.yaml", ".dev", ".io", "prod/patch.yaml" + version},
		{"prod/patch.yaml", "main", "mian", "prod/patch.yaml:3: metadata.name: there is no plan etcdplan-system/mian" + fix},
		{"prod/patch.yaml", ", namespace: etcdplan-system", "", "prod/patch.yaml:3: metadata.name: there is no plan default/main" + fix},
		{overlay, onBase, "", "prod/patch.yaml:3: metadata.name: there is no plan etcdplan-system/main to patch; list the plan under resources"},
	} {
		t.Run(tc.want, func(t *testing.T) {
			all := withBase(files{overlay: onBase + "patches:\n- path: patch.yaml\n", "prod/patch.yaml": patchHead + "spec: {suspend: true}\n"})
			all[tc.file] = strings.Replace(all[tc.file], tc.old, tc.slip, 1)
			checkout(t, all)
			_, messages := loadPlans(t, "prod", load.Options{})
			must.Equal(t, messages, []string{tc.want})
		})
	}
}

func TestASlipInATargetIsAWarning(t *testing.T) {
	const ours = "kind: EtcdLifecyclePlan, "
	slip := func(field, typed, meant string) []string {
		return []string{"prod/kustomization.yaml:4: target." + field + `: "` + typed + `" matches no plan, so the patch changes none; did you mean ` + meant + "?"}
	}
	for target, want := range map[string][]string{
		"kind: EtcdLifeCyclePlan":           slip("kind", "EtcdLifeCyclePlan", "EtcdLifecyclePlan"),
		ours + "name: mian":                 slip("name", "mian", "main"),
		ours + "namespace: etcdplan-systam": slip("namespace", "etcdplan-systam", "etcdplan-system"),
		ours + "group: etcplan.dev":         slip("group", "etcplan.dev", "etcdplan.dev"),
		ours + "version: v1alpha2":          slip("version", "v1alpha2", "v1alpha1"),
		ours + "name: main":                 nil,
		ours + "name: mai.":                 nil,
		ours + "name: events":               nil,
		"kind: Deployment, name: mail":      nil,
	} {
		t.Run(target, func(t *testing.T) {
			checkout(t, withBase(files{"prod/kustomization.yaml": onBase + "patches:\n- target: {" + target + "}\n  patch: '- {op: add, path: /spec/suspend, value: true}'\n"}))
			report, err := load.Validate([]string{"."}, load.Options{})
			must.Equal(t, err, nil)
			must.Equal(t, rendered(report.Problems), nil)
			must.Equal(t, rendered(report.Warnings), want)
		})
	}
}
