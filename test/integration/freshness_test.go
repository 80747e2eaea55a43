package integration

import (
	"strings"
	"testing"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cli"
	"github.com/etcdplan/etcdplan/internal/etcd"
)

func TestStatusIsStaleWhileNoControllerRuns(t *testing.T) {
	e := newEnv(t)
	c := e.running(planned(1, v36, rarely))
	c.awaitBackedUp(v1.ReasonBackupOnMembersOnly)
	written := c.get().ResourceVersion
	status := func(want int, parts ...string) {
		t.Helper()
		var out strings.Builder
		code := cli.Run(t.Context(), []string{"status", "--kubeconfig", e.dir.Kubeconfig()}, nil, &out, &out)
		expect(t, "the exit code of\n"+out.String(), code, want)
		expectText(t, out.String(), parts...)
	}

	status(0, "all healthy", "s old")
	e.stopController()
	status(1, "the report is stale")
	e.startController(etcd.Connect)
	status(0, "all healthy", "s old")
	expect(t, "the plan's resource version", c.get().ResourceVersion, written)
}
