package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"k8s.io/apiextensions-apiserver/pkg/apis/apiextensions"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/validation"
	"k8s.io/apimachinery/pkg/util/yaml"
)

const plan = `apiVersion: etcdplan.dev/v1alpha1
kind: EtcdLifecyclePlan
metadata: {name: main, labels: {a: b}}
spec:
  staticPods: {nodeSelector: {any: label}}
  scaling: {members: 3, strategy: HA}
  upgrade: {version: 3.6.17}
  flags: {snapshot-count: 10000, enable-pprof: true, log-level: warn}
  windows: [{schedule: 0 2 * * SAT, duration: 4h}]
status: {phase: Steady}
`

func TestSchema(t *testing.T) {
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	dir := t.TempDir()
	check(generate("../../config/crd/bases/etcdplan.dev_etcdlifecycleplans.yaml", dir))
	// As kubeconform fills in {{.Group}}/{{.ResourceKind}}_{{.ResourceAPIVersion}}.json.
	text, err := os.ReadFile(filepath.Join(dir, "etcdplan.dev", "etcdlifecycleplan_v1alpha1.json"))
	check(err)
	if strings.Contains(string(text), "x-kubernetes") {
		t.Error("the schema has a keyword that only Kubernetes knows")
	}
	var published props
	var internal apiextensions.JSONSchemaProps
	check(yaml.Unmarshal(text, &published))
	check(apiextensionsv1.Convert_v1_JSONSchemaProps_To_apiextensions_JSONSchemaProps(&published, &internal, nil))
	validator, _, err := validation.NewSchemaValidator(&internal)
	check(err)

	for _, tc := range []struct{ from, to, want string }{
		{"", "", ""},
		{"strategy", "strattegy", "spec.scaling.strattegy in body is a forbidden property"},
		{"status", "state", "state in body is a forbidden property"},
		{"duration: 4h", "duration: 4h, zone: UTC", "zone in body is a forbidden property"},
		{"members: 3", `members: "3"`, "spec.scaling.members in body must be of type integer"},
		{"HA", "ha", "spec.scaling.strategy in body should be one of"},
		{"3.6.17", "latest", "spec.upgrade.version in body should match"},
		{"Lifecycle", "LifeCycle", "kind in body should be one of"},
		{"name: main, ", "", "metadata.name in body is required"},
	} {
		var object map[string]any
		check(yaml.Unmarshal([]byte(strings.Replace(plan, tc.from, tc.to, 1)), &object))
		err := validator.Validate(object).AsError()
		if (err == nil) != (tc.want == "") || err != nil && !strings.Contains(err.Error(), tc.want) {
			t.Errorf("with %q for %q: got %v, want %q", tc.to, tc.from, err, tc.want)
		}
	}
}
