package load_test

import (
	"strings"
	"testing"

	"github.com/etcdplan/etcdplan/internal/cli/load"
	"github.com/etcdplan/etcdplan/test/must"
)

func validate(t *testing.T, text string) (plans int, problems, warnings []string) {
	t.Helper()
	report, err := load.Validate([]string{"-"}, piped(text, map[string]string{"NAME": "main"}))
	if err != nil {
		t.Fatal(err)
	}
	return len(report.Plans), rendered(report.Problems), rendered(report.Warnings)
}

func TestWhatTheControllerRejects(t *testing.T) {
	const (
		join     = "  bootstrap: {join: {endpoints: ['https://a:2379']}}\n"
		external = "staticPods: {membership: External}"
		zone     = `.timeZone: "Mars/Olympus" is not a time zone; give its IANA name, such as Europe/Berlin`
		window   = "  - {schedule: 0 2 * * SAT, duration: 4h, timeZone: Mars/Olympus}\n"
	)
	for name, tc := range map[string]struct {
		text string
		want []string
	}{
		"a clean plan":    {clean, nil},
		"a takeover":      {clean + join, nil},
		"a released plan": {clean + "  managementState: Released\n", nil},
		"a renamed flag":  {edited("3.6.17", "3.7.4") + "  flags: {experimental-compaction-batch-limit: 10}\n", nil},
		"a version, even when suspended": {edited("3.6.17", "3.4.37") + "  suspend: true\n", []string{
			"-:12: spec.upgrade.version: 3.4.37 is not supported; choose a version from 3.5 to 3.7"}},
		"flags that the version lacks": {clean + "  flags:\n    --enable-v2: true\n    proxy-dial-timeout: 5\n", []string{
			"-:14: spec.flags.--enable-v2: does not exist in etcd 3.6; remove it",
			"-:15: spec.flags.proxy-dial-timeout: does not exist in etcd 3.6; remove it"}},
		"every section": {edited("staticPods: {}", external) + join + "  windows:\n" + window + window + "  flags: {enable-v2: true}\n", []string{
			"-:13: spec.bootstrap.join: a migration adds and removes members, which External membership does not allow; remove this field, or set spec.staticPods.membership: Managed",
			"-:15: spec.windows[0]" + zone,
			"-:16: spec.windows[1]" + zone,
			"-:17: spec.flags.enable-v2: does not exist in etcd 3.6; remove it"}},
		"beside the schema's errors, with no echo": {edited("members: 3", "members: x") + "  windows:\n  - 5\n" + strings.Replace(window, "4h", "4d", 1), []string{
			`-:9: spec.scaling.members: must be a whole number, not "x"`,
			"-:14: spec.windows[0]: must be a mapping of `key: value` lines, not 5",
			`-:15: spec.windows[1].duration: must be at least 1m, with a unit of m or h, such as 4h (found "4d")`,
			"-:15: spec.windows[1]" + zone}},
		"pods": {edited("staticPods: {}", "pods:\n    template:\n      spec:\n        hostNetwork: true\n        containers:\n        - name: proxy", "name: main", "name: etcd.prod") +
			"  snapshots:\n    url: s3://key:hunter2@backups\n    secretRef: {name: keys}\n", []string{
			"-:4: metadata.name: Services are named after the plan; begin the name with a letter, and leave out dots",
			"-:10: spec.pods.template.spec.hostNetwork: is misspelt, or cannot be set; a template holds labels, annotations, placement, resources, env and user IDs",
			"-:12: spec.pods.template.spec.containers[0]: the only container is etcd; name it so, and add no other",
			"-:19: spec.snapshots.url: cannot hold credentials; move them to the Secret of secretRef"}},
		"backups": {clean + "  snapshots:\n    url: s3://backups\n    serviceAccountName: backups\n    testSchedule: 0 0 30 2 *\n    encryption:\n      recipients:\n      - ssh-ed25519 AAAA\n", []string{
			`-:16: spec.snapshots.testSchedule: names a day that does not exist; give five cron fields, such as "0 */6 * * *", or Never`,
			"-:19: spec.snapshots.encryption.recipients[0]: is not an age public key; give one key that begins with age1, as `age-keygen -y` prints it"}},
		"an identity with no recipient": {clean + "  snapshots:\n    url: s3://backups\n    secretRef: {name: keys}\n    encryption: {secretRef: {name: age}}\n", []string{
			"-:16: spec.snapshots.encryption: has no recipients, so secretRef would encrypt nothing; add the identity's public key, which `age-keygen -y` prints"}},
		"a malformed version is not also unsupported": {edited("3.6.17", "3.10"), []string{
			"-:12: spec.upgrade.version: must be an exact version with three parts, such as 3.6.17 (found 3.10)"}},
	} {
		t.Run(name, func(t *testing.T) {
			plans, problems, _ := validate(t, tc.text)
			must.Equal(t, problems, tc.want)
			must.Equal(t, plans == 1, tc.want == nil)
		})
	}
}

func TestWarnings(t *testing.T) {
	for text, want := range map[string][]string{
		clean: nil,
		clean + "    image: example.com/etcd:v3.5.36\n": {"-:12: spec.upgrade.version: the image for this version is tagged 3.5.36, so the Image gate is likely to stay closed; " +
			"write {version} in spec.upgrade.image, or correct spec.upgrade.images"},
		edited("members: 3", "members: 1", "HA", "Unsafe"): nil,
		edited("members: 3", "members: 4"):                 {"-:9: spec.scaling.members: 4 members survive no more failures than 3; use 3 or 5"},
		edited("members: 3", "members: 2", "HA", "Unsafe"): {
			"-:9: spec.scaling.members: 2 members survive no more failures than 1; use 1 or 3",
			"-:10: spec.scaling.strategy: Unsafe lets a planned restart cost the cluster its quorum; use HA, with 3 members or more"},
	} {
		plans, _, warnings := validate(t, text)
		must.Equal(t, warnings, want)
		must.Equal(t, plans, 1)
	}
}
