package docs

import (
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/etcdplan/etcdplan/test/must"
)

// A misspelt or renamed entry would leave its test in `make test`.
func TestTheListOfSlowTestsIsCurrent(t *testing.T) {
	for line := range strings.Lines(string(read(t, "test/slow.txt"))) {
		words := strings.Fields(line)
		if len(words) == 0 || strings.HasPrefix(line, "#") {
			continue
		}
		declaration := "\nfunc Test"
		if len(words) > 1 {
			declaration = "\nfunc " + strings.TrimPrefix(words[1], "!") + "("
		}
		declares := func(file string) bool { return strings.Contains(string(read(t, file)), declaration) }
		files := must.Have(fs.Glob(os.DirFS(root), words[0]+"/*_test.go"))(t)
		if len(words) > 2 || path.Clean(words[0]) != words[0] || !slices.ContainsFunc(files, declares) {
			t.Errorf("test/slow.txt: %q names no test; write a package such as test/cli, and at most one of its tests", strings.TrimSpace(line))
		}
	}
}
