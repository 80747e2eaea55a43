package cli

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/etcdplan/etcdplan/internal/cli/preview"
)

const (
	suspended   = "suspend: true"
	upgradeOf3  = "Snapshot Restart Restart MoveLeader Restart"
	allowedTo36 = "upgrade: {version: 3.6.17, allowDowngrade: true}"
)

func inPods(spec ...string) string {
	return strings.Replace(planWith(spec...), "staticPods", "pods", 1)
}

func actions(plan preview.Plan) string {
	var names []string
	for _, step := range plan.Steps {
		names = append(names, string(step.Action))
	}
	return strings.Join(names, " ")
}

// commitEach writes each content to the path in turn. It commits all but the last, and adds an unrelated commit after
// each.
func (u *user) commitEach(path string, contents []string) {
	for i, content := range contents {
		if u.write(path, content); i < len(contents)-1 {
			u.commit()
			u.write("notes.txt", fmt.Sprint(i))
			u.commit()
		}
	}
}

func TestTheHistorySaysWhichStepsFollow(t *testing.T) {
	const stopped, windows = "managementState: Stopped", "windows: [{schedule: 0 2 * * SAT, duration: 4h}]"
	first, upgraded := inPods(three, on36), inPods(three, toVersion37)
	sized := func(size, version string) string {
		return strings.Replace(inPods(three, version), "pods: {}", "pods: {storage: {size: "+size+"}}", 1)
	}
	for name, c := range map[string]struct {
		plans       []string
		steps, note string
	}{
		"resumed": {[]string{first, inPods(three, on36, suspended), inPods(three, toVersion37, suspended), upgraded},
			upgradeOf3, "now begin: upgrade.version 3.6.17 to 3.7.4."},
		"resumed with a revert": {[]string{first, inPods(three, toVersion37, suspended), first}, "", "Nothing else has changed"},
		"resumed a second time": {[]string{first, inPods(three, toVersion37, suspended), upgraded, inPods(three, toVersion37, suspended), upgraded},
			"", "may be unfinished. From the plan of commit"},
		"still suspended": {[]string{first, inPods(three, toVersion37, suspended), inPods("scaling: {members: 4}", toVersion37, suspended)},
			"", "past a point of no return"},
		"suspended from the start":       {[]string{inPods(lone, on36, suspended), inPods(lone, on36)}, "CreateCluster", "no plan that took effect"},
		"started again":                  {[]string{first, inPods(three, on36, stopped), inPods(three, toVersion37, stopped), upgraded}, "Restart " + upgradeOf3, "it was stopped"},
		"never stopped, being suspended": {[]string{first, inPods(three, on36, stopped, suspended), first}, "", "it was suspended"},
		"managed again":                  {[]string{first, inPods(three, toVersion37, "managementState: Released"), upgraded}, upgradeOf3, "other tools"},
		"a typo is fixed":                {[]string{first, inPods(three, toVersion37, "rolout: {}"), upgraded}, upgradeOf3, "rolout"},
		"a refused flag goes":            {[]string{first, inPods(three, toVersion37, "flags: {enable-v2: true}"), upgraded}, upgradeOf3, "enable-v2"},
		"a refused size goes":            {[]string{first, sized("1Gi", toVersion37), upgraded}, upgradeOf3, "the controller rejected it"},
		"a refused runtime goes":         {[]string{first, planWith(three, toVersion37), upgraded}, upgradeOf3, "the controller rejected it"},
		"a refused downgrade is allowed": {[]string{upgraded, first, inPods(three, on36, "snapshots: {keep: 6}"), inPods(three, allowedTo36)},
			"Snapshot EnableDowngrade Restart Restart MoveLeader Restart", "3.7.4 to 3.6.17"},
		"an upgrade that was reverted comes again": {[]string{first, upgraded, first, sized("16Gi", toVersion37)}, upgradeOf3, "expanded in place"},
		"the windows go": {[]string{inPods(three, on36, windows), inPods(three, toVersion37, windows), upgraded},
			"", "this takes 5 steps: 1 Snapshot, 3 Restart, 1 MoveLeader, past a point of no return"},
		"a rollout is tried again": {[]string{first, upgraded, inPods(three, toVersion37, "rollout: {memberTimeout: 9m}")}, "", "this takes 5 steps"},
	} {
		t.Run(name, func(t *testing.T) {
			u := newRepository(t)
			u.commitEach("plans/plan.yaml", c.plans)
			plan := u.diff(0, "--base", "HEAD", "plans")[0]
			u.expect("the verdict and the steps", []any{plan.Verdict, actions(plan)}, []any{preview.Change, c.steps})
			u.expectText(strings.Join(plan.Notes, "\n"), c.note)
		})
	}
}

