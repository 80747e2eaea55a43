package cli

import (
	"fmt"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"
)

func TestInputThatWouldExhaustMemoryIsRejected(t *testing.T) {
	u := newUser(t)
	repeat := func(format string) (all string) {
		for i := range 26 {
			all += fmt.Sprintf(format, i)
		}
		return all
	}
	const copies = "{op: copy, from: /spec/flags, path: /spec/flags/k%d}"
	for dir, kustomization := range map[string]string{
		"one-patch":    "patches:\n- target: {name: main}\n  patch: |\n" + repeat("    - "+copies+"\n"),
		"many-patches": "patches:\n" + repeat("- {target: {name: main}, patch: '- "+copies+"'}\n"),
		"replacements": "replacements:\n" + repeat("- {source: {name: main, fieldPath: spec.flags}, "+
			"targets: [{select: {name: main}, fieldPaths: [spec.flags.k%d], options: {create: true}}]}\n"),
	} {
		u.plan(dir+"/plan.yaml", three, on36, "flags: {a: b}")
		u.write(dir+"/kustomization.yaml", "resources: [plan.yaml]\n"+kustomization)
	}
	list := "x: [" + strings.Repeat("1,", 8<<20-100) + "1]\n"
	u.write("list.yaml", list)
	u.write("in-a-plan/plan.yaml", planWith(three, on36)+list)

	for path, want := range map[string]string{
		"one-patch": "exceeding the limit", "many-patches": "exceeding the limit", "replacements": "takes far more memory",
		"list.yaml": "holds more than 400000 values", "in-a-plan": "holds more than 400000 values",
	} {
		cmd := exec.CommandContext(t.Context(), "sh", "-c", `ulimit -v 4000000; exec "$0" validate "$1"`, etcdplan, path)
		cmd.Dir = u.dir
		out, _ := cmd.CombinedOutput()
		u.expectText(string(out), want)
		u.expect(path+": exit", cmd.ProcessState.ExitCode(), 1)
		// Measure CPU time instead of elapsed time, because other tests share the machine.
		if took := cmd.ProcessState.UserTime(); took > 2*time.Second {
			t.Errorf("%s took %s", path, took)
		}
	}
}

func TestASignalEndsACommandThatIsReading(t *testing.T) {
	u := newUser(t)
	plan := u.plan("plan.yaml", three, on36)
	for signal, args := range map[syscall.Signal][]string{
		syscall.SIGINT: {"validate", "-"}, syscall.SIGTERM: {"diff", plan, "-"}, syscall.SIGHUP: {"rehearse", "-"},
	} {
		cmd := u.command(args...)
		cmd.Stdin = nil
		stdin, err := cmd.StdinPipe()
		u.check(err)
		u.check(cmd.Start())
		// The input is more than a pipe holds, so once the write returns, the command has begun to read.
		_, err = stdin.Write(make([]byte, 2<<20))
		u.check(err)
		u.check(cmd.Process.Signal(signal))
		stuck := time.AfterFunc(30*time.Second, func() { _ = cmd.Process.Kill() })
		_ = cmd.Wait() // the exit code is checked below
		stuck.Stop()
		u.expect(args[0]+": exit", cmd.ProcessState.ExitCode(), 2)
	}
}
