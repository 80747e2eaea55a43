package state

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/planner/gate"
)

// HostReports is open if the host's runner is up, and has reported.
func (s *State) HostReports(host *cluster.Host) gate.Result {
	switch {
	case !host.Reporting:
		return gate.Closed(v1.ReasonAgentUnavailable, "%s is not reporting; %s. If %s is gone for good, replace any member on it, and then remove it",
			s.Observed.RunnerName(host.Name), s.Observed.FixRunnerHint, host.Name)
	case !host.HasReported():
		return gate.Pending("waiting for %s to report", s.Observed.RunnerName(host.Name))
	default:
		return gate.Open()
	}
}

// HostReady is open if the host's runner could carry out an instruction now.
func (s *State) HostReady(host *cluster.Host) gate.Result {
	switch reports := s.HostReports(host); {
	case !reports.IsOpen():
		return reports
	case host.Status.Error != "" && s.Observed.FixHostHint != "":
		return gate.Closed(v1.ReasonHostError, "%s: %s; %s", host.Name, host.Status.Error, s.Observed.FixHostHint)
	case host.Status.Error != "":
		return gate.Closed(v1.ReasonHostError, "%s: %s", host.Name, host.Status.Error)
	case s.CertificateExpired(host):
		return gate.Closed(v1.ReasonCertificateExpired, "the certificates on %s expired at %s, so its etcd could not rejoin after a restart; renew the certificates",
			host.Name, gate.Time(host.Status.CertificateNotAfter.Time))
	case host.HasPendingInstruction():
		return gate.Pending("waiting for %s to confirm the previous instruction", s.Observed.RunnerName(host.Name))
	default:
		return gate.Open()
	}
}

// CertificateExpired reports whether one of etcd's certificates on the host has expired.
func (s *State) CertificateExpired(host *cluster.Host) bool {
	notAfter := host.Status.CertificateNotAfter
	return notAfter != nil && !s.Now.Before(notAfter.Time)
}

// CanRestart is open if a runner could restart the member now.
func (s *State) CanRestart(m *Member) gate.Result {
	if installing := s.InstallerDone(Members{m}); !installing.IsOpen() {
		return installing
	}
	if m.Host == nil {
		return gate.Closed(v1.ReasonWaitingForHosts, "%s runs on no node or pod that this plan manages; to replace the member, %s", m, m.HowToReplace())
	}
	if ready := s.HostReady(m.Host); !ready.IsOpen() || m.Config != nil {
		return ready
	}
	return gate.Closed(v1.ReasonHostError, "the etcd that answers on %s is not the one that etcdplan manages there; stop that etcd, or replace it: %s",
		m.Host.Name, m.HowToReplace())
}

// HostVacant is open if a new member could start on the host now.
func (s *State) HostVacant(host *cluster.Host) gate.Result {
	switch ready := s.HostReady(host); {
	case s.HasReplacedMember(host):
		return s.awaitReplacedMember(host)
	case !ready.IsOpen():
		return ready
	case host.Status.Restarting:
		return gate.Pending("waiting for %s to finish a restart", s.Observed.RunnerName(host.Name))
	case !host.IsEmpty() || s.StatusAt(host.ClientURL) != nil:
		return s.NeedHost(v1.ReasonHostError, "%s has an etcd, or etcd data, that does not belong to this cluster; move that away, or use another node", host.Name)
	default:
		return gate.Open()
	}
}

// NeedHost returns a result that asks for another host. If an installer would add the new host's
// member, the message also names an unhealthy voter that would make the installer fail.
func (s *State) NeedHost(reason, format string, args ...any) gate.Result {
	result := gate.Closed(reason, format, args...)
	down := s.Voters.Unhealthy().First(s.IsStaying)
	if down != nil && s.HasQuorum && s.Observed.InstallerAddsMembers && !s.Plan.AllMembers {
		result.Message += fmt.Sprintf(". `kubeadm join` needs every member to be healthy, but %s %s. %s", down, down.Problem(), s.Advice(down))
	}
	return result
}

// FreeHost returns the best host for a new member, or nil if every host has a member. The host may
// not be ready, so that the Hosts gate can say what is wrong with it.
func (s *State) FreeHost() *cluster.Host {
	rank := func(host *cluster.Host) int {
		// A host whose runner is about to report keeps its place, so that the choice is stable.
		switch {
		case s.HostVacant(host).IsClosed() || s.HasOtherCA(host):
			return 3
		case s.FailedOn(v1.ActionAddLearner, host):
			return 2
		case s.IsStranded(host):
			return 0
		case s.IsRegrowing() && s.Observed.HasAgents && host.Status.Recovered == nil:
			// The report may have come back with the restored data, and the node may be down.
			return 2
		case host.Status.Restarting:
			return 2
		default:
			return 1
		}
	}
	var best *cluster.Host
	inZone := s.Voters.Where(s.IsStaying).CountByZone()
	for host := range s.Hosts {
		if host.Leaving || s.Members.On(host) != nil {
			continue
		}
		if best == nil || cmp.Or(rank(host)-rank(best), inZone[host.Zone]-inZone[best.Zone]) < 0 {
			best = host
		}
	}
	return best
}

// HasNoMember reports whether a quorum proves that the host has no member. A member that matches no
// host may be on a host that has not reported. The host may be nil.
func (s *State) HasNoMember(host *cluster.Host) bool {
	couldBeThere := func(m *Member) bool {
		return m.Host == nil && !m.Temporary && (host == nil || !host.HasReported() || slices.Contains(m.PeerURLs(), host.PeerURL))
	}
	return s.HasQuorum && s.Members.On(host) == nil && !s.Members.Any(couldBeThere)
}

// HostNames joins the hosts' names for a message.
func HostNames(hosts []*cluster.Host) string {
	var names []string
	for _, host := range hosts {
		names = append(names, host.Name)
	}
	return strings.Join(names, " and ")
}
