//go:build e2e

package flux

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cli"
	"github.com/etcdplan/etcdplan/internal/cli/load"
	"github.com/etcdplan/etcdplan/internal/cli/preview"
	"github.com/etcdplan/etcdplan/test/must"
)

func layoutPlan(name, version string, more ...string) string {
	return fmt.Sprintf(`apiVersion: etcdplan.dev/v1alpha1
kind: EtcdLifecyclePlan
metadata: {name: %s, namespace: default}
spec:
  pods: {}
  scaling: {members: 3}
  upgrade:
    version: %s
  %s
`, name, version, strings.Join(more, "\n  "))
}

func layoutSync(name, path string, more ...string) string {
	return fmt.Sprintf(`apiVersion: kustomize.toolkit.fluxcd.io/v1
kind: Kustomization
metadata: {name: %s, namespace: flux-system}
spec:
  interval: 1h
  retryInterval: 1s
  prune: true
  sourceRef: {kind: GitRepository, name: flux-system}
  path: %s
  %s
`, name, path, strings.Join(more, "\n  "))
}

// layouts returns a repository in which seven plans get the version, each in a different way, and never from the plan's
// own file. It also returns the Kustomizations, in the order in which they create each other.
func layouts(version string) (files map[string]string, order []kustomization) {
	const variable = "${V:=" + v35 + "}"
	setVersion := `[{target: {kind: EtcdLifecyclePlan}, patch: '[{"op": "replace", "path": "/spec/upgrade/version", "value": "` + version + `"}]'}]`
	files = map[string]string{
		"cluster/flux-system/kustomization.yaml": "resources: [sync.yaml]\n",
		"cluster/flux-system/sync.yaml":          layoutSync("flux-system", "./cluster"),
		"cluster/namespace.yaml":                 string(namespace("elsewhere")),

		"cluster/patch.yaml":     layoutSync("patch", "./patch", "patches: "+setVersion),
		"patch/below/plan.yml":   layoutPlan("patch", v35),
		"patch/ignored.yaml":     layoutPlan("ignored", v35),
		"patch/.hidden/one.yaml": layoutPlan("hidden", v35),
		".sourceignore":          "/patch/ignored.yaml\n",

		"cluster/east.yaml": layoutSync("east", "./sites", "namePrefix: east-", "postBuild: {substitute: {V: "+version+", COUNT: '5000'}}"),
		"cluster/west.yaml": layoutSync("west", "sites/", "nameSuffix: -west", "targetNamespace: elsewhere", "postBuild: {substituteStrategy: Always}",
			"commonMetadata: {labels: {site: west}, annotations: {owner: us}}"),
		"sites/kustomization.yaml": "resources: [plan.yaml]\nnamePrefix: own-\n",
		"sites/plan.yaml":          layoutPlan("site", variable, `flags: {snapshot-count: "${COUNT:=1000}"}`),

		"cluster/settings.yaml":       layoutSync("settings", "./settings"),
		"settings/kustomization.yaml": "namespace: flux-system\ngeneratorOptions: {disableNameSuffixHash: true}\nconfigMapGenerator: [{name: generated, envs: [site.env]}]\n",
		"settings/site.env":           "V=" + version + "\nCOUNT=2000\n",
		"cluster/defaults.yaml":       "{apiVersion: v1, kind: ConfigMap, metadata: {name: defaults, namespace: flux-system}, data: {V: " + v35 + ", SOAK: 1m}}",
		"cluster/from.yaml": layoutSync("from", "./from",
			"postBuild: {substitute: {COUNT: '3000'}, substituteFrom: [{kind: ConfigMap, name: defaults}, {kind: ConfigMap, name: generated}]}"),
		"from/plan.yaml": layoutPlan("from", variable, "flags: {snapshot-count: '${COUNT}'}", "rollout: {soak: '${SOAK}'}"),

		"cluster/component.yaml": layoutSync("component", "./component/base", "components: [../newer, ../missing]", "ignoreMissingComponents: true",
			"images: [{name: etcd, newName: registry.invalid/etcd}]"),
		"component/base/kustomization.yaml":  "resources: [plan.yaml]\nconfigurations: [images.yaml]\n",
		"component/base/images.yaml":         "images: [{kind: EtcdLifecyclePlan, path: spec/upgrade/image}]\n",
		"component/base/plan.yaml":           layoutPlan("component", v35, "  image: 'etcd:{version}'"),
		"component/newer/kustomization.yaml": "apiVersion: kustomize.config.k8s.io/v1alpha1\nkind: Component\npatches: " + setVersion,

		"cluster/overlaid/kustomization.yaml": "resources: [../../syncs]\npatches:\n- target: {kind: Kustomization}\n" +
			"  patch: '[{\"op\": \"add\", \"path\": \"/spec/postBuild\", \"value\": {\"substitute\": {\"V\": \"" + version + "\"}}}]'\n",
		"syncs/kustomization.yaml": "resources: [sync.yaml]\n",
		"syncs/sync.yaml":          layoutSync("overlaid", "./overlaid"),
		"overlaid/plan.yaml":       layoutPlan("overlaid", variable),

		"cluster/parent.yaml": layoutSync("parent", "./children", "postBuild: {substitute: {SITE: north, WANTED: "+version+"}}"),
		"children/child.yaml": layoutSync("child", "./nested/${SITE}", "postBuild: {substitute: {V: '${WANTED}'}}"),
		"nested/north/a.yaml": layoutPlan("nested", variable),

		"cluster/unfilled.yaml": layoutSync("unfilled", "./unfilled"),
		"unfilled/plan.yaml":    strings.Replace(layoutPlan("unfilled", v35), "namespace: default", "namespace: default, annotations: {note: '${A:=b} $$'}", 1),
	}
	return files, []kustomization{"flux-system", "patch", "east", "west", "settings", "from", "component", "overlaid", "parent", "child", "unfilled"}
}

