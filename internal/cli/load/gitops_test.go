package load_test

import (
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/etcdplan/etcdplan/internal/cli/load"
	"github.com/etcdplan/etcdplan/test/must"
)

const (
	toFive   = `[{target: {kind: EtcdLifecyclePlan}, patch: '[{"op": "replace", "path": "/spec/scaling/members", "value": 5}]'}]`
	fromSite = "postBuild: {substituteFrom: [{kind: ConfigMap, name: site}]}"
	lists    = "resources: [plan.yaml]\n"
	farAway  = "resources: ['https://example.invalid/a//b']\n"
)

var sized = edited("members: 3", "members: ${N:=3}")

func syncs(name, path string, more ...string) string {
	return fmt.Sprintf("apiVersion: kustomize.toolkit.fluxcd.io/v1\nkind: Kustomization\nmetadata: {name: %s, namespace: flux-system}\n"+
		"spec:\n  sourceRef: {kind: GitRepository, name: flux-system}\n  path: %s\n  %s\n", name, path, strings.Join(more, "\n  "))
}

func application(source string) string {
	return "apiVersion: argoproj.io/v1alpha1\nkind: Application\nmetadata: {name: etcd}\nspec:\n  destination: {namespace: there}\n  " + source + "\n"
}

func site(members string) string {
	return "{apiVersion: v1, kind: ConfigMap, metadata: {name: site}, data: {'N': '" + members + "'}}"
}

// checkoutWithLinks takes a content of "-> TARGET" for a link.
func checkoutWithLinks(t *testing.T, contents files) {
	t.Helper()
	checkout(t, contents)
	for name, text := range contents {
		if target, isLink := strings.CutPrefix(text, "-> "); isLink {
			must.Equal(t, os.Remove(name), nil)
			must.Equal(t, os.Symlink(target, name), nil)
		}
	}
}

