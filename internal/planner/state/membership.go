package state

import (
	"cmp"
	"slices"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
)

// RestoreGap is half of how far a restore moves a host's step number ahead. A larger gap between
// two step numbers means that a restore came between them.
const RestoreGap = 500_000_000

// Membership is who belongs to the cluster.
type Membership struct {
	// ClusterID is also set for a cluster that the journal has not adopted yet.
	ClusterID string
	// HasQuorum means that a quorum has just confirmed the member list.
	HasQuorum bool
	// Members, Voters and Learners are in the order of their hosts.
	Members, Voters, Learners Members
	Leader                    *Member
}

// IdentifyMembers returns the membership that the observation shows. The member list comes from a
// quorum if there is one, and otherwise from the journal. Members are matched to hosts by peer URL
// and to statuses by ID, never by name.
func (s *State) IdentifyMembers() Membership {
	clusterID, list := s.lastKnownMembers()
	found := Membership{ClusterID: clusterID}

	list = s.markForeign(clusterID, list)
	if status := s.authoritativeStatus(clusterID, list); status != nil {
		found.HasQuorum = true
		list = s.merge(list, status.Members)
	}
	for _, known := range list {
		found.Members = append(found.Members, s.examine(found, known, list))
	}

	position := func(m *Member) int {
		if m.Host == nil {
			return len(s.Observed.Hosts)
		}
		return slices.IndexFunc(s.Observed.Hosts, func(h cluster.Host) bool { return h.Name == m.Host.Name })
	}
	slices.SortFunc(found.Members, func(a, b *Member) int {
		return cmp.Or(cmp.Compare(position(a), position(b)), cmp.Compare(a.ID, b.ID))
	})
	isLearner := func(m *Member) bool { return m.Learner }
	found.Voters, found.Learners = found.Members.Without(isLearner), found.Members.Where(isLearner)

	if healthy := found.Voters.Healthy(); len(healthy) > 0 {
		latest := slices.MaxFunc(healthy, func(a, b *Member) int { return cmp.Compare(a.Status.Term, b.Status.Term) })
		found.Leader = found.Voters.ByID(latest.Status.Leader)
	}
	return found
}

// MembersComeFromHosts reports whether the journal has no member list that a quorum has confirmed.
func (s *State) MembersComeFromHosts() bool {
	return len(s.Journal.Members) == 0 || s.Journal.MembersUnconfirmed
}

// lastKnownMembers returns the journal's members. Until a quorum has confirmed those, it adds the
// members on the hosts. If there is no cluster, it returns the members of the cluster to migrate from.
func (s *State) lastKnownMembers() (clusterID string, list []v1.KnownMember) {
	clusterID, list = s.Journal.ClusterID, s.Journal.Members
	if s.MembersComeFromHosts() {
		// A member's disk may have been away when the cluster was adopted, and the quorum may need that member's repair.
		if id, onHosts := s.membersFromHosts(); clusterID == "" || clusterID == id {
			listed := func(found v1.KnownMember) bool {
				return slices.ContainsFunc(list, func(k v1.KnownMember) bool { return k.ID == found.ID || k.PeerURL == found.PeerURL })
			}
			clusterID, list = id, slices.Concat(list, slices.DeleteFunc(onHosts, listed))
		}
	}
	if clusterID == "" {
		return s.membersFromJoinEndpoints()
	}
	return clusterID, list
}

// membersFromHosts returns the cluster that has the most members on the hosts. It stands in for a
// journal that is new, or was lost.
func (s *State) membersFromHosts() (clusterID string, list []v1.KnownMember) {
	byCluster := map[string][]v1.KnownMember{}
	for host := range s.Hosts {
		id := host.Status.ClusterID
		peer := v1.Peer{ID: host.Status.MemberID, PeerURL: host.PeerURL, ClientURL: host.ClientURL}
		if s.Journal.Sequence-host.Status.Sequence > RestoreGap || s.IsReplaced(id) {
			// This report may have come back with a restored snapshot, so only etcd's own answer counts.
			id, peer.ID = "", ""
		}
		if status := s.StatusAt(host.ClientURL); status != nil {
			id, peer.ID = cmp.Or(id, status.ClusterID), cmp.Or(peer.ID, status.MemberID)
			peer.Learner = status.Learner
		}
		if id == "" {
			continue
		}
		if host.Status.Data != v1.DataLost {
			byCluster[id] = append(byCluster[id], v1.KnownMember{Peer: peer})
		}
		if clusterID == "" || len(byCluster[id]) > len(byCluster[clusterID]) {
			clusterID = id
		}
	}
	return clusterID, byCluster[clusterID]
}

