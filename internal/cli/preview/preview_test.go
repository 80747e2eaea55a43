package preview_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cli/load"
	"github.com/etcdplan/etcdplan/internal/cli/preview"
	"github.com/etcdplan/etcdplan/internal/cli/preview/render"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/model"
	"github.com/etcdplan/etcdplan/internal/plan"
	"github.com/etcdplan/etcdplan/test/must"
)

type story struct{ title, old, next string }

var stories = map[string][]story{
	"versions.txt": {
		{"One minor", planYAML(three, on36), planYAML(three, on37)},
		{"Two minors, from below the minimum patch version, with a soak",
			planYAML(pods, three, "upgrade: {version: 3.5.30}"), planYAML(pods, three, on37, "rollout: {soak: 2h}")},
		{"A lone node", planYAML(lone, on36), planYAML(lone, on37)},
		{"A downgrade", planYAML(allMembers, three, on37), planYAML(allMembers, three, "upgrade: {version: 3.6.17, allowDowngrade: true}")},
		{"A mirror, and a digest on the way", planYAML(allMembers, lone, on35),
			planYAML(allMembers, lone, "upgrade: {version: 3.7.4, image: 'example.com/etcd:v{version}', images: {v3.6.12: example.com/etcd@sha256:ab}}")},
	},
	"membership.txt": {
		{"Growing", planYAML(three, on36), planYAML(five, on36)},
		{"Growing under AllMembers", planYAML(allMembers, three, on36), planYAML(allMembers, five, on36)},
		{"Growing from two voters", planYAML(pods, "scaling: {members: 2, strategy: Unsafe}", on36), planYAML(pods, three, on36)},
		{"From a lone node to HA", planYAML(lone, on36), planYAML(three, on36)},
		{"Shrinking, and then upgrading", planYAML(five, on36), planYAML(three, on37)},
		{"Shrinking under AllMembers", planYAML(allMembers, five, on36), planYAML(allMembers, three, on36)},
		{"Growing under External", planYAML(external, three, on36), planYAML(external, five, on36)},
		{"Shrinking under External", planYAML(external, five, on36), planYAML(external, three, on36)},
		{"Two new IDs, beside one that was there", planYAML(allMembers, three, on36, "replacement: {members: [a1]}"),
			planYAML(allMembers, three, on36, "replacement: {members: ['0A1', 8e9e05c52164694d, beef]}")},
		{"An ID under Unmanaged", planYAML(three, on36), planYAML(three, on36, "replacement: {members: [beef]}")},
		{"An ID under External", planYAML(external, three, on36), planYAML(external, three, on36, "replacement: {members: [beef]}")},
		{"Other nodes", planYAML(three, on36), planYAML("staticPods: {nodeSelector: {etcd: 'yes'}}", three, on36)},
	},
	"settings.txt": {
		{"Defaults and other spellings", planYAML(three, on36, "flags: {snapshot-count: 5000}"),
			planYAML("scaling: {members: 3, strategy: HA, joinTimeout: 900s}", "upgrade: {version: v3.6.17}", "flags: {--snapshot-count: '5000'}")},
		{"Fields that cause no step", planYAML(three, on36),
			planYAML(three, on36, "rollout: {soak: 90m}", "windows: [{schedule: 0 2 * * SAT, duration: 4h}]")},
		{"An upgrade in windows", planYAML(pods, lone, on36), planYAML(pods, lone, on37, "windows: [{schedule: 0 2 * * SAT, duration: 4h}]")},
		{"Flags", planYAML(allMembers, three, on36, "flags: {log-level: debug}"), planYAML(allMembers, three, on36, "flags: {quota-backend-bytes: 8589934592}")},
		{"Taking the API servers' endpoints over", planYAML(three, on36), planYAML(allMembers, three, on36)},
		{"A strict drain", planYAML(allMembers, three, on36), planYAML(allMembers, three, on37, "rollout: {drain: Strict}")},
		{"Suspended at rest", planYAML(three, on36), planYAML(three, on36, "suspend: true")},
		{"Suspended with an upgrade", planYAML(lone, on36), planYAML(lone, on37, "suspend: true")},
		{"Released", planYAML(three, on36), planYAML(three, on37, "managementState: Released")},
		{"Text that looks like a duration", planYAML(annotated("1m0s"), three, on36), planYAML(annotated("1m"), three, on36)},
		{"A number that becomes text", planYAML(limited("1"), three, on36), planYAML(limited("'1'"), three, on36)},
		{"An empty list", planYAML(pods, three, on36), planYAML("pods: {template: {spec: {tolerations: []}}}", three, on36)},
		{"An empty template", planYAML(pods, three, on36), planYAML("pods: {template: {spec: {}}}", three, on36)},
		{"Far below the minimum patch version", planYAML(pods, lone, on35), planYAML(pods, lone, "upgrade: {version: 3.5.0}")},
	},
	"upkeep.txt": {
		{"The default policy", planYAML(three, on36), planYAML(three, on36, "defragmentation: {policy: Automatic}")},
		{"No upkeep", planYAML(three, on36), planYAML(three, on36, "defragmentation: {policy: Never}")},
		{"Upkeep again", planYAML(three, on36, "defragmentation: {policy: Never}"), planYAML(three, on36)},
		{"The default retention", planYAML(pods, lone, on36), planYAML(pods, lone, on36, "flags: {auto-compaction-retention: 1h}")},
		{"No retention", planYAML(pods, lone, on36, "flags: {auto-compaction-retention: 5m}"), planYAML(pods, lone, on36)},
		{"All history", planYAML(pods, lone, on36), planYAML(pods, lone, on36, "flags: {auto-compaction-retention: 0}")},
	},
	"backups.txt": {
		{"Defaults and other spellings", withBackups("encryption: {recipients: [" + keyA + ", " + keyB + "]}"),
			withBackups("changeInterval: 5000ms, retention: 10080m, encryption: {recipients: [" + keyB + ", ' " + keyA + "']}")},
		{"A first bucket", planYAML(three, on36), withBackups("retention: 24h")},
		{"More of everything", withBackups("changeInterval: 0s, testSchedule: Never"), withBackups("retention: 720h, keep: 9, schedule: '@hourly'")},
		{"Less of everything", withBackups("keep: 5"), withBackups("retention: 24h, keep: 2, changeInterval: 1m, schedule: Never, testSchedule: Never")},
		{"Only snapshots, and fewer", withBackups("keep: 5"), withBackups("changeInterval: 0s, schedule: '0 2 * * 1-5'")},
		{"No bucket", withBackups("keep: 5"), planYAML(three, on36)},
		{"Another prefix", withBackups("keep: 5"), strings.Replace(withBackups("keep: 5"), "/etcd", "/other", 1)},
		{"The same prefix", withBackups("keep: 5"), strings.Replace(withBackups("keep: 5"), "/etcd", "/etcd/?region=eu-west-1", 1)},
		{"Another recipient, and no identity", withBackups("encryption: {recipients: [" + keyA + "], secretRef: {name: age}}"),
			withBackups("encryption: {recipients: [" + keyB + "]}")},
		{"No encryption", withBackups("encryption: {recipients: [" + keyA + "]}"), withBackups("encryption: {}")},
		{"No snapshots", planYAML(three, on36), planYAML(three, on36, "snapshots: {schedule: Never}")},
		{"Snapshots that soon replace each other", planYAML(three, on36), planYAML(three, on36, "snapshots: {schedule: '*/5 * * * *'}")},
		{"A stalled plan still changes its backups", withBackups("keep: 5"), strings.Replace(withBackups("retention: 1h"), on36, on35, 1)},
		{"A deleted plan", withBackups("keep: 5"), ""},
		{"Invalid fields", withBackups("keep: 5"),
			withBackups("schedule: never, testSchedule: '0 0 31 2 *', changeInterval: 500ms, retention: 7d, encryption: {recipients: [AGE-SECRET-KEY-1QQQQQQQQ, ssh-rsa]}")},
	},
	"holds.txt": {
		{"Resumed", planYAML(three, on36, "suspend: true"), planYAML(three, on36)},
		{"Still suspended", planYAML(pods, three, on36, "suspend: true"), planYAML(pods, five, on36, "suspend: true")},
		{"Stopped with an upgrade", planYAML(pods, three, on36), planYAML(pods, three, on37, stopped)},
		{"A stop is resumed", planYAML(pods, three, on36, stopped, "suspend: true"), planYAML(pods, three, on36, stopped)},
		{"A listed member is taken off", planYAML(three, on36, "replacement: {members: [beef]}"), planYAML(three, on36)},
		{"Started again", planYAML(pods, three, on37, stopped), planYAML(pods, three, on37)},
		{"Managed again", planYAML(three, on36, "managementState: Released"), planYAML(three, on36)},
		{"The windows go", planYAML(three, on36, saturdays), planYAML(three, on36)},
		{"A downgrade is allowed", planYAML(three, on36), planYAML(three, "upgrade: {version: 3.6.17, allowDowngrade: true}")},
		{"A reconcile is requested", planYAML(three, on36), marked("reconcile.fluxcd.io/requestedAt: now", planYAML(three, on36))},
		{"More time, and no more halts", planYAML(three, on36, "rollout: {onFailure: Halt}"), planYAML(three, on36, "rollout: {memberTimeout: 9m}")},
		{"Flux is told to skip it", planYAML(pods, three, on36), marked(skipped, planYAML(pods, three, on37))},
		{"Flux applies it again", marked(skipped, planYAML(three, on37)), planYAML(three, on37)},
	},
	"lifecycle.txt": {
		{"Added", "", planYAML(allMembers, three, on36)},
		{"Added as pods", "", planYAML(pods, lone, on36)},
		{"Added to take over", "", planYAML(lone, on36, "bootstrap: {join: {endpoints: ['https://192.0.2.1:2379']}}")},
		{"Added as pods, to take over", "", planYAML(pods, three, on36, "bootstrap: {join: {endpoints: ['https://a:2379', 'https://b:2379', 'https://c:2379']}}")},
		{"Added, but suspended", "", planYAML(three, on36, "suspend: true")},
		{"Orphaned", planYAML(three, on36), ""},
		{"Fixing an invalid plan", planYAML("scaling: {members: 2}", on36), planYAML(three, on36)},
		{"Reverting a rejected plan", planYAML(three, "upgrade: {version: 3.8.0}"), planYAML(three, on37)},
	},
	"refusals.txt": {
		{"A downgrade that is not allowed", planYAML(three, on37), planYAML(three, on36)},
		{"Another deployment mode", planYAML(three, on36), planYAML(pods, three, on36)},
		{"An unsupported version, unchanged", planYAML(three, "upgrade: {version: 3.8.0}"), planYAML(three, "upgrade: {version: 3.8.0}")},
		{"A flag that the target lacks", planYAML(three, on35, "flags: {enable-v2: true}"), planYAML(three, on36, "flags: {enable-v2: true}")},
		{"A flag that the controller owns", planYAML(three, on36), planYAML(three, on36, "flags: {force-new-cluster: true}")},
		{"Invalid", planYAML(three, on36), planYAML("scaling: {members: 3, strattegy: HA}", "upgrade: {version: 3.10}")},
		{"New, and invalid", "", planYAML("scaling: {members: 2}", on36)},
		{"New, and against itself", "", planYAML(external, three, on36, "bootstrap: {join: {endpoints: ['https://192.0.2.1:2379']}}")},
	},
}

