package cli

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cli/preview"
	"github.com/etcdplan/etcdplan/internal/cli/rehearsal"
)

const toVersion37 = "upgrade: {version: 3.7.4}"

func (u *user) diff(wantCode int, args ...string) []preview.Plan {
	u.t.Helper()
	r := u.run(wantCode, append([]string{"diff", "-o", "json"}, args...)...)
	var report preview.Report
	u.check(json.Unmarshal([]byte(r.stdout), &report))
	if strings.Contains(r.stdout, `": null`) {
		u.t.Errorf("the report has a null:\n%s", r.stdout)
	}
	return report.Plans
}

// outline describes steps for a comparison. It leaves out the members' names, because the leader may differ, and the
// restarts of API servers, which a rehearsal lacks.
func outline(steps []v1.Step) string {
	var lines []string
	for _, step := range steps {
		if step.Action == v1.ActionRestartAPIServer {
			continue
		}
		lines = append(lines, fmt.Sprintf("%s %q voters=%d tolerates=%d irreversible=%t: %s",
			step.Action, step.Version, step.Voters, step.Tolerates, step.Irreversible, step.Description))
	}
	return "\n" + strings.Join(lines, "\n") + "\n"
}

func isTransfer(step v1.Step) bool { return step.Action == v1.ActionMoveLeader }

// hadElection reports whether a stage has had a raft term that no transfer began, as when a disk stalls.
func hadElection(stage rehearsal.Stage) bool {
	transfers := len(stage.Steps) - len(slices.DeleteFunc(slices.Clone(stage.Steps), isTransfer))
	return int(stage.Elections) > transfers
}

// Each row is one rehearsal, in which every stage is a change from the one before.
func TestDiffPredictsWhatRehearseDoes(t *testing.T) {
	const downgrade = "upgrade: {version: 3.6.17, allowDowngrade: true}"
	asPods := func(spec ...string) string { return strings.Replace(planWith(spec...), "staticPods", "pods", 1) }
	podsWith := func(field string, spec ...string) string {
		return strings.Replace(asPods(spec...), "pods: {}", "pods: {"+field+"}", 1)
	}
	allMembers := func(spec ...string) string {
		return strings.Replace(planWith(spec...), "staticPods: {}", "staticPods: {apiServerEndpoints: AllMembers}", 1)
	}
	for name, stages := range map[string][]string{
		"create, jump two minors, refuse the way back": {
			planWith(three, on35), planWith(three, toVersion37), planWith(three, on36),
		},
		"grow, shrink with a flag, change nothing that runs, release": {
			allMembers(lone, on35), allMembers("scaling: {members: 4}", on35),
			allMembers(three, on35, "flags: {snapshot-count: 5000}", "rollout: {soak: 1s}"),
			allMembers(three, on35, "flags: {snapshot-count: 5000}", "replacement: {policy: Manual}"),
			allMembers(three, on36, "managementState: Released"),
		},
		"pods: a template, stop, start with a flag, grow the volumes, refuse to shrink them": {
			asPods(three, on36), podsWith("template: {spec: {priorityClassName: high}}", three, on36),
			asPods(three, on36, "managementState: Stopped"), asPods(three, on36, "flags: {snapshot-count: 5000}"),
			podsWith("storage: {size: 16Gi}", three, on36, "flags: {snapshot-count: 5000}"), asPods(three, on36),
		},
		"pods: a new CA, the end of the previous CA, another Secret, refuse a third rotation": {
			asPods(three, on36), asPods(three, on36, "certificates: {caIssuedAfter: 2025-01-01T00:00:00Z}"),
			asPods(three, on36, "certificates: {caIssuedAfter: 2025-01-01T00:00:00Z, trustPreviousCA: false}"),
			podsWith("tls: {secretRef: {name: company}}", three, on36, "certificates: {caIssuedAfter: 2025-01-01T00:00:00Z}"),
			asPods(three, on36, "certificates: {caIssuedAfter: 2025-01-01T00:00:00Z}"),
		},
		"a lone member from below the patch floor, up and down, then as another runtime": {
			asPods(lone, "upgrade: {version: 3.5.30}"), asPods(lone, toVersion37), asPods(lone, downgrade), planWith(lone, downgrade),
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			u := newUser(t)
			paths, exit := []string{u.write("none.yaml", "")}, 0
			var predicted []preview.Plan
			for i, stage := range stages {
				paths = append(paths, u.write(fmt.Sprintf("%d.yaml", i+1), stage))
				if i == len(stages)-1 && !strings.Contains(stage, "Released") {
					exit = 1
				}
				predicted = append(predicted, u.diff(exit, paths[i], paths[i+1])...)
			}

			rehearsed := u.stages(u.run(exit, append([]string{"rehearse", "-o", "json", patiently}, paths[1:]...)...))
			if len(rehearsed) != len(predicted) {
				t.Fatalf("%d stages were rehearsed, and %d predicted: %+v", len(rehearsed), len(predicted), rehearsed)
			}
			for i, stage := range rehearsed {
				if i == 0 && strings.Contains(stages[0], "staticPods") {
					u.expect("a control plane's first step, where a rehearsal creates etcd", predicted[0].Steps[0].Action, v1.ActionAdopt)
					continue
				}
				if predicted[i].Incomplete {
					// The restarts also bring the edits that were held back, which the two plans alone do not show.
					for _, steps := range [][]v1.Step{predicted[i].Steps, stage.Steps} {
						for j := range steps {
							steps[j].Description = ""
						}
					}
				}
				if hadElection(stage) && !strings.Contains(stages[max(i-1, 0)], "Stopped") && slices.ContainsFunc(predicted[i].Steps, isTransfer) {
					t.Logf("%s has had an election, which can add a transfer of leadership, or save one", stage.Source)
					predicted[i].Steps, stage.Steps = slices.DeleteFunc(predicted[i].Steps, isTransfer), slices.DeleteFunc(stage.Steps, isTransfer)
				}
				u.expect("the steps of "+stage.Source, outline(predicted[i].Steps), outline(stage.Steps))
				if stage.Reason != v1.ReasonReconciled || predicted[i].Reason != "" {
					u.expect("the refusal of "+stage.Source, predicted[i].Reason+": "+predicted[i].Message, stage.Reason+": "+stage.Message)
				}
			}
		})
	}
}

