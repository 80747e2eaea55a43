package planner

import (
	"cmp"
	"fmt"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
)

func (s *pass) hostsGate(mv *move) verdict {
	var verdicts []verdict
	// One host's trouble must not keep another from being mended.
	if mv.kind != mending || s.hadSetback(mv.action, mv.host) {
		verdicts = append(verdicts, s.pausedAfterSetback(mv.action))
	}
	if mv.kind.planned() || mv.kind == refilling {
		verdicts = append(verdicts, s.enoughHosts(mv))
	}
	if mv.kind == resting || mv.kind == growing || mv.kind == shrinking || mv.kind == repointing {
		verdicts = append(verdicts, s.machinesKnown())
	}

	switch mv.kind {
	case resting:
		for _, m := range s.voters.where(func(m *member) bool { return m.healthy() || s.hostExplains(m) }) {
			verdicts = append(verdicts, s.manageable(m))
		}
		verdicts = append(verdicts, s.allInService())
	case adopting:
		// A host that is silent may hold our cluster, while the source is another.
		ours := s.voters.first(func(m *member) bool { return m.config != nil }) != nil
		verdicts = append(verdicts, s.sourcesAnswer(), s.peersTrust(), s.allHostsHeard(s.quorate && len(s.voters) > 1 && ours))
	case creating:
		verdicts = append(verdicts, s.allHostsHeard(false), s.nothingToLose(mv.host), s.roomFor(mv))
		if gravest(verdicts...).isOpen() {
			verdicts = append(verdicts, s.snapshotIsMeant())
		}
	case growing, refilling:
		verdicts = append(verdicts, s.peersTrust(), s.roomFor(mv), s.machineHeld(mv.host))
	case shrinking:
		verdicts = append(verdicts, s.installerDone(s.voters.except(mv.member)))
		// A node that has not reported may run an API server that needs the member.
		for _, host := range s.seen.Hosts {
			if host.Node.Ready && !host.Leaving && !host.reported() {
				verdicts = append(verdicts, s.runnerHeard(&host))
			}
		}
	case repointing:
		verdicts = append(verdicts, s.fit(mv.host), s.installerDone(s.voters))
	case clearingHost:
		verdicts = append(verdicts, s.runnerHeard(mv.host))
	case rollingForward:
		// A rollout that could not finish is not begun.
		for _, m := range s.behind(mv.config).where(func(m *member) bool { return m.healthy() || s.hostExplains(m) }) {
			verdicts = append(verdicts, s.manageable(m))
		}
	case securing:
		verdicts = append(verdicts, s.manageable(mv.member), s.installerDone(s.voters))
	case rollingBack, raisingQuota, mending:
		verdicts = append(verdicts, s.manageable(mv.member))
	case switching:
		verdicts = append(verdicts, s.volumesStay(mv))
	}
	worst := gravest(verdicts...)
	// The fault is likely to be the cause of a host's, but an expiry is the greater news.
	if fault := s.seen.Fault; fault != nil && (mv.kind.planned() || mv.kind == resting) && worst.reason != v1.ReasonCertificateExpired {
		return gravest(closed(fault.Reason, "%s", fault.Message), worst)
	}
	return worst
}

// installerDone waits for kubeadm, which marks a node last of all, and needs the API servers until then.
func (s *pass) installerDone(voters members) verdict {
	m := voters.healthy().first(func(m *member) bool { return m.host == nil && m.Unplanned })
	if m == nil || !s.seen.CanDrain {
		return open
	}
	return closed(v1.ReasonWaitingForHosts, "%s has joined, but its node is not eligible; let kubeadm finish, or label it for staticPods.nodeSelector", m.name())
}

// hostExplains reports whether the runner knows of a fault that would account for m's silence.
func (s *pass) hostExplains(m *member) bool {
	return m.host != nil && m.host.RunnerUp && (m.host.Status.Error != "" || s.certificateExpired(m.host))
}

