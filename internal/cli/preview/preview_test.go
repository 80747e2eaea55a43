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
	"github.com/etcdplan/etcdplan/internal/model"
	"github.com/etcdplan/etcdplan/internal/planner"
	"github.com/etcdplan/etcdplan/test/must"
)

type story struct{ title, old, next string }

var stories = map[string][]story{
	"versions.txt": {
		{"One minor", plan(three, on36), plan(three, on37)},
		{"Two minors, from below the patch floor, with a soak",
			plan(pods, three, "upgrade: {version: 3.5.30}"), plan(pods, three, on37, "rollout: {soak: 2h}")},
		{"A lone node", plan(lone, on36), plan(lone, on37)},
		{"A downgrade", plan(allMembers, three, on37), plan(allMembers, three, "upgrade: {version: 3.6.17, allowDowngrade: true}")},
		{"A mirror, and a digest on the way", plan(allMembers, lone, on35),
			plan(allMembers, lone, "upgrade: {version: 3.7.4, image: 'example.com/etcd:v{version}', images: {v3.6.12: example.com/etcd@sha256:ab}}")},
	},
	"membership.txt": {
		{"Growing", plan(three, on36), plan(five, on36)},
		{"Growing under AllMembers", plan(allMembers, three, on36), plan(allMembers, five, on36)},
		{"Growing from two voters", plan(pods, "scaling: {members: 2, strategy: Unsafe}", on36), plan(pods, three, on36)},
		{"From a lone node to HA", plan(lone, on36), plan(three, on36)},
		{"Shrinking, and then upgrading", plan(five, on36), plan(three, on37)},
		{"Shrinking under AllMembers", plan(allMembers, five, on36), plan(allMembers, three, on36)},
		{"Growing under External", plan(external, three, on36), plan(external, five, on36)},
		{"Shrinking under External", plan(external, five, on36), plan(external, three, on36)},
		{"Two new IDs, beside one that was there", plan(allMembers, three, on36, "replacement: {members: [a1]}"),
			plan(allMembers, three, on36, "replacement: {members: ['0A1', 8e9e05c52164694d, beef]}")},
		{"An ID under Unmanaged", plan(three, on36), plan(three, on36, "replacement: {members: [beef]}")},
		{"An ID under External", plan(external, three, on36), plan(external, three, on36, "replacement: {members: [beef]}")},
		{"Other nodes", plan(three, on36), plan("staticPods: {nodeSelector: {etcd: 'yes'}}", three, on36)},
	},
	"settings.txt": {
		{"Defaults and other spellings", plan(three, on36, "flags: {snapshot-count: 5000}"),
			plan("scaling: {members: 3, strategy: HA, joinTimeout: 900s}", "upgrade: {version: v3.6.17}", "flags: {--snapshot-count: '5000'}")},
		{"Fields that cause no step", plan(three, on36),
			plan(three, on36, "rollout: {soak: 90m}", "windows: [{schedule: 0 2 * * SAT, duration: 4h}]")},
		{"An upgrade in windows", plan(pods, lone, on36), plan(pods, lone, on37, "windows: [{schedule: 0 2 * * SAT, duration: 4h}]")},
		{"Flags", plan(allMembers, three, on36, "flags: {log-level: debug}"), plan(allMembers, three, on36, "flags: {quota-backend-bytes: 8589934592}")},
		{"Taking the API servers' endpoints over", plan(three, on36), plan(allMembers, three, on36)},
		{"A strict drain", plan(allMembers, three, on36), plan(allMembers, three, on37, "rollout: {drain: Strict}")},
		{"Suspended at rest", plan(three, on36), plan(three, on36, "suspend: true")},
		{"Suspended with an upgrade", plan(lone, on36), plan(lone, on37, "suspend: true")},
		{"Released", plan(three, on36), plan(three, on37, "managementState: Released")},
		{"Text that looks like a duration", plan(annotated("1m0s"), three, on36), plan(annotated("1m"), three, on36)},
		{"A number that becomes text", plan(limited("1"), three, on36), plan(limited("'1'"), three, on36)},
		{"An empty list", plan(pods, three, on36), plan("pods: {template: {spec: {tolerations: []}}}", three, on36)},
		{"An empty template", plan(pods, three, on36), plan("pods: {template: {spec: {}}}", three, on36)},
		{"Far below the patch floor", plan(pods, lone, on35), plan(pods, lone, "upgrade: {version: 3.5.0}")},
	},
	"holds.txt": {
		{"Resumed", plan(three, on36, "suspend: true"), plan(three, on36)},
		{"Still suspended", plan(pods, three, on36, "suspend: true"), plan(pods, five, on36, "suspend: true")},
		{"Stopped with an upgrade", plan(pods, three, on36), plan(pods, three, on37, stopped)},
		{"A stop is resumed", plan(pods, three, on36, stopped, "suspend: true"), plan(pods, three, on36, stopped)},
		{"A listed member is taken off", plan(three, on36, "replacement: {members: [beef]}"), plan(three, on36)},
		{"Started again", plan(pods, three, on37, stopped), plan(pods, three, on37)},
		{"Managed again", plan(three, on36, "managementState: Released"), plan(three, on36)},
		{"The windows go", plan(three, on36, saturdays), plan(three, on36)},
		{"A downgrade is allowed", plan(three, on36), plan(three, "upgrade: {version: 3.6.17, allowDowngrade: true}")},
		{"A reconcile is requested", plan(three, on36), marked("reconcile.fluxcd.io/requestedAt: now", plan(three, on36))},
		{"More time, and no more halts", plan(three, on36, "rollout: {onFailure: Halt}"), plan(three, on36, "rollout: {memberTimeout: 9m}")},
		{"Flux is told to skip it", plan(pods, three, on36), marked(skipped, plan(pods, three, on37))},
		{"Flux applies it again", marked(skipped, plan(three, on37)), plan(three, on37)},
	},
	"lifecycle.txt": {
		{"Added", "", plan(allMembers, three, on36)},
		{"Added as pods", "", plan(pods, lone, on36)},
		{"Added to take over", "", plan(lone, on36, "bootstrap: {join: {endpoints: ['https://192.0.2.1:2379']}}")},
		{"Added as pods, to take over", "", plan(pods, three, on36, "bootstrap: {join: {endpoints: ['https://a:2379', 'https://b:2379', 'https://c:2379']}}")},
		{"Added, but suspended", "", plan(three, on36, "suspend: true")},
		{"Orphaned", plan(three, on36), ""},
		{"Mending an invalid plan", plan("scaling: {members: 2}", on36), plan(three, on36)},
		{"Reverting a refused plan", plan(three, "upgrade: {version: 3.8.0}"), plan(three, on37)},
	},
	"refusals.txt": {
		{"A downgrade that is not allowed", plan(three, on37), plan(three, on36)},
		{"Another runtime", plan(three, on36), plan(pods, three, on36)},
		{"An unsupported version, unchanged", plan(three, "upgrade: {version: 3.8.0}"), plan(three, "upgrade: {version: 3.8.0}")},
		{"A flag that the target lacks", plan(three, on35, "flags: {enable-v2: true}"), plan(three, on36, "flags: {enable-v2: true}")},
		{"A flag that the controller owns", plan(three, on36), plan(three, on36, "flags: {force-new-cluster: true}")},
		{"Invalid", plan(three, on36), plan("scaling: {members: 3, strattegy: HA}", "upgrade: {version: 3.10}")},
		{"New, and invalid", "", plan("scaling: {members: 2}", on36)},
		{"New, and against itself", "", plan(external, three, on36, "bootstrap: {join: {endpoints: ['https://192.0.2.1:2379']}}")},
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
		"old/prod-a.yaml": plan(three, on36), "new/prod-a.yaml": plan(three, on37),
		"old/prod-b.yaml": named("b", plan(three, on36)), "new/prod-b.yaml": named("b", plan(three, on37)),
		"old/same.yaml": named("same", plan(three, on36)), "new/same.yaml": named("same", plan(three, on36)),
		"old/typo.yaml": named("typo", plan(three, on36)), "new/typo.yaml": named("typo", plan(three, "upgrade: {version: 3.10}")),
		"new/chart/Chart.yaml": "name: chart\n", "new/chart/templates/plan.yaml": named("{{ .Release.Name }}", plan(three, on36)),
		"old/gone.yaml": named("gone", plan(three, on36)),
	})
	golden(t, "fleet.md", render.Markdown(report))
	golden(t, "fleet.json", render.JSON(report))
}