func TestDiffTranslatesAFlagOrRejectsItByName(t *testing.T) {
	u := newUser(t)
	const renamed, removed = "flags: {experimental-compaction-batch-limit: 500}", "flags: {enable-v2: true}"
	translated := u.diff(0, u.plan("a.yaml", three, on35, renamed), u.plan("b.yaml", three, toVersion37, renamed))[0]
	u.expect("a flag with a new name", fmt.Sprint(translated.Verdict, len(translated.Steps)), fmt.Sprint(preview.Change, 10))

	refused := u.diff(1, u.plan("c.yaml", three, on35, removed), u.plan("d.yaml", three, on36, removed))[0]
	u.expect("a flag that is gone", []any{refused.Verdict, refused.Reason, refused.Steps, refused.Message},
		"[Refused InvalidFlags [] spec.flags.enable-v2: does not exist in etcd 3.6; remove it]")
}

func TestDiffGoesOneMinorVersionAtATime(t *testing.T) {
	u := newUser(t)
	plan := u.diff(0, u.plan("old.yaml", three, on35), u.plan("new.yaml", three, toVersion37))[0]
	var restarts []string
	for _, step := range plan.Steps {
		if step.Action == v1.ActionRestart {
			restarts = append(restarts, step.Version)
		}
	}
	u.expect("restarts", restarts, "[3.6.17 3.6.17 3.6.17 3.7.4 3.7.4 3.7.4]")
	u.expect("images", plan.Images, "[registry.k8s.io/etcd:3.6.17-0 registry.k8s.io/etcd:3.7.4-0]")
}