func TestStories(t *testing.T) {
	for name, group := range stories {
		t.Run(name, func(t *testing.T) {
			var all []string
			for _, s := range group {
				all = append(all, "=== "+s.title+"\n"+render.Text(compare(t, files{"old": s.old, "new": s.next})))
			}
			golden(t, name, strings.Join(all, "\n"))
		})
	}
}

func TestFormats(t *testing.T) {
	report := compare(t, files{
		"old/prod-a.yaml": planYAML(three, on36), "new/prod-a.yaml": planYAML(three, on37),
		"old/prod-b.yaml": named("b", planYAML(three, on36)), "new/prod-b.yaml": named("b", planYAML(three, on37)),
		"old/same.yaml": named("same", planYAML(three, on36)), "new/same.yaml": named("same", planYAML(three, on36)),
		"old/typo.yaml": named("typo", planYAML(three, on36)), "new/typo.yaml": named("typo", planYAML(three, "upgrade: {version: 3.10}")),
		"new/chart/Chart.yaml": "name: chart\n", "new/chart/templates/plan.yaml": named("{{ .Release.Name }}", planYAML(three, on36)),
		"old/gone.yaml": named("gone", planYAML(three, on36)),
	})
	golden(t, "fleet.md", render.Markdown(report))
	golden(t, "fleet.json", render.JSON(report))
}

