package state

import (
	"cmp"
	"maps"
	"slices"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
)

// markForeign marks each member at whose address another cluster has answered.
//
// IDs alone cannot tell: an initial member that restarts on an empty directory computes the same
// IDs again, but it knows none of its peers. The mark must outlast that answer. Raft can later append
// this cluster's log to the other one, and the etcd then looks like a member, with the wrong data
// and the wrong member list.
func (s *State) markForeign(clusterID string, list []v1.KnownMember) []v1.KnownMember {
	marked := slices.Clone(list)
	for i := range marked {
		known := &marked[i]
		if known.Foreign != nil && s.Plan.RequestedSince(known.Foreign.RequestedAt) {
			known.Foreign = nil
		}
		status := s.StatusAt(known.ClientURL)
		if known.Foreign == nil && status != nil && s.isAnotherCluster(clusterID, status, list) {
			known.Foreign = &v1.Sighting{RequestedAt: s.Plan.Attempt.RequestedAt}
		}
	}
	return marked
}

// countPeers counts the voters that the answering member should list, and how many of them it does
// not list. Listing a foreign member proves nothing, because someone may have joined the two.
func (s *State) countPeers(status *cluster.EndpointStatus, list []v1.KnownMember) (peers, missing int) {
	for _, known := range list {
		switch {
		case known.ID == status.MemberID || known.Learner || s.mayBeRemoved(known):
		case !status.Lists(known.ID):
			peers, missing = peers+1, missing+1
		case known.Foreign == nil:
			peers++
		}
	}
	return peers, missing
}

// mayBeRemoved reports whether etcd may have removed the member since a quorum last listed it.
func (s *State) mayBeRemoved(known v1.KnownMember) bool {
	return known.RemovalUnconfirmed || s.InProgress(v1.ActionRemoveMember, known.ID)
}

func (s *State) missingPeers(status *cluster.EndpointStatus, list []v1.KnownMember) int {
	_, missing := s.countPeers(status, list)
	return missing
}

// authoritativeStatus returns the status whose member list counts, or nil without a quorum. If the
// lists differ, one member's list does not remove a peer that the others, or the journal, still have.
func (s *State) authoritativeStatus(clusterID string, list []v1.KnownMember) *cluster.EndpointStatus {
	var withQuorum []*cluster.EndpointStatus
	for _, clientURL := range slices.Sorted(maps.Keys(s.Observed.Statuses)) {
		status := s.StatusAt(clientURL)
		marked := slices.ContainsFunc(list, func(known v1.KnownMember) bool { return known.ClientURL == clientURL && known.Foreign != nil })
		if status != nil && status.HasQuorum && !marked && !s.isAnotherCluster(clusterID, status, list) {
			withQuorum = append(withQuorum, status)
		}
	}
	if len(withQuorum) == 0 {
		return nil
	}

	agreeing := func(status *cluster.EndpointStatus) (count int) {
		for _, other := range withQuorum {
			if listSameMembers(status, other) {
				count++
			}
		}
		return count
	}
	return slices.MaxFunc(withQuorum, func(a, b *cluster.EndpointStatus) int {
		return cmp.Or(
			cmp.Compare(agreeing(a), agreeing(b)),
			cmp.Compare(s.missingPeers(b, list), s.missingPeers(a, list)),
			cmp.Compare(a.Applied, b.Applied),
		)
	})
}

func (s *State) isAnotherCluster(clusterID string, status *cluster.EndpointStatus, list []v1.KnownMember) bool {
	peers, missing := s.countPeers(status, list)
	listsNoPeer := peers > 0 && len(status.Members) > 0 && missing == peers
	return status.ClusterID != clusterID || (listsNoPeer && !s.listsNewMember(status, list) && !s.listsEmptiedMember(status))
}

// listsEmptiedMember reports whether the status lists a peer that has lost its data. A member list that comes from
// the hosts lacks such a peer, and may hold a removed member instead.
func (s *State) listsEmptiedMember(status *cluster.EndpointStatus) bool {
	return s.MembersComeFromHosts() && slices.ContainsFunc(s.Observed.Hosts, func(host cluster.Host) bool {
		return host.Status.Data == v1.DataLost && host.Status.MemberID != status.MemberID && status.Lists(host.Status.MemberID)
	})
}

// listsNewMember reports whether the status lists the journal's learner, or the member that is being
// added. If the journal is old, that member may be the only peer by now.
func (s *State) listsNewMember(status *cluster.EndpointStatus, list []v1.KnownMember) bool {
	others := slices.DeleteFunc(slices.Clone(list), func(known v1.KnownMember) bool { return known.ID == status.MemberID })
	if slices.ContainsFunc(others, func(known v1.KnownMember) bool { return known.Learner && status.Lists(known.ID) }) {
		return true
	}
	// A member that is being added is known only by its address, so the former peers must really be gone.
	remains := func(known v1.KnownMember) bool {
		there := s.StatusAt(known.ClientURL)
		return there != nil && there.MemberID == known.ID
	}
	joined := func(listed v1.Peer) bool {
		return listed.ID != status.MemberID && !listed.Learner && s.isBeingAdded(listed)
	}
	return slices.ContainsFunc(status.Members, joined) && !slices.ContainsFunc(others, remains)
}

func listSameMembers(a, b *cluster.EndpointStatus) bool {
	return len(a.Members) == len(b.Members) && !slices.ContainsFunc(a.Members, func(listed v1.Peer) bool { return !b.Lists(listed.ID) })
}

// ForeignMember returns the first member at whose address another cluster answers, or nil.
func (s *State) ForeignMember() *Member {
	return s.Members.First(func(m *Member) bool { return m.OtherCluster })
}
