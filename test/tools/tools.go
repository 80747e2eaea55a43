// Package tools runs the outside programs that tests need. hack/tool.sh lists them, and installs each on first use.
package tools

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/etcdplan/etcdplan/test/must"
)

// Command returns a command that runs a tool. The tool is installed by then. If it cannot be, the test fails.
func Command(t testing.TB, name string, arguments ...string) *exec.Cmd {
	t.Helper()
	script := filepath.Join(root(t), "hack", "tool.sh")
	if said, err := exec.Command(script, "--install", name).CombinedOutput(); err != nil {
		t.Fatalf("%s could not be installed: %v\n%s", name, err, said)
	}
	return exec.Command(script, append([]string{name}, arguments...)...)
}

// root returns the repository's directory, which it looks for above the working directory.
func root(t testing.TB) string {
	t.Helper()
	for dir := must.Have(os.Getwd())(t); dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "hack", "tool.sh")); err == nil {
			return dir
		}
	}
	t.Fatal("hack/tool.sh is not above the working directory; run the test from within the repository")
	return ""
}
