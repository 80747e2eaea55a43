//go:build e2e

package flux

import (
	"fmt"
	"net/http/cgi"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/etcdplan/etcdplan/test/must"
)

// gitEnv makes git ignore the user's configuration, such as hooks and signing.
var gitEnv = []string{"GIT_CONFIG_GLOBAL=" + os.DevNull, "GIT_CONFIG_NOSYSTEM=1"}

// serveRepository makes the GitRepository that `flux bootstrap` would, with no commit yet.
func (e *env) serveRepository() {
	e.repository = e.t.TempDir()
	e.git("init", "--initial-branch=main")
	// Flux speaks only git's smart protocol.
	server := httptest.NewServer(&cgi.Handler{
		Path: must.Have(exec.LookPath("git"))(e.t), Args: []string{"http-backend"},
		Env: append([]string{"GIT_PROJECT_ROOT=" + e.repository, "GIT_HTTP_EXPORT_ALL=1"}, gitEnv...),
	})
	e.t.Cleanup(server.Close)
	e.apply(fmt.Appendf(nil, `{apiVersion: %s, kind: GitRepository, metadata: {name: flux-system, namespace: %s},
		spec: {url: "%s/.git", ref: {branch: main}, interval: 1h}}`, repositoryKind.GroupVersion(), fluxNamespace, server.URL))
}

func (e *env) git(args ...string) string {
	e.t.Helper()
	cmd := exec.Command("git", append([]string{"-c", "user.name=test", "-c", "user.email=test@example.com"}, args...)...)
	cmd.Dir, cmd.Env = e.repository, append([]string{"PATH=" + os.Getenv("PATH")}, gitEnv...)
	return e.run(cmd)
}

func (e *env) write(path, content string) {
	e.t.Helper()
	path = filepath.Join(e.repository, path)
	must.Check(e.t, os.MkdirAll(filepath.Dir(path), 0o700))
	must.Check(e.t, os.WriteFile(path, []byte(content), 0o600))
}

// copyIn copies one of this project's directories to the same place in the repository.
func (e *env) copyIn(dir string) {
	e.t.Helper()
	must.Check(e.t, os.CopyFS(filepath.Join(e.repository, dir), os.DirFS(filepath.Join(root, dir))))
}

// commit commits every change, and returns the revision as Flux spells it.
func (e *env) commit() string {
	e.t.Helper()
	e.git("add", "--all")
	e.git("commit", "--message", e.t.Name())
	return e.announce()
}

func (e *env) revert() string {
	e.t.Helper()
	e.git("revert", "--no-edit", "HEAD")
	return e.announce()
}

func (e *env) announce() string {
	e.t.Helper()
	commit := "main@sha1:" + e.git("rev-parse", "HEAD")
	e.note("-- committed %s", commit)
	e.requestReconcile(repositoryKind, "flux-system")
	return commit
}
