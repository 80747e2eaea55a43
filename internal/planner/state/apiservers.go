package state

import (
	"slices"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/planner/gate"
)

// APIServers returns the hosts that run an API server and are staying. A dead host whose member has
// been removed does not count as staying.
func (s *State) APIServers() []*cluster.Host {
	var hosts []*cluster.Host
	for host := range s.Hosts {
		if host.Status.APIServer != nil && !host.Leaving && (host.Reporting || s.Members.On(host) != nil) {
			hosts = append(hosts, host)
		}
	}
	return hosts
}

// HasOneAPIServer reports whether the control plane has exactly one API server.
func (s *State) HasOneAPIServer() bool {
	count := 0
	for host := range s.Hosts {
		if host.Status.APIServer != nil && !host.Removed() {
			count++
		}
	}
	return count == 1
}

// ReadyAPIServers returns the hosts whose API server is not down.
func ReadyAPIServers(hosts ...*cluster.Host) []*cluster.Host {
	return slices.DeleteFunc(slices.Clone(hosts), (*cluster.Host).APIServerDown)
}

// ListedBy selects the members that the host's API server has in --etcd-servers.
func ListedBy(host *cluster.Host) Filter {
	return func(m *Member) bool {
		return host.Status.APIServer != nil && slices.Contains(host.Status.APIServer.Endpoints, m.ClientURL)
	}
}

// DependsOn reports whether the host has an API server that lists m, and no other healthy voter.
func (s *State) DependsOn(host *cluster.Host, m *Member) bool {
	return host != nil && ListedBy(host)(m) && !s.Voters.Except(m).Healthy().Any(ListedBy(host))
}

// CutOffBy returns the ready API servers that lose etcd while the member restarts.
func (s *State) CutOffBy(m *Member) []*cluster.Host {
	if !m.Healthy() {
		return nil
	}
	return ReadyAPIServers(slices.DeleteFunc(s.APIServers(), func(host *cluster.Host) bool { return !s.DependsOn(host, m) })...)
}

// APIServersNeeded returns the API servers that must be ready while the given API servers are down.
func (s *State) APIServersNeeded(down []*cluster.Host) []*cluster.Host {
	if len(down) == 0 || s.Plan.Unsafe() {
		return nil
	}
	return slices.DeleteFunc(s.APIServers(), func(host *cluster.Host) bool {
		return slices.Contains(down, host) || (!s.Plan.AllMembers && s.IsStranded(host))
	})
}

// IsStranded reports whether the host's API server is down because it lists only its own host, which has no member.
func (s *State) IsStranded(host *cluster.Host) bool {
	return host.APIServerDown() && s.Members.On(host) == nil && slices.Equal(host.Status.APIServer.Endpoints, []string{host.ClientURL})
}

// APIServersWithoutMember returns the staying hosts that have an API server, but no voter. These
// cannot use kubeadm's default endpoint, which is the etcd on their own node. A host that is down
// counts too, because it may come back.
func (s *State) APIServersWithoutMember() (hosts []*cluster.Host) {
	for host := range s.Hosts {
		if host.Status.APIServer != nil && !host.Leaving && s.Voters.On(host) == nil {
			hosts = append(hosts, host)
		}
	}
	return hosts
}

// APIServerEndpoints returns the endpoints that every API server should have under AllMembers. They
// leave out the surplus voters, so that no API server dials a removed member, and one restart
// serves for all the removals.
func (s *State) APIServerEndpoints() []string {
	surplus := s.Surplus()
	return s.endpointsOf(s.Voters.Without(func(m *Member) bool { return slices.Contains(surplus, m) }))
}

