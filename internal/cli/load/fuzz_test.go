package load_test

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/etcdplan/etcdplan/internal/cli/load"
	"github.com/etcdplan/etcdplan/test/must"
)

func expectSafe(t *testing.T, plans int, problems []string) {
	t.Helper()
	unsafe := func(r rune) bool { return !strconv.IsGraphic(r) }
	if plans+len(problems) == 0 || strings.ContainsFunc(strings.Join(problems, ""), unsafe) {
		t.Errorf("got %d plans and the problems %q", plans, problems)
	}
}

func FuzzLoad(f *testing.F) {
	samples, _ := filepath.Glob("testdata/*.yaml") // the pattern is well formed
	for _, sample := range samples {
		content, err := os.ReadFile(sample)
		if err != nil {
			f.Fatal(err)
		}
		f.Add(string(content))
	}
	f.Add(clean + "  flags: {a: 1, --enable-v2: yes}\n  replacement: {members: [a]}\n")
	f.Add(clean + "  windows: [{schedule: 0 2 * * SAT, duration: 4h, timeZone: Europe/Berlin}, null]\n")
	f.Add(clean + "  bootstrap: {join: {endpoints: ['https://a:1']}}\n  managementState: Released\n")
	f.Add(edited("members: 3", "<<: &a {members: '${N:=3}'}", "main", "${NAME:1:2}"))
	f.Add("a: [\n---\n" + clean + "---\nb: *c\n")
	f.Add(`{"kind": "EtcdLifecyclePlan", "metadata": {"labels": {"a": null}}, "spec": {"scaling": [1]}}`)
	f.Add(aliasBomb)

	f.Fuzz(func(t *testing.T, text string) {
		valid, problems, warnings := validate(t, text)
		expectSafe(t, valid, append(problems, warnings...))

		// What is accepted must be accepted again as the API server would store it.
		plans, _ := loadPlans(t, "-", piped(text, map[string]string{"NAME": "main"}))
		for _, plan := range plans {
			stored, err := yaml.Marshal(plan.Object)
			if err == nil && !strings.Contains(string(stored), "${") {
				_, problems := loadPlans(t, "-", piped(string(stored), nil))
				must.Equal(t, problems, nil)
			}
		}
	})
}

func FuzzPatch(f *testing.F) {
	f.Add(patchHead + "spec: {scaling: {members: 2}, windows: [{schedule: a}]}\n")
	f.Add(patchHead + "$patch: delete\n")
	f.Add("- {op: replace, path: /metadata/name, value: b}\n- {op: add, path: /spec/flags, value: {a: [1]}}\n")

	f.Fuzz(func(t *testing.T, patch string) {
		checkout(t, withBase(files{
			"prod/kustomization.yaml": onBase + "patches: [{path: patch.yaml, target: {name: main}}]\n",
			"prod/patch.yaml":         patch,
		}))
		report, err := load.Validate([]string{"prod"}, load.Options{})
		if err != nil {
			t.Fatal(err)
		}
		expectSafe(t, len(report.Plans), rendered(report.Problems))
	})
}
