package preview_test

import (
	"flag"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/etcdplan/etcdplan/internal/cli/preview"
	"github.com/etcdplan/etcdplan/test/must"
)

var rewrite = flag.Bool("rewrite", false, "rewrite the golden files")

// files maps paths to contents.
type files map[string]string

// planYAML has the given lines in its spec, and staticPods unless one of them names a runtime.
func planYAML(spec ...string) string {
	if text := strings.Join(spec, "\n"); !strings.Contains(strings.ToLower(text), "pods:") {
		spec = append([]string{"staticPods: {}"}, spec...)
	}
	return "apiVersion: etcdplan.dev/v1alpha1\nkind: EtcdLifecyclePlan\nmetadata: {name: main}\nspec:\n  " + strings.Join(spec, "\n  ") + "\n"
}

func named(name, plan string) string { return strings.Replace(plan, "name: main", "name: "+name, 1) }

func marked(annotation, plan string) string {
	return strings.Replace(plan, "name: main", "name: main, annotations: {"+annotation+"}", 1)
}

func annotated(value string) string {
	return "pods: {template: {metadata: {annotations: {a: " + value + "}}}}"
}

func limited(cpu string) string {
	return "pods: {template: {spec: {containers: [{name: etcd, resources: {limits: {cpu: " + cpu + "}}}]}}}"
}

// withBackups returns a plan with a bucket, and with more fields in spec.snapshots.
func withBackups(fields string) string {
	return planYAML(three, on36, "snapshots: {url: 's3://backups/etcd', secretRef: {name: keys}, "+fields+"}")
}

const (
	keyA = "age1682zlds55q2n6mrnne8k7dnvwag7tqs2a7hawd5lqmemmqgxu98qarp8ql"
	keyB = "age1w8y8nuat4fc52um7kvug775rf007zxfxxxtrlqaw023vcsf87eps7pmaax"

	lone  = "scaling: {members: 1, strategy: Unsafe}"
	three = "scaling: {members: 3}"
	five  = "scaling: {members: 5}"
	on35  = "upgrade: {version: 3.5.36}"
	on36  = "upgrade: {version: 3.6.17}"
	on37  = "upgrade: {version: 3.7.4}"

	allMembers = "staticPods: {apiServerEndpoints: AllMembers}"
	external   = "staticPods: {membership: External}"
	pods       = "pods: {}"

	stopped   = "managementState: Stopped"
	saturdays = "windows: [{schedule: 0 2 * * SAT, duration: 4h}]"
	skipped   = "kustomize.toolkit.fluxcd.io/reconcile: disabled"
)

// compare writes the files, and compares the path "old" with the path "new".
func compare(t *testing.T, contents files) preview.Report {
	t.Helper()
	dir := t.TempDir()
	for name, content := range contents {
		path := filepath.Join(dir, name)
		must.Check(t, os.MkdirAll(filepath.Dir(path), 0o700))
		must.Check(t, os.WriteFile(path, []byte(content), 0o600))
	}
	show := func(text string) string { return strings.ReplaceAll(text, dir+"/", "") }
	report, err := preview.Compare(t.Context(),
		preview.Input{Path: filepath.Join(dir, "old"), Show: show}, preview.Input{Path: filepath.Join(dir, "new"), Show: show})
	must.Check(t, err)
	return report
}

func golden(t *testing.T, name, got string) {
	t.Helper()
	path := filepath.Join("testdata", name)
	if *rewrite {
		must.Check(t, os.WriteFile(path, []byte(got), 0o600))
	}
	want, err := os.ReadFile(path)
	must.Check(t, err)
	must.Equal(t, got, string(want))
}
