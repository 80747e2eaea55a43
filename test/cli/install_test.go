package cli

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// installFromGit commits the working tree to a repository of its own, and installs the command from there with the
// commands of docs/get-started/install.md. That fails if go.mod has a replace directive, or if git ignores a file that
// the command needs.
func (u *user) installFromGit() {
	u.t.Helper()
	const module = "github.com/etcdplan/etcdplan"
	checkout, err := filepath.Abs("../..")
	u.check(err)
	repository, bin := u.mkdir("etcdplan.git"), u.mkdir("bin")
	run := func(env []string, command ...string) string {
		u.t.Helper()
		cmd := exec.CommandContext(u.t.Context(), command[0], command[1:]...)
		cmd.Dir, cmd.Env = u.dir, append(append(os.Environ(), "GIT_CONFIG_GLOBAL="+os.DevNull, "GIT_ALLOW_PROTOCOL=file"), env...)
		output, err := cmd.CombinedOutput()
		if err != nil {
			u.t.Fatalf("%s: %v\n%s", strings.Join(command, " "), err, output)
		}
		return strings.TrimSpace(string(output))
	}

	// With fixed dates, the same files give the same commit, and so Go's caches serve the next run.
	git := []string{"GIT_DIR=" + repository, "GIT_WORK_TREE=" + checkout}
	for _, role := range []string{"GIT_AUTHOR", "GIT_COMMITTER"} {
		git = append(git, role+"_NAME=test", role+"_EMAIL=test@example.com", role+"_DATE=2000-01-01T00:00:00Z")
	}
	run(nil, "git", "init", "--bare", repository)
	run(git, "git", "add", "--all")
	run(git, "git", "commit", "--message=The working tree")
	commit := run(git, "git", "rev-parse", "HEAD")

	run([]string{
		"GOBIN=" + bin, "GOPRIVATE=" + module,
		"GIT_CONFIG_COUNT=1", "GIT_CONFIG_KEY_0=url.file://" + repository + ".insteadOf", "GIT_CONFIG_VALUE_0=https://" + module,
	}, "go", "install", module+"/cmd/etcdplan@"+commit)
	u.check(os.RemoveAll(repository))
	u.program = filepath.Join(bin, "etcdplan")
	u.expectText(u.run(0, "--version").stdout, commit[:12])
}