func TestLayouts(t *testing.T) {
	const five, three = "etcd: etcdplan-system/main of 5", "etcd: etcdplan-system/main of 3"
	for name, tc := range map[string]struct {
		files
		path string
		want []string
	}{
		"Flux's patch":    {files{"sync.yaml": syncs("a", "./etcd", "patches: "+toFive), "etcd/deep/plan.yaml": clean}, ".", []string{five}},
		"Flux's variable": {files{"sync.yaml": syncs("a", "etcd", "postBuild: {substitute: {'N': '5'}}"), "etcd/plan.yaml": sized}, ".", []string{five}},
		"Flux's names": {files{"sync.yaml": syncs("a", "etcd", "targetNamespace: b", "namePrefix: c-"), "etcd/plan.yaml": clean, "etcd/kustomization.yaml": lists},
			".", []string{"etcd: b/c-main of 3"}},
		"Flux's component": {files{"sync.yaml": syncs("a", "etcd", "components: [../five]"), "etcd/plan.yaml": clean,
			"five/kustomization.yaml": "kind: Component\npatches: " + toFive}, ".", []string{five}},
		"each site's own ConfigMap": {files{"east/sync.yaml": syncs("a", "etcd", fromSite), "east/site.yaml": site("5"),
			"west/sync.yaml": syncs("a", "etcd", fromSite), "west/site.yaml": site("3"), "etcd/plan.yaml": sized}, ".", []string{five, three}},
		"a ConfigMap that a sibling generates": {files{"c/sync.yaml": syncs("a", "etcd", fromSite), "c/settings.yaml": syncs("b", "settings"), "etcd/plan.yaml": sized,
			"settings/kustomization.yaml": "configMapGenerator: [{name: site, literals: [N=5], options: {disableNameSuffixHash: true}}]"}, ".", []string{five}},
		"a ConfigMap whose name has a variable": {files{"sync.yaml": syncs("a", "children", "postBuild: {substitute: {S: east}}"), "etcd/plan.yaml": sized,
			"children/sync.yaml": syncs("b", "etcd", strings.Replace(fromSite, "site", "'${S}-site'", 1)), "children/site.yaml": strings.Replace(site("5"), "site", "east-site", 1)}, ".", []string{five}},
		"a bootstrapped cluster": {files{"c/flux-system/sync.yaml": syncs("flux-system", "c"), "c/flux-system/kustomization.yaml": "resources: [sync.yaml]",
			"c/etcd.yaml": syncs("a", "etcd", "patches: "+toFive), "etcd/plan.yaml": clean}, ".", []string{five}},
		"a parent that fills its child": {files{"sync.yaml": syncs("a", "children", "postBuild: {substitute: {DIR: etcd}}"),
			"children/sync.yaml": syncs("b", "./${DIR}", "patches: "+toFive), "etcd/plan.yaml": clean}, ".", []string{five}},
		"an overlay that patches the Kustomization": {files{"base/kustomization.yaml": "resources: [sync.yaml]", "base/sync.yaml": syncs("a", "etcd"), "etcd/plan.yaml": sized,
			"prod/kustomization.yaml": onBase + "patches: [{path: p.yaml}]", "prod/p.yaml": syncs("a", "etcd", "postBuild: {substitute: {'N': '5'}}")}, ".", []string{five}},
		"Kustomizations that apply each other": {files{"a.yaml": syncs("a", "."), "b.yaml": syncs("b", "./more"), "more/c.yaml": syncs("c", "more"), "etcd/plan.yaml": clean},
			".", []string{".: etcdplan-system/main of 3"}},
		"a Kustomization elsewhere in the repository": {files{".git": "", "c/sync.yaml": syncs("a", "etcd", "patches: "+toFive), "etcd/plan.yaml": clean,
			"c/other.yaml": syncs("b", "other"), "other/plan.yaml": clean}, "etcd", []string{five}},
		"a part of what a Kustomization applies": {files{".git": "", "c/sync.yaml": syncs("a", "etcd", "patches: "+toFive), "etcd/a/plan.yaml": clean,
			"etcd/b/plan.yaml": edited("main", "other")}, "etcd/a", []string{five}},
		"a path elsewhere in the repository": {files{".git": "", "c/sync.yaml": syncs("a", "etcd", "patches: "+toFive), "etcd/plan.yaml": clean}, "c", []string{five}},
		"the file of a Kustomization":        {files{".git": "", "c/sync.yaml": syncs("a", "etcd", "patches: "+toFive), "etcd/plan.yaml": clean}, "c/sync.yaml", []string{five}},
		"what the source ignores": {files{"sync.yaml": syncs("a", "etcd"), "etcd/plan.yaml": clean, "etcd/old.yaml": clean, "etcd/.sops.yaml": "a: b", ".sourceignore": "/etcd/old.yaml"},
			".", []string{three}},
		"the top of another repository": {files{"etcd/plan.yaml": clean, "sync.yaml": strings.Replace(syncs("a", "./", "patches: "+toFive), "name: flux-system}", "name: podinfo}", 1)},
			".", []string{"etcd/plan.yaml: etcdplan-system/main of 3"}},

		"Argo's settings": {files{"app.yaml": application("source: {path: etcd, kustomize: {namespace: b, nameSuffix: -c, patches: " + toFive + "}}"),
			"etcd/plan.yaml": clean, "etcd/kustomization.yaml": lists}, ".", []string{"etcd: b/main-c of 5"}},
		"Argo's override files": {files{"app.yaml": application("source: {path: etcd, kustomize: {namespace: b, nameSuffix: -c}}"), "etcd/plan.yaml": clean, "etcd/kustomization.yaml": lists,
			"etcd/.argocd-source.yaml": "kustomize: {nameSuffix: -d, patches: " + toFive + "}", "etcd/.argocd-source-etcd.yaml": "kustomize: {nameSuffix: -e}"}, ".", []string{"etcd: b/main-e of 5"}},
		"Argo's directory": {files{"app.yaml": application("sources: [{chart: a}, {path: etcd, directory: {recurse: true, exclude: '{old,older}/*'}}]"),
			"etcd/new/plan.yaml": edited("  namespace: etcdplan-system\n", ""), "etcd/old/plan.yaml": clean, "etcd/values.yaml": "a: b"}, ".", []string{"etcd: there/main of 3"}},

		"an overlay that another includes": {files{"etcd/plan.yaml": clean, "etcd/kustomization.yaml": lists, "dr/kustomization.yaml": "resources: [../etcd]\npatches: " + toFive},
			".", []string{"dr: etcdplan-system/main of 5", three}},
		"links": {files{".git": "", "etcd": "-> .store", ".store/plan.yaml": clean, ".store/kustomization.yaml": lists, "up": "-> .", "dangling": "-> gone"}, ".", []string{three}},
		"beside what cannot be built": {files{"etcd/plan.yaml": clean, "etcd/secret.yaml": "\x00GITCRYPT\x00", "etcd/kustomization.yaml": "resources: [plan.yaml, secret.yaml, ../a, ../b]\n" +
			"generators: [ksops.yaml]\nsecretGenerator: [{name: a, envs: [secret.yaml]}]\npatches: " + toFive, "etcd/ksops.yaml": "{apiVersion: viaduct.ai/v1, kind: ksops, metadata: {name: a}}",
			"a/kustomization.yaml": farAway, "b/kustomization.yaml": "helmCharts: [{name: a}]", "c/kustomization.yaml": "resources: [gone.yaml]"}, ".", []string{five}},
	} {
		t.Run(name, func(t *testing.T) {
			checkoutWithLinks(t, tc.files)
			plans, messages := loadPlans(t, tc.path, load.Options{})
			must.Equal(t, messages, nil)
			must.Equal(t, summaries(plans), tc.want)
		})
	}
}

