package state

import (
	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/planner/gate"
)

// HowToCatchUp tells a person what to do about a host with another CA.
const HowToCatchUp = "copy etcd's ca.crt and ca.key from a member's node, and issue that node's certificates for etcd again; or remove that node"

// CanTrust is open if a program on the host could start with these CAs, and talk to every member.
func (s *State) CanTrust(host *cluster.Host, trustedCAs string) gate.Result {
	switch cas, r := host.Status.Certificates, s.Rotation; {
	case cas == nil:
		return gate.Open()
	case s.HasOtherCA(host):
		return gate.Closed(v1.ReasonHostError, "%s has another CA for etcd than the members; %s", host.Name, HowToCatchUp)
	case trustedCAs == r.Both() && !cas.Holds(trustedCAs):
		return s.awaitCAs(host, "get the new CA")
	case trustedCAs == "" && cas.Previous != "" && cas.Stage != v1.CARetire, trustedCAs == "" && r.Switched && cas.CA.ID != r.To:
		return s.awaitCAs(host, "replace the last certificate that needs the previous CA")
	default:
		return gate.Open()
	}
}

// awaitCAs says why a host has not done something yet.
func (s *State) awaitCAs(host *cluster.Host, what string) gate.Result {
	switch cas := host.Status.Certificates; {
	case !host.Reporting:
		return s.HostReports(host)
	case cas != nil && cas.Waiting != "":
		return gate.Closed(v1.ReasonWaitingForCA, "%s cannot %s: %s", host.Name, what, cas.Waiting)
	case cas != nil && cas.Unproven != "":
		return gate.Pending("waiting for %s to %s (%s)", host.Name, what, cas.Unproven)
	default:
		return gate.Pending("waiting for %s to %s", host.Name, what)
	}
}

// AwaitCAStage says why a voter has not reached a stage, or has not proven it.
func (s *State) AwaitCAStage(m *Member, stage v1.CAStage) gate.Result {
	switch {
	case !hasCAs(m):
		return gate.MostSevere(s.CanRestart(m), gate.Pending("waiting for %s to report its CA", m))
	case s.reached(stage)(m):
		return s.CAsProven(m)
	default:
		return s.awaitCAs(m.Host, "replace its certificates")
	}
}

// CAsProven is open unless a new connection fails to show that the member uses its files.
func (s *State) CAsProven(m *Member) gate.Result {
	if !hasCAs(m) || casOf(m).Unproven == "" {
		return gate.Open()
	}
	return s.awaitCAs(m.Host, "prove its certificates with a new connection")
}

// OthersCanDoWithoutPreviousCA is open if the end of the previous CA cuts off no node and no controller.
func (s *State) OthersCanDoWithoutPreviousCA() gate.Result {
	if provided := s.Observed.ProvidedCA; provided != "" && provided != s.Rotation.To {
		return gate.Closed(v1.ReasonWaitingForCA, "the end of the previous CA would cut off etcdplan's controller; "+
			"put a client certificate from the new CA in the Secret etcdplan-etcd-client, with both CAs in its ca.crt")
	}
	worst := gate.Open()
	for host := range s.Hosts {
		// A node that has never reported its CA may still have an API server.
		unknown := host.Status.Certificates == nil && !host.Leaving && !s.Observed.SchedulesMembers && (!host.Reporting || host.Status.APIServer != nil)
		switch {
		case !s.rotates(host) && !unknown, s.Members.On(host) != nil, s.HasReached(host, v1.CAIssue):
		case !host.Reporting:
			return gate.Closed(v1.ReasonWaitingForCA, "the end of the previous CA would cut off %s, which has no certificates of the new CA; bring that node back, or remove it", host.Name)
		case host.Status.APIServer != nil && s.IsStranded(host):
			return gate.Closed(v1.ReasonWaitingForCA, "the end of the previous CA would cut off the API server on %s, which has no member and cannot restart; "+
				"set spec.staticPods.apiServerEndpoints: AllMembers, or remove that node", host.Name)
		default:
			worst = gate.MostSevere(worst, s.awaitCAs(host, "replace its certificates"))
		}
	}
	return worst
}

// CAAsPlanned is open if the hosts have the CA that the plan asks for, and have nothing of a rotation left to do.
func (s *State) CAAsPlanned() gate.Result {
	r, cutsOff := s.Rotation, s.Plan.CutsOffPreviousCA
	switch {
	case !r.Known && (!s.Plan.CAIssuedAfter.IsZero() || s.Observed.NamedCA != ""):
		return gate.Pending("waiting for the members to report their CA; check that %s is up to date", s.Observed.RunnerName("each member"))
	case !r.Known:
		return gate.Open()
	case r.Over && s.Observed.MembershipOwner != "" && s.hasOutdatedCA():
		return gate.Closed(v1.ReasonInvalidPlan, "spec.certificates.caIssuedAfter: %s gives its own copy of etcd's CA to each new node, so etcdplan cannot replace that CA; remove the field", s.Observed.MembershipOwner)
	case r.Over && cutsOff && s.hasOutdatedCA():
		return gate.Closed(v1.ReasonInvalidPlan, "spec.certificates.trustPreviousCA: the plan asks for a new CA, and no rotation starts while this field is false; "+
			"set it to true, and set it to false again once the clients have their new certificates")
	case !r.Over && !cutsOff && s.hasOutdatedCA():
		return gate.Closed(v1.ReasonInvalidPlan, "spec.certificates: the plan asks for a new CA, but the members still trust the CA from before the last rotation; "+
			"first set trustPreviousCA to false, and set it to true again once that trust has ended")
	}

	worst := gate.Open()
	for host := range s.RotatingHosts {
		if host.Reporting && (host.Status.APIServer == nil || !s.IsStranded(host)) {
			worst = gate.MostSevere(worst, s.hasDone(host, s.CARotationFor(host)))
		}
	}
	if cutsOff && r.Switched && !r.Over {
		worst = gate.MostSevere(worst, s.OthersCanDoWithoutPreviousCA())
	}
	if worst.IsOpen() && (s.AwaitsNewCA() || (!r.Over && (cutsOff || !s.Voters.All(s.reached(v1.CAIssue))))) {
		worst = gate.Pending("the rotation of the CA is about to go on")
	}
	if s.Plan.Suspend && !worst.IsOpen() {
		return gate.Closed(v1.ReasonSuspended, "the plan is suspended, with a rotation of the CA to finish; unset spec.suspend to go on")
	}
	return worst
}

// hasDone is open once a host has done what a request asks. The request may be nil.
func (s *State) hasDone(host *cluster.Host, request *v1.CARotation) gate.Result {
	switch cas := host.Status.Certificates; {
	case request == nil:
		return gate.Open()
	case request.Stage == v1.CAForget:
		return s.awaitCAs(host, "delete the CA that it no longer trusts")
	case !cas.Holds(s.Rotation.Both()):
		return s.awaitCAs(host, "get the new CA")
	case request.Stage != v1.CAPrepare && !s.HasReached(host, request.Stage), cas.Waiting != "":
		return s.awaitCAs(host, "replace its certificates")
	case cas.Unproven != "" && s.Rotation.Switched:
		return s.awaitCAs(host, "prove its certificates with a new connection")
	default:
		return gate.Open()
	}
}