func TestTheHistoryFollowsBasesMovesAndMerges(t *testing.T) {
	u := newRepository(t)
	overlay := func(patch string) string {
		return "resources: [../base]\npatches: [{target: {name: main}, patch: '- {op: add, path: /spec/suspend, value: " + patch + "}'}]\n"
	}
	u.write("base/kustomization.yaml", "resources: [plan.yaml]\n")
	u.write("base/plan.yaml", inPods(three, on36))
	u.write("staging/kustomization.yaml", overlay("false"))
	u.commitEach("prod/kustomization.yaml", []string{overlay("false"), overlay("true"), overlay("true")})
	// A branch is never applied, so this resumes nothing.
	u.git("switch", "--create", "upgrade")
	u.write("base/plan.yaml", inPods(three, toVersion37))
	u.commitEach("prod/kustomization.yaml", []string{overlay("false"), overlay("true"), overlay("true")})
	u.git("switch", "main")
	u.git("merge", "--no-ff", "--no-edit", "upgrade")
	u.git("mv", "prod", "production")
	u.commit()

	u.write("production/kustomization.yaml", overlay("false"))
	u.expect("the plans", u.sinceHead("."), "[production Change 5 staging NoChange 0]")
}

func TestResumingAFluxKustomizationShowsWhatItHeldBack(t *testing.T) {
	u := newRepository(t)
	sync := func(suspend bool, version string) string {
		return fmt.Sprintf(`{apiVersion: kustomize.toolkit.fluxcd.io/v1, kind: Kustomization, metadata: {name: etcd, namespace: flux-system},
  spec: {path: ./plans, sourceRef: {kind: GitRepository, name: flux-system}, suspend: %t, postBuild: {substitute: {V: %s}}}}`, suspend, version)
	}
	u.write("plans/plan.yaml", inPods(three, "upgrade: {version: '${V}'}"))
	u.commitEach("cluster/etcd.yaml", []string{sync(false, "3.6.17"), sync(true, "3.6.17"), sync(true, "3.7.4")})
	u.expectText(u.run(0, "diff", "--base", "HEAD", "plans").stdout,
		"Change, Suspended", "Kustomization flux-system/etcd is suspended", "Once resumed, it takes 5 steps")

	u.commit()
	u.write("cluster/etcd.yaml", sync(false, "3.7.4"))
	plan := u.diff(0, "--base", "HEAD", "plans")[0]
	u.expect("the change", []any{plan.Changes, actions(plan)}, []any{"[{flux.suspended true false}]", upgradeOf3})
}

func TestAShallowCloneSaysWhatItLacks(t *testing.T) {
	u := newRepository(t)
	u.commitEach("plan.yaml", []string{inPods(three, on36), inPods(three, toVersion37, suspended), ""})
	u.git("clone", "--depth", "2", "file://"+u.dir, "../shallow")
	shallow := u.in("../shallow")
	shallow.write("plan.yaml", inPods(three, toVersion37))
	u.expectText(shallow.run(0, "diff", "--base", "HEAD", ".").stdout, "steps may follow", "now begin", "fetch-depth: 0")
}

func TestTheStagesRehearseWhatWasHeldBack(t *testing.T) {
	t.Parallel()
	u := newRepository(t)
	const flag = "flags: {snapshot-count: 5000}"
	two := func(spec ...string) string {
		return inPods(spec...) + "---\n" + strings.Replace(inPods(spec...), "name: main", "name: other", 1)
	}
	u.write("same.yaml", planWith(three, on36))
	u.commitEach("plans.yaml", []string{two(lone, on35), two(lone, on35, flag, suspended), two(lone, on35, flag)})
	u.run(0, "diff", "--base", "HEAD", "--stages", "../stages", ".")
	u.expectText(u.run(2, "diff", "--base", "HEAD", "--stages", "../stages", ".").stderr, "exists already")

	files, err := filepath.Glob(filepath.Join(u.dir, "../stages/*/*"))
	u.check(err)
	var got []any
	for _, stage := range u.stages(u.run(0, append([]string{"rehearse", "-o", "json"}, files...)...)) {
		got = append(got, strings.TrimPrefix(stage.Source, filepath.Dir(u.dir)), stage.Steps[0].Action)
	}
	u.expect("the stages", got, "[/stages/1-default-main/1.json CreateCluster /stages/1-default-main/2.json Restart]")
	info, err := os.Stat(files[0])
	u.check(err)
	u.expect("the mode", info.Mode().Perm(), "-rw-------")
}
