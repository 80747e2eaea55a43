package cli

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cli/rehearsal"
	"github.com/etcdplan/etcdplan/internal/runtime/process/etcdbin"
)

// The tour runs with a command that has never seen the checkout.
func TestTour(t *testing.T) {
	u := newUser(t)
	u.installFromGit()
	u.expectText(u.run(2, "rehearse", "--tour", "plan.yaml").stderr, "takes no PATH")
	r := u.run(0, "rehearse", "-o", "json", patiently, "--tour")

	var got []string
	for _, stage := range u.stages(r) {
		// A stalled disk can add an election, so the test does not check the exact number of elections.
		changes := slices.DeleteFunc(slices.Clone(stage.Steps), isTransfer)
		u.expect("elections include transfers", int(stage.Elections) >= len(stage.Steps)-len(changes), true)
		u.expect("writes were acknowledged and read back", stage.Writes.Acknowledged > 0 && stage.Writes.ReadBack, true)
		got = append(got, fmt.Sprintf("%s %s %d on %s, %d steps, %d lost", filepath.Base(stage.Source), stage.Outcome,
			len(stage.Members), stage.Members[0].Version, len(changes), stage.Writes.Lost))
	}
	u.expect("stages", strings.Join(got, "\n"), strings.Join([]string{
		"1-create.yaml Ready 3 on 3.5.36, 5 steps, 0 lost",
		"2-grow.yaml Ready 5 on 3.5.36, 4 steps, 0 lost",
		"3-upgrade.yaml Ready 5 on 3.7.4, 12 steps, 0 lost",
		"4-change-flag.yaml Ready 5 on 3.7.4, 5 steps, 0 lost",
		"5-shrink.yaml Ready 3 on 3.7.4, 2 steps, 0 lost",
	}, "\n"))

	u.expectText(r.stderr, "Stage 5 of 5", "AddLearner", "MoveLeader", "step 2 of 4: promote ", "(point of no return)", "RemoveMember")
	u.expect("a log has terminal controls", strings.ContainsAny(r.stderr, "\x1b\r"), false)
	u.expectNoTemporaryFiles()
}

func TestReportHasTheKeysThatScriptsRead(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.stdin = planWith(lone, "upgrade: {version: '${version}'}")
	r := u.run(0, "rehearse", "-o", "json", "--var", "version=3.5.36", "-")

	var report struct{ Stages []map[string]any }
	u.check(json.Unmarshal([]byte(r.stdout), &report))
	stage := report.Stages[0]
	u.expect("the elections of a single member", stage["elections"], 1)
	keys := func(object any) []string { return slices.Sorted(maps.Keys(object.(map[string]any))) }
	u.expect("a stage", keys(stage), "[elections members message outcome reason seconds source steps writes]")
	u.expect("a member", keys(stage["members"].([]any)[0]), "[id learner name version]")
	u.expect("writes", keys(stage["writes"]), "[acknowledged failed givenUp longestPauseMs lost readBack refusal]")
	u.expect("the step", stage["steps"], "[map[action:CreateCluster description:start a new cluster irreversible:false member:main-1 tolerates:0 version:3.5.36 voters:1]]")
}

func TestBadPlansAreRejectedBeforeAnythingStarts(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	good := u.plan("good.yaml", three, on35)
	for _, bad := range []struct{ spec, says []string }{
		{[]string{"scaling: {members: 0}", on35}, []string{"bad.yaml:6: spec.scaling.members", "from 1 to 9"}},
		{[]string{"scaling: {members: 2}", on35}, []string{"spec.scaling.members", "strategy: Unsafe"}},
		{[]string{three, "upgrade: {version: 3.6}"}, []string{"bad.yaml:7: spec.upgrade.version", "three parts"}},
		{[]string{three, "upgrade: {version: latest}"}, []string{"spec.upgrade.version", "three parts"}},
		{[]string{"scaling: {members: 3, stratagy: HA}", on35}, []string{"stratagy", "strategy"}},
		{[]string{three, on35, "flags: {data-dir: /tmp}"}, []string{"data-dir", "the controller owns it"}},
		{[]string{three, on35, "flags: {force-new-cluster: true}"}, []string{"force-new-cluster", "remove it"}},
	} {
		r := u.run(1, "rehearse", "--dir", "sandbox", good, u.plan("bad.yaml", bad.spec...))
		u.expectText(r.stderr, bad.says...)
		_, err := os.Stat(filepath.Join(u.dir, "sandbox"))
		u.expect("nothing was started", os.IsNotExist(err), true)
	}
	u.expect("stages", len(u.stages(u.run(1, "rehearse", "-o", "json", "bad.yaml"))), 0)
}

