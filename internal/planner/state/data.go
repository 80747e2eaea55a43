package state

import (
	"slices"
	"time"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/planner/gate"
)

const firstComparisonBackoff, maxComparisonBackoff = time.Second, 5 * time.Minute

// HasDiverged reports whether the latest comparison found that the member's data differs from the majority's.
func (s *State) HasDiverged(m *Member) bool {
	return s.Journal.Divergence != nil && slices.Contains(s.Journal.Divergence.Suspects, m.ID)
}

// HasBadData reports whether etcdplan or etcd has found that the member's data differs.
func (s *State) HasBadData(m *Member) bool { return s.HasDiverged(m) || s.IsCorrupt(m) }

// GoodVoters returns the healthy voters that have no bad data. Status reports only these as healthy.
// A voter with bad data still votes, so the gates count it towards the quorum.
func (s *State) GoodVoters() Members { return s.Voters.Healthy().Without(s.HasBadData) }

// DataDiverged explains the journal's divergence. There must be one.
func (s *State) DataDiverged() gate.Result {
	divergence := s.Journal.Divergence
	diverged := s.Voters.Where(s.HasDiverged)
	names := diverged.Join(", ", func(m *Member) string { return m.String() + " (" + m.ID + ")" })
	if len(divergence.Suspects) >= int(divergence.Voters) {
		return gate.Closed(v1.ReasonDataDiverged,
			"the data of %s differs at revision %d, with no majority; find the right copy, and replace each other member: %s",
			names, divergence.Revision, howToReplaceAny)
	}
	fix := "replace each of them: " + howToReplaceAny
	if len(diverged) == 1 {
		fix = "replace that member: " + diverged[0].HowToReplace()
	}
	return gate.Closed(v1.ReasonDataDiverged, "the data of %s differs from the majority's at revision %d; %s", names, divergence.Revision, fix)
}

// DifferingCompaction returns the latest compaction at which two voters' cached hashes differ, or 0.
// It ignores compactions that a comparison has already followed up.
func (s *State) DifferingCompaction() (revision int64) {
	if len(s.Observed.CachedHashes) < 2 {
		return 0
	}
	voters := s.Voters.Healthy()
	for _, one := range voters {
		for _, other := range voters {
			a, b := s.Observed.CachedHashes[one.ClientURL], s.Observed.CachedHashes[other.ClientURL]
			if a.Revision == b.Revision && a.Compaction == b.Compaction && a.Sum != b.Sum && a.Revision > s.Journal.CheckedCompaction {
				revision = max(revision, a.Revision)
			}
		}
	}
	return revision
}

// CurrentComparison returns the journal's comparison if it covers every healthy voter, and the plan
// has not changed since. Otherwise it returns nil.
func (s *State) CurrentComparison() *v1.Comparison {
	c := s.Journal.Comparison
	if c == nil || s.Plan.ChangedSince(c.Attempt) {
		return nil
	}
	if !s.Voters.Healthy().All(func(m *Member) bool { return slices.Contains(c.Members, m.ID) }) {
		return nil
	}
	return c
}

// Comparing is the result while the members' data is being hashed.
func Comparing() gate.Result { return gate.Pending("comparing the members' data") }

// NeedComparison returns a result that asks for the voters' data to be compared, or says why it
// cannot be compared now. It is open only for a lone healthy voter, which has no peer to differ from.
func (s *State) NeedComparison() gate.Result {
	voters := s.Voters.Healthy()
	if len(voters) < 2 {
		result := gate.Open()
		result.Needs.RecordLoneVoter = true
		return result
	}
	if denied := s.UserHasRoot(); !denied.IsOpen() {
		return denied
	}
	if c := s.CurrentComparison(); c != nil && c.Failure != "" && len(c.Members) == len(voters) {
		retryAt := c.At.Add(min(firstComparisonBackoff<<min(c.Failures-1, 10), maxComparisonBackoff))
		if s.Now.Before(retryAt) {
			return gate.Closed(v1.ReasonMemberLagging, "%s; comparing again at %s", c.Failure, gate.Time(retryAt))
		}
	}
	missedAProbe := func(m *Member) bool { return m.UnhealthySince != nil && !m.DataLost && !s.UnhealthyFor(m, DeadAfter) }
	if m := s.Voters.First(missedAProbe); m != nil && s.HashingPausesClients() {
		return gate.Pending("waiting a moment for %s to answer, because comparing the members' data without it would pause their clients", m)
	}

	hashing := &cluster.Hashing{Size: s.LargestDatabase()}
	hashing.InPages = hashing.Size > cluster.SmallDatabase && !s.HashingPausesClients()
	for _, m := range voters {
		hashing.ClientURLs = append(hashing.ClientURLs, m.ClientURL)
	}
	result := Comparing()
	result.Needs.Hashing = hashing
	return result
}

// HashingPausesClients reports whether the database is large, and cannot be read in pages. etcd
// exits if a read meets a record that it cannot decode, so pages are read only if the cluster can
// tolerate a failure.
func (s *State) HashingPausesClients() bool {
	return s.LargestDatabase() > cluster.SmallDatabase && SpareVotes(len(s.Voters.Healthy()), len(s.Voters)) < 1
}

// RevisionWentBack reports whether acknowledged writes are missing, and no person has accepted the loss.
func (s *State) RevisionWentBack() bool {
	return s.Journal.Rewind != nil && s.Journal.Rewind.AcceptedAt == nil
}

// NoWritesMissing is closed while RevisionWentBack is true.
func (s *State) NoWritesMissing() gate.Result {
	if !s.RevisionWentBack() {
		return gate.Open()
	}
	rewind, rescue := s.Journal.Rewind, "look for a snapshot that has them"
	if ahead := s.Members.Where(func(m *Member) bool { return slices.Contains(rewind.Ahead, m.ID) }); len(ahead) > 0 {
		rescue = "copy the data directory of " + ahead.Join(" and ", (*Member).String) + ", which may still have them"
	}
	return gate.Closed(v1.ReasonRevisionWentBack,
		"the cluster's revision went back from %d to %d, so acknowledged writes are missing, and etcdplan removes no member. "+
			"To keep the writes, %s, and restore from that. To give the writes up, %s", rewind.From, rewind.To, rescue, gate.RequestReconcile)
}