// given has the parts of a plan that its author sets.
type given struct {
	Labels, Annotations map[string]string
	Spec                v1.EtcdLifecyclePlanSpec
}

func givenOf(plan *v1.EtcdLifecyclePlan) given {
	maps.DeleteFunc(plan.Labels, func(key, _ string) bool { return strings.HasPrefix(key, kustomizationKind.Group+"/") })
	return given{plan.Labels, plan.Annotations, plan.Spec}
}

func TestTheClusterGetsWhatDiffRead(t *testing.T) {
	e := newEnv(t)
	e.installCRD(must.Have(os.ReadFile(filepath.Join(root, "config/crd/bases/etcdplan.dev_etcdlifecycleplans.yaml")))(t))
	e.apply([]byte(layoutSync("flux-system", "./cluster")))

	deliver := func(version string) map[string]given {
		files, order := layouts(version)
		for path, content := range files {
			e.write(path, content)
		}
		commit := e.commit()
		for _, k := range order {
			e.awaitApplied(k, commit)
			e.reconcile(k) // it may have run before its own settings, or its ConfigMap, arrived
		}

		var live v1.EtcdLifecyclePlanList
		must.Check(t, e.client.List(t.Context(), &live))
		inCluster, read := map[string]given{}, map[string]given{}
		for _, plan := range live.Items {
			inCluster[plan.Namespace+"/"+plan.Name] = givenOf(&plan)
		}
		plans, problems, err := load.Load(e.repository, load.Options{})
		must.Check(t, err)
		for _, plan := range plans {
			read[plan.Object.Namespace+"/"+plan.Object.Name] = givenOf(plan.Object)
		}
		e.expect("problems", problems, "[]")
		e.expect("plans in the cluster", len(inCluster), 9)
		e.expect("plans read", len(plans), len(inCluster))
		if diff := cmp.Diff(inCluster, read, cmpopts.EquateEmpty()); diff != "" {
			t.Errorf("at %s (-cluster +read):\n%s", version, diff)
		}
		return inCluster
	}
	before, after := deliver(v35), deliver(v36)

	var out bytes.Buffer
	e.expect("the exit of diff", cli.Run(t.Context(), []string{"diff", "--base", "HEAD~", "-o", "json", e.repository}, nil, &out, os.Stderr), 0)
	var report preview.Report
	must.Check(t, json.Unmarshal(out.Bytes(), &report))
	e.expect("plans in the diff", len(report.Plans), len(after))
	e.expect("changed plans", report.Count(preview.Change), 7)
	for _, plan := range report.Plans {
		id := plan.Namespace + "/" + plan.Name
		e.expect(id+" is unchanged", plan.Verdict == preview.NoChange, cmp.Equal(before[id], after[id]))
	}
}
