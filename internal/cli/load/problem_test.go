package load_test

import (
	"strings"
	"testing"

	"github.com/etcdplan/etcdplan/internal/cli/load"
	"github.com/etcdplan/etcdplan/test/must"
)

func TestProblemIsOneSafeLine(t *testing.T) {
	for want, problem := range map[string]load.Problem{
		"prod/etcd.yaml:14: spec.suspend: is wrong": {File: "prod/etcd.yaml", Line: 14, Field: "spec.suspend", Message: "is wrong"},
		"équipe a: holds no plan":                   {File: "équipe a", Message: "holds no plan"},
		`a\nb:1: \x1b[2J: \r\u009b\u202e\u2028`:     {File: "a\nb", Line: 1, Field: "\x1b[2J", Message: "\r\u009b\u202e\u2028"},
	} {
		must.Equal(t, problem.Error(), want)
	}
}

func TestFaultsInAPlan(t *testing.T) {
	const threeParts = "-:12: spec.upgrade.version: must be an exact version with three parts, such as 3.6.17 "
	const unit = "-:14: spec.rollout.memberTimeout: must be at least 1s, with a unit of s, m or h, such as 5m "
	const choices = "-:10: spec.scaling.strategy: must be HA, DelayedHA or Unsafe, not "
	for _, tc := range []struct{ name, text, want string }{
		{"no members", edited("members: 3", "members: 0"),
			"-:9: spec.scaling.members: must be from 1 to 9; most clusters want 3 or 5 (found 0)"},
		{"two under HA", edited("members: 3", "members: 2"),
			"-:9: spec.scaling.members: HA needs at least 3 members, not 2; raise it, or set strategy: Unsafe"},
		{"quoted count", edited("members: 3", `members: "3"`),
			`-:9: spec.scaling.members: must be a whole number, not "3"`},
		{"count in words", edited("members: 3", "members: three"),
			`-:9: spec.scaling.members: must be a whole number, not "three"`},
		{"fraction", edited("members: 3", "members: 3.5"),
			"-:9: spec.scaling.members: must be a whole number, not 3.5"},
		{"beyond 32 bits", clean + "  snapshots:\n    keep: 99999999999\n",
			"-:14: spec.snapshots.keep: 99999999999 is out of range; use a smaller number"},
		{"missing count", edited("    members: 3\n", ""),
			"-:8: spec.scaling.members: is missing or empty; add it. Members is the number of voting members, from 1 to 9."},
		{"missing section", edited("  upgrade:\n    version: 3.6.17\n", ""),
			"-:6: spec.upgrade: is missing or empty; add it. Upgrade sets the version and the image of etcd."},
		{"scalar for a section", edited("  upgrade:\n    version: 3.6.17", "  upgrade: 3.6.17"),
			"-:11: spec.upgrade: must be a mapping of `key: value` lines, not \"3.6.17\""},
		{"minor only", edited("3.6.17", "3.6"), threeParts + "(found 3.6)"},
		{"trailing zero", edited("3.6.17", "3.10"), threeParts + "(found 3.10)"},
		{"latest", edited("3.6.17", "latest"), threeParts + `(found "latest")`},
		{"lower-case strategy", edited("HA", "ha"), choices + `"ha"; did you mean HA?`},
		{"misspelt strategy allows its size", edited("HA", "unsafe", "members: 3", "members: 1"), choices + `"unsafe"; did you mean Unsafe?`},
		{"made-up strategy", edited("HA", "Quick"), choices + `"Quick"`},
		{"misspelt required field", edited("members", "memebrs"),
			"-:9: spec.scaling.memebrs: is an unknown field; did you mean members?"},
		{"letters that changed places", edited("spec", "sepc"), "-:6: sepc: is an unknown field; did you mean spec?"},
		{"misspelt runtime", edited("staticPods", "staticpod"),
			"-:7: spec.staticpod: is an unknown field; did you mean staticPods?"},
		{"misindented field", edited("    strategy", "  strategy"),
			"-:10: spec.strategy: is an unknown field; remove it, or use " +
				"bootstrap, certificates, defragmentation, flags, managementState, pods, recovery, replacement, rollout, scaling, snapshots, staticPods, suspend, upgrade or windows"},
		{"stopped control plane", clean + "  managementState: Stopped\n",
			`-:13: spec.managementState: Stopped is only for pods, since nothing could start a control plane's etcd again; use suspend, or Released (found "Stopped")`},
		{"restored control plane", clean + "  bootstrap:\n    snapshot: {url: \"s3://backups/a.db\", secretRef: {name: keys}}\n",
			"-:14: spec.bootstrap.snapshot: is only for pods; restore a control plane on its nodes, with `etcdplan restore`"},
		{"bucket without keys", clean + "  snapshots: {url: \"s3://backups\"}\n",
			"-:13: spec.snapshots: url needs secretRef or serviceAccountName, and they need url; give both, or neither to keep snapshots beside the members' data"},
		{"size without a unit", edited("staticPods: {}", "pods: {storage: {size: 8}}"),
			"-:7: spec.pods.storage.size: must be a size with a unit of Mi, Gi, Ti, M, G or T, such as 8Gi (found 8)"},
		{"misspelt placeholder", clean + "    image: example.com/etcd:{vers}\n",
			`-:13: spec.upgrade.image: can have no placeholder but {version}; correct its spelling (found "example.com/etcd:{vers}")`},
		{"made-up field", clean + "  snapshots: {colour: red}\n",
			"-:13: spec.snapshots.colour: is an unknown field; remove it, or use changeInterval, encryption, keep, retention, schedule, secretRef, serviceAccountName, testSchedule or url"},
		{"escape in a key", clean + "  snapshots: {\"\\e[2J\\n\": 1}\n",
			`-:13: spec.snapshots.\x1b[2J\n: is an unknown field; remove it, or use changeInterval, encryption, keep, retention, schedule, secretRef, serviceAccountName, testSchedule or url`},
		{"empty runtime", edited("staticPods: {}", "staticPods:"),
			"-:7: spec.staticPods: is empty, so the API server drops it; write `staticPods: {}`"},
		{"both runtimes", clean + "  pods: {}\n", "-:6: spec: staticPods and pods exclude each other; remove one"},
		{"owned flag", clean + "  flags:\n    data-dir: /x\n",
			"-:14: spec.flags.data-dir: cannot be set, because the controller owns it; remove it"},
		{"owned flag with dashes", clean + "  flags:\n    --data-dir: /x\n",
			"-:14: spec.flags.--data-dir: cannot be set, because the controller owns it; remove it"},
		{"flag without a value", clean + "  flags:\n    enable-pprof:\n",
			`-:14: spec.flags.enable-pprof: has no value; give one, such as true or "", or remove the flag`},
		{"flags as a list", clean + "  flags: [--enable-pprof]\n",
			"-:13: spec.flags: must be a mapping of `key: value` lines, not a list"},
		{"flag beyond 64 bits", clean + "  flags:\n    snapshot-count: 18446744073709551615\n",
			`-:14: spec.flags.snapshot-count: the API server would round 18446744073709551615; put it in quotes: "18446744073709551615"`},
		{"quota beyond 64 bits", clean + "  flags:\n    quota-backend-bytes: 18446744073709551615\n",
			`-:14: spec.flags.quota-backend-bytes: the API server would round 18446744073709551615; put it in quotes: "18446744073709551615"`},
		{"infinite flag", clean + "  flags:\n    snapshot-count: .inf\n",
			"-:14: spec.flags.snapshot-count: .inf cannot be sent as JSON; put it in quotes, without a tag"},
		{"all-digit ID", clean + "  replacement:\n    members:\n    - 8e9e05c52164694d\n    - 1234567890123456\n",
			`-:16: spec.replacement.members[1]: must be a string, but YAML reads 1234567890123456 as a number; put it in quotes: "1234567890123456"`},
		{"ID that reads as an exponent", clean + "  replacement:\n    members: [12345678901234e5]\n",
			`-:14: spec.replacement.members[0]: must be a string, but YAML reads 12345678901234e5 as a number; put it in quotes: "12345678901234e5"`},
		{"duration as a number", clean + "  rollout:\n    memberTimeout: 300\n", unit + "(found 300)"},
		{"duration without a unit", clean + "  rollout:\n    memberTimeout: \"300\"\n", unit + `(found "300")`},
		{"duration in days", clean + "  rollout:\n    memberTimeout: 1d\n", unit + `(found "1d")`},
		{"malformed duration", clean + "  rollout:\n    memberTimeout: 1.2.3s\n",
			`-:14: spec.rollout.memberTimeout: must be a duration such as 90s or 1h30m, with at most five digits to a unit (found "1.2.3s")`},
		{"bad image in a map", clean + "    images:\n      3.6.17: a b\n",
			`-:14: spec.upgrade.images.3.6.17: must be an exact image name, such as example.com/etcd:v3.6.17 (found "a b")`},
		{"no name", edited("  name: main\n", ""), "-:3: metadata.name: is missing; give the plan a name"},
		{"no metadata", edited("metadata:\n  name: main\n  namespace: etcdplan-system\n", ""), "-:1: metadata.name: is missing; give the plan a name"},
		{"long name", edited("main", strings.Repeat("a", 64)), "-:4: metadata.name: is used as a label value; shorten it to 63 characters"},
		{"dotted namespace", edited("etcdplan-system", "a.b"), "-:5: metadata.namespace: is not valid: must not contain dots"},
		{"name that kubectl reads as false", edited("main", "no"),
			`-:4: metadata.name: must be a string, but YAML reads no as a boolean; put it in quotes: "no"`},
		{"number as a label", edited("spec:", "  labels: {tier: 1}\nspec:"),
			`-:6: metadata.labels.tier: must be a string, but YAML reads 1 as a number; put it in quotes: "1"`},
		{"long label", edited("spec:", "  labels:\n    tier: "+strings.Repeat("a", 64)+"\nspec:"),
			"-:7: metadata.labels.tier: is not valid: must be no more than 63 bytes"},
		{"misspelt version", edited("v1alpha1", "v1"), `-:1: apiVersion: must be etcdplan.dev/v1alpha1, not "etcdplan.dev/v1"`},
		{"misspelt group", edited("etcdplan.dev", "etcdplan.io"), `-:1: apiVersion: must be etcdplan.dev/v1alpha1, not "etcdplan.io/v1alpha1"`},
		{"unknown kind", edited("EtcdLifecyclePlan", "Etcd"), `-:2: kind: must be EtcdLifecyclePlan, not "Etcd"`},
		{"no kind", edited("kind: EtcdLifecyclePlan\n", ""), "-:1: kind: is missing; add `kind: EtcdLifecyclePlan`"},
		{"tab", edited("    strategy", "\tstrategy"), "-:9: is not valid YAML (found a tab character that violates indentation)" + syntaxFix},
		{"open quote", edited("3.6.17", `"3.6.17`), "-:12: is not valid YAML (found unexpected end of stream)" + syntaxFix},
		{"a key indented too little", edited("    strategy", "   strategy"), "-:6: is not valid YAML (did not find expected key)" + syntaxFix},
		{"merge conflict", edited("    members: 3", "<<<<<<< HEAD\n    members: 3\n=======\n    members: 5\n>>>>>>> grow"),
			"-:9: is not valid YAML (could not find expected ':')" + syntaxFix},
		{"unquoted @daily", clean + "  windows:\n  - schedule: @daily\n", "-:14: is not valid YAML (found character that cannot start any token)" + syntaxFix},
		{"missing separator", clean + "kind: Namespace\n", "-:13: kind: is given twice, first on line 2; put a line of --- between documents"},
		{"repeated key in JSON", `{"apiVersion": "etcdplan.dev/v1alpha1", "kind": "EtcdLifecyclePlan", "metadata": {"name": "a",
			"name": "b"}, "spec": {"pods": {}, "scaling": {"members": 3}, "upgrade": {"version": "3.6.17"}}}`,
			"-:2: metadata.name: is given twice, first on line 1; remove one"},
		{"anchor from another document", "a: &n 3\n---\n" + edited("members: 3", "members: *n"),
			"-:11: the anchor &n is in another document, out of kubectl's reach; repeat its value here"},
		{"unknown anchor", edited("members: 3", "members: *n"),
			"-: is not valid YAML (unknown anchor); if a value starts with *, put it in quotes"},
		{"Latin-1", clean + "# caf\xe9 noir\n", "-: is not valid YAML (invalid trailing UTF-8 octet); save it as plain UTF-8 text"},
		{"long key", clean + "? " + strings.Repeat("a", 1025) + "\n: 1\n", "-:13: has a key of more than 1024 bytes; shorten it"},
		{"deep JSON", `{"a": ` + strings.Repeat("[", 300) + strings.Repeat("]", 300) + "}", "-:1: is nested more than 200 deep, or an anchor holds itself; flatten it"},
		{"anchor in itself", "a: &a [*a]\n", "-:1: is nested more than 200 deep, or an anchor holds itself; flatten it"},
		{"alias bomb", aliasBomb, "-:1: its aliases expand to more than 4 MiB; use fewer"},
		{"too large", clean + strings.Repeat("#", 16<<20), "-: is larger than 16 MiB; split it, or move it away from the plans"},
		{"too many values", clean + "  flags: [" + strings.Repeat("a,", 10_000) + "]", "-:1: the plan holds more than 10000 values; shorten it"},
		{"empty", "", noPlan},
		{"other kinds", "kind: Namespace\n---\n- a\n---\napiVersion: etcdplan.dev/v1alpha1\nkind: EtcdMember\n", noPlan},
	} {
		t.Run(tc.name, func(t *testing.T) {
			plans, messages := loadPlans(t, "-", piped(tc.text, nil))
			must.Equal(t, messages, []string{tc.want})
			must.Equal(t, len(plans), 0)
		})
	}
}

