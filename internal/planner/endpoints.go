package planner

import (
	"fmt"
	"slices"
	"strings"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
)

// endpointsGate keeps a removal from stranding clients, and a restart from taking down a
// second API server.
func (s *pass) endpointsGate(mv *move) verdict {
	// A repair does not wait for what may have failed along with its member.
	repair := mv.kind == rollingBack || mv.kind == removingUnsound
	if live := s.liveEndpoints(); live != nil && !slices.Equal(live, s.seen.Endpoints) && !repair {
		return closed(v1.ReasonEndpointsInUse, "the published endpoints differ from the live voters; they must be published first")
	}
	switch mv.action {
	case v1.ActionRemoveMember:
		return s.canDoWithout(mv)
	case v1.ActionRestart:
		return s.canSpare(mv, s.cutOffBy(mv.member))
	case v1.ActionRestartAPIServer:
		return s.canSpare(mv, readyAPIServers(mv.host))
	}
	return open
}

// anAPIServerOutlives is the least that a removal must leave, since we can do nothing without one.
// One on a leaving host lasts only as long as that has a member.
func (s *pass) anAPIServerOutlives(m *member) verdict {
	var dependent *Host
	for i := range s.seen.Hosts {
		switch host := &s.seen.Hosts[i]; {
		case host.Status.APIServer == nil || host.apiServerDown():
		case !s.dependsOn(host, m) && (!host.Leaving || s.members.except(m).on(host) != nil):
			return open
		default:
			dependent = host
		}
	}
	if dependent == nil || !m.healthy() {
		return open
	}
	cure := "another must work first, with other endpoints"
	switch {
	case len(s.apiServers()) == 0:
		cure = s.howToAddHost()
	case !s.plan.AllMembers:
		cure = "bring up another, or set staticPods.apiServerEndpoints: AllMembers"
	}
	return closed(v1.ReasonEndpointsInUse, "every working API server, as on %s, is leaving, or reaches etcd only through %s; %s", dependent.Name, m.name(), cure)
}

func (s *pass) canDoWithout(mv *move) verdict {
	m := mv.member
	if s.hasFailed(m) {
		return s.anAPIServerOutlives(m)
	}
	if stale := s.apiServerMove(); stale != nil {
		return closed(v1.ReasonEndpointsInUse, "the API server on %s must first restart, with the voters that stay as its endpoints", stale.host.Name)
	}
	if staying := s.apiServers(); len(staying) > 0 && len(readyAPIServers(staying...)) == 0 {
		return closed(v1.ReasonEndpointsInUse, "no API server that is staying is known to be ready; bring up the one on %s first, or retire that node", staying[0].Name)
	}
	if v := gravest(s.othersDoWithout(m), s.anAPIServerOutlives(m), s.othersTakeOver(mv)); !v.isOpen() || !s.machineDrainsFirst(mv) || !s.drainHasBegun(m) {
		return v
	}
	return s.awaitDrain(m.host, m)
}

// othersTakeOver keeps a leaving host's API server until load balancers have the ones that stay.
func (s *pass) othersTakeOver(mv *move) verdict {
	host := mv.host
	if host == nil || !host.Leaving || host.Status.APIServer == nil || host.apiServerDown() {
		return open
	}
	return s.backInBalancers(mv, readyAPIServers(s.standIns([]*Host{host})...))
}

// othersDoWithout leaves out the member's own host, if that is leaving. It includes a host
// that is down, which could not come back with no member to reach.
func (s *pass) othersDoWithout(m *member) verdict {
	worst := open
	for i := range s.seen.Hosts {
		switch host := &s.seen.Hosts[i]; {
		case !s.dependsOn(host, m):
		case !host.Leaving:
			return closed(v1.ReasonEndpointsInUse, "the API server on %s reaches etcd only through %s; %s", host.Name, m.name(), s.howToFree(host))
		case host != m.host && s.awaitsDrain(host):
			worst = gravest(worst, s.awaitDrain(host, m))
		}
	}
	return worst
}