// membersFromJoinEndpoints returns the members at bootstrap.join that confirm a quorum. It returns
// none if they belong to different clusters.
func (s *State) membersFromJoinEndpoints() (clusterID string, list []v1.KnownMember) {
	for _, clientURL := range s.JoinEndpoints() {
		status := s.StatusAt(clientURL)
		if status == nil || !status.HasQuorum {
			continue
		}
		if clusterID != "" && clusterID != status.ClusterID {
			return "", nil
		}
		clusterID = status.ClusterID
		list = append(list, v1.KnownMember{Peer: v1.Peer{ID: status.MemberID, ClientURL: clientURL}})
	}
	return clusterID, list
}

// merge returns etcd's current member list, with the timers and marks that the journal has for each member.
func (s *State) merge(list []v1.KnownMember, current []v1.Peer) []v1.KnownMember {
	var merged []v1.KnownMember
	for _, peer := range current {
		known := v1.KnownMember{Unplanned: len(s.Journal.Members) > 0 && !s.isBeingAdded(peer)}
		if i := slices.IndexFunc(list, func(k v1.KnownMember) bool { return k.ID == peer.ID }); i >= 0 {
			known = list[i]
		}
		if !peer.Learner && s.isBeingAdded(peer) {
			// The member was promoted, and then a restore took the journal and the host's report back.
			known.Unplanned = true
		}
		known.Peer, known.RemovalUnconfirmed = peer, false
		if !peer.Learner {
			known.LearnerSince = nil
		} else if known.LearnerSince == nil {
			known.LearnerSince = s.Timestamp()
		}
		merged = append(merged, known)
	}
	return merged
}

func (s *State) isBeingAdded(peer v1.Peer) bool {
	claim := s.Journal.Step
	if claim == nil || claim.Action != v1.ActionAddLearner {
		return false
	}
	host := s.Host(claim.Host)
	return host != nil && host.PeerURL == peer.PeerURL
}

// examine finds one member's host, status and configuration.
func (s *State) examine(found Membership, known v1.KnownMember, list []v1.KnownMember) *Member {
	m := &Member{KnownMember: known}
	for host := range s.Hosts {
		// A node that kubeadm is joining is not selected yet, and may have the address of a node that has left.
		reusesAddress := host.Leaving && known.Unplanned && host.Status.MemberID != known.ID
		if slices.Contains(known.PeerURLs(), host.PeerURL) && !reusesAddress {
			m.Host, m.ClientURL = host, host.ClientURL
			break
		}
	}

	switch status := s.StatusAt(m.ClientURL); {
	case m.Foreign != nil:
		m.OtherCluster = true
	case status == nil:
		probe := s.Observed.Statuses[m.ClientURL]
		m.ProbeError, m.RejectsProbe = probe.Error, probe.Rejected()
	case status.MemberID != m.ID || status.ClusterID != found.ClusterID:
		m.OtherCluster = true
	case found.HasQuorum && status.HasQuorum && s.missingPeers(status, list) > 0:
		m.OtherCluster = true
	default:
		m.Status = status
	}

	switch host := m.Host; {
	case host == nil:
	case host.Status.MemberID == m.ID:
		m.Config = host.Status.Config
		m.DataLost = host.Status.Data == v1.DataLost
		m.Temporary = m.Temporary && (m.Config == nil || host.Leaving)
	case host.IsEmpty() && host.Reporting && !m.Learner:
		// The host was rebuilt from nothing, unless its report is older than an answer from etcd, or than someone else's join.
		joining := m.Unplanned && !s.UnhealthyFor(m, s.Plan.JoinTimeout)
		m.DataLost = m.Status == nil && !m.OtherCluster && !m.RejectsProbe && !joining
	}
	return m
}

// IsFollower reports whether a member is not the leader.
func (s *State) IsFollower(m *Member) bool { return m != s.Leader }

// LiveEndpoints returns the voters' client URLs, sorted. It returns nil unless a quorum confirms them.
func (s *State) LiveEndpoints() []string { return s.endpointsOf(s.Voters) }

func (s *State) endpointsOf(voters Members) []string {
	if !s.HasQuorum || s.Journal.ClusterID == "" {
		return nil
	}
	var endpoints []string
	for _, m := range voters {
		if m.ClientURL != "" && !m.OtherCluster {
			endpoints = append(endpoints, m.ClientURL)
		}
	}
	slices.Sort(endpoints)
	return endpoints
}

// PeersOf returns every member but m.
func (s *State) PeersOf(m *Member) []v1.Peer {
	var peers []v1.Peer
	for _, other := range s.Members.Except(m) {
		peers = append(peers, other.Peer)
	}
	return peers
}
