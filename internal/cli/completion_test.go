package cli_test

import (
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/etcdplan/etcdplan/internal/cli"
	"github.com/etcdplan/etcdplan/test/must"
)

func TestFlagsCompleteWithoutACluster(t *testing.T) {
	const content = "contexts: [{name: \"a\\eb\", context: {}}]\nclusters: [{name: east, cluster: {}}]\nusers: [{name: admin, user: {}}]\n"
	kubeconfig := filepath.Join(t.TempDir(), "kubeconfig")
	must.Check(t, os.WriteFile(kubeconfig, []byte(content), 0o600))
	t.Setenv("KUBECONFIG", kubeconfig)
	for line, want := range map[string]string{
		"status --context": "a b\n", "suspend --cluster": "east\n", "import --user": "admin\n", "diff -o": "text\nmarkdown\njson\n",
		"status --server": "", "status --as": "", "status --as-group": "", "status --request-timeout": "", "diff --base": "", "diff --var": "", "validate --var": "",
	} {
		var out strings.Builder
		if cli.Run(t.Context(), append(strings.Fields("__complete "+line), ""), nil, &out, io.Discard); out.String() != want+":4\n" {
			t.Errorf("%s: got %q, want %q and no files", line, out.String(), want)
		}
	}
}
