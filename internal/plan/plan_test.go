package plan

import (
	"encoding/json"
	"reflect"
	"strings"
	"testing"

	"k8s.io/apiextensions-apiserver/pkg/apis/apiextensions"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/defaulting"
	"sigs.k8s.io/yaml"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/config/crd"
)

func succeed(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func readPlan(t *testing.T, spec string) Plan {
	t.Helper()
	object := &v1.EtcdLifecyclePlan{}
	succeed(t, yaml.UnmarshalStrict([]byte(spec), &object.Spec))
	return Parse(object)
}

// Running members carry these. If one changes, upgrading the controller restarts every
// user's etcd, so mend the code and not the table.
// A stored failure holds the hash of the spec, so a new hash would retry that failure.
func TestDefragmentationPolicyIsNoNewAttempt(t *testing.T) {
	attempt := func(policy v1.DefragmentationPolicy) v1.Attempt {
		return Parse(&v1.EtcdLifecyclePlan{Spec: v1.EtcdLifecyclePlanSpec{Defragmentation: v1.Defragmentation{Policy: policy}}}).Attempt
	}
	stored := Digest(v1.EtcdLifecyclePlanSpec{})
	for _, policy := range []v1.DefragmentationPolicy{"", v1.DefragmentAutomatic, v1.DefragmentNever} {
		if got := attempt(policy).Spec; got != stored {
			t.Errorf("the policy %q gives the hash %s, and a plan without the field has %s", policy, got, stored)
		}
	}
	if encoded, err := json.Marshal(v1.EtcdLifecyclePlanSpec{}); err != nil || strings.Contains(string(encoded), "defragmentation") {
		t.Errorf("a plan without the field encodes as %s (%v)", encoded, err)
	}
}

func TestOnlyAZeroRetentionKeepsAllHistory(t *testing.T) {
	for retention, want := range map[string]bool{"0": true, "0s": true, "0h0m": true, "": false, "1": false, "10m": false} {
		if got := (Plan{Flags: map[string]string{RetentionFlag: retention}}).KeepsAllHistory(); got != want {
			t.Errorf("the retention %q: got %t", retention, got)
		}
	}
}

func TestRevisionsArePinned(t *testing.T) {
	const (
		plain   = "7ff423f9ea2b"
		mirror  = "ac546a6446d3"
		flagged = "8d10b0179d92"
		gated   = "6f80c64a5b4f"
		oldName = "134fa9d23fad"
	)
	for spec, want := range map[string]string{
		`{upgrade: {version: 3.6.17}}`:                                       plain,
		`{upgrade: {version: v3.6.17, allowDowngrade: true}, flags: {}}`:     plain,
		`{upgrade: {version: 3.6.17}, scaling: {members: 5}, suspend: true}`: plain,
		`{upgrade: {version: 3.6.17, images: {3.7.4: "example.com/other"}}}`: plain,

		`{upgrade: {version: 3.6.17, image: "example.com/etcd:v{version}"}}`:                                    mirror,
		`{upgrade: {version: 3.6.17, image: "other:{version}", images: {v3.6.17: "example.com/etcd:v3.6.17"}}}`: mirror,

		`{upgrade: {version: 3.6.17}, flags: {log-level: warn, quota-backend-bytes: 8000000000}}`: flagged,
		`{upgrade: {version: 3.6.17}, flags: {--quota-backend-bytes: 8e+09, log-level: warn}}`:    flagged,

		`{upgrade: {version: 3.7.4}, flags: {feature-gates: InitialCorruptCheck=true, watch-progress-notify-interval: 5s}}`:               gated,
		`{upgrade: {version: 3.7.4}, flags: {experimental-initial-corrupt-check: true, experimental-watch-progress-notify-interval: 5s}}`: gated,

		`{upgrade: {version: 3.5.36}, flags: {feature-gates: InitialCorruptCheck=true}}`: oldName,
	} {
		plan := readPlan(t, spec)
		if got := plan.Config(plan.Version).Revision; got != want {
			t.Errorf("%s: got revision %s, want %s", spec, got, want)
		}
	}
}

func TestDefaultsAreThoseOfTheCRD(t *testing.T) {
	const spec = `{pods: {}, scaling: {members: 3}, upgrade: {version: 3.6.17}}`
	var object map[string]any
	succeed(t, yaml.Unmarshal([]byte("spec: "+spec), &object))
	defaulting.Default(object, planSchema(t))
	defaulted, err := yaml.Marshal(object["spec"])
	succeed(t, err)

	got, want := readPlan(t, spec), readPlan(t, string(defaulted))
	if got.Attempt == want.Attempt {
		t.Fatal("the CRD filled in no default")
	}
	got.Attempt = want.Attempt // the hash of the spec as it was written
	if !reflect.DeepEqual(got, want) {
		t.Errorf("NewPlan's defaults give\n%+v\nbut the CRD's give\n%+v", got, want)
	}
}

func planSchema(t *testing.T) *schema.Structural {
	t.Helper()
	text, err := crd.Bases.ReadFile("bases/etcdplan.dev_etcdlifecycleplans.yaml")
	succeed(t, err)
	var definition apiextensionsv1.CustomResourceDefinition
	succeed(t, yaml.Unmarshal(text, &definition))
	var props apiextensions.JSONSchemaProps
	succeed(t, apiextensionsv1.Convert_v1_JSONSchemaProps_To_apiextensions_JSONSchemaProps(definition.Spec.Versions[0].Schema.OpenAPIV3Schema, &props, nil))
	structural, err := schema.NewStructural(&props)
	succeed(t, err)
	return structural
}
