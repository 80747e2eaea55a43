package load_test

import (
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/etcdplan/etcdplan/internal/cli/load"
	"github.com/etcdplan/etcdplan/test/must"
)

const (
	onBase    = "resources:\n- ../base\n"
	patchHead = "apiVersion: etcdplan.dev/v1alpha1\nkind: EtcdLifecyclePlan\nmetadata: {name: main, namespace: etcdplan-system}\n"
)

func withBase(more files) files {
	all := files{"base/kustomization.yaml": "resources: [plan.yaml]\n", "base/plan.yaml": clean}
	maps.Copy(all, more)
	return all
}

func summaries(plans []load.Plan) []string {
	var lines []string
	for _, p := range plans {
		lines = append(lines, fmt.Sprintf("%s: %s/%s of %d", p.Source, p.Object.Namespace, p.Object.Name, p.Object.Spec.Scaling.Members))
	}
	return lines
}

func TestOverlay(t *testing.T) {
	utf16, err := os.ReadFile("testdata/same-utf16.yaml")
	if err != nil {
		t.Fatal(err)
	}
	checkout(t, withBase(files{
		"base/plan.yaml":             string(utf16),
		"my prod/kustomization.yaml": onBase + "namespace: prod\nnamePrefix: eu-\npatches:\n- path: size.yaml\n",
		"my prod/size.yaml":          patchHead + "spec:\n  scaling:\n    members: ${N}\n  flags: {snapshot-count: 9007199254740993}\n",
	}))
	if err := os.Symlink("../my prod", "base/link"); err != nil {
		t.Fatal(err)
	}
	for _, path := range []string{"my prod", "./my prod/", "base/link"} {
		plans, messages := loadPlans(t, path, load.Options{Vars: map[string]string{"N": "5"}})
		must.Equal(t, messages, nil)
		must.Equal(t, summaries(plans), []string{path + ": prod/eu-main of 5"})
		for _, plan := range plans {
			must.Equal(t, string(plan.Object.Spec.Flags["snapshot-count"].Raw), "9007199254740993")
		}
	}
}

func TestWalk(t *testing.T) {
	checkout(t, withBase(files{
		"a/kustomization.yaml":        onBase + "components: [../five]\n",
		"a/unlisted.yaml":             clean,
		"a/below/unlisted.yaml":       clean,
		"a/canary/kustomization.yaml": "resources: [../../common.yaml]\n",
		"b/kustomization.yml":         onBase + "patches:\n- path: ../seven.yaml\n",
		"five/kustomization.yaml":     "kind: Component\npatches:\n- path: size.yaml\n",
		"five/size.yaml":              patchHead + "spec: {scaling: {members: 5}}\n",
		"unused/kustomization.yaml":   "kind: Component\npatches:\n- path: ../seven.yaml\n",
		"seven.yaml":                  patchHead + "spec: {scaling: {members: 7}}\n",
		"common.yaml":                 edited("main", "shared"),
		"loose/one.yaml":              clean,
		"loose/two.yml":               clean,
		"loose/notes.txt":             clean,
		"chart/template.yaml":         "{{- if .Values.on }}\n\t: [",
		".cache/copy.yaml":            clean,
	}))
	plans, messages := loadPlans(t, ".", load.Options{})
	must.Equal(t, messages, nil)
	must.Equal(t, summaries(plans), []string{
		"a: etcdplan-system/main of 5",
		"a/below/unlisted.yaml: etcdplan-system/main of 3",
		"a/canary: etcdplan-system/shared of 3",
		"b: etcdplan-system/main of 7",
		"loose/one.yaml: etcdplan-system/main of 3",
		"loose/two.yml: etcdplan-system/main of 3",
	})
}