func TestUsageErrorsExitWithTwo(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	plan := u.plan("plans/a.yaml", three, on35)
	u.plan("plans/b.yaml", three, on36)
	u.write("mine/kubeconfig", "a real cluster's")
	for says, args := range map[string][]string{
		"would be overwritten": {"rehearse", "--dir", "mine", plan},
		"at least one PATH":    {"rehearse"},
		"missing.yaml":         {"rehearse", "missing.yaml"},
		"holds 2 plans":        {"rehearse", "plans"},
		"--hosts":              {"rehearse", "--hosts", "0", plan},
		"--timeout":            {"rehearse", "--timeout", "0s", plan},
		"text or json":         {"rehearse", "-o", "xml", plan},
		"K=V":                  {"rehearse", "--var", "K", plan},
		"only one PATH":        {"rehearse", "-", "-"},
		"unknown flag":         {"rehearse", "--fast", plan},
		"cut short":            {"rehearse", "--snapshot", plan, plan},
		"--dir":                {"rehearse", "--dir", plan + "/below", plan},
		"name a shell":         {"completion", "csh"},
		"unknown command":      {"reherse"},
	} {
		u.expectText(u.run(2, args...).stderr, says)
	}
}

func TestFirstStageThatIsNotReadyIsTheLast(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	first := u.plan("first.yaml", lone, on35)
	stages := u.stages(u.run(1, "rehearse", "-o", "json", first, u.plan("flag.yaml", lone, on36, "flags: {no-such-flag: 1}"), first))
	u.expect("stages", len(stages), 2)
	u.expect("the last", []any{stages[1].Outcome, stages[1].Reason, stages[1].Steps, stages[1].Members[0].Version},
		[]any{rehearsal.Stalled, v1.ReasonInvalidFlags, "[]", "3.5.36"})

	r := u.run(1, "rehearse", "--hosts", "2", "--timeout", "1s", u.plan("three.yaml", three, on35))
	u.expectText(r.stderr, "WaitingForHosts")
	u.expectText(r.stdout, "three.yaml: Timeout, WaitingForHosts: the strategy HA needs 3 selected nodes")
}

func TestPlanThatBreaksEveryWriteDoesNotPass(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	r := u.run(1, "rehearse", u.plan("a.yaml", lone, on35, "flags: {max-request-bytes: 20}"))
	u.expectText(r.stdout, "accepts no writes", "request is too large")
}

func TestClosedPipeLeavesNoFiles(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	reader, pipe, err := os.Pipe()
	u.check(errors.Join(err, reader.Close()))
	cmd := u.command("rehearse", u.plan("a.yaml", lone, on35))
	cmd.Stderr = pipe
	u.check(errors.Join(cmd.Run(), pipe.Close()))
	u.expectNoTemporaryFiles()
}

func (u *user) expectNoTemporaryFiles() {
	left, err := os.ReadDir(filepath.Join(u.dir, "tmp"))
	u.check(err)
	u.expect("temporary files", left, []os.DirEntry{})
}

func TestSoakDoesNotCountAgainstTheTimeout(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	const two = "scaling: {members: 2, strategy: Unsafe}"
	stages := u.stages(u.run(0, "rehearse", "-o", "json", "--timeout", "5s",
		u.plan("a.yaml", two, on35), u.plan("b.yaml", two, on35, "flags: {log-level: warn}", "rollout: {soak: 7s}")))
	u.expect("it soaked", stages[1].Seconds >= 7, true)
}

