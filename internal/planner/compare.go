package planner

import (
	"slices"
	"time"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
)

const (
	// SmallDatabase is the size, in bytes, up to which etcd's own hash takes too little time to notice.
	SmallDatabase = 32 << 20

	// A comparison clears a step that could destroy or spread data for comparisonIsFreshFor, and
	// the other steps of the same change for comparisonLasts.
	comparisonIsFreshFor = time.Minute
	comparisonLasts      = 10 * time.Minute

	firstComparisonPause, lastComparisonPause = time.Second, 5 * time.Minute
)

var comparing = pending("comparing the members' data")

// Hashing is an order to hash the data of some voters at one revision.
type Hashing struct {
	ClientURLs []string
	// Size is that of the largest database, in bytes.
	Size int64
	// InPages has the keys read like any client would. Otherwise each voter in turn runs etcd's
	// own hash, and applies no write meanwhile.
	InPages bool
}

// Hashes are the result of a Hashing.
type Hashes struct {
	// Asked are the order's client URLs.
	Asked    []string
	Revision int64
	// Sums are by client URL.
	Sums map[string]uint32
	// Failed is the client URL of a voter that gave no hash, and Why is its error. There are no Sums then.
	Failed, Why string
}

// isCompared reports whether the journal's comparison is good enough for the move.
func (s *pass) isCompared(mv *move) bool {
	c := s.journal.Comparison
	switch {
	case c == nil || c.Failure != "" || s.plan.supersedes(c.Attempt) || !s.comparedEveryVoter():
		return false
	case s.needsFreshComparison(mv):
		return !c.Outdated && !s.elapsed(&c.At, comparisonIsFreshFor)
	default:
		return !s.elapsed(&c.At, comparisonLasts)
	}
}

func (s *pass) comparedEveryVoter() bool {
	return s.voters.healthy().all(func(m *member) bool { return slices.Contains(s.journal.Comparison.Members, m.ID) })
}

// needsFreshComparison picks the moves that destroy a copy of the data, save one as the way back,
// make another the leader's, or end the way back.
func (s *pass) needsFreshComparison(mv *move) bool {
	restarts := mv.action == v1.ActionRestart
	return mv.action == v1.ActionRemoveMember || s.needsSnapshot(mv) || restarts && (mv.member == s.leader || s.outline(mv).Irreversible)
}

// outdateComparison follows a claim. A step that only prepares another leaves the data as it was.
func (s *pass) outdateComparison(mv *move) {
	c := s.journal.Comparison
	if c == nil || slices.Contains([]v1.Action{v1.ActionSnapshot, v1.ActionDrain, v1.ActionMoveLeader}, mv.action) {
		return
	}
	c.Outdated = true
	if mv.action == v1.ActionPromote && s.leader != nil && slices.Contains(c.Members, s.leader.ID) {
		// Its data is a copy of the leader's.
		c.Members = append(c.Members, mv.member.ID)
	}
}

// takeHashes puts their result in the journal, whichever gates are closed by now.
func (s *pass) takeHashes() {
	hashes := s.seen.Hashes
	if hashes == nil {
		return
	}
	switch asked := s.voters.where(func(m *member) bool { return slices.Contains(hashes.Asked, m.ClientURL) }); {
	case len(asked) < len(hashes.Asked):
		// Someone else has changed the members meanwhile.
	case hashes.Failed != "":
		s.failComparison(asked, hashes)
	default:
		s.judge(asked, hashes)
	}
}

// compare asks for hashes. It is open only for a lone voter, which has nobody to be compared with.
func (s *pass) compare() verdict {
	voters := s.voters.healthy()
	if len(voters) < 2 {
		s.recordComparison(voters)
		return open
	}
	if v := s.userHasRoot(); !v.isOpen() {
		return v
	}
	if c := s.journal.Comparison; c != nil && c.Failure != "" && !s.plan.supersedes(c.Attempt) && len(c.Members) == len(voters) && s.comparedEveryVoter() {
		if retryAt := c.At.Add(min(firstComparisonPause<<min(c.Failures-1, 10), lastComparisonPause)); s.now.Before(retryAt) {
			return closed(v1.ReasonMemberLagging, "%s; comparing again at %s", c.Failure, clock(retryAt))
		}
	}
	justMissed := func(m *member) bool { return m.UnhealthySince != nil && !m.dataLost && !s.unhealthyFor(m, deadAfter) }
	if m := s.voters.first(justMissed); m != nil && s.hashingPausesClients() {
		return pending("waiting a moment for %s, without which comparing the members' data would pause their clients", m.name())
	}

	order := &Hashing{Size: s.largestDatabase()}
	order.InPages = order.Size > SmallDatabase && !s.hashingPausesClients()
	for _, m := range voters {
		order.ClientURLs = append(order.ClientURLs, m.ClientURL)
	}
	s.decision.Hashing = order
	return comparing
}

// hashingPausesClients is true of a large database that cannot be read in pages. etcd exits if a
// read meets a record that it cannot decode, so pages need a spare vote.
func (s *pass) hashingPausesClients() bool {
	return s.largestDatabase() > SmallDatabase && spare(len(s.voters.healthy()), len(s.voters)) < 1
}

func (s *pass) recordComparison(voters members) {
	s.journal.Comparison = &v1.Comparison{At: *s.stamp(), Attempt: s.plan.attempt}
	for _, m := range voters {
		s.journal.Comparison.Members = append(s.journal.Comparison.Members, m.ID)
	}
}

func (s *pass) failComparison(voters members, hashes *Hashes) {
	failures, name := int32(1), hashes.Failed
	if earlier := s.journal.Comparison; earlier != nil {
		failures += earlier.Failures
	}
	if m := s.voters.first(func(m *member) bool { return m.ClientURL == hashes.Failed }); m != nil {
		name = m.name()
	}
	s.recordComparison(voters)
	s.journal.Comparison.Failure, s.journal.Comparison.Failures = name+" gave no hash of its data ("+hashes.Why+")", failures
}

// judge takes those outside the majority for suspects, or all of them where there is none.
func (s *pass) judge(voters members, hashes *Hashes) {
	s.recordComparison(voters)
	compaction := s.compactionThatDiffers()
	s.journal.CheckedCompaction = max(s.journal.CheckedCompaction, compaction)
	agreeing := map[uint32]int{}
	for _, m := range voters {
		agreeing[hashes.Sums[m.ClientURL]]++
	}
	if s.journal.Divergence = nil; len(agreeing) == 1 {
		if compaction != 0 {
			s.notice(v1.ReasonDataDiverged, "the members' hashes differed at the compaction of revision %d, but their data agrees now; check their disks", compaction)
		}
		return
	}
	s.journal.Divergence = &v1.Divergence{Revision: hashes.Revision, Voters: int32(len(voters)), RequestedAt: s.plan.attempt.RequestedAt}
	for _, m := range voters.without(func(m *member) bool { return agreeing[hashes.Sums[m.ClientURL]] >= quorum(len(voters)) }) {
		s.journal.Divergence.Suspects = append(s.journal.Divergence.Suspects, m.ID)
	}
	s.discardBadSnapshot()
}