func TestFaultsInADirectory(t *testing.T) {
	const (
		overlay = "prod/kustomization.yaml"
		tooFew  = "spec.scaling.members: HA needs at least 3 members, not 2; raise it, or set strategy: Unsafe"
	)
	for _, tc := range []struct {
		name  string
		files files
		want  string
	}{
		{"in a base of two overlays", files{overlay: onBase + "namePrefix: a-\n", "dev/kustomization.yaml": onBase, "base/plan.yaml": edited("3.6.17", "3.10")},
			"base/plan.yaml:12: spec.upgrade.version: must be an exact version with three parts, such as 3.6.17 (found 3.10)"},
		{"in one of two plans", files{"base/plan.yaml": edited("members: 3", "members: 2") + "---\n" + edited("main", "main-events", "members: 3", "members: 2", "HA", "Unsafe")},
			"base/plan.yaml:9: " + tooFew},
		{"in a patch", files{overlay: onBase + "patches:\n- path: size.yaml\n", "prod/size.yaml": patchHead + "spec:\n  scaling:\n    members: 2\n"},
			"prod/size.yaml:6: " + tooFew},
		{"in an inline patch", files{overlay: onBase + "patches:\n- target: {kind: EtcdLifecyclePlan}\n  patch: |\n    - op: replace\n      path: /spec/scaling/members\n      value: 2\n"},
			overlay + ":8: " + tooFew},
		{"repeated key", files{"base/plan.yaml": clean + "    version: 3.7.4\n"},
			"base/plan.yaml:13: spec.upgrade.version: is given twice, first on line 12; remove one"},
		{"empty runtime", files{"base/plan.yaml": edited("staticPods: {}", "staticPods:")},
			"base/plan.yaml:7: spec.staticPods: is empty, so the API server drops it; write `staticPods: {}`"},
		{"misspelt kind", files{"base/plan.yaml": edited("Lifecycle", "LifeCycle")},
			`base/plan.yaml:2: kind: must be EtcdLifecyclePlan, not "EtcdLifeCyclePlan"`},
		{"the same plan twice", files{"base/kustomization.yaml": "resources: [plan.yaml, copy.yaml]\n", "base/copy.yaml": clean},
			"base/copy.yaml:4: metadata.name: the plan etcdplan-system/main is given twice, first at base/plan.yaml:4; remove or rename one"},
		{"alias bomb", files{"base/kustomization.yaml": "resources: [plan.yaml, more.yaml]\n", "base/more.yaml": aliasBomb}, "base/more.yaml:1: its aliases expand to more than 4 MiB; use fewer"},
		{"alias bomb in a plugin's patch", files{overlay: onBase + "transformers: [t.yaml]\n", "prod/p.yaml": aliasBomb,
			"prod/t.yaml": "{apiVersion: builtin, kind: PatchTransformer, metadata: {name: a}, path: p.yaml}"},
			"prod/p.yaml:1: its aliases expand to more than 4 MiB; use fewer"},
		{"broken loose plan", files{"loose.yaml": edited("  name:", "\tname:")}, "loose.yaml:4: is not valid YAML (found character that cannot start any token)" + syntaxFix},
		{"missing file", files{overlay: onBase + "- gone.yaml\n"}, overlay + `:3: "gone.yaml" does not exist; correct the path, or remove it`},
		{"plain directory", files{overlay: "resources: [more, ../base]\n", "prod/more/a.yaml": ""}, overlay + `:1: "more" has no kustomization.yaml; add one, or list its files`},
		{"includes itself", files{overlay: "resources: [., ../base]\n"}, overlay + `:1: "." leads back to this kustomization; remove it`},
		{"empty kustomization", files{overlay: "", "prod/plan.yaml": clean}, overlay + ": is empty; list the plan's file under resources"},
		{"unknown field", files{overlay: "resource: [../base]\n"},
			overlay + `: kustomize cannot read it (invalid Kustomization: json: unknown field "resource"); correct that field`},
		{"failed build", files{overlay: onBase + "patches:\n- target: {name: main}\n  patch: '- {op: remove, path: /spec/pods}'\n"},
			overlay + ": kustomize cannot build it: error in remove for path: '/spec/pods': Unable to remove nonexistent key: pods: missing value"},
		{"no plan", files{"base/plan.yaml": "kind: Namespace\nmetadata: {name: a}\n"}, "." + noPlan[1:]},
	} {
		t.Run(tc.name, func(t *testing.T) {
			checkout(t, withBase(tc.files))
			_, messages := loadPlans(t, ".", load.Options{})
			must.Equal(t, messages, []string{tc.want})
		})
	}
}

