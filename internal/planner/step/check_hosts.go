package step

import (
	"fmt"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/planner/gate"
	"github.com/etcdplan/etcdplan/internal/planner/state"
)

// unlessDegraded adds the platform's own fault to a check. That fault is likely the cause of a
// host's fault, so it is reported first, but an expired certificate is more urgent still.
func unlessDegraded(check Check) Check {
	return func(s *state.State, st Step) gate.Result {
		result := check(s, st)
		if fault := s.Observed.Degraded; fault != nil && result.Reason != v1.ReasonCertificateExpired {
			return gate.MostSevere(gate.Closed(fault.Reason, "%s", fault.Message), result)
		}
		return result
	}
}

// notBackingOff waits after a harmless failure of the step's action.
func notBackingOff(s *state.State, st Step) gate.Result { return s.Backoff(st.Action.Name()) }

// hostNotBackingOff waits only after a failure on the step's own host, so that one host's trouble
// does not block the repair of another host.
func hostNotBackingOff(s *state.State, st Step) gate.Result {
	if !s.FailedOn(st.Action.Name(), st.Host) {
		return gate.Open()
	}
	return notBackingOff(s, st)
}

// enoughHosts requires the hosts that the strategy needs. A leaving host counts while its member is
// healthy. Otherwise several hosts could never be replaced through one spare machine.
func enoughHosts(s *state.State, _ Step) gate.Result { return countHosts(s, true) }

// enoughHostsForRollout counts a leaving host only once the rollout has begun.
func enoughHostsForRollout(s *state.State, _ Step) gate.Result {
	return countHosts(s, s.RolloutUnderWay())
}

func countHosts(s *state.State, withLeaving bool) gate.Result {
	hosts, healthy := 0, s.Voters.Healthy()
	for host := range s.Hosts {
		if !host.Leaving || (withLeaving && healthy.On(host) != nil) {
			hosts++
		}
	}
	delayed := s.Plan.Strategy == v1.StrategyDelayedHA
	switch {
	case s.Plan.Unsafe() || hosts >= 3:
		return gate.Open()
	case delayed && !s.Journal.Bootstrapped && hosts == 2:
		return gate.Open()
	case delayed && !s.Journal.Bootstrapped:
		return s.NeedHost(v1.ReasonWaitingForHosts, "the strategy DelayedHA needs 2 selected nodes to start, and has %d; add %s", hosts, gate.Count(2-hosts, "node"))
	case delayed && hosts == 2:
		return s.NeedHost(v1.ReasonWaitingForHosts,
			"the strategy DelayedHA has bootstrapped the cluster on 2 nodes; etcdplan changes nothing until you add a third node")
	default:
		return s.NeedHost(v1.ReasonWaitingForHosts, "the strategy %s needs 3 selected nodes, and has %d; add %s",
			s.Plan.Strategy, hosts, gate.Count(3-hosts, "node"))
	}
}

func machinesReadable(s *state.State, _ Step) gate.Result { return s.MachinesReadable() }

// machineHasHooks waits for the hooks before a member is added, because a Machine that is being deleted accepts no new hook.
func machineHasHooks(s *state.State, st Step) gate.Result {
	if machine := s.MachineOf(st.Host); machine.Name != "" && machine.Hooks != state.AllHooks {
		return gate.Pending("waiting for etcdplan's lifecycle hooks to be added to the Machine %s", machine.Name)
	}
	return gate.Open()
}

func hostReports(s *state.State, st Step) gate.Result { return s.HostReports(st.Host) }

func hostReady(s *state.State, st Step) gate.Result { return s.HostReady(st.Host) }

// hostVacant requires a host on which a new member could start.
func hostVacant(s *state.State, st Step) gate.Result {
	if st.Host == nil {
		return noFreeHost(s)
	}
	return gate.MostSevere(s.HostVacant(st.Host), hostCanTrust(s, st))
}

func noFreeHost(s *state.State) gate.Result {
	waits := ""
	if m := s.Voters.Healthy().Without(s.IsStaying).Best(); m != nil {
		waits = fmt.Sprintf("%s, %s, stays until its replacement has been promoted, but ", m, s.WhyReplace(m))
	}
	return s.NeedHost(v1.ReasonWaitingForHosts, "%severy selected node has a member already; %s", waits, s.Observed.AddHostHint)
}

// readyNodesReport waits for each ready node's first report, because the node may run an API server that needs the member.
func readyNodesReport(s *state.State, _ Step) gate.Result {
	worst := gate.Open()
	for host := range s.Hosts {
		if host.Node.Ready && !host.Leaving && !host.HasReported() {
			worst = gate.MostSevere(worst, s.HostReports(host))
		}
	}
	return worst
}

func everyVoterInstalled(s *state.State, _ Step) gate.Result { return s.InstallerDone(s.Voters) }

func othersInstalled(s *state.State, st Step) gate.Result {
	return s.InstallerDone(s.Voters.Except(st.Member))
}

func memberRestartable(s *state.State, st Step) gate.Result { return s.CanRestart(st.Member) }

func votersRestartable(s *state.State, _ Step) gate.Result { return restartable(s, s.Voters) }

// rolloutCanFinish keeps a rollout from starting if some member's restart is known to be impossible.
func rolloutCanFinish(s *state.State, st Step) gate.Result {
	return restartable(s, s.Behind(st.Config))
}

// restartable checks the voters that are healthy, or whose host has a fault that explains why they
// are not. The Quorum gate reports the other voters.
func restartable(s *state.State, voters state.Members) gate.Result {
	worst := gate.Open()
	for _, m := range voters {
		hostExplains := m.Host != nil && m.Host.Reporting && (m.Host.Status.Error != "" || s.CertificateExpired(m.Host))
		if m.Healthy() || hostExplains {
			worst = gate.MostSevere(worst, s.CanRestart(m))
		}
	}
	return worst
}

// votersInService keeps a plan from being Ready before its clients can connect.
func votersInService(s *state.State, _ Step) gate.Result {
	if !s.Observed.HasClientService {
		return gate.Open()
	}
	missing := func(m *state.Member) bool { return m.Config != nil && s.ShouldServe(m) && !state.InService(m) }
	if m := s.Voters.Healthy().First(missing); m != nil {
		return gate.Pending("waiting for the pod of %s to be ready, and in the client Service", m)
	}
	return gate.Open()
}

// volumesSurviveStop blocks a stop that would let the deletion of a PVC finish.
func volumesSurviveStop(s *state.State, _ Step) gate.Result {
	if m := s.Voters.First(s.LosesVolume); m != nil {
		return gate.Closed(v1.ReasonHostError, "the PVC of %s is being deleted, and would be lost if its pod stopped; replace the member first: %s", m, m.HowToReplace())
	}
	return gate.Open()
}