// enoughHosts counts a leaving host that still votes for the steps that its replacement
// needs. Several could otherwise never be replaced through one spare machine.
func (s *pass) enoughHosts(mv *move) verdict {
	eligible, replacing := 0, mv.kind != rollingForward || s.rolloutUnderWay()
	for i := range s.seen.Hosts {
		if host := &s.seen.Hosts[i]; !host.Leaving || replacing && s.voters.healthy().on(host) != nil {
			eligible++
		}
	}
	delayed := s.plan.Strategy == v1.StrategyDelayedHA
	switch {
	case s.plan.Strategy == v1.StrategyUnsafe || eligible >= 3:
		return open
	case delayed && !s.journal.Bootstrapped && eligible == 2:
		return open
	case delayed && !s.journal.Bootstrapped:
		return s.wantHost(v1.ReasonWaitingForHosts, "DelayedHA needs 2 eligible hosts to start, and has %d; add %s", eligible, count(2-eligible, "host"))
	case delayed && eligible == 2:
		return s.wantHost(v1.ReasonWaitingForHosts,
			"DelayedHA has bootstrapped on 2 hosts, and the third is missing; nothing changes until you add a third host")
	default:
		return s.wantHost(v1.ReasonWaitingForHosts, "%s needs 3 eligible hosts, and has %d; add %s",
			s.plan.Strategy, eligible, count(3-eligible, "host"))
	}
}

func (s *pass) runnerHeard(host *Host) verdict {
	switch {
	case !host.RunnerUp:
		return closed(v1.ReasonAgentUnavailable, "the runner on %s does not report; start it, or take the host out of service", host.Name)
	case !host.reported():
		return pending("waiting for the runner on %s to report", host.Name)
	default:
		return open
	}
}

// allHostsHeard keeps us from judging a cluster while a host might hold its data.
func (s *pass) allHostsHeard(skipUnavailable bool) verdict {
	worst := open
	for i := range s.seen.Hosts {
		if host := &s.seen.Hosts[i]; host.RunnerUp || !skipUnavailable && (!host.Former || !host.blank()) {
			worst = gravest(worst, s.runnerHeard(host))
		}
	}
	return worst
}

// nothingToLose allows a new cluster only where no data exists, but for that of a
// founder that never served.
func (s *pass) nothingToLose(founder *Host) verdict {
	if !s.seen.CanCreate {
		return closed(v1.ReasonWaitingForHosts, "no host runs an etcd to adopt, and this runtime creates none")
	}
	if s.journal.Bootstrapped {
		return closed(v1.ReasonHostError, "there was a cluster, but no host holds its data; bring the data back, or delete the EtcdJournal to start empty")
	}
	for i := range s.seen.Hosts {
		if host := &s.seen.Hosts[i]; host.reported() && !host.blank() && (host != founder || host.Status.Config == nil) {
			return closed(v1.ReasonHostError, "%s holds etcd data, so no cluster is created; start that etcd, or move its data away", host.Name)
		}
	}
	return open
}

func (s *pass) fit(host *Host) verdict {
	if v := s.runnerHeard(host); !v.isOpen() {
		return v
	}
	if host.Status.Error != "" {
		if s.seen.InPods {
			return closed(v1.ReasonHostError, "%s: %s", host.Name, host.Status.Error)
		}
		return closed(v1.ReasonHostError, "%s: %s; mend the host", host.Name, host.Status.Error)
	}
	if s.certificateExpired(host) {
		return closed(v1.ReasonCertificateExpired, "the certificates on %s expired at %s, so its etcd could not rejoin; renew them",
			host.Name, clock(host.Status.CertificateNotAfter.Time))
	}
	if host.owesAnswer() {
		return pending("waiting for the runner on %s to catch up", host.Name)
	}
	return open
}

func (s *pass) certificateExpired(host *Host) bool {
	notAfter := host.Status.CertificateNotAfter
	return notAfter != nil && !s.now.Before(notAfter.Time)
}

