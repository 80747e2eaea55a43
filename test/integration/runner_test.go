package integration

import (
	"syscall"
	"testing"

	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/etcd/version"
	"github.com/etcdplan/etcdplan/internal/plan"
	"github.com/etcdplan/etcdplan/test/must"
)

func (c *testCluster) etcdMember(name string) *v1.EtcdMember {
	c.t.Helper()
	member := &v1.EtcdMember{}
	must.Check(c.t, c.Client.Get(c.deadline(), types.NamespacedName{Namespace: c.key.Namespace, Name: name}, member))
	return member
}

// instruct acts as a controller: it tells a runner to restart on a version, and returns the status that follows. change
// can make the instruction wrong or late.
func (c *testCluster) instruct(name, etcdVersion string, change func(*v1.Instruction)) v1.EtcdMemberStatus {
	c.t.Helper()
	before := c.etcdMember(name)
	in := &v1.Instruction{
		Sequence: before.Status.Sequence + 1, Task: v1.TaskRestart,
		Incarnation: before.Status.Incarnation, ClusterID: before.Status.ClusterID, MemberID: before.Status.MemberID,
		FromRevision: before.Status.Config.Revision, Config: new(plan.Plan{}.Config(version.Of(etcdVersion))),
	}
	change(in)
	member := before.DeepCopy()
	// The runner answers a preflight only after it has handled or ignored the instruction, so the answer shows when to stop
	// waiting.
	marker := v1.MemberConfig{Revision: before.ResourceVersion, Version: etcdVersion}
	member.Spec = v1.EtcdMemberSpec{Instruction: in, Checks: []v1.MemberConfig{marker}}
	must.Check(c.t, c.Client.Patch(c.deadline(), member, client.MergeFrom(before)))
	c.eventually("the runner", func() bool {
		member = c.etcdMember(name)
		return len(member.Status.Checks) == 1 && member.Status.Checks[0].Revision == marker.Revision
	})
	return member.Status
}

func TestRunnerRejectsOutdatedInstructions(t *testing.T) {
	c := newEnv(t).running(planned(3, v35))
	c.stopController()
	leader, followers := c.roles()
	name, pids := followers[0], c.pids()
	var peers []v1.Peer
	for _, peer := range c.probe(leader).Members {
		if peer.Name != name {
			peers = append(peers, peer)
		}
	}

	ignored := c.instruct(name, v36, func(in *v1.Instruction) { in.Sequence-- })
	expect(t, "the version after an old sequence number", ignored.Config.Version, v35)
	for text, change := range map[string]func(*v1.Instruction){
		"does not run here":              func(in *v1.Instruction) { in.MemberID = "abc" },
		"was rebuilt":                    func(in *v1.Instruction) { in.Incarnation = "abc" },
		"of cluster abc":                 func(in *v1.Instruction) { in.ClusterID = "abc" },
		"starts from configuration hash": func(in *v1.Instruction) { in.FromRevision = "abc" },
		"is bootstrapped only":           func(in *v1.Instruction) { in.Task = v1.TaskFound },
		"joins only":                     func(in *v1.Instruction) { in.Task = v1.TaskJoin },
	} {
		status := c.instruct(name, v36, change)
		expect(t, "outcome", status.Outcome, v1.OutcomeRefused)
		expectText(t, status.Detail, text)
	}

	c.signal(syscall.SIGSTOP, followers[1])
	late := c.instruct(name, v36, func(in *v1.Instruction) { in.Peers, in.RequiredVoters = peers, 2 })
	expectText(t, late.Detail, "of the other voting members answered, and 2 must")
	expect(t, "processes", c.pids(), pids)
	c.signal(syscall.SIGCONT, followers[1])
}

func TestOldBinaryNeverStartsOnNewerData(t *testing.T) {
	c := newEnv(t).running(planned(1, v36))
	c.stopController()
	status := c.instruct("main-1", v35, func(*v1.Instruction) {})
	expect(t, "outcome", status.Outcome, v1.OutcomeRefused)
	expectText(t, status.Detail, "the data is already at 3.6")

	c.expectAllOn(v36)
	expect(t, "versions", c.versionsRun("main-1"), v36+" "+v36)
}
