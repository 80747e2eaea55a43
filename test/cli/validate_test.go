package cli

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestValidateReportsEveryPath(t *testing.T) {
	u := newUser(t)
	u.plan("my plans/base/plan.yaml", three, "upgrade: {version: '${V}'}")
	u.write("my plans/base/kustomization.yaml", "resources: [plan.yaml]\n")
	u.write("my plans/prod/kustomization.yaml", "resources: [../base]\npatches: [{path: size.yaml}]\n")
	u.plan("my plans/prod/size.yaml", "scaling: {members: 4}")
	const even = "warning: my plans/prod/size.yaml:6: spec.scaling.members: 4 members survive no more failures than 3; use 3 or 5\n"

	r := u.run(0, "validate", "--var", "V=3.6.17", "my plans")
	u.expect("output", r.stdout+r.stderr, even+"1 valid plan, 0 errors, 1 warning\n")

	u.stdin = planWith(three, on36, "flags: {enable-v2: true}", "suspnd: true")
	u.expect("output", u.run(1, "validate", "my plans", "-").stdout, even+`-:8: spec.flags.enable-v2: does not exist in etcd 3.6; remove it
-:9: spec.suspnd: is an unknown field; did you mean suspend?
my plans/base/plan.yaml:7: spec.upgrade.version: has no value for ${V}; pass --var V=VALUE
0 valid plans, 3 errors, 1 warning
`)
}

func TestValidateExitCodes(t *testing.T) {
	u := newUser(t)
	plan, other := u.plan("plan.yaml", three, on36), u.write("namespace.yaml", "kind: Namespace\n")
	u.expectText(u.run(1, "validate", other).stdout, "namespace.yaml: holds no plan")
	u.expectText(u.run(1, "validate", u.mkdir("empty")).stdout, "empty: holds no plan")
	u.expectText(u.run(0, "validate", other, plan).stdout, "warning: namespace.yaml: holds no plan", "1 valid plan")

	u.expectText(u.run(2, "validate").stderr, "name at least one PATH")
	u.expectText(u.run(2, "validate", "-", "-").stderr, "only once")
	u.expectText(u.run(2, "validate", "--var", "V", plan).stderr, "K=V")
	u.expectText(u.run(2, "validate", plan, "gone.yaml").stderr, "gone.yaml")
}

func TestValidateSamples(t *testing.T) {
	u := newUser(t)
	samples, err := filepath.Glob("../../internal/cli/load/testdata/*.yaml")
	u.check(err)
	u.expect("samples found", len(samples) > 0, true)
	for _, sample := range samples {
		content, err := os.ReadFile(sample)
		u.check(err)
		if name := u.write(filepath.Base(sample), string(content)); strings.HasPrefix(name, "bad-") {
			u.expectText(u.run(1, "validate", name).stdout, name+":", "0 valid plans, 1 error,")
		} else {
			u.expect(name, u.run(0, "validate", name).stdout, "1 valid plan, 0 errors, 0 warnings\n")
		}
	}
}

func TestValidatePrintsNoEscapes(t *testing.T) {
	u := newUser(t)
	u.plan("\x1b[2J\n```.yaml", three, on36, `"\e]0;title\a\n# heading": 1`)
	// Kustomize logs the name of a var that is not used.
	u.plan("built/plan.yaml", three, on36)
	u.write("built/kustomization.yaml", `resources: [plan.yaml]
vars: [{name: "\e[2J", objref: {apiVersion: etcdplan.dev/v1alpha1, kind: EtcdLifecyclePlan, name: main}}]
`)
	r := u.run(1, "validate", ".")
	u.expectText(r.stdout, "1 valid plan, 1 error")
	u.expect("lines", strings.Count(r.stdout, "\n"), 2)
	u.expect("escapes", strings.ContainsAny(r.stdout+r.stderr+u.run(2, "validate", "\x1b[2J").stderr, "\x1b\a"), false)
}
