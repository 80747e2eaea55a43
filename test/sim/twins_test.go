package sim_test

import (
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/etcd"
	"github.com/etcdplan/etcdplan/internal/model"
	"github.com/etcdplan/etcdplan/internal/plan"
	"github.com/etcdplan/etcdplan/test/must"
)

const (
	// connectedFor is a little longer than a peer must be connected before etcd counts it.
	connectedFor = 6 * time.Second
	// versionCheck is a little longer than the period at which etcd reconsiders its cluster version.
	versionCheck = 5 * time.Second
	agreeWithin  = 30 * time.Second
)

// twins are a model cluster and a cluster of real processes, at the same addresses.
type twins struct {
	t         *testing.T
	model     *model.Cluster
	processes map[string]*process
	client    *etcd.Client
	// statuses are the latest statuses of the real members.
	statuses  map[string]cluster.EndpointStatus
	lastStart time.Time
}

func newTwins(t *testing.T, voters int, version string) *twins {
	c := &twins{t: t, model: model.Empty(5), processes: map[string]*process{}, client: etcd.NewClient(nil)}
	t.Cleanup(c.client.Close)
	for _, host := range c.model.Hosts {
		host.PeerURL, host.ClientURL = freeURL(t), freeURL(t)
		c.processes[host.Name] = newProcess(t, host)
	}
	initial := c.model.Hosts[:voters]
	for _, host := range initial {
		c.model.StartMember(host, c.model.AddMember(host.PeerURL, false), configOf(version))
	}
	for _, host := range initial {
		c.start(host.Name, version, "new")
	}
	c.agree("the start")
	return c
}

func configOf(version string) *v1.MemberConfig { return new(plan.NewConfig(version, "", nil)) }

func (c *twins) start(name, version, state string) {
	var peers []string
	for i := range c.model.Members {
		host := c.model.HostOf(&c.model.Members[i])
		peers = append(peers, host.Name+"="+host.PeerURL)
	}
	c.processes[name].start(version, "--initial-cluster-state="+state, "--initial-cluster="+strings.Join(peers, ","))
}

func (c *twins) join(name, version string) {
	host := c.model.Host(name)
	c.model.Join(host, c.model.MemberOn(host).ID, configOf(version))
	c.start(name, version, "existing")
	c.agree("joining " + name)
}

func (c *twins) restart(version string, names ...string) {
	for _, name := range names {
		c.processes[name].stop(syscall.SIGTERM)
		c.model.RestartOn(c.model.Host(name), configOf(version))
		c.start(name, version, "existing")
		c.agree("restarting " + name + " on " + version)
	}
	c.lastStart = time.Now()
}

func (c *twins) kill(name string) {
	c.processes[name].stop(syscall.SIGKILL)
	c.model.Host(name).Killed = true
	c.agree("killing " + name)
}

// hangBriefly compares the answers while a member hangs, and once it goes on.
func (c *twins) hangBriefly(name string) {
	c.hang(name)
	c.agree("hanging " + name)
	must.Check(c.t, c.processes[name].cmd.Process.Signal(syscall.SIGCONT))
	c.model.Host(name).Hung = false
	c.agree("resuming " + name)
	c.lastStart = time.Now()
}

// hang leaves the comparison to the next line. A probe of a hung member takes 2 s, and etcd may stop counting that
// member's connection after about 3 s.
func (c *twins) hang(name string) {
	must.Freeze(c.t, c.processes[name].cmd.Process.Pid)
	c.model.Host(name).Hung = true
}

// rest gives etcd the time to make a change that the model does not predict.
func (c *twins) rest() {
	time.Sleep(versionCheck)
	c.agree("a rest")
}

// awaitConnections waits until etcd counts every connection. The model does not reject a call for a young
// connection; the simulator's lost calls cover that case.
func (c *twins) awaitConnections() { time.Sleep(time.Until(c.lastStart.Add(connectedFor))) }

// call sends the same request to the real leader and to the model. The subject is a host, or a minor version.
func (c *twins) call(action v1.Action, subject string) {
	if action == v1.ActionAddLearner || action == v1.ActionRemoveMember {
		c.awaitConnections()
	}
	leader := c.realLeader()
	c.model.Leader = leader.Actual.MemberID
	modelCall := cluster.Call{Action: action, Via: leader.ClientURL, Series: subject}
	realCall := modelCall
	if host := c.model.Host(subject); host != nil {
		modelCall.PeerURL, realCall.PeerURL = host.PeerURL, host.PeerURL
		modelCall.MemberID, realCall.MemberID = idAt(c.model.Members, host), idAt(c.statuses[leader.ClientURL].Members, host)
	}

	want, got := c.model.Call(modelCall), c.client.Do(c.t.Context(), realCall)
	c.t.Logf("%s %s: the model says %v, and etcd %v", action, subject, want, got)
	if (want == nil) != (got == nil) {
		c.t.Fatalf("only one of them refuses %s %s", action, subject)
	}
	c.agree(string(action) + " " + subject)
}

func idAt(members []v1.Peer, host *model.Host) string {
	if i := slices.IndexFunc(members, func(p v1.Peer) bool { return p.PeerURL == host.PeerURL }); i >= 0 {
		return members[i].ID
	}
	return ""
}

func (c *twins) realLeader() *model.Host {
	for range 20 {
		for _, host := range c.model.Hosts {
			if status := c.statuses[host.ClientURL]; status.HasQuorum && status.Leader == status.MemberID {
				return host
			}
		}
		c.agree("an election")
	}
	c.t.Fatal("etcd has no leader")
	return nil
}

// agree waits for real etcd to answer as the model does.
func (c *twins) agree(after string) {
	c.model.Settle()
	c.model.Settle() // a finished downgrade ends in the round after the version has moved
	want := c.summary(c.model.Observe().Statuses)
	var urls []string
	for _, host := range c.model.Hosts {
		urls = append(urls, host.ClientURL)
	}
	for deadline := time.Now().Add(agreeWithin); ; time.Sleep(100 * time.Millisecond) {
		c.statuses = c.client.Observe(c.t.Context(), urls)
		got := c.summary(c.statuses)
		if got == want {
			break
		}
		if time.Now().After(deadline) {
			c.t.Fatalf("after %s, the model has\n%sand etcd\n%s", after, want, got)
		}
	}
	if c.lastStart.IsZero() {
		c.lastStart = time.Now()
	}
}

// summary describes what the planner reads from the statuses, without IDs and indexes.
func (c *twins) summary(statuses map[string]cluster.EndpointStatus) string {
	var summary strings.Builder
	for _, host := range c.model.Hosts {
		status := statuses[host.ClientURL]
		if status.Error != "" {
			continue
		}
		var members []string
		for _, member := range status.Members {
			members = append(members, fmt.Sprintf("%s(started=%t learner=%t)", c.model.HostOf(&member).Name, member.Name != "", member.Learner))
		}
		slices.Sort(members)
		fmt.Fprintf(&summary, "%s: %s, cluster %s, downgrade to %q, learner=%t quorate=%t %v\n",
			host.Name, status.Version, status.ClusterVersion.Series(), status.DowngradeTo.Series(), status.Learner, status.HasQuorum, members)
	}
	return summary.String()
}
