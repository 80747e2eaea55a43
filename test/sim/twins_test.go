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
)

const (
	// connectedFor is how long etcd wants a peer connected before it counts, and a little more.
	connectedFor = 6 * time.Second
	// versionCheck is etcd's period for reconsidering its cluster version, and a little more.
	versionCheck = 5 * time.Second
	agreeWithin  = 30 * time.Second
)

// twins are a cluster on paper and one of processes, at the same addresses.
type twins struct {
	t         *testing.T
	paper     *model.Cluster
	processes map[string]*process
	client    *etcd.Client
	// answers are real etcd's latest.
	answers   map[string]cluster.EndpointStatus
	lastStart time.Time
}

func newTwins(t *testing.T, voters int, version string) *twins {
	c := &twins{t: t, paper: model.Empty(5), processes: map[string]*process{}, client: etcd.NewClient(nil)}
	t.Cleanup(c.client.Close)
	for _, host := range c.paper.Hosts {
		host.PeerURL, host.ClientURL = freeURL(t), freeURL(t)
		c.processes[host.Name] = newProcess(t, host)
	}
	founders := c.paper.Hosts[:voters]
	for _, host := range founders {
		c.paper.StartMember(host, c.paper.AddMember(host.PeerURL, false), configOf(version))
	}
	for _, host := range founders {
		c.start(host.Name, version, "new")
	}
	c.agree("the start")
	return c
}

func configOf(version string) *v1.MemberConfig { return new(plan.NewConfig(version, "", nil)) }

func (c *twins) start(name, version, state string) {
	var peers []string
	for i := range c.paper.Members {
		host := c.paper.HostOf(&c.paper.Members[i])
		peers = append(peers, host.Name+"="+host.PeerURL)
	}
	c.processes[name].start(version, "--initial-cluster-state="+state, "--initial-cluster="+strings.Join(peers, ","))
}

func (c *twins) join(name, version string) {
	host := c.paper.Host(name)
	c.paper.Join(host, c.paper.MemberOn(host).ID, configOf(version))
	c.start(name, version, "existing")
	c.agree("joining " + name)
}

func (c *twins) restart(version string, names ...string) {
	for _, name := range names {
		c.processes[name].stop(syscall.SIGTERM)
		c.paper.RestartOn(c.paper.Host(name), configOf(version))
		c.start(name, version, "existing")
		c.agree("restarting " + name + " on " + version)
	}
	c.lastStart = time.Now()
}

func (c *twins) kill(name string) {
	c.processes[name].stop(syscall.SIGKILL)
	c.paper.Host(name).Killed = true
	c.agree("killing " + name)
}

func (c *twins) hang(name string) {
	c.processes[name].signal(syscall.SIGSTOP)
	c.paper.Host(name).Hung = true
	c.agree("hanging " + name)
}

// rest gives etcd the time to do what the model says that it does not.
func (c *twins) rest() {
	time.Sleep(versionCheck)
	c.agree("a rest")
}

// awaitConnections rules out the one refusal that the model leaves to the simulator's lost calls.
func (c *twins) awaitConnections() { time.Sleep(time.Until(c.lastStart.Add(connectedFor))) }

// call asks the real leader, and the model's twin of it. The subject is a host, or a series.
func (c *twins) call(action v1.Action, subject string) {
	if action == v1.ActionAddLearner || action == v1.ActionRemoveMember {
		c.awaitConnections()
	}
	leader := c.realLeader()
	c.paper.Leader = leader.Truth.MemberID
	onPaper := cluster.Call{Action: action, Via: leader.ClientURL, Series: subject}
	inEarnest := onPaper
	if host := c.paper.Host(subject); host != nil {
		onPaper.PeerURL, inEarnest.PeerURL = host.PeerURL, host.PeerURL
		onPaper.MemberID, inEarnest.MemberID = idAt(c.paper.Members, host), idAt(c.answers[leader.ClientURL].Members, host)
	}

	want, got := c.paper.Call(onPaper), c.client.Do(c.t.Context(), inEarnest)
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
		for _, host := range c.paper.Hosts {
			if answer := c.answers[host.ClientURL]; answer.HasQuorum && answer.Leader == answer.MemberID {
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
	c.paper.Settle()
	c.paper.Settle() // a finished downgrade ends in the round after the version has moved
	want := c.picture(c.paper.Observe().Statuses)
	var urls []string
	for _, host := range c.paper.Hosts {
		urls = append(urls, host.ClientURL)
	}
	for deadline := time.Now().Add(agreeWithin); ; time.Sleep(100 * time.Millisecond) {
		c.answers = c.client.Observe(c.t.Context(), urls)
		got := c.picture(c.answers)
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

// picture is what the planner takes from answers, without IDs and indexes.
func (c *twins) picture(answers map[string]cluster.EndpointStatus) string {
	var picture strings.Builder
	for _, host := range c.paper.Hosts {
		answer := answers[host.ClientURL]
		if answer.Error != "" {
			continue
		}
		var members []string
		for _, member := range answer.Members {
			members = append(members, fmt.Sprintf("%s(started=%t learner=%t)", c.paper.HostOf(&member).Name, member.Name != "", member.Learner))
		}
		slices.Sort(members)
		fmt.Fprintf(&picture, "%s: %s, cluster %s, downgrade to %q, learner=%t quorate=%t %v\n",
			host.Name, answer.Version, answer.ClusterVersion.Series(), answer.DowngradeTo.Series(), answer.Learner, answer.HasQuorum, members)
	}
	return picture.String()
}
