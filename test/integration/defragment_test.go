package integration

import (
	goflag "flag"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cli/rehearsal"
	"github.com/etcdplan/etcdplan/internal/etcd"
	"github.com/etcdplan/etcdplan/internal/fsutil"
	"github.com/etcdplan/etcdplan/test/fill"
	"github.com/etcdplan/etcdplan/test/must"
)

var everyMinor = goflag.Bool("every-minor", false, "run TestDefragmentsWhereNoClientNotices on each minor version of etcd")

func (c *testCluster) fragment(size int64) {
	etcd := must.Have(rehearsal.Dial(c.TLS, c.Runtime.Endpoints(c.key)...))(c.t)
	defer func() { _ = etcd.Close() }()
	fill.HalfFree(c.t, etcd, size)
}

// The files are at 80% of a small quota, so that the test needs little data. BenchmarkDefragment measures slow and
// failed requests.
func TestDefragmentsWhereNoClientNotices(t *testing.T) {
	t.Parallel()
	const size = 40 << 20
	versions := []string{v36}
	if *everyMinor {
		versions = []string{v35, v36, v37}
	}
	for _, version := range versions {
		t.Run(version, func(t *testing.T) {
			c := newEnv(t).running(planned(3, version, flag("quota-backend-bytes", size*5/4)))
			c.stopController()
			c.fragment(size)
			c.stopWriting()
			c.startWriting()
			c.startController(etcd.Connect)

			var taken steps
			c.eventually("three defragmentations", func() bool {
				taken = append(taken, c.steps()...)
				return len(taken.only(v1.ActionDefragment)) >= 3 && c.journal().Spec.Step == nil
			})
			expect(t, "the steps", taken.String(), "Defragment Defragment Defragment")
			for _, m := range c.members() {
				if status := c.probe(m.Name); status.DBSize > size*6/10 {
					t.Errorf("%s still has a file of %d bytes", m.Name, status.DBSize)
				}
				expect(t, m.Name+"'s detail", c.etcdMember(m.Name).Status.Detail, "")
				starts := c.starts(m.Name)
				listens := "--listen-client-urls=" + m.ClientURL
				expect(t, m.Name+" had its client port while it defragmented", strings.Contains(starts[len(starts)-2], listens), false)
				expectText(t, c.lastStart(m.Name), listens)
			}
			c.stopWriting()
		})
	}
}

func TestARunnerWithNoRoomStopsNothing(t *testing.T) {
	c := newEnv(t).running(planned(1, v36))
	c.stopController()
	pids := c.pids()
	_, total, err := fsutil.Space(c.member("main-1").DataDir)
	must.Check(t, err)
	running := c.etcdMember("main-1").Status.Config
	for text, config := range map[string]*v1.MemberConfig{"enlarge the disk": running, "the member's own configuration": {Revision: "other", Version: v36}} {
		status := c.instruct("main-1", v36, func(in *v1.Instruction) {
			in.Config, in.Timeout, in.Defragment = config, &metav1.Duration{Duration: waitTimeout}, &v1.Defragment{Bytes: 2 * total, BytesInUse: total}
		})
		expect(t, "the outcome", status.Outcome, v1.OutcomeRefused)
		expectText(t, status.Detail, text)
	}
	expect(t, "the processes", c.pids(), pids)
}
