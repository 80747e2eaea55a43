package planner

import (
	"cmp"
	"slices"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
)

// membership is who belongs to the cluster.
type membership struct {
	clusterID string
	// quorate means that a quorum has just confirmed the member list.
	quorate bool
	// members are in the order of their hosts.
	members, voters, learners members
	leader                    *member
}

// identifyMembers takes the member list from a quorum if there is one, and otherwise
// from memory. Members are matched to hosts by peer URL and to answers by ID, never by name.
func (s *pass) identifyMembers() {
	s.clusterID = s.journal.ClusterID
	roster := s.journal.Members
	if len(roster) == 0 {
		// A cluster that was adopted while no host had its data has no members on record either.
		if id, onHosts := s.rosterFromHosts(); s.clusterID == "" || s.clusterID == id {
			s.clusterID, roster = id, onHosts
		}
	}
	if s.clusterID == "" {
		s.clusterID, roster = s.rosterFromSources()
	}

	roster = s.markForeign(roster)
	current := roster
	if witness := s.witness(roster); witness != nil {
		s.quorate = true
		current = s.merge(roster, witness.Members)
	}
	for _, known := range current {
		s.members = append(s.members, s.examine(known, current))
	}

	position := func(m *member) int {
		if m.host == nil {
			return len(s.seen.Hosts)
		}
		return slices.IndexFunc(s.seen.Hosts, func(h Host) bool { return h.Name == m.host.Name })
	}
	slices.SortFunc(s.members, func(a, b *member) int {
		return cmp.Or(cmp.Compare(position(a), position(b)), cmp.Compare(a.ID, b.ID))
	})
	isLearner := func(m *member) bool { return m.Learner }
	s.voters, s.learners = s.members.without(isLearner), s.members.where(isLearner)

	if healthy := s.voters.healthy(); len(healthy) > 0 {
		latest := slices.MaxFunc(healthy, func(a, b *member) int { return cmp.Compare(a.answer.Term, b.answer.Term) })
		s.leader = s.voters.byID(latest.answer.Leader)
	}
}

// restoreGap is half of how far a restore sets a host's sequence ahead.
const restoreGap = 500_000_000

// rosterFromHosts stands in for a journal that is new, or was lost.
func (s *pass) rosterFromHosts() (clusterID string, roster []v1.KnownMember) {
	byCluster := map[string][]v1.KnownMember{}
	for _, host := range s.seen.Hosts {
		cluster := host.Status.ClusterID
		peer := v1.Peer{ID: host.Status.MemberID, PeerURL: host.PeerURL, ClientURL: host.ClientURL}
		if s.journal.Sequence-host.Status.Sequence > restoreGap {
			// The report may have come back with a snapshot, so only an answer counts.
			cluster, peer.ID = "", ""
		}
		if answer := s.answerAt(host.ClientURL); answer != nil {
			cluster, peer.ID = cmp.Or(cluster, answer.ClusterID), cmp.Or(peer.ID, answer.MemberID)
			peer.Learner = answer.Learner
		}
		if cluster == "" {
			continue
		}
		if host.Status.Data != v1.DataLost {
			byCluster[cluster] = append(byCluster[cluster], v1.KnownMember{Peer: peer})
		}
		if clusterID == "" || len(byCluster[cluster]) > len(byCluster[clusterID]) {
			clusterID = cluster
		}
	}
	return clusterID, byCluster[clusterID]
}

// merge carries the journal's clocks and marks over to the current member list.
func (s *pass) merge(roster []v1.KnownMember, listed []v1.Peer) []v1.KnownMember {
	var merged []v1.KnownMember
	for _, peer := range listed {
		known := v1.KnownMember{Unplanned: len(s.journal.Members) > 0 && !s.isBeingAdded(peer)}
		if i := slices.IndexFunc(roster, func(k v1.KnownMember) bool { return k.ID == peer.ID }); i >= 0 {
			known = roster[i]
		}
		if !peer.Learner && s.isBeingAdded(peer) {
			// Promoted by a journal that a restore has undone, along with the host's report.
			known.Unplanned = true
		}
		known.Peer = peer
		if !peer.Learner {
			known.LearnerSince = nil
		} else if known.LearnerSince == nil {
			known.LearnerSince = s.stamp()
		}
		merged = append(merged, known)
	}
	return merged
}

func (s *pass) isBeingAdded(peer v1.Peer) bool {
	step := s.journal.Step
	if step == nil || step.Action != v1.ActionAddLearner {
		return false
	}
	host := s.host(step.Host)
	return host != nil && host.PeerURL == peer.PeerURL
}

func (s *pass) inFlight(action v1.Action, memberID string) bool {
	step := s.journal.Step
	return step != nil && step.Action == action && step.MemberID == memberID
}

func (s *pass) examine(known v1.KnownMember, current []v1.KnownMember) *member {
	m := &member{KnownMember: known}
	// A node that kubeadm is joining is not eligible yet, and may have the address of one that has left.
	holds := func(h Host) bool {
		return slices.Contains(known.PeerURLs(), h.PeerURL) && (!h.Leaving || !known.Unplanned || h.Status.MemberID == known.ID)
	}
	if i := slices.IndexFunc(s.seen.Hosts, holds); i >= 0 {
		m.host = &s.seen.Hosts[i]
		m.ClientURL = m.host.ClientURL
	}

	switch answer := s.answerAt(m.ClientURL); {
	case m.Foreign != nil:
		m.foreign = true
	case answer == nil:
		m.silence, m.refuses = s.seen.Answers[m.ClientURL].Silence, s.seen.Answers[m.ClientURL].Refuses()
	case answer.MemberID != m.ID || answer.ClusterID != s.clusterID || s.quorate && answer.Quorate && s.peersLacked(answer, current) > 0:
		m.foreign = true
	default:
		m.answer = answer
	}

	if m.host == nil {
		return m
	}
	if m.host.Status.MemberID == m.ID {
		m.config = m.host.Status.Config
		m.dataLost = m.host.Status.Data == v1.DataLost
		m.Temporary = m.Temporary && (m.config == nil || m.host.Leaving)
	} else if m.host.blank() && m.host.RunnerUp && !m.Learner {
		// A host rebuilt from nothing. The report may be older than an answer, or than someone else's join.
		joining := m.Unplanned && !s.unhealthyFor(m, s.plan.JoinTimeout)
		m.dataLost = m.answer == nil && !m.foreign && !m.refuses && !joining
	}
	return m
}

func (s *pass) recordMembers() {
	if s.journal.ClusterID == "" {
		return
	}
	s.journal.Members = nil
	for _, m := range s.members {
		s.journal.Members = append(s.journal.Members, m.KnownMember)
	}
}

func (s *pass) liveEndpoints() []string { return s.endpointsOf(s.voters) }

// endpointsOf is nil unless a quorum confirms them.
func (s *pass) endpointsOf(voters members) []string {
	if !s.quorate || s.journal.ClusterID == "" {
		return nil
	}
	var endpoints []string
	for _, m := range voters {
		if m.ClientURL != "" && !m.foreign {
			endpoints = append(endpoints, m.ClientURL)
		}
	}
	slices.Sort(endpoints)
	return endpoints
}
