package load_test

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"sigs.k8s.io/kustomize/api/krusty"
	"sigs.k8s.io/kustomize/kyaml/filesys"

	"github.com/etcdplan/etcdplan/internal/cli/load"
	"github.com/etcdplan/etcdplan/test/must"
)

// fleet has overlays of one base, whose plans differ only by namespace, and a root that may gather them.
func fleet(overlays, members int, gathered bool) files {
	all, root := withBase(nil), "resources:\n"
	for i := range overlays {
		dir := fmt.Sprintf("c%d", i)
		all[dir+"/kustomization.yaml"] = onBase + "namespace: " + dir + "\npatches:\n- path: size.yaml\n"
		all[dir+"/size.yaml"] = fmt.Sprintf("%sspec: {scaling: {members: %d}}\n", patchHead, members)
		root += "- " + dir + "\n"
	}
	if gathered {
		all["kustomization.yaml"] = root
	}
	return all
}

func places(messages []string) (places []string) {
	for _, message := range messages {
		place, _, _ := strings.Cut(message, ": ")
		places = append(places, place)
	}
	return places
}

func TestEachOverlayAnswersForItsOwnFault(t *testing.T) {
	for _, gathered := range []bool{false, true} {
		contents := fleet(3, 2, gathered)
		contents["c1/kustomization.yaml"] += "- {target: {name: ma.*}, patch: '- {op: replace, path: /metadata/name, value: other}'}\n"
		checkout(t, contents)
		_, messages := loadPlans(t, ".", load.Options{})
		must.Equal(t, places(messages), []string{"c0/size.yaml:4", "c1/size.yaml:4", "c2/size.yaml:4"})
	}
}

func TestFaultsAreTracedThroughListsAndComponents(t *testing.T) {
	const window = "  - {schedule: 0 2 * * *, duration: 4h}\n"
	checkout(t, withBase(files{
		"base/plan.yaml":           clean + "  windows:\n" + window + window,
		"prod/kustomization.yaml":  onBase + "components: [../night]\nnamespace: a.b\n",
		"night/kustomization.yaml": "kind: Component\npatches: [{path: windows.yaml}]\n",
		"night/windows.yaml":       patchHead + "spec:\n  windows:\n" + window + "  - {duration: 4h}\n",
	}))
	_, messages := loadPlans(t, "prod", load.Options{})
	must.Equal(t, places(messages), []string{"night/windows.yaml:7", "prod/kustomization.yaml:4"})
}

func TestInclusionsAreLimited(t *testing.T) {
	contents := files{"d20/kustomization.yaml": "resources: []\n"}
	for i := range 20 {
		contents[fmt.Sprintf("d%d/kustomization.yaml", i)] = fmt.Sprintf("resources: [../d%d, ../d%[1]d]\n", i+1)
	}
	checkout(t, contents)
	_, messages := loadPlans(t, "d0", load.Options{})
	must.Equal(t, messages, []string{"d0/kustomization.yaml: includes more than 10000 kustomizations; split it"})
}

func TestReferencesStayInTheRepository(t *testing.T) {
	checkout(t, withBase(files{"repo/.git": "", "repo/kustomization.yaml": onBase + "- link.yaml\n"}))
	if err := os.Symlink("../base/plan.yaml", "repo/link.yaml"); err != nil {
		t.Fatal(err)
	}
	const outside = " is outside the repository, where Flux cannot read it; copy it in"
	_, messages := loadPlans(t, "repo", load.Options{})
	must.Equal(t, messages, []string{`repo/kustomization.yaml:2: "../base"` + outside, `repo/kustomization.yaml:3: "link.yaml"` + outside})
}

func TestASchemaEndsWithItsBuild(t *testing.T) {
	const merging = `{"definitions": {"plan": {"properties": {"spec": {"properties": {"windows": {"type": "array", "items": {},
		"x-kubernetes-patch-strategy": "merge", "x-kubernetes-patch-merge-key": "schedule"}}}},
		"x-kubernetes-group-version-kind": [{"group": "etcdplan.dev", "version": "v1alpha1", "kind": "EtcdLifecyclePlan"}]}}}`
	const overlay = onBase + "patches: [{path: ../windows.yaml}]\n"
	checkout(t, withBase(files{
		"base/plan.yaml":              clean + "  windows: [{schedule: 0 1 * * *, duration: 1h}]\n",
		"windows.yaml":                patchHead + "spec: {windows: [{schedule: 0 2 * * *, duration: 1h}]}\n",
		"merged/schema.json":          merging,
		"merged/kustomization.yaml":   overlay + "openapi: {path: schema.json}\n",
		"replaced/kustomization.yaml": overlay,
	}))
	must.Equal(t, len(onlyPlan(t, "merged", load.Options{}).Spec.Windows), 2)
	must.Equal(t, len(onlyPlan(t, "replaced", load.Options{}).Spec.Windows), 1)
}

func TestALargeKustomizationIsBuiltAsAWhole(t *testing.T) {
	const first = "kind: EtcdLifecyclePlan, namespace: c0"
	for more, want := range map[string]string{
		"nameSuffix: -a\npatches: " + toFive: ".: c59/main-a of 5",
		"patches: [{path: last.yaml}]":       ".: c59/main of 7",
		"replacements: [{source: {" + first + ", fieldPath: metadata.namespace}, targets: [{select: {namespace: c59}, fieldPaths: [metadata.name]}]}]": ".: c59/c0 of 3",
		"- again": "kustomization.yaml: kustomize cannot build it",
	} {
		contents := fleet(60, 3, true)
		contents["kustomization.yaml"] += more
		contents["again/kustomization.yaml"] = "resources: [../c0]"
		contents["last.yaml"] = strings.Replace(patchHead, "etcdplan-system", "c59", 1) + "spec: {scaling: {members: 7}}"
		checkout(t, contents)
		plans, messages := loadPlans(t, ".", load.Options{})
		if got := append(summaries(plans), messages...); !slices.ContainsFunc(got, func(line string) bool { return strings.HasPrefix(line, want) }) {
			t.Errorf("with %s: got %q, want %q", more, got, want)
		}
	}
}

func BenchmarkFleet(b *testing.B) {
	for _, gathered := range []bool{false, true} {
		for _, plans := range []int{50, 500} {
			name := fmt.Sprintf("gathered=%t/plans=%d", gathered, plans)
			b.Run(name+"/load", func(b *testing.B) {
				checkout(b, fleet(plans, 5, gathered))
				for b.Loop() {
					if loaded, problems, err := load.Load(".", load.Options{}); len(loaded) != plans {
						b.Fatal(problems, err)
					}
				}
			})
			b.Run(name+"/kustomize", func(b *testing.B) {
				checkout(b, fleet(plans, 5, gathered))
				dirs := []string{"."}
				if !gathered {
					dirs, _ = filesys.MakeFsOnDisk().Glob("c*") // the pattern is well formed
				}
				for b.Loop() {
					for _, dir := range dirs {
						if _, err := krusty.MakeKustomizer(krusty.MakeDefaultOptions()).Run(filesys.MakeFsOnDisk(), dir); err != nil {
							b.Fatal(err)
						}
					}
				}
			})
		}
	}
}
