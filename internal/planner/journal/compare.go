package journal

import (
	"cmp"
	"slices"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/planner/gate"
	"github.com/etcdplan/etcdplan/internal/planner/state"
)

// RecordHashes stores the result of a comparison, whichever gates are closed by now.
func (w *Writer) RecordHashes() {
	hashes := w.Observed.Hashes
	if hashes == nil {
		return
	}
	switch asked := w.Voters.Where(func(m *state.Member) bool { return slices.Contains(hashes.Asked, m.ClientURL) }); {
	case len(asked) < len(hashes.Asked):
		// Someone else has changed the members since the hashes were requested.
	case hashes.Failed != "":
		w.recordFailedComparison(asked, hashes)
	default:
		w.recordDivergence(asked, hashes)
	}
}

// RequestComparison does what a check needs for a comparison of the members' data.
func (w *Writer) RequestComparison(needs gate.Needs) {
	w.Hashing = cmp.Or(needs.Hashing, w.Hashing)
	if needs.RecordLoneVoter {
		w.recordComparison(w.Voters.Healthy())
		w.Journal.Comparison.Alone = true
	}
}

// WatchData compares the members' data when no step asks for that. The result is open unless such a
// comparison is due and has not ended.
func (w *Writer) WatchData() gate.Result {
	if !w.HasQuorum {
		return gate.Open()
	}
	if w.Journal.Divergence != nil && (len(w.Voters) == 1 || !w.Voters.Any(w.HasDiverged)) {
		w.Journal.Divergence = nil
		return gate.Open()
	}
	if !w.comparisonIsDue() {
		return gate.Open()
	}
	result := w.NeedComparison()
	w.RequestComparison(result.Needs)
	return result
}

func (w *Writer) comparisonIsDue() bool {
	divergence := w.Journal.Divergence
	if divergence == nil {
		// A cached hash is old, and covers revisions that are now compacted, so it only prompts a comparison.
		// Nobody has asked for a change, so a cluster that lacks a voter is not also made to pause its clients.
		mayCompare := !w.Plan.Released && (!w.HashingPausesClients() || w.Voters.AllHealthy())
		return mayCompare && w.DifferingCompaction() != 0
	}
	diverged := w.Voters.Where(w.HasDiverged)
	if !diverged.AllHealthy() {
		// The others would agree, and that would clear a diverged member whose data was never read.
		return false
	}
	oneRemoved := len(diverged) < len(divergence.Suspects)
	moreAnswer := len(w.Voters.Healthy()) > int(divergence.Voters)
	return oneRemoved || moreAnswer || w.Plan.RequestedSince(divergence.RequestedAt)
}

func (w *Writer) recordComparison(voters state.Members) {
	w.Journal.Comparison = &v1.Comparison{At: *w.Timestamp(), Attempt: w.Plan.Attempt}
	for _, m := range voters {
		w.Journal.Comparison.Members = append(w.Journal.Comparison.Members, m.ID)
	}
}

func (w *Writer) recordFailedComparison(voters state.Members, hashes *cluster.Hashes) {
	failures, name := int32(1), hashes.Failed
	if earlier := w.Journal.Comparison; earlier != nil {
		failures += earlier.Failures
	}
	if m := w.Voters.First(func(m *state.Member) bool { return m.ClientURL == hashes.Failed }); m != nil {
		name = m.String()
	}
	w.recordComparison(voters)
	w.Journal.Comparison.Failure, w.Journal.Comparison.Failures = name+" gave no hash of its data ("+hashes.Error+")", failures
}

// recordDivergence marks the voters outside the majority as diverged. If there is no majority, it marks them all.
func (w *Writer) recordDivergence(voters state.Members, hashes *cluster.Hashes) {
	w.recordComparison(voters)
	compaction := w.DifferingCompaction()
	w.Journal.CheckedCompaction = max(w.Journal.CheckedCompaction, compaction)
	agreeing := map[uint32]int{}
	for _, m := range voters {
		agreeing[hashes.Sums[m.ClientURL]]++
	}
	if len(agreeing) == 1 {
		w.Journal.Divergence = nil
		if compaction != 0 {
			w.Event(v1.ReasonDataDiverged, "the hashes of the members' data differed at the compaction of revision %d, but their data agrees now; check their disks", compaction)
		}
		return
	}
	divergence := &v1.Divergence{Revision: hashes.Revision, Voters: int32(len(voters)), RequestedAt: w.Plan.Attempt.RequestedAt}
	for _, m := range voters {
		if agreeing[hashes.Sums[m.ClientURL]] < state.Quorum(len(voters)) {
			divergence.Suspects = append(divergence.Suspects, m.ID)
		}
	}
	w.Journal.Divergence = divergence
	w.discardBadSnapshot()
}