// withOwnStore gives the user a directory of binaries that holds only 3.5.36.
func (u *user) withOwnStore() {
	binaries, err := etcdbin.Open()
	u.check(err)
	binary, err := binaries.Ensure(u.t.Context(), "3.5.36")
	u.check(err)
	u.check(os.Symlink(binary, filepath.Join(u.mkdir("etcd/3.5.36"), "etcd")))
	u.env = append(u.env, etcdbin.DirEnv+"="+filepath.Join(u.dir, "etcd"))
}

func TestVersionThatDoesNotExistStopsNoMember(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.withOwnStore()
	// A module proxy that works, and has other versions.
	u.write("proxy/go.etcd.io/etcd/server/v3/@v/list", "v3.5.36\n")
	u.write("proxy/go.etcd.io/etcd/server/v3/@v/v3.5.36.info", `{"Version":"v3.5.36"}`)
	u.write("proxy/go.etcd.io/etcd/server/v3/@v/v3.5.36.mod", "module go.etcd.io/etcd/server/v3\n")
	u.env = append(u.env, "GOPROXY=file://"+filepath.Join(u.dir, "proxy"), "GOSUMDB=off", "GOMODCACHE="+u.mkdir("modules"), "GOFLAGS=-modcacherw")

	stages := u.stages(u.run(1, "rehearse", "-o", "json", "--timeout", "2s",
		u.plan("a.yaml", lone, on35), u.plan("b.yaml", lone, "upgrade: {version: 3.6.99}")))
	last := stages[1]
	u.expect("the stage", []any{last.Outcome, last.Reason, last.Steps, last.Elections}, []any{rehearsal.Timeout, v1.ReasonImageUnavailable, "[]", 0})
	u.expectText(last.Message, "3.6.99")
}

func TestBinaryOfAnotherVersionClosesTheImageGate(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.withOwnStore()
	u.check(os.Symlink("3.5.36", filepath.Join(u.dir, "etcd", "3.6.17")))
	r := u.run(1, "rehearse", "--timeout", "1s", u.plan("a.yaml", lone, on36))
	u.expectText(r.stdout, "ImageUnavailable", `says that its version is "3.5.36"`)
}

func TestMachineThatCannotRunThePlanExitsWithTwo(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.withOwnStore()
	u.write("etcd/3.7.4/etcd", `#!/bin/sh
[ "$1" = --version ] && echo "etcd Version: 3.7.4" && exit
echo '{"level":"fatal","msg":"failed to create WAL","error":"no space left on device"}' >&2
exit 1
`)
	r := u.run(2, "rehearse", u.plan("a.yaml", lone, "upgrade: {version: 3.7.4}"))
	u.expectText(r.stderr, "is full", "free some space")

	u.env = append(u.env, "PATH="+u.mkdir("empty"))
	r = u.run(2, "rehearse", u.plan("a.yaml", lone, on36))
	u.expectText(r.stderr, "3.6.17", "install Go")
}

func TestRehearsalStartsFromASnapshot(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	const onlyBeforeUpgrades = "snapshots: {schedule: Never}"
	u.run(0, "rehearse", "--dir", "first", u.plan("a.yaml", lone, on35, onlyBeforeUpgrades), u.plan("b.yaml", lone, on36, onlyBeforeUpgrades),
		u.plan("c.yaml", lone, "upgrade: {version: 3.7.4}", onlyBeforeUpgrades))
	snapshots, err := filepath.Glob(filepath.Join(u.dir, "first/run-*/default/main-1/snapshots/*.db"))
	u.check(err)
	u.expect("snapshots", len(snapshots), 2)
	takenBy36 := snapshots[1]

	u.expectText(u.run(2, "rehearse", "--snapshot", takenBy36, "a.yaml").stderr, "taken by etcd 3.6")

	held := u.hold("--snapshot", takenBy36, "b.yaml")
	u.expect("writers whose keys are there", len(held.writers()), 2)
}