// The preview has its own loop, which must come to the same steps as that of the planner's transcripts.
func TestStepsAreThoseOfTheModelsOwnRun(t *testing.T) {
	var plans []string
	for _, scaling := range []string{lone, "scaling: {members: 2, strategy: Unsafe}", three, "scaling: {members: 9, strategy: DelayedHA}"} {
		for _, version := range []string{"3.5.30", "3.6.17", "3.7.4"} {
			plans = append(plans, plan(scaling, "upgrade: {allowDowngrade: true, version: "+version+"}"))
		}
	}
	parse := func(text string) planner.Plan {
		loaded, _, err := load.Load("-", load.Options{Stdin: strings.NewReader(text)})
		must.Check(t, err)
		return planner.NewPlan(loaded[0].Object)
	}
	for _, old := range plans {
		for _, next := range plans {
			want := []v1.Step{}
			model.Healthy(parse(old), 10).Run(parse(next), func(d planner.Decision) bool {
				if d.Claimed {
					step := d.Journal.Step.Step
					step.Member = strings.Replace(step.Member, "m", "main-", 1)
					want = append(want, step)
				}
				return true
			})
			got := compare(t, files{"old": old, "new": next}).Plans[0]
			equal(t, got.Steps, want)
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
	small, large, invalid := plan(three, on36), plan(five, on36), plan(three, "upgrade: {version: 3.10}")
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
			[]string{"new other Added 3", "old main Orphaned 0"}},
		"one of several namesakes goes": {
			files{"old/a.yaml": small, "old/b.yaml": small, "new/b.yaml": small},
			[]string{"new/b.yaml main NoChange 0", "old/a.yaml main Orphaned 0"}},
		"an invalid plan is neither orphaned nor moved": {
			files{"old/a.yaml": small, "old/b.yaml": named("b", small), "new/a.yaml": invalid, "new/c.yaml": large},
			[]string{"new/a.yaml main Refused 0", "new/c.yaml main Added 3", "old/b.yaml b Orphaned 0"}},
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
			files{"old/templates/a.yaml": small, "new/Chart.yaml": "name: chart\n", "new/templates/a.yaml": plan("scaling: {members: {{ .Values.n }}}", on36)},
			[]string{"new/templates/a.yaml main Change 0"}},
		"an invalid document leaves its neighbour alone": {
			files{"old": small + "---\n" + named("b", small), "new": small + "---\n" + named("b", invalid)},
			[]string{"new b Refused 0", "new main NoChange 0"}},
		"an invalid plan that is deleted is no loss": {
			files{"old/a.yaml": invalid, "old/b.yaml": small, "new/b.yaml": small},
			[]string{"new/b.yaml main NoChange 0"}},
	} {
		t.Run(name, func(t *testing.T) { equal(t, verdicts(compare(t, c.files)), c.want) })
	}
}