// The preview has its own loop, which must come to the same steps as that of the planner's transcripts.
func TestStepsAreThoseOfTheModelsOwnRun(t *testing.T) {
	var plans []string
	for _, scaling := range []string{lone, "scaling: {members: 2, strategy: Unsafe}", three, "scaling: {members: 9, strategy: DelayedHA}"} {
		for _, version := range []string{"3.5.30", "3.6.17", "3.7.4"} {
			plans = append(plans, planYAML(scaling, "upgrade: {allowDowngrade: true, version: "+version+"}"))
		}
	}
	parse := func(text string) plan.Plan {
		loaded, _, err := load.Load("-", load.Options{Stdin: strings.NewReader(text)})
		must.Check(t, err)
		return plan.Parse(loaded[0].Object)
	}
	for _, old := range plans {
		for _, next := range plans {
			want := []v1.Step{}
			model.Healthy(parse(old), 10).Run(parse(next), func(d cluster.Decision) bool {
				if d.Claimed {
					step := d.Journal.Step.Step
					step.Member = strings.Replace(step.Member, "m", "main-", 1)
					want = append(want, step)
				}
				return true
			})
			got := compare(t, files{"old": old, "new": next}).Plans[0]
			must.Equal(t, got.Steps, want)
			if stuck := func(note string) bool { return strings.Contains(note, v1.ReasonProgressing) }; got.Reason != "" || slices.ContainsFunc(got.Notes, stuck) {
				t.Errorf("from\n%sto\n%sit does not end: %+v", old, next, got)
			}
		}
	}
}

