// Package cli runs the etcdplan binary as a user would, from outside the checkout.
package cli

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/etcdplan/etcdplan/internal/cli/rehearsal"
)

var etcdplan string

func TestMain(m *testing.M) {
	dir, err := os.MkdirTemp("", "etcdplan-cli-")
	if err != nil {
		panic(err)
	}
	install := exec.Command("go", "install", "../../cmd/etcdplan")
	install.Env, install.Stderr = append(os.Environ(), "GOBIN="+dir), os.Stderr
	code := 1
	if install.Run() == nil {
		etcdplan = filepath.Join(dir, "etcdplan")
		code = m.Run()
	}
	_ = os.RemoveAll(dir)
	os.Exit(code)
}

// user has a working directory, an environment and a standard input.
type user struct {
	t       *testing.T
	program string
	dir     string
	env     []string
	stdin   string
}

type result struct {
	code           int
	stdout, stderr string
}

func newUser(t *testing.T) *user {
	u := &user{t: t, program: etcdplan, dir: t.TempDir()}
	u.env = append(os.Environ(), "TMPDIR="+u.mkdir("tmp"))
	return u
}

func (u *user) mkdir(name string) string {
	path := filepath.Join(u.dir, name)
	u.check(os.MkdirAll(path, 0o700))
	return path
}

func (u *user) write(name, content string) string {
	u.mkdir(filepath.Dir(name))
	u.check(os.WriteFile(filepath.Join(u.dir, name), []byte(content), 0o700))
	return name
}

// plan writes a plan whose spec has the given lines.
func (u *user) plan(name string, spec ...string) string {
	return u.write(name, planWith(spec...))
}

func planWith(spec ...string) string {
	return "apiVersion: etcdplan.dev/v1alpha1\nkind: EtcdLifecyclePlan\nmetadata: {name: main}\nspec:\n  staticPods: {}\n  " +
		strings.Join(spec, "\n  ") + "\n"
}

const (
	lone  = "scaling: {members: 1, strategy: Unsafe}"
	three = "scaling: {members: 3}"
	on35  = "upgrade: {version: 3.5.36}"
	on36  = "upgrade: {version: 3.6.17}"

	// patiently is for a rehearsal of several members. On a busy machine, a member that has answered late closes the
	// Quorum gate for longer than the default timeout.
	patiently = "--timeout=5m"
)

func (u *user) command(args ...string) *exec.Cmd {
	cmd := exec.CommandContext(u.t.Context(), u.program, args...)
	cmd.Dir, cmd.Env, cmd.Stdin = u.dir, u.env, strings.NewReader(u.stdin)
	return cmd
}

func (u *user) run(wantCode int, args ...string) result {
	u.t.Helper()
	var stdout, stderr bytes.Buffer
	cmd := u.command(args...)
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := cmd.Run(); !errors.As(err, new(*exec.ExitError)) {
		u.check(err)
	}
	r := result{cmd.ProcessState.ExitCode(), stdout.String(), stderr.String()}
	if r.code != wantCode {
		u.t.Fatalf("etcdplan %s: exit %d, want %d\n%s%s", strings.Join(args, " "), r.code, wantCode, r.stderr, r.stdout)
	}
	return r
}

func (u *user) stages(r result) []rehearsal.Stage {
	u.t.Helper()
	var report struct{ Stages []rehearsal.Stage }
	u.check(json.Unmarshal([]byte(r.stdout), &report))
	if strings.Contains(r.stdout, "null") {
		u.t.Errorf("the report has a null:\n%s", r.stdout)
	}
	return report.Stages
}

func (u *user) check(err error) {
	u.t.Helper()
	if err != nil {
		u.t.Fatal(err)
	}
}

func (u *user) expect(what string, got, want any) {
	u.t.Helper()
	if fmt.Sprint(got) != fmt.Sprint(want) {
		u.t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func (u *user) expectText(text string, parts ...string) {
	u.t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			u.t.Errorf("%q is missing from:\n%s", part, text)
		}
	}
}

func (u *user) eventually(what string, holds func() bool) {
	u.t.Helper()
	for deadline := time.Now().Add(2 * time.Minute); !holds(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			u.t.Fatalf("gave up waiting for %s", what)
		}
	}
}