// manageable reports whether we could restart m.
func (s *pass) manageable(m *member) verdict {
	if v := s.installerDone(members{m}); !v.isOpen() {
		return v
	}
	if m.host == nil {
		return closed(v1.ReasonWaitingForHosts, "%s runs on no host of ours; list %s in replacement.members to replace it", m.name(), m.ID)
	}
	if v := s.fit(m.host); !v.isOpen() || m.config != nil {
		return v
	}
	return closed(v1.ReasonHostError, "the runner on %s does not know the member that answers there; stop that etcd, or list %s in replacement.members",
		m.host.Name, m.ID)
}

func (s *pass) roomFor(mv *move) verdict {
	switch {
	case mv.host == nil:
		return s.wantHost(v1.ReasonWaitingForHosts, "%severy eligible host has a member already; %s", s.whoWaits(), s.howToAddHost())
	case mv.kind == creating:
		return s.fit(mv.host)
	default:
		return s.vacant(mv.host)
	}
}

func (s *pass) whoWaits() string {
	if m := s.voters.healthy().without(s.isStaying).best(); m != nil {
		return fmt.Sprintf("%s, %s, stays until its successor votes, and ", m.name(), s.whyReplace(m))
	}
	return ""
}

func (s *pass) howToAddHost() string {
	if s.seen.CanDrain {
		return "add a node with `kubeadm join --control-plane`"
	}
	return "add a host"
}

// wantHost asks for one, and says what must come first where it would bring its own member.
func (s *pass) wantHost(reason, format string, args ...any) verdict {
	v := closed(reason, format, args...)
	if down := s.voters.without((*member).healthy).first(s.isStaying); down != nil && s.quorate && s.seen.CanDrain && !s.plan.AllMembers {
		v.message += fmt.Sprintf(". kubeadm's join needs every member, and %s %s. %s", down.name(), down.trouble(), s.outlook(down))
	}
	return v
}

func (s *pass) vacant(host *Host) verdict {
	if v := s.fit(host); !v.isOpen() {
		return v
	}
	if host.Status.Restarting {
		return pending("waiting for the runner on %s to finish", host.Name)
	}
	if !host.blank() || s.answerAt(host.ClientURL) != nil {
		return s.wantHost(v1.ReasonHostError, "%s holds an etcd or data that is not this cluster's; move it away, or add another host", host.Name)
	}
	return open
}

// freeHost is the best place for a new member. It may be unfit, so that the gate can say why.
func (s *pass) freeHost() *Host {
	var best *Host
	rank := func(host *Host) int {
		// A runner that is about to report keeps its turn, so that the order is stable.
		switch v := s.vacant(host); {
		case !v.isOpen() && !v.isPending():
			return 3
		case s.hadSetback(v1.ActionAddLearner, host):
			return 2
		case s.isStranded(host):
			return 0
		case host.Status.Restarting:
			return 2
		default:
			return 1
		}
	}
	inZone := s.voters.where(s.isStaying).byZone()
	for i := range s.seen.Hosts {
		host := &s.seen.Hosts[i]
		if host.Leaving || s.members.on(host) != nil {
			continue
		}
		if best == nil || cmp.Or(rank(host)-rank(best), inZone[host.Zone]-inZone[best.Zone]) < 0 {
			best = host
		}
	}
	return best
}

// forgetFormerHosts keeps the records of replaced machines from piling up.
func (s *pass) forgetFormerHosts() {
	for i := range s.seen.Hosts {
		host, step := &s.seen.Hosts[i], s.journal.Step
		inUse := host.Node.Guarded || s.machineOf(host).Name != "" || step != nil && step.Host == host.Name || host.RunnerUp && host.Status.MemberID != ""
		if host.Former && !inUse && s.journal.ClusterID != "" && s.hasNoMember(host) {
			delete(s.decision.Members, host.Name)
			s.decision.Forget = append(s.decision.Forget, host.Name)
		}
	}
}
