package preview

import (
	"fmt"
	"slices"
	"time"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/etcd/version"
	"github.com/etcdplan/etcdplan/internal/model"
	"github.com/etcdplan/etcdplan/internal/plan"
)

// maxPasses is far more than the longest change takes. Beyond it, a plan is reported as it stands.
const maxPasses = 5000

// modelCluster is a model of a cluster whose hosts are named as in a rehearsal.
type modelCluster struct {
	*model.Cluster
	name string
}

func emptyCluster(name string, hosts int) modelCluster {
	c := modelCluster{model.Empty(0), name}
	// A rehearsal never migrates from another cluster, and the database's size is unknown.
	c.CanJoin, c.DBSize = false, 0
	for range hosts {
		c.addHost()
	}
	return c
}

func (c modelCluster) addHost() *model.Host {
	host := c.AddHost()
	host.Name = fmt.Sprintf("%s-%d", c.name, len(c.Hosts))
	return host
}

// runningCluster returns a cluster with the plan's members on its first hosts. The controller has not seen it yet.
func runningCluster(name string, plan plan.Plan, hosts int) modelCluster {
	c, config := emptyCluster(name, hosts), plan.Config(plan.Version)
	for _, host := range c.Hosts[:plan.Members] {
		c.StartMember(host, c.AddMember(host.PeerURL, false), &config)
	}
	c.ClusterVersion = version.Version{Major: plan.Version.Major, Minor: plan.Version.Minor}
	c.Settle()
	return c
}

// clusterToJoin returns a cluster with a member at each endpoint of bootstrap.join, and empty hosts for the plan's own members.
func clusterToJoin(name string, p plan.Plan) modelCluster {
	c, config := emptyCluster(name, p.Members), p.Config(p.Version)
	for i, url := range slices.Compact(slices.Sorted(slices.Values(p.Join))) {
		host := c.AddHost()
		host.Name, host.ClientURL, host.Outside = fmt.Sprint("temporary-", i+1), url, true
		c.StartMember(host, c.AddMember(host.PeerURL, false), &config)
	}
	c.CanJoin, c.ClusterVersion = true, version.Version{Major: p.Version.Major, Minor: p.Version.Minor}
	if p.Runtime == plan.RuntimePods {
		c.PeerName = name
	} else if p.AllMembers {
		c.addAPIServers(p.Members)
	}
	c.Settle()
	return c
}

// addAPIServers gives each of the first hosts an API server. On a host without a member, the API server uses the first member.
func (c modelCluster) addAPIServers(hosts int) {
	first := slices.IndexFunc(c.Hosts, func(host *model.Host) bool { return host.Actual.Config != nil })
	for _, host := range c.Hosts[:hosts] {
		if host.AddAPIServer(); host.Actual.Config == nil {
			host.Actual.APIServer.Endpoints = []string{c.Hosts[first].ClientURL}
		}
	}
	c.React()
}

// run is what the planner did about a plan.
type run struct {
	steps []*v1.Claim
	// soaked and balanced are the time spent in soaks, and waiting for load balancers.
	soaked, balanced time.Duration
	// pausesForHashes is true if two voters' data was compared.
	pausesForHashes bool
	// last is the final decision. It is Ready, or says what the plan waits for.
	last cluster.Decision
}

// play runs the planner until the plan is Ready, or until only a person could make it continue.
func (c modelCluster) play(plan plan.Plan) run {
	var r run
	for range maxPasses {
		earlier := r.last
		r.last = c.Decide(plan)
		c.Apply(r.last)
		r.pausesForHashes = r.pausesForHashes || slices.ContainsFunc(c.Hashings, func(h cluster.Hashing) bool { return len(h.ClientURLs) < 3 })
		c.Hashings = nil
		switch decision := r.last; {
		case decision.Claimed:
			r.steps = append(r.steps, decision.Journal.Step)
		case decision.Ready():
			return r
		case decision.Reason == v1.ReasonProgressing:
			c.Settle()
			if soak := decision.Journal.Probation; soak != nil && soak.HealthySince != nil {
				c.Now, r.soaked = c.Now.Add(plan.Soak), r.soaked+plan.Soak
			} else if next := decision.Status.NextStep; next != nil && next.Action == v1.ActionRecover && decision.Journal.Step == nil {
				// An order waits for a moment, in case the quorum returns.
				c.Now = c.Now.Add(time.Second)
			} else if wait := c.BalancersNeed(plan); decision.Message == earlier.Message && !isRecovering(decision.Journal.Step) {
				c.Now, r.balanced = c.Now.Add(wait), r.balanced+wait
			}
		case decision.Reason == earlier.Reason && decision.Message == earlier.Message:
			// The run ends only when a decision repeats, because applying a decision may open its gate, as publishing endpoints does.
			return r
		}
	}
	return r
}

func (r run) count(action v1.Action) (n int) {
	for _, step := range r.steps {
		if step.Action == action {
			n++
		}
	}
	return n
}

// listed returns the steps to show. It leaves out each Drain, which depends on the nodes and gets a note.
func (r run) listed() []v1.Step {
	steps := []v1.Step{}
	for _, step := range r.steps {
		if step.Action != v1.ActionDrain {
			steps = append(steps, step.Step)
		}
	}
	return steps
}