const syntaxFix = "; check for tabs, wrong indentation, and missing quotes or brackets from here on"

const noPlan = "-: holds no plan; a plan starts with apiVersion: etcdplan.dev/v1alpha1 and kind: EtcdLifecyclePlan"

const aliasBomb = "{a: &a [x,x,x,x,x,x,x,x], b: &b [*a,*a,*a,*a,*a,*a,*a,*a], c: &c [*b,*b,*b,*b,*b,*b,*b,*b]," +
	" d: &d [*c,*c,*c,*c,*c,*c,*c,*c], e: &e [*d,*d,*d,*d,*d,*d,*d,*d], f: [*e,*e,*e,*e,*e,*e,*e,*e]}"

func TestEveryFaultInOneRun(t *testing.T) {
	text := edited("members: 3", "members: 2", "HA", "ha", "3.6.17", "3.6") + "  flags: {name: a}\n  suspnd: true\n" +
		"---\n" + edited("main", "events") + "---\n" + edited("main", "events")
	plans, messages := loadPlans(t, "-", piped(text, nil))
	must.Equal(t, messages, []string{
		"-:9: spec.scaling.members: HA needs at least 3 members, not 2; raise it, or set strategy: Unsafe",
		`-:10: spec.scaling.strategy: must be HA, DelayedHA or Unsafe, not "ha"; did you mean HA?`,
		"-:12: spec.upgrade.version: must be an exact version with three parts, such as 3.6.17 (found 3.6)",
		"-:13: spec.flags.name: cannot be set, because the controller owns it; remove it",
		"-:14: spec.suspnd: is an unknown field; did you mean suspend?",
		"-:32: metadata.name: the plan etcdplan-system/events is given twice, first at -:19; remove or rename one",
	})
	must.Equal(t, len(plans), 1)
}

