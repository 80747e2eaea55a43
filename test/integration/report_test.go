package integration

import (
	"bytes"
	"compress/gzip"
	"io"
	"strings"
	"testing"

	"github.com/etcdplan/etcdplan/internal/cli"
	"github.com/etcdplan/etcdplan/test/must"
)

func TestAReportKeepsWhatTheControllerWrites(t *testing.T) {
	e := newEnv(t)
	c := e.running(planned(1, v36, rarely))
	var archive, said bytes.Buffer
	empty := t.TempDir()
	args := []string{"report", "--kubeconfig", e.dir.Kubeconfig(), "--file", "-", "--manifests-dir", empty, "--state-dir", empty}
	if code := cli.Run(t.Context(), args, nil, &archive, &said); code != 0 {
		t.Fatalf("exit code %d:\n%s", code, &said)
	}
	text := strings.Join(strings.Fields(string(must.Have(io.ReadAll(must.Have(gzip.NewReader(&archive))(t)))(t))), " ")
	status := c.get().Status
	expectText(t, text, "missing: {}", "cluster/test/etcdjournals.yaml", "cluster/test/etcdmembers.yaml", status.ClusterID, status.Members[0].ClientURL)
	for _, condition := range status.Conditions {
		if condition.Type == "Ready" {
			expectText(t, text, condition.Message)
		}
	}
}
