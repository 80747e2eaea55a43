package preview

import (
	"fmt"
	"slices"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/etcd/version"
	"github.com/etcdplan/etcdplan/internal/forecast"
	"github.com/etcdplan/etcdplan/internal/model"
	"github.com/etcdplan/etcdplan/internal/plan"
)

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
type run struct{ forecast.Run }

func (c modelCluster) play(plan plan.Plan) run { return run{forecast.Play(c.Cluster, plan)} }

func (r run) count(action v1.Action) (n int) {
	for _, step := range r.Steps {
		if step.Action == action {
			n++
		}
	}
	return n
}

// pausesForHashes reports whether two voters' data was compared.
func (r run) pausesForHashes() bool {
	return slices.ContainsFunc(r.Hashings, func(h cluster.Hashing) bool { return len(h.ClientURLs) < 3 })
}
