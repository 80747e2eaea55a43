package load_test

import (
	"strings"
	"testing"

	"github.com/etcdplan/etcdplan/internal/cli/load"
	"github.com/etcdplan/etcdplan/test/must"
)

func TestAPatchThatMissesItsPlanIsAnError(t *testing.T) {
	for _, slip := range [][2]string{{"Lifecycle", "LifeCycle"}, {".dev", ".io"}, {"main", "mian"}, {", namespace: etcdplan-system", ""}} {
		t.Run(slip[0], func(t *testing.T) {
			patch := strings.Replace(patchHead, slip[0], slip[1], 1) + "spec: {suspend: true}\n"
			checkout(t, withBase(files{"prod/kustomization.yaml": onBase + "patches:\n- path: patch.yaml\n", "prod/patch.yaml": patch}))
			_, messages := loadPlans(t, "prod", load.Options{})
			if len(messages) != 1 || !strings.HasPrefix(messages[0], "prod/kustomization.yaml: kustomize cannot build it: no resource matches") {
				t.Errorf("got %q, want kustomize's error", messages)
			}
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