// NextAPIServerToUpdate returns a host whose API server lacks APIServerEndpoints, or nil. An API
// server that is down goes first: the others wait for it, and its endpoints may be the cause.
func (s *State) NextAPIServerToUpdate() *cluster.Host {
	if !s.Plan.AllMembers {
		return nil
	}
	endpoints := s.APIServerEndpoints()
	if len(endpoints) == 0 {
		return nil
	}
	hosts := s.APIServers()
	for _, m := range s.Voters.Where(s.couldLoseEveryEndpoint) {
		hosts = append(hosts, m.Host)
	}
	stale := slices.DeleteFunc(hosts, func(host *cluster.Host) bool {
		return slices.Equal(host.Status.APIServer.Endpoints, endpoints) || s.KeepsItsEndpoints(host)
	})
	if len(stale) == 0 {
		return nil
	}
	host := stale[max(0, slices.IndexFunc(stale, (*cluster.Host).APIServerDown))]
	if !host.Reporting && s.Plan.Unsafe() {
		// Under Unsafe the others do not wait for this host, and a repair may need their restart.
		host = stale[max(0, slices.IndexFunc(stale, func(h *cluster.Host) bool { return h.Reporting }))]
	}
	return host
}

// KeepsItsEndpoints reports whether the host has the only working API server, and that API server
// lists a healthy voter that stays. Its restart would take the Kubernetes API down for no gain.
func (s *State) KeepsItsEndpoints(host *cluster.Host) bool {
	for other := range s.Hosts {
		if other.Name != host.Name && other.APIServerUp() {
			return false
		}
	}
	// If another API server is staying, the Endpoints gate blocks the restart until that one works.
	if host.APIServerDown() || len(s.APIServersNeeded([]*cluster.Host{host})) > 0 {
		return false
	}
	surplus := s.Surplus()
	listsStayingVoter := s.Voters.Healthy().Where(ListedBy(host)).Any(func(m *Member) bool { return !slices.Contains(surplus, m) })
	return listsStayingVoter && s.ForeignMember() == nil
}

// couldLoseEveryEndpoint selects the members on leaving hosts whose API server still needs new
// endpoints. An API server that lists its own member works for as long as that member stays.
func (s *State) couldLoseEveryEndpoint(m *Member) bool {
	return m.HostLeaving() && m.Host.APIServerUp() && !s.DrainHasBegun(m) && !ListedBy(m.Host)(m)
}

// OtherAPIServersDoWithout is open if no API server needs the member, apart from the one on the
// member's own leaving host. A host that is down counts too, because it could not come back with
// no member to reach.
func (s *State) OtherAPIServersDoWithout(m *Member) gate.Result {
	worst := gate.Open()
	for host := range s.Hosts {
		switch {
		case !s.DependsOn(host, m):
		case !host.Leaving:
			return gate.Closed(v1.ReasonEndpointsInUse, "the API server on %s reaches etcd only through %s; %s", host.Name, m, s.howToFree(host))
		case host != m.Host && s.AwaitsDrain(host):
			worst = gate.MostSevere(worst, s.AwaitDrain(host, m))
		}
	}
	return worst
}

// AwaitDrain explains why the removal of a member waits for the drain of a host that depends on it.
func (s *State) AwaitDrain(host *cluster.Host, m *Member) gate.Result {
	if host.Node.Guarded && !s.Voters.Except(s.Members.On(host)).AllHealthy() {
		return s.QuorumAtRisk("the guards' PodDisruptionBudget blocks the drain of %s until the other voting members are healthy", host.Name)
	}
	cause := "the status of the node's Machine says what delays the drain"
	for other := range s.Hosts {
		if other.Node.Cordoned && !host.Node.Cordoned && !s.MachineOf(other).Deleting {
			cause = "Machine API begins no drain while another control-plane node is cordoned, and " + other.Name + " is cordoned"
		}
	}
	return gate.Pending("waiting for the drain of %s, whose kubelet needs the member %s until the drain ends; %s", host.Name, m, cause)
}

func (s *State) howToFree(host *cluster.Host) string {
	remove := "drain it, run `kubeadm reset` there and delete its Node"
	if s.MachineOf(host).Name != "" {
		remove = "delete its Machine"
	}
	if s.Plan.AllMembers {
		return "bring that node back, or remove it: " + remove
	}
	return "set spec.staticPods.apiServerEndpoints: AllMembers, or remove a node: " + remove
}
