package preview_test

import (
	"strings"
	"testing"

	"github.com/etcdplan/etcdplan/internal/cli/preview/render"
)

func fluxKustomization(name, path string) string {
	return "{apiVersion: kustomize.toolkit.fluxcd.io/v1, kind: Kustomization, metadata: {name: " + name + "}, " +
		"spec: {sourceRef: {kind: GitRepository, name: flux-system}, path: " + path + "}}"
}

func argoApplication(settings string) string {
	return "{apiVersion: argoproj.io/v1alpha1, kind: Application, metadata: {name: a}, spec: {source: {path: etcd}, " + settings + "}}"
}

// Each case changes how a plan is applied, and leaves the plan's own file as it is.
func TestChangesAroundAPlan(t *testing.T) {
	const (
		unchanged = "1 plan: 1 unchanged."
		source    = "{apiVersion: source.toolkit.fluxcd.io/v1, kind: GitRepository, metadata: {name: flux-system}, spec: {suspend: "
		set       = "{apiVersion: argoproj.io/v1alpha1, kind: ApplicationSet, metadata: {name: a}, spec: {generators: [{git: {directories: [{path: DIR}]}}], " +
			"template: {spec: {source: {path: '{{path}}', kustomize: {namePrefix: a-}}}}}}"
	)
	applied := fluxKustomization("a", "etcd")
	generated := func(dir string) files {
		return files{"set.yaml": strings.Replace(set, "DIR", dir, 1), "etcd/kustomization.yaml": "resources: [plan.yaml]"}
	}
	for name, tc := range map[string]struct {
		old, next    files
		want, absent string
	}{
		"Flux starts to apply it":      {nil, files{"c/a.yaml": applied}, "the plan takes 4 steps: ", unchanged},
		"Flux stops applying it":       {files{"c/a.yaml": applied}, nil, "no longer applies this plan", unchanged},
		"another cluster applies it":   {files{"east/a.yaml": applied}, files{"west/a.yaml": applied}, "Flux in east -> Flux in west", unchanged},
		"the Kustomization is renamed": {files{"c/a.yaml": applied}, files{"c/b.yaml": fluxKustomization("b", "etcd")}, unchanged, "Note"},
		"the Kustomization gets another path": {files{"c/a.yaml": applied, "v2/plan.yaml": planYAML(three, on37)},
			files{"c/a.yaml": fluxKustomization("a", "v2"), "v2/plan.yaml": planYAML(three, on37)}, "1 plan: 1 changed. 5 steps", "Refused"},
		"the source is resumed": {files{"c/a.yaml": applied, "c/b.yaml": source + "true}}"}, files{"c/a.yaml": applied, "c/b.yaml": source + "false}}"},
			"steps may follow", unchanged},
		"the source gets another URL": {files{"c/a.yaml": applied, "c/b.yaml": source + "false, url: 'ssh://git@example.com/a/old.git'}}"},
			files{"c/a.yaml": applied, "c/b.yaml": source + "false, url: 'https://example.com/a/new'}}"}, "a/old -> a/new", unchanged},
		"Argo CD gets another destination": {files{"a.yaml": argoApplication("destination: {name: east}")},
			files{"a.yaml": argoApplication("destination: {name: west}")}, "east -> west", unchanged},
		"Argo CD's own cluster gets its other name": {files{"a.yaml": argoApplication("destination: {name: in-cluster}")},
			files{"apps/a.yaml": argoApplication("destination: {server: 'https://kubernetes.default.svc'}")}, unchanged, "Note"},
		"Argo CD syncs again": {files{"a.yaml": argoApplication("syncPolicy: {automated: {enabled: false}}")},
			files{"a.yaml": argoApplication("syncPolicy: {automated: {}}")}, "Application a is paused", "Refused"},
		"Argo CD stops ignoring a field": {files{"a.yaml": argoApplication("syncPolicy: {syncOptions: [RespectIgnoreDifferences=true]}, ignoreDifferences: [{kind: '*'}]")},
			files{"a.yaml": argoApplication("syncPolicy: {}")}, "has ignoreDifferences for plans", "Refused"},
		"an ApplicationSet has settings for it": {generated("etc*"), generated("etc*"), "may apply this plan with kustomize settings", "Not read"},
		"an ApplicationSet is for neighbours":   {generated("apps/*"), generated("apps/*"), unchanged, "Note"},
		"alternatives have always shared a name": {files{"etcd/other.yaml": planYAML(three, on36)}, files{"etcd/other.yaml": planYAML(five, on36)},
			"1 changed, 1 unchanged", "the same plan"},
	} {
		t.Run(name, func(t *testing.T) {
			all := files{}
			for dir, contents := range map[string]files{"old/": tc.old, "new/": tc.next} {
				all[dir+"etcd/plan.yaml"] = planYAML(three, on36)
				for path, text := range contents {
					all[dir+path] = text
				}
			}
			if got := render.Text(compare(t, all)); !strings.Contains(got, tc.want) || strings.Contains(got, tc.absent) {
				t.Errorf("want %q and not %q in:\n%s", tc.want, tc.absent, got)
			}
		})
	}
}