func TestArgosMetadataAndImages(t *testing.T) {
	checkout(t, files{
		"app.yaml":                application("source: {path: etcd, kustomize: {commonLabels: {a: b}, commonAnnotations: {c: d}, images: ['etcd=host:5000/etcd:v2']}}"),
		"etcd/plan.yaml":          clean + "    image: etcd:v1\n",
		"etcd/kustomization.yaml": lists + "configurations: [images.yaml]",
		"etcd/images.yaml":        "images: [{kind: EtcdLifecyclePlan, path: spec/upgrade/image}]",
	})
	plan := onlyPlan(t, ".", load.Options{})
	must.Equal(t, []map[string]string{plan.Labels, plan.Annotations}, []map[string]string{{"a": "b"}, {"c": "d"}})
	must.Equal(t, unread(read(t, ".")), nil)
	must.Equal(t, plan.Spec.Upgrade.Image, "host:5000/etcd:v2")
}

func TestFaultsUnderFlux(t *testing.T) {
	for want, contents := range map[string]files{
		"sync.yaml:7: spec.scaling.members: HA needs": {"sync.yaml": syncs("a", "etcd", "patches: "+strings.Replace(toFive, "5", "2", 1)), "etcd/plan.yaml": clean},
		"etcd/b.yaml:4: metadata.name: the plan etcdplan-system/main is given twice, first at etcd/a.yaml:4": {
			"sync.yaml": syncs("a", "etcd"), "etcd/a.yaml": clean, "etcd/b.yaml": clean},
		// With no variables, Flux fills in no default.
		"etcd/plan.yaml:9: spec.scaling.members: must be a whole number": {"sync.yaml": syncs("a", "etcd"), "etcd/plan.yaml": sized},
		"etcd/more.yaml:1: its aliases expand":                           {"sync.yaml": syncs("a", "etcd"), "etcd/plan.yaml": clean, "etcd/more.yaml": aliasBomb},
		"sync.yaml: its settings cannot be applied":                      {"sync.yaml": syncs("a", "etcd", "components: ['https://example.invalid/a']"), "etcd/plan.yaml": clean},
		"etcd/plan.yaml:4: metadata.name: grows too large": {"sync.yaml": syncs("a", "etcd", "postBuild: {substitute: {A: "+strings.Repeat("a", 50)+"}}"),
			"etcd/plan.yaml": edited("main", strings.Repeat("${A//a/", 7)+"b"+strings.Repeat("}", 7))},
	} {
		checkout(t, contents)
		if _, messages := loadPlans(t, ".", load.Options{}); len(messages) != 1 || !strings.HasPrefix(messages[0], want) {
			t.Errorf("got %q, want %q", messages, want)
		}
	}
}

