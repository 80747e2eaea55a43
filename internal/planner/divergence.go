package planner

import (
	"slices"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
)

// watchData compares the members' data where no step asks for it. Its verdict is open unless
// that comparison has yet to end.
func (s *pass) watchData() verdict {
	divergence := s.journal.Divergence
	suspects := s.voters.where(s.isSuspect)
	switch {
	case !s.quorate:
	case divergence == nil:
		// A cached hash is old, and covers revisions that have since gone, so it only raises the question.
		// Nobody has asked for a change, so a cluster that lacks a voter is not made to pause as well.
		mayCompare := !s.plan.Released && (!s.hashingPausesClients() || s.voters.all((*member).healthy))
		if mayCompare && s.compactionThatDiffers() != 0 {
			return s.compare()
		}
	case len(s.voters) == 1 || len(suspects) == 0:
		s.journal.Divergence = nil
	case len(suspects.healthy()) < len(suspects):
		// Agreement without a suspect would clear its name unheard.
	case len(suspects) < len(divergence.Suspects), len(s.voters.healthy()) > int(divergence.Voters), s.plan.requestedSince(divergence.RequestedAt):
		// A suspect has gone, more voters can be heard, or a person asks.
		return s.compare()
	}
	return open
}

// compactionThatDiffers is the latest revision at which two voters' cached hashes differ, unless a
// comparison has followed that up. Otherwise it is 0.
func (s *pass) compactionThatDiffers() (revision int64) {
	if len(s.seen.CachedHashes) < 2 {
		return 0
	}
	voters := s.voters.healthy()
	for _, one := range voters {
		for _, other := range voters {
			a, b := s.seen.CachedHashes[one.ClientURL], s.seen.CachedHashes[other.ClientURL]
			if a.Revision == b.Revision && a.Compaction == b.Compaction && a.Sum != b.Sum && a.Revision > s.journal.CheckedCompaction {
				revision = max(revision, a.Revision)
			}
		}
	}
	return revision
}

func (s *pass) isSuspect(m *member) bool {
	return s.journal.Divergence != nil && slices.Contains(s.journal.Divergence.Suspects, m.ID)
}

// hasBadData reports whether we or etcd have found the member's data to differ.
func (s *pass) hasBadData(m *member) bool { return s.isSuspect(m) || s.isCorrupt(m) }

// soundVoters are those that people are told are healthy. A voter with bad data still votes, so
// the gates go on counting it towards the quorum.
func (s *pass) soundVoters() members { return s.voters.healthy().without(s.hasBadData) }

func (s *pass) diverged() verdict {
	suspects := s.voters.where(s.isSuspect)
	names := suspects.describe(", ", func(m *member) string { return m.name() + " (" + m.ID + ")" })
	if divergence := s.journal.Divergence; len(divergence.Suspects) >= int(divergence.Voters) {
		return closed(v1.ReasonDataDiverged, "the data of %s differs at revision %d, with no majority; find the right copy, and list the others in replacement.members",
			names, s.journal.Divergence.Revision)
	}
	return closed(v1.ReasonDataDiverged, "the data of %s differs from the majority's at revision %d; list the ID in replacement.members",
		names, s.journal.Divergence.Revision)
}