func (s *pass) awaitDrain(host *Host, m *member) verdict {
	if host.Node.Guarded && !s.voters.except(s.members.on(host)).all((*member).healthy) {
		return s.atRisk("the guards' budget holds the drain of %s until the other voters are healthy", host.Name)
	}
	cause := "its Machine says what holds that up"
	for _, other := range s.seen.Hosts {
		if other.Node.Cordoned && !host.Node.Cordoned && !s.machineOf(&other).Deleting {
			cause = "Machine API begins none while another control-plane node is cordoned, as " + other.Name + " is"
		}
	}
	return pending("waiting for the drain of %s, whose kubelet needs %s until then; %s", host.Name, m.name(), cause)
}

func (s *pass) howToFree(host *Host) string {
	retire := "drain it, run `kubeadm reset` there and delete its Node"
	if s.machineOf(host).Name != "" {
		retire = "delete its Machine"
	}
	if s.plan.AllMembers {
		return "bring that node back, or retire it: " + retire
	}
	return "set staticPods.apiServerEndpoints: AllMembers, or retire a node: " + retire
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

// dependsOn reports whether the host has an API server with no working member but m.
func (s *pass) dependsOn(host *Host, m *member) bool {
	return host != nil && host.lists(m) && s.voters.except(m).healthy().first(host.lists) == nil
}

// lists reports whether the host has an API server with m among its endpoints.
func (h *Host) lists(m *member) bool {
	return h.Status.APIServer != nil && slices.Contains(h.Status.APIServer.Endpoints, m.ClientURL)
}

func (s *pass) cutOffBy(m *member) []*Host {
	if !m.healthy() {
		return nil
	}
	return readyAPIServers(slices.DeleteFunc(s.apiServers(), func(host *Host) bool { return !s.dependsOn(host, m) })...)
}

// standIns are the API servers that must be ready while the given ones are away.
func (s *pass) standIns(away []*Host) []*Host {
	if len(away) == 0 || s.plan.Strategy == v1.StrategyUnsafe {
		return nil
	}
	return slices.DeleteFunc(s.apiServers(), func(host *Host) bool {
		return slices.Contains(away, host) || !s.plan.AllMembers && s.isStranded(host)
	})
}

// isStranded reports whether the host's API server knows only a member that is no longer there.
func (s *pass) isStranded(host *Host) bool {
	return host.apiServerDown() && s.members.on(host) == nil && slices.Equal(host.Status.APIServer.Endpoints, []string{host.ClientURL})
}

func (s *pass) canSpare(mv *move, away []*Host) verdict {
	several := len(away) > 1 && s.plan.Strategy != v1.StrategyUnsafe
	if several && !s.plan.AllMembers {
		return closed(v1.ReasonEndpointsInUse, "the API servers on %s would be down at once; set staticPods.apiServerEndpoints: AllMembers", hostNames(away))
	}
	for _, host := range s.standIns(away) {
		if !host.apiServerDown() {
			continue
		}
		cure := "; bring that back first"
		if m := s.voters.on(host); m != nil && !m.healthy() && s.dependsOn(host, m) {
			cure = fmt.Sprintf(", since %s %s. %s", m.name(), m.trouble(), s.outlook(m))
		} else if !s.plan.AllMembers && s.voters.first(host.lists) == nil {
			cure = "; it lists no voter, so correct its --etcd-servers, or set staticPods.apiServerEndpoints: AllMembers"
		}
		return closed(v1.ReasonEndpointsInUse, "the step takes the API server on %s away, and the one on %s is not known to be ready%s",
			away[0].Name, host.Name, cure)
	}
	if several {
		return closed(v1.ReasonEndpointsInUse, "the API servers on %s would be down at once; they must first restart, with other endpoints", hostNames(away))
	}
	return s.backInBalancers(mv, s.standIns(away))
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