// Each case edits one file. What it says is what diff would warn of: the unread things whose keys are new.
func TestWhatCannotBeReadIsNamedOnlyIfItChanges(t *testing.T) {
	const secret = "{apiVersion: v1, kind: Secret, metadata: {name: site}, stringData: {'N': hunter2}}"
	fromSecret := syncs("a", "etcd", strings.Replace(fromSite, "ConfigMap", "Secret", 1))
	chart := files{"chart/Chart.yaml": "name: a", "chart/values.yaml": "a: hunter2", "chart/templates/plan.yaml": edited("main", "{{ .Values.a }}")}
	with := func(some, more files) files { all := maps.Clone(some); maps.Copy(all, more); return all }
	for name, tc := range map[string]struct {
		files
		want string
	}{
		"a chart's values": {chart, "chart/templates/plan.yaml: is a Helm template, so render it first"},
		"a release's values": {with(chart, files{"chart/values.yaml": "", "release.yaml": "{apiVersion: helm.toolkit.fluxcd.io/v2, kind: HelmRelease, metadata: {name: a}, " +
			"spec: {chart: {spec: {chart: ./chart, sourceRef: {kind: GitRepository}}}, values: {a: hunter2}}}"}), "release.yaml: HelmRelease a installs the Helm chart chart"},
		"an Application's values": {with(chart, files{"chart/values.yaml": "", "app.yaml": application("source: {path: chart, helm: {valueFiles: [../prod.yaml]}}"), "prod.yaml": "a: hunter2"}),
			"app.yaml: Application etcd has Helm or a plugin render chart"},
		"a template in no chart": {files{"plan.yaml": edited("main", "{{ .hunter2 }}")}, "plan.yaml: is a Helm template"},
		"another language":       {files{"plan.jsonnet": "{kind: 'EtcdLifecyclePlan', a: 'hunter2'}"}, "plan.jsonnet: mentions EtcdLifecyclePlan"},
		"a plan inside another object": {files{"a/kustomization.yaml": "resources: [b.yaml]", "a/b.yaml": "{kind: A, metadata: {name: hunter2}, extra: {kind: EtcdLifecyclePlan}}"},
			"a/b.yaml: mentions EtcdLifecyclePlan"},
		"an unlisted plan":   {files{"a/kustomization.yaml": "resources: []", "a/plan.yaml": edited("main", "hunter2")}, "a/plan.yaml: mentions EtcdLifecyclePlan"},
		"a hidden plan":      {files{".a/plan.yaml": edited("main", "hunter2")}, ".a/plan.yaml: mentions EtcdLifecyclePlan"},
		"an encrypted plan":  {files{"plan.yaml": clean + "sops: {mac: hunter2}"}, "plan.yaml:1: is encrypted"},
		"a broken neighbour": {files{"a/kustomization.yaml": "resources: [gone.yaml]\nnamePrefix: hunter2"}, `a/kustomization.yaml:1: "gone.yaml" does not exist`},
		"a patch for a remote base": {files{"base/kustomization.yaml": farAway, "a/kustomization.yaml": onBase + "patches: [{path: p.yaml}]", "a/p.yaml": patchHead + "spec: {a: hunter2}"},
			"base/kustomization.yaml:1: https://example.invalid/a//b is remote"},
		"a plan beside a remote base": {files{"base/kustomization.yaml": farAway, "a/kustomization.yaml": onBase + "- plan.yaml", "a/plan.yaml": edited("main", "hunter2")}, ""},
		"a Secret that may set a variable": {files{"sync.yaml": fromSecret, "secret.yaml": secret, "etcd/plan.yaml": sized},
			"sync.yaml: Kustomization flux-system/a may take ${N} from Secret site, which cannot be read offline"},
		"another site's ConfigMap": {files{"east/sync.yaml": syncs("a", "etcd", fromSite), "east/site.yaml": site("5"), "west/sync.yaml": syncs("b", "west/etcd", fromSite),
			"etcd/plan.yaml": sized, "west/etcd/plan.yaml": edited("main", "hunter2", "members: 3", "members: ${N}")}, "west/sync.yaml: Kustomization flux-system/b may take ${N} from ConfigMap site"},
		"a patch beside a chart": {files{"sync.yaml": syncs("a", "c", "patches: "+strings.NewReplacer("/spec/scaling/members", "/metadata/name", "5", `"hunter2"`).Replace(toFive)),
			"c/plan.yaml": clean, "c/web/kustomization.yaml": "helmCharts: [{name: a}]"}, ""},
		"a variable for a remote base": {files{"sync.yaml": syncs("a", "etcd", "postBuild: {substitute: {A: hunter2}}"), "etcd/kustomization.yaml": farAway}, "etcd/kustomization.yaml:1: https://"},
		"a Secret for other things":    {files{"sync.yaml": fromSecret, "secret.yaml": secret, "etcd/plan.yaml": clean}, ""},
		"a plan that needs a Secret": {files{"sync.yaml": fromSecret, "etcd/plan.yaml": edited("main", "hunter2", "members: 3", "members: ${N}")},
			"sync.yaml: Kustomization flux-system/a may take ${N} from Secret site"},
		"a Secret of the parent": {files{"sync.yaml": fromSecret, "secret.yaml": secret, "etcd/sync.yaml": syncs("b", "plans", "postBuild: {substitute: {'N': '${N}'}}"), "plans/plan.yaml": sized},
			"etcd/sync.yaml: Kustomization flux-system/b may take ${N} from Secret site"},
		"a path that is not here": {files{"sync.yaml": syncs("a", "gone", "namePrefix: hunter2")}, "sync.yaml: Kustomization flux-system/a applies gone of GitRepository flux-system"},
		"a source's tag": {files{"sync.yaml": syncs("a", "etcd"), "etcd/plan.yaml": clean,
			"source.yaml": "{apiVersion: source.toolkit.fluxcd.io/v1, kind: GitRepository, metadata: {name: flux-system}, spec: {ref: {tag: hunter2}}}"},
			"sync.yaml: Kustomization flux-system/a applies the revision that GitRepository flux-system selects"},
		"a Kustomization inside another object": {files{"set.yaml": "kind: ResourceSet\nresources:\n- " + strings.ReplaceAll(syncs("a", "hunter2"), "\n", "\n  ")},
			"set.yaml: mentions a Kustomization or an Application"},
		"a chart of Kustomizations": {with(chart, files{"chart/templates/plan.yaml": syncs("a", "{{ .Values.a }}")}), "chart/templates/plan.yaml: is a Helm template"},
		"an ApplicationSet":         {files{"set.yaml": "{apiVersion: argoproj.io/v1alpha1, kind: ApplicationSet, metadata: {name: a}, spec: {a: hunter2}}"}, "set.yaml: ApplicationSet a creates its Applications"},
		"an ApplicationSet's parameters": {files{"sites/a/b/config.json": `{"a": "hunter2"}`, "set.yaml": "{apiVersion: argoproj.io/v1alpha1, kind: ApplicationSet, metadata: {name: a}, " +
			"spec: {generators: [{matrix: {generators: [{git: {files: [{path: 'sites/**/config.json'}]}}]}}]}}"}, "set.yaml: ApplicationSet a creates its Applications"},
		"what a program imports":        {files{"plan.jsonnet": "{kind: 'EtcdLifecyclePlan'}", "lib/a.libsonnet": "'hunter2'"}, "plan.jsonnet: mentions EtcdLifecyclePlan"},
		"overrides with no Application": {files{"etcd/.argocd-source.yaml": "kustomize: {namePrefix: hunter2}"}, "etcd/.argocd-source.yaml: overrides the settings"},
	} {
		t.Run(name, func(t *testing.T) {
			news := func(old load.Report, contents files) (messages []string) {
				checkout(t, contents)
				next := read(t, ".")
				must.Equal(t, rendered(next.Problems), nil)
				next.Unread = slices.DeleteFunc(next.Unread, func(u load.Unread) bool {
					return slices.ContainsFunc(old.Unread, func(was load.Unread) bool { return was.Key == u.Key })
				})
				return unread(next)
			}
			checkout(t, tc.files)
			old, changed := read(t, "."), files{}
			must.Equal(t, news(old, tc.files), nil)
			for name, text := range tc.files {
				changed[name] = strings.ReplaceAll(text, "hunter2", "hunter3")
			}
			got := news(old, changed)
			if len(got) != min(len(tc.want), 1) || !strings.HasPrefix(strings.Join(got, ""), tc.want) || strings.Contains(strings.Join(got, ""), "hunter") {
				t.Errorf("got %q, want %q", got, tc.want)
			}
		})
	}
}