func TestRemoteReferencesAreNeverFetched(t *testing.T) {
	var requests atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { requests.Add(1) }))
	defer server.Close()
	const (
		overlay = "prod/kustomization.yaml"
		plugin  = "{apiVersion: builtin, kind: PatchTransformer, metadata: {name: a}, path: 'URL'}"
		refusal = "URL is remote, and plans are read offline; copy it into the repository, as `kustomize localize` does"
	)
	for _, tc := range []struct {
		name  string
		files files
		want  string
	}{
		{"resource", files{overlay: onBase + "- URL\n"}, overlay + ":3: " + refusal},
		{"query", files{overlay: "resources: ['URL?token=secret']\n"}, overlay + ":1: " + refusal},
		{"in a base", files{overlay: onBase, "base/kustomization.yaml": "Bases: ['URL']\n"}, "base/kustomization.yaml:1: " + refusal},
		{"component", files{overlay: "components: ['URL']\n"}, overlay + ":1: " + refusal},
		{"patch", files{overlay: "patches: [{path: 'URL'}]\n"}, overlay + ":1: " + refusal},
		{"old patch", files{overlay: "patchesStrategicMerge: ['URL']\n"}, overlay + ":1: " + refusal},
		{"schema", files{overlay: "openapi: {path: 'URL'}\n"}, overlay + ":1: " + refusal},
		{"replacement", files{overlay: "replacements: [{path: 'URL'}]\n"}, overlay + ":1: " + refusal},
		{"generator", files{overlay: "secretGenerator: [{name: a, files: ['key=URL']}]\n"}, overlay + ":1: " + refusal},
		{"plugin", files{overlay: "transformers: ['URL']\n"}, overlay + ":1: " + refusal},
		{"inline plugin", files{overlay: "transformers:\n- |\n  " + plugin + "\n"}, overlay + ":3: " + refusal},
		{"plugin's file", files{overlay: "transformers: [t.yaml]\n", "prod/t.yaml": plugin}, "prod/t.yaml:1: " + refusal},
		{"plugin's merge", files{overlay: "transformers: [t.yaml]\n", "prod/t.yaml": strings.TrimSuffix(plugin, "}") + ", <<: {path: a}}"}, "prod/t.yaml:1: " + refusal},
		{"plugin's directory", files{overlay: "transformers: [../base]\n", "base/plan.yaml": plugin}, "base/plan.yaml:1: " + refusal},
		{"rewritten plugin", files{overlay: "transformers: [../base]\n", "base/kustomization.yaml": "namePrefix: a\n"},
			"base/kustomization.yaml: changes the configuration of a plugin, which cannot be checked for remote references; list only resources here"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			fill := strings.NewReplacer("URL", server.URL+"/a/b").Replace
			contents := withBase(tc.files)
			for name, text := range contents {
				contents[name] = fill(text)
			}
			checkout(t, contents)
			must.Equal(t, unread(read(t, "prod")), []string{fill(tc.want)})
			must.Equal(t, requests.Load(), 0)
		})
	}
}

// Passing over one would let validate succeed, and have diff call the plan Orphaned.
func TestAWalkPassesOverNoPlan(t *testing.T) {
	item := "- " + strings.ReplaceAll(clean, "\n", "\n  ")
	padded := func(before, after string) string {
		return before + strings.Join(strings.Split(clean, ""), after+before) + after
	}
	const encoding, inList = "save it as plain UTF-8 text", "is an item of a list"
	for name, tc := range map[string]struct{ text, want string }{
		"UTF-16 with no mark":    {padded("", "\x00"), encoding},
		"big-endian, likewise":   {padded("\x00", ""), encoding},
		"UTF-32":                 {"\xff\xfe\x00\x00" + padded("", "\x00\x00\x00"), encoding},
		"a bare list":            {item, inList},
		"an array in JSON":       {`[{"apiVersion": "etcdplan.dev/v1alpha1", "kind": "EtcdLifecyclePlan", "spec": {}}]`, inList},
		"a List with no kind":    {"items:\n" + item, inList},
		"a misspelt List":        {"kind: list\nitems:\n" + item, inList},
		"keys in another case":   {edited("apiVersion", "ApiVersion", "kind", "Kind"), "did you mean kind?"},
		"a reference to a kind":  {"- {apiVersion: etcdplan.dev/v1alpha1, kind: EtcdLifecyclePlan, name: main}\n", ""},
		"a list of kinds' names": {"kinds: [EtcdLifecyclePlan]\n", ""},
		"a patch's operations":   {"- {op: test, path: /kind, value: EtcdLifecyclePlan}\n", ""},
	} {
		t.Run(name, func(t *testing.T) {
			checkout(t, files{"good.yaml": clean, "other.yaml": tc.text})
			plans, messages := loadPlans(t, ".", load.Options{})
			must.Equal(t, len(plans), 1)
			if got := strings.Join(messages, "\n"); !strings.Contains(got, tc.want) || (got == "") != (tc.want == "") {
				t.Errorf("got %q, want %q", got, tc.want)
			}
		})
	}
}
