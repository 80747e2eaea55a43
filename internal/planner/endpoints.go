package planner

import (
	"slices"
	"strings"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
)

// endpointsGate keeps a removal from stranding clients, and a restart from taking down a
// second API server.
func (s *pass) endpointsGate(mv *move) verdict {
	// A rollback does not wait for what may have failed along with the rollout.
	if live := s.liveEndpoints(); live != nil && !slices.Equal(live, s.seen.Endpoints) && mv.kind != rollingBack {
		return closed(v1.ReasonEndpointsInUse, "the published endpoints differ from the live voters; they must be published first")
	}
	switch mv.action {
	case v1.ActionRemoveMember:
		if stranded := s.dependentsOf(mv.member); len(stranded) > 0 {
			return closed(v1.ReasonEndpointsInUse, "the API server on %s reaches etcd only through %s; give it the other members, or retire that node",
				stranded[0].Name, mv.member.name())
		}
	case v1.ActionRestart:
		return s.canSpare(s.cutOffBy(mv.member))
	case v1.ActionRestartAPIServer:
		return s.canSpare(readyAPIServers(mv.host))
	}
	return open
}

// apiServers are the hosts that run one, and are staying. A dead host whose member has been
// removed is not.
func (s *pass) apiServers() []*Host {
	var hosts []*Host
	for i := range s.seen.Hosts {
		host := &s.seen.Hosts[i]
		if host.Status.APIServer != nil && !host.Leaving && (host.RunnerUp || s.members.on(host) != nil) {
			hosts = append(hosts, host)
		}
	}
	return hosts
}

// apiServerDown takes unknown health for bad health.
func (h *Host) apiServerDown() bool {
	return h.Status.APIServer != nil && (!h.RunnerUp || !h.Status.APIServer.Ready)
}

func readyAPIServers(hosts ...*Host) []*Host {
	return slices.DeleteFunc(slices.Clone(hosts), (*Host).apiServerDown)
}

// dependentsOf are the API servers that have no working member but m.
func (s *pass) dependentsOf(m *member) []*Host {
	return slices.DeleteFunc(s.apiServers(), func(host *Host) bool {
		working := s.voters.healthy().where(func(m *member) bool { return slices.Contains(host.Status.APIServer.Endpoints, m.ClientURL) })
		return len(working) != 1 || working[0] != m
	})
}

func (s *pass) cutOffBy(m *member) []*Host { return readyAPIServers(s.dependentsOf(m)...) }

// standIns are the API servers that must be ready while the given ones are away.
func (s *pass) standIns(away []*Host) []*Host {
	if len(away) == 0 || s.plan.Strategy == v1.StrategyUnsafe {
		return nil
	}
	return slices.DeleteFunc(s.apiServers(), func(host *Host) bool { return slices.Contains(away, host) })
}

func (s *pass) canSpare(away []*Host) verdict {
	if len(away) > 1 && s.plan.Strategy != v1.StrategyUnsafe {
		return closed(v1.ReasonEndpointsInUse, "the API servers on %s would be down at once; set staticPods.apiServerEndpoints: AllMembers", hostNames(away))
	}
	for _, host := range s.standIns(away) {
		if host.apiServerDown() {
			return closed(v1.ReasonEndpointsInUse, "the step takes the API server on %s away, and the one on %s is not known to be ready; bring that back first",
				away[0].Name, host.Name)
		}
	}
	return open
}

// apiServersNeeded repeats canSpare for the moment at which the runner acts.
func (s *pass) apiServersNeeded(away []*Host) []string {
	var urls []string
	for _, host := range s.standIns(away) {
		urls = append(urls, host.Status.APIServer.URL)
	}
	return urls
}

func hostNames(hosts []*Host) string {
	var names []string
	for _, host := range hosts {
		names = append(names, host.Name)
	}
	return strings.Join(names, " and ")
}