func TestTwinsNameBothFiles(t *testing.T) {
	checkout(t, files{"a.yaml": clean, "b.yaml": clean, "other/c.yaml": clean})
	plans := read(t, ".").Plans
	must.Equal(t, plans[1].Twin.Error(), "b.yaml:4: metadata.name: the plan etcdplan-system/main is given twice, first at a.yaml:4; remove or rename one")
	must.Equal(t, []*load.Problem{plans[0].Twin, plans[2].Twin}, []*load.Problem{plans[1].Twin, nil})
}

func TestAPlanKnowsWhatAppliesIt(t *testing.T) {
	checkout(t, files{"sync.yaml": syncs("a", "children", "suspend: true"), "children/b.yaml": syncs("b", "etcd", fromSite), "site.yaml": site("5"), "etcd/plan.yaml": sized})
	plan := read(t, ".").Plans[0]
	must.Equal(t, []string{plan.Via, plan.HeldBy}, []string{"Kustomization flux-system/b in children/b.yaml, for sync.yaml", "Kustomization flux-system/a"})
	must.Equal(t, len(plan.Files()), 4)
}

func TestAFileIsReadInPlaceOnRequest(t *testing.T) {
	checkout(t, files{".git": "", "sync.yaml": syncs("a", "etcd", "patches: "+toFive), "etcd/plan.yaml": clean, "etcd/other.yaml": edited("main", "other")})
	must.Equal(t, onlyPlan(t, "etcd/plan.yaml", load.Options{}).Spec.Scaling.Members, 3)
	must.Equal(t, onlyPlan(t, "etcd/plan.yaml", load.Options{InPlace: true}).Spec.Scaling.Members, 5)
}

func TestALinkOutOfTheRepositoryIsNamedAndNotRead(t *testing.T) {
	checkoutWithLinks(t, files{"repo/.git": "", "repo/a.yaml": "-> ../out/plan.yaml", "repo/b": "-> ../out", "out/plan.yaml": clean})
	const out = ": is a link out of the repository, where Flux cannot read; copy its target in"
	report := read(t, "repo")
	must.Equal(t, len(report.Plans), 0)
	must.Equal(t, unread(report), []string{"repo/a.yaml" + out, "repo/b" + out})
}
