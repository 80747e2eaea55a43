package preview_test

import (
	"strings"
	"testing"

	"github.com/etcdplan/etcdplan/internal/cli/preview"
	"github.com/etcdplan/etcdplan/internal/cli/preview/render"
	"github.com/etcdplan/etcdplan/test/must"
)

func withEnv(variable string) string {
	return "pods: {template: {spec: {containers: [{name: etcd, env: [" + variable + "]}]}}}"
}

// leaks each hold SECRET. Some are valid, and some are quoted by an error.
var leaks = []string{
	"snapshots: {url: 's3://AKIA:SECRET/x@backups/etcd', secretRef: {name: keys}}",
	"snapshots: {url: 's3://backups/etcd?endpoint=https://me:SECRET@example.com', secretRef: {name: keys}}",
	"snapshots: {url: 's3://backups/etcd?region=eu&sig=SECRET', secretRef: {name: keys}}",
	"snapshots: 's3://AKIA:SECRET" + strings.Repeat("x", 100) + "@backups'",
	"snapshots: {url: 's3://backups', secretRef: {name: keys}, encryption: {recipients: [age-secret-key-1SECRET]}}",
	"snapshots: {url: 's3://backups', secretRef: {name: keys}, encryption: {recipients: [age-secret-key-pq-1SECRET]}}",
	"snapshots: {url: 's3://backups', secretRef: {name: keys}, encryption: {recipients: [SECRET]}}",
	"snapshots: {url: 's3://backups', secretRef: {name: keys}, encryption: {recipients: age-secret-key-1SECRET}}",
	"snapshots: {url: 's3://backups', secretRef: {name: keys}, encryption: {secretRef: {name: age-secret-key-1SECRET}}}",
	"snapshots: {url: 's3://backups', secretRef: {name: keys}, encryption: {identity: age-secret-key-1SECRET}}",
	"pods: {}\n  bootstrap: {snapshot: {url: 's3://AKIA:SECRET@backups/etcd.db', secretRef: {name: keys}}}",
	"bootstrap: {join: {endpoints: ['https://root:SECRET and more@old:2379']}}",
	"flags: {distributed-tracing-address: 'https://me:SECRET@example.com/traces?key=SECRET'}",
	"flags: {distributed-tracing-address: 'me:SECRET@example.com:4317'}",
	"flags: {quota-backend-bytes: 'https://me:SECRET and more@example.com'}",
	"flags: {feature-gates: 'https://me:SECRET,x@example.com'}",
	"flags: {discovery-password: SECRET}",
	"flags: {some-token: SECRET}",
	"flags: {some-token: !!int SECRET}",
	"flags: {--some-password=SECRET: ''}",
	"flags: --some-password=SECRET",
	"flags:\n    some-password: *SECRET",
	withEnv("{name: DSN, value: SECRET}"),
	withEnv("{name: DSN, value: !!int SECRET}"),
	withEnv("{name: ETCD_ROOT_PASSWORD, value: SECRET}"),
	withEnv("{name: HTTPS_PROXY, value: 'http://me:SECRET@proxy:3128'}"),
	withEnv("{name: DSN, value: *SECRET}"),
	withEnv("DSN=SECRET"),
	"pods: {template: {metadata: {annotations: {example.com/api-key: SECRET}}}}",
	`pods: {template: {metadata: {annotations: {example.com/check: '{"password": "SECRET"}'}}}}`,
	"upgrade: {version: 3.6.17, image: 'me:SECRET@example.com/etcd:v{version}'}",
	"upgrade: {version: 3.6.17, images: {3.6.17: 'https://me:SECRET@example.com/etcd'}}",
	"upgrade: {version: 3.6.17, images: {3.6.17: 'me:SECRET@example.com/etcd'}}",
}

func expectNoSecret(t *testing.T, contents files) {
	t.Helper()
	report := compare(t, contents)
	if len(report.Unread) == 0 && (report.Count(preview.NoChange) > 0 || len(report.Plans) == 0) {
		t.Errorf("nothing is shown of %v", contents)
	}
	for _, shown := range []string{render.Text(report), render.Markdown(report), render.JSON(report)} {
		if strings.Contains(shown, "hunter") {
			t.Errorf("a secret is shown:\n%s", shown)
			return
		}
	}
}

func TestNoSecretIsShown(t *testing.T) {
	for _, leak := range leaks {
		spec, clean := []string{three, leak}, planYAML(three, on36)
		if !strings.HasPrefix(leak, "upgrade:") {
			spec = append(spec, on36)
		}
		if strings.HasPrefix(leak, "pods:") {
			clean = planYAML(three, on36, pods)
		}
		one, other := strings.ReplaceAll(planYAML(spec...), "SECRET", "hunter2"), strings.ReplaceAll(planYAML(spec...), "SECRET", "hunter3")
		for _, sides := range []files{{"old": clean, "new": one}, {"old": one, "new": clean}, {"old": one, "new": other}, {"old": "", "new": one}} {
			expectNoSecret(t, sides)
		}
	}
}

func TestKustomizesErrorsQuoteNoSecret(t *testing.T) {
	const resources, secret = "resources: [plan.yaml, more.yaml]\n", "apiVersion: v1\nkind: Secret\nmetadata: {name: keys}\nstringData: {DSN: hunter2}\n"
	for _, broken := range [][2]string{
		{resources + "patches:\n- patch: |\n    spec: {" + withEnv("{name: DSN, value: hunter2}") + "}\n", secret},
		{resources + "patches:\n- patch: |\n    - {op: add, path: /spec/x, value: hunter2}\n", secret},
		{resources + "patches:\n- target: {kind: EtcdLifecyclePlan}\n  patch: |\n    - {op: test, path: /spec/no/such, value: hunter2}\n", secret},
		{resources + "patchesStrategicMerge:\n- |\n  spec:\n    value: hunter2\n", secret},
		{resources + "patchesJson6902:\n- target: {kind: EtcdLifecyclePlan, name: main}\n  patch: 'value: hunter2'\n", secret},
		{resources + "secretGenerator: [{name: made, literals: [DSN=hunter2, hunter3]}]\n", secret},
		{resources, strings.Replace(secret, "metadata: {name: keys}\n", "", 1)},
		{resources, strings.Replace(secret, "kind: Secret\n", "", 1)},
		{resources, strings.Replace(secret, "{name: keys}", "hunter2", 1)},
		{resources, secret + "---\n" + secret},
		{"resources: [plan.yaml, 'https://me:hunter2/x@example.com/repo?token=hunter2']\n", secret},
	} {
		expectNoSecret(t, files{
			"old/plan.yaml": planYAML(three, on36), "new/plan.yaml": planYAML(three, on36), "new/kustomization.yaml": broken[0], "new/more.yaml": broken[1],
		})
	}
}

func TestWhatIsNoSecretIsStillShown(t *testing.T) {
	side := func(memory, password string) string {
		return planYAML(three, on36, withEnv("{name: GOMEMLIMIT, value: "+memory+"}, {name: HTTPS_PROXY, value: 'http://me:"+password+"@proxy'}"))
	}
	const env = "pods.template.spec.containers[0].env"
	must.Equal(t, compare(t, files{"old": side("1GiB", "one"), "new": side("2GiB", "two")}).Plans[0].Changes, []preview.FieldChange{
		{Field: env + "[0].value", Old: "1GiB", New: "2GiB"},
		{Field: env + "[1].value", Old: "http://***@proxy", New: "http://***@proxy"},
	})
}
