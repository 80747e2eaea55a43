package load_test

import (
	"errors"
	"io/fs"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cli/load"
	"github.com/etcdplan/etcdplan/internal/etcd/etcdflags"
	"github.com/etcdplan/etcdplan/test/must"
)

func TestDefaults(t *testing.T) {
	plan := onlyPlan(t, "-", piped(edited("  namespace: etcdplan-system\n", "", "    strategy: HA\n", ""), nil))
	must.Equal(t, plan.ObjectMeta, metav1.ObjectMeta{Name: "main", Namespace: "default"})
	must.Equal(t, plan.Spec.Scaling, v1alpha1.Scaling{Members: 3, Strategy: v1alpha1.StrategyHA, JoinTimeout: &metav1.Duration{Duration: 15 * time.Minute}})
	must.Equal(t, plan.Spec.Rollout.OnFailure, v1alpha1.FailureRollback)
	must.Equal(t, plan.Spec.Snapshots.Keep, 5)
	must.Equal(t, plan.Status, v1alpha1.EtcdLifecyclePlanStatus{})
}

func TestSamplesEqualTheCleanOne(t *testing.T) {
	want := onlyPlan(t, "testdata/clean.yaml", load.Options{})
	for _, file := range []string{"same-among-others.yaml", "same-bom-crlf.yaml", "same-utf16.yaml"} {
		must.Equal(t, onlyPlan(t, "testdata/"+file, load.Options{}), want)
	}
	asTyped := onlyPlan(t, "testdata/same-as-typed.yaml", load.Options{})
	must.Equal(t, asTyped.Spec.Upgrade.Version, "v3.6.17")
	must.Equal(t, string(asTyped.Spec.Flags["quota-backend-bytes"].Raw), "8589934592")
}

func TestSpellingsOfOnePlan(t *testing.T) {
	const asJSON = `{
	"apiVersion": "etcdplan.dev\/v1alpha1", "kind": "EtcdLifecyclePlan",
	"metadata": {"name": "main", "namespace": "etcdplan-system"},
	"spec": {"staticPods": {}, "scaling": {"members": 3}, "upgrade": {"version": "3.6.17"}}
}`
	want := onlyPlan(t, "-", piped(clean, nil))
	for name, text := range map[string]string{
		"JSON":                   asJSON,
		"a stream of JSON":       `{"kind": "ConfigMap", "data": {"a": "\ud83d\ude00"}}` + "\n" + asJSON,
		"a list in JSON":         `{"kind": "List", "items": [` + asJSON + `]}`,
		"a typed list":           "apiVersion: etcdplan.dev/v1alpha1\nkind: EtcdLifecyclePlanList\nitems:\n- " + strings.ReplaceAll(clean, "\n", "\n  "),
		"empty documents":        "---\n# ${NOTHING}\n---\n" + clean + "...\n---\n",
		"files that were joined": "\ufeffkind: Namespace\n---\n\ufeff" + clean,
		"an alias":               "kind: List\nsize: &size 3\nitems:\n- " + strings.ReplaceAll(edited("members: 3", "members: *size"), "\n", "\n  "),
		"a merge, overridden":    edited("    members: 3", "    <<: {members: 5}\n    members: 3"),
		"a list of merges":       edited("    members: 3", "    <<: [{members: 3}, {members: 5}]"),
		"a later merge":          edited("    members: 3", "    members: 5\n    <<: {members: 3}"),
		"empty optional keys":    clean + "  pods:\n  flags:\n  rollout:\n",
		"YAML 1.1":               edited("members: 3", "members: 03") + "  suspend: off\n",
		"a fault in a sibling":   "kind: ConfigMap\ndata: {a: '${UNSET}', a: .inf}\n---\n" + clean,
		"kubectl get": edited("spec:", `  uid: 6b1c
  resourceVersion: "42"
  generation: 7
  creationTimestamp: 2026-01-02T03:04:05Z
  managedFields: [{manager: kubectl, fieldsV1: {"f:spec": {}}}]
  annotations:
    kubectl.kubernetes.io/last-applied-configuration: '{"a": "${B}"}'
spec:`) + "status: {phase: Steady, fromANewerRelease: true}\n",
	} {
		t.Run(name, func(t *testing.T) { must.Equal(t, onlyPlan(t, "-", piped(text, nil)), want) })
	}
}

func TestFlagValues(t *testing.T) {
	for typed, want := range map[string]string{
		"9007199254740993": "9007199254740993", "9223372036854775807": "9223372036854775807",
		"8e9": "8000000000", "8_000": "8000", "0x10": "16", "0.1": "0.1",
		"true": "true", "yes": "true", "Off": "false", `"yes"`: "yes", "!!str 010": "010",
		"2026-01-02": "2026-01-02", `""`: "", "a$$b": "a$$b",
	} {
		plan := onlyPlan(t, "-", piped(clean+"  flags:\n    some-flag: "+typed+"\n", nil))
		flags, _ := etcdflags.Parse(plan.Spec.Flags)
		must.Equal(t, flags, map[string]string{"some-flag": want})
	}
}

func TestVersionsAreLeftToTheController(t *testing.T) {
	plan := onlyPlan(t, "-", piped(edited("3.6.17", "9.9.9")+"  flags: {enable-v2: true}\n", nil))
	must.Equal(t, plan.Spec.Upgrade.Version, "9.9.9")
}

func TestUnreadablePaths(t *testing.T) {
	if _, _, err := load.Load("testdata/absent.yaml", load.Options{}); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("a missing file gave %v", err)
	}
	if _, _, err := load.Load("-", load.Options{}); err == nil {
		t.Error("no standard input gave no error")
	}
	if _, _, err := load.Load("-", piped(clean, map[string]string{"a-b": "c"})); err == nil {
		t.Error("a variable that Flux would refuse gave no error")
	}
}