func TestDocumentsBeforeABrokenOneAreRead(t *testing.T) {
	plans, messages := loadPlans(t, "-", piped(edited("HA", "ha")+"---\n"+edited("main", "events")+"---\n"+edited("  name:", "\tname:"), nil))
	must.Equal(t, places(messages), []string{"-:10", "-:30"})
	must.Equal(t, len(plans), 1)
}

func TestBadSamples(t *testing.T) {
	for file, want := range map[string]string{
		"bad-number-version.yaml": "12: spec.upgrade.version: must be an exact version with three parts, such as 3.6.17 (found 3.10)",
		"bad-misspelt-field.yaml": "10: spec.scaling.stratgey: is an unknown field; did you mean strategy?",
		"bad-misspelt-kind.yaml":  `2: kind: must be EtcdLifecyclePlan, not "EtcdLifeCyclePlan"`,
		"bad-duplicate-key.yaml":  "11: spec.scaling.members: is given twice, first on line 9; remove one",
		"bad-null-runtime.yaml":   "7: spec.staticPods: is empty, so the API server drops it; write `staticPods: {}`",
		"bad-owned-flag.yaml":     "14: spec.flags.--force-new-cluster: cannot be set, because it makes each member drop its peers; remove it",
	} {
		_, messages := loadPlans(t, "testdata/"+file, load.Options{})
		must.Equal(t, messages, []string{"testdata/" + file + ":" + want})
	}
}
