package integration

import (
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"

	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/etcd"
	"github.com/etcdplan/etcdplan/internal/etcd/version"
	"github.com/etcdplan/etcdplan/internal/runtime/process"
	"github.com/etcdplan/etcdplan/test/must"
)

// member returns the etcd process on a host, such as main-1.
func (c *testCluster) member(name string) process.Member {
	c.t.Helper()
	members := c.members()
	i := slices.IndexFunc(members, func(m process.Member) bool { return m.Name == name })
	if i < 0 {
		c.t.Fatalf("%s has no member", name)
	}
	return members[i]
}

func (c *testCluster) members() []process.Member {
	return slices.DeleteFunc(c.Runtime.Members(), func(m process.Member) bool { return !strings.HasPrefix(m.Name, c.key.Name+"-") })
}

func (c *testCluster) pids() map[string]int {
	pids := map[string]int{}
	for _, m := range c.members() {
		pids[m.Name] = m.PID
	}
	return pids
}

// probe waits until a member has a quorum, and returns its status. It calls etcd directly, without the controller.
func (c *testCluster) probe(name string) cluster.EndpointStatus {
	c.t.Helper()
	members := etcd.NewClient(c.TLS)
	defer members.Close()
	var answer cluster.EndpointStatus
	c.eventually("an answer from "+name, func() bool {
		answer = members.Probe(c.deadline(), c.member(name).ClientURL)
		// The leader is from the start of the probe, when an election may not have ended yet.
		return answer.HasQuorum && answer.ClusterVersion.Known() && answer.Leader != "0"
	})
	return answer
}

// ids returns the ID that each member reports, by name.
func (c *testCluster) ids() map[string]string {
	ids := map[string]string{}
	for _, m := range c.members() {
		ids[m.Name] = c.probe(m.Name).MemberID
	}
	return ids
}

// roles names the leader, and the followers in the order in which they restart.
func (c *testCluster) roles() (leader string, followers []string) {
	ids := c.ids()
	names := slices.Sorted(maps.Keys(ids))
	leaderID := c.probe(names[0]).Leader
	for _, name := range names {
		if ids[name] == leaderID {
			leader = name
		} else {
			followers = append(followers, name)
		}
	}
	return leader, followers
}

func (c *testCluster) expectMatchesSpec() {
	c.t.Helper()
	want := version.Of(c.spec.Upgrade.Version)
	expect(c.t, "members that run", len(c.members()), int(c.spec.Scaling.Members))
	for _, m := range c.members() {
		answer := c.probe(m.Name)
		expect(c.t, m.Name+"'s version", answer.Version, want)
		expect(c.t, m.Name+"'s cluster version", answer.ClusterVersion.Series(), want.Series())
		expect(c.t, m.Name+"'s member count", len(answer.Members), int(c.spec.Scaling.Members))
		expect(c.t, m.Name+" is downgrading", answer.DowngradeTo.Known(), false)
		expect(c.t, m.Name+"'s alarms", len(answer.Alarms), 0)
	}
}

func (c *testCluster) client(name string) *clientv3.Client {
	c.t.Helper()
	client := must.Have(clientv3.New(clientv3.Config{Endpoints: []string{c.member(name).ClientURL}, TLS: c.TLS, Logger: zap.NewNop()}))(c.t)
	c.t.Cleanup(func() { _ = client.Close() })
	return client
}

func (c *testCluster) makeLeader(name string) {
	c.t.Helper()
	if leader, _ := c.roles(); leader != name {
		id := must.Have(strconv.ParseUint(c.probe(name).MemberID, 16, 64))(c.t)
		must.Have(c.client(leader).MoveLeader(c.deadline(), id))(c.t)
	}
}

func (c *testCluster) signal(signal syscall.Signal, names ...string) {
	c.t.Helper()
	for _, name := range names {
		pid := c.member(name).PID
		if pid == 0 {
			c.t.Fatalf("%s is not running", name)
		}
		c.note("-- %s to %s", signal, name)
		if signal == syscall.SIGSTOP {
			must.Freeze(c.t, pid)
		} else {
			must.Check(c.t, syscall.Kill(pid, signal))
		}
	}
}

func (e *env) hostDir(name string) string { return filepath.Join(e.dir.Run, namespace, name) }

// crashOn makes a version fail to start on the hosts, although the version passes its preflight.
func (c *testCluster) crashOn(version string, names ...string) (fix func()) {
	c.t.Helper()
	for _, name := range names {
		must.Check(c.t, os.WriteFile(filepath.Join(c.hostDir(name), "crash-"+version), nil, 0o600))
	}
	return func() {
		for _, name := range names {
			must.Check(c.t, os.Remove(filepath.Join(c.hostDir(name), "crash-"+version)))
		}
	}
}

// keepDown stops a member until release is called.
func (c *testCluster) keepDown(name string, signal syscall.Signal) (release func()) {
	c.t.Helper()
	release = c.crashOn(c.probe(name).Version.String(), name)
	pid := c.member(name).PID
	c.signal(signal, name)
	c.eventually(name+" to stop", func() bool { return c.member(name).PID != pid })
	return release
}

// wipe removes a member's data atomically, as the loss of a disk does.
func (c *testCluster) wipe(name string) {
	c.t.Helper()
	c.note("-- wiping %s", name)
	must.Check(c.t, os.Rename(c.member(name).DataDir, filepath.Join(c.t.TempDir(), "lost")))
}

// starts has a line for each time that etcd ran on the host: its version, then its arguments.
func (e *env) starts(name string) []string {
	log, err := os.ReadFile(e.startsLog(name))
	if !errors.Is(err, fs.ErrNotExist) {
		must.Check(e.t, err)
	}
	return slices.Collect(strings.Lines(string(log)))
}

func (e *env) startsLog(name string) string { return filepath.Join(e.hostDir(name), "starts.log") }

// countLearnerOnce keeps one of a learner's starts in the log. A runner restarts a learner that is slow to answer, and
// whether it is slow depends on the machine's load.
func (e *env) countLearnerOnce(name string) {
	starts := e.starts(name)
	last := len(starts) - 1
	for last > 0 && starts[last] == starts[last-1] {
		last--
	}
	if last < len(starts)-1 {
		must.Check(e.t, os.WriteFile(e.startsLog(name), []byte(strings.Join(starts[:last+1], "")), 0o600))
	}
}

func (c *testCluster) versionsRun(name string) string {
	var versions []string
	for _, start := range c.starts(name) {
		versions = append(versions, strings.Fields(start)[0])
	}
	return strings.Join(versions, " ")
}

func (c *testCluster) lastStart(name string) string {
	starts := c.starts(name)
	return starts[len(starts)-1]
}

func (c *testCluster) backups(name string) []string {
	return must.Have(filepath.Glob(filepath.Join(c.hostDir(name), "data.removed-*", "member", "snap", "db")))(c.t)
}