func TestDiffHasTheKeysThatScriptsRead(t *testing.T) {
	u := newUser(t)
	u.stdin = planWith(three, "upgrade: {version: '${V}'}")
	r := u.run(0, "diff", "-o", "json", "--var", "V=3.7.4", u.plan("old.yaml", three, on36), "-")
	var report struct{ Plans []map[string]any }
	u.check(json.Unmarshal([]byte(r.stdout), &report))
	keys := func(object any) []string { return slices.Sorted(maps.Keys(object.(map[string]any))) }
	u.expect("a plan", keys(report.Plans[0]), "[backupLosses changes givesUpWrites images incomplete message name namespace notes reason source steps verdict via]")
	u.expect("a step", keys(report.Plans[0]["steps"].([]any)[0]), "[action description irreversible member tolerates version voters]")
}

func TestDiffSamplesAsPeopleSaveThem(t *testing.T) {
	u := newUser(t)
	dir, err := filepath.Abs("../../internal/cli/load/testdata")
	u.check(err)
	for pattern, want := range map[string]struct {
		exit    int
		verdict preview.Verdict
	}{"same-*.yaml": {0, preview.NoChange}, "bad-*.yaml": {1, preview.Refused}} {
		samples, err := filepath.Glob(filepath.Join(dir, pattern))
		u.check(err)
		u.expect(pattern+" found", len(samples) > 0, true)
		for _, sample := range samples {
			plans := u.diff(want.exit, filepath.Join(dir, "clean.yaml"), sample)
			u.expect(sample, []any{len(plans), plans[0].Verdict}, []any{1, want.verdict})
		}
	}
}

func TestDiffExitCodes(t *testing.T) {
	u := newUser(t)
	plan, none := u.plan("plan.yaml", three, on36), u.write("none.yaml", "kind: Namespace\n")
	u.expectText(u.run(0, "diff", plan, none).stdout, "Orphaned", "the cluster keeps running")
	u.expectText(u.run(1, "diff", none, none).stderr, "neither version holds a plan")
	u.stdin = planWith(three, "upgrade: {version: 3.10}")
	u.expectText(u.run(1, "diff", plan, "-").stdout, "default/main in -: Refused", "-:7: spec.upgrade.version")
	for complaint, args := range map[string][]string{
		"name OLD and NEW":        {plan},
		"only one of OLD and NEW": {"-", "-"},
		"a PATH is empty":         {"", plan},
		"text, markdown or json":  {"-o", "yaml", plan, plan},
		"K=V":                     {"--var", "V", plan, plan},
		"gone.yaml":               {"gone.yaml", plan},
		"--base takes one PATH":   {"--base", "HEAD", plan, plan},
	} {
		u.expectText(u.run(2, append([]string{"diff"}, args...)...).stderr, complaint)
	}
}

func TestTheDocsShowWhatDiffPrints(t *testing.T) {
	u := newRepository(t)
	plan, err := os.ReadFile("../../plans/control-plane.yaml")
	u.check(err)
	u.write("plans/control-plane.yaml", string(plan))
	u.commit()
	u.write("plans/control-plane.yaml", strings.Replace(string(plan), "3.6.17", "3.7.4", 1))
	for _, name := range []string{"README.md", "docs/reference/diff.md"} {
		page, err := os.ReadFile("../../" + name)
		u.check(err)
		u.expectText(string(page), u.run(0, "diff", "--base", "main", "plans").stdout)
	}
}

func TestDiffNamesWhatChangedAndCouldNotBeRead(t *testing.T) {
	u := newUser(t)
	template := func(version string) string {
		return planWith(three, "upgrade:", "  version: {{ .Values."+version+" }}")
	}
	for side, version := range map[string]string{"old": "today", "new": "tomorrow"} {
		u.write(side+"/chart/Chart.yaml", "name: chart\n")
		u.write(side+"/chart/templates/plan.yaml", template(version))
	}
	for _, format := range []string{"text", "markdown", "json"} {
		u.expectText(u.run(0, "diff", "-o", format, "old", "new").stdout, "new/chart/templates/plan.yaml", "Helm template")
	}
	u.expectText(u.run(1, "diff", "old", "old").stdout, "old/chart/templates/plan.yaml", "1 source could not be read")

	u.plan("old/plan.yaml", three, on36)
	u.expect("beside a plan", u.run(0, "diff", "old", "old").stdout, "1 plan: 1 unchanged.\n")
}