func verdicts(report preview.Report) (lines []string) {
	for _, p := range report.Plans {
		lines = append(lines, fmt.Sprintf("%s %s %s %d", p.Source, p.Name, p.Verdict, len(p.Steps)))
	}
	return lines
}

func TestPairing(t *testing.T) {
	small, large, invalid := planYAML(three, on36), planYAML(five, on36), planYAML(three, "upgrade: {version: 3.10}")
	const overlay = "resources: [../base]\n"
	const pinned = "patches: [{target: {name: main}, patch: '- {op: add, path: /spec/scaling/members, value: 3}'}]\n"
	for name, c := range map[string]struct {
		files
		want []string
	}{
		"namesakes stay with their sources": {
			files{"old/a.yaml": small, "old/b.yaml": large, "new/a.yaml": large, "new/b.yaml": large},
			[]string{"new/a.yaml main Change 4", "new/b.yaml main NoChange 0"}},
		"a plan that moves is the same plan": {
			files{"old/a.yaml": small, "new/dir/b.yaml": large},
			[]string{"new/dir/b.yaml main Change 4"}},
		"namesakes that move find their equals": {
			files{"old/a.yaml": small, "old/b.yaml": large, "new/y.yaml": large, "new/z.yaml": small},
			[]string{"new/y.yaml main NoChange 0", "new/z.yaml main NoChange 0"}},
		"a renamed plan is another": {
			files{"old": small, "new": named("other", small)},
			[]string{"new other Added 4", "old main Orphaned 0"}},
		"one of several namesakes goes": {
			files{"old/a.yaml": small, "old/b.yaml": small, "new/b.yaml": small},
			[]string{"new/b.yaml main NoChange 0", "old/a.yaml main Orphaned 0"}},
		"an invalid plan is neither orphaned nor moved": {
			files{"old/a.yaml": small, "old/b.yaml": named("b", small), "new/a.yaml": invalid, "new/c.yaml": large},
			[]string{"new/a.yaml main Refused 0", "new/c.yaml main Added 4", "old/b.yaml b Orphaned 0"}},
		"a broken base refuses each overlay": {
			files{
				"old/base/kustomization.yaml": "resources: [plan.yaml]\n", "old/base/plan.yaml": small,
				"new/base/kustomization.yaml": "resources: [plan.yaml]\n", "new/base/plan.yaml": invalid,
				"old/a/kustomization.yaml": overlay, "old/b/kustomization.yaml": overlay,
				"new/a/kustomization.yaml": overlay, "new/b/kustomization.yaml": overlay,
			},
			[]string{"new/a main Refused 0", "new/b main Refused 0"}},
		"a base is shown only for a change that its overlays hide": {
			files{
				"old/base/kustomization.yaml": "resources: [plan.yaml]\n", "old/base/plan.yaml": small,
				"new/base/kustomization.yaml": "resources: [plan.yaml]\n", "new/base/plan.yaml": large,
				"old/a/kustomization.yaml": overlay + pinned, "new/a/kustomization.yaml": overlay + pinned,
			},
			[]string{"new/a main NoChange 0", "new/base main Change 4"}},
		"a plan that becomes a template is not orphaned": {
			files{"old/templates/a.yaml": small, "new/Chart.yaml": "name: chart\n", "new/templates/a.yaml": planYAML("scaling: {members: {{ .Values.n }}}", on36)},
			[]string{"new/templates/a.yaml main Change 0"}},
		"an invalid document leaves its neighbour alone": {
			files{"old": small + "---\n" + named("b", small), "new": small + "---\n" + named("b", invalid)},
			[]string{"new b Refused 0", "new main NoChange 0"}},
		"an invalid plan that is deleted is no loss": {
			files{"old/a.yaml": invalid, "old/b.yaml": small, "new/b.yaml": small},
			[]string{"new/b.yaml main NoChange 0"}},
	} {
		t.Run(name, func(t *testing.T) { must.Equal(t, verdicts(compare(t, c.files)), c.want) })
	}
}
