package journal

import (
	"slices"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/planner/state"
)

// WatchRevision notices a quorum that lacks acknowledged writes, as when members have been restored
// from old disk images. Such a quorum looks healthy, and the member that has the writes looks broken.
func (w *Writer) WatchRevision() {
	if w.RevisionWentBack() && w.Plan.RequestedSince(w.Journal.Rewind.RequestedAt) {
		w.acceptLostWrites()
	}
	w.trustMembersThatRejoined()
	known := w.highestBeforeProbes()
	healthy := w.Voters.Healthy()
	behind := healthy.Where(func(m *state.Member) bool { return known != nil && m.Status.Revision < known.Revision })
	// If only a minority is behind, its data differs from the majority's, and a comparison finds that.
	if !w.RevisionWentBack() && len(behind) > 0 && len(behind) >= min(len(healthy), state.Quorum(len(w.Voters))) {
		rewind := &v1.Rewind{From: known.Revision, RequestedAt: w.Plan.Attempt.RequestedAt}
		for _, m := range w.Voters {
			if slices.Contains(behind, m) {
				rewind.To = max(rewind.To, m.Status.Revision)
			} else {
				rewind.Ahead = append(rewind.Ahead, m.ID)
			}
		}
		w.Journal.Rewind = rewind
	}

	w.HighestRevision = known
	for _, m := range w.Members.Answering() {
		w.HighestRevision = w.higher(w.HighestRevision, w.markOf(m.ID, m.Status.Revision))
	}
}

// RecordHighestRevision stores the highest revision. Call it only when the journal changes anyway,
// so that clients' writes cause no write to the Kubernetes API.
func (w *Writer) RecordHighestRevision() { w.Journal.Highest = w.HighestRevision.DeepCopy() }

// acceptLostWrites gives the missing writes up. The request to reconcile that does this does not
// also retry a failed rollout, or end the hold after a restore.
func (w *Writer) acceptLostWrites() {
	rewind, requestedAt := w.Journal.Rewind, w.Plan.Attempt.RequestedAt
	rewind.AcceptedAt = w.Timestamp()
	for host := range w.Hosts {
		if host.Status.DataRevision > rewind.To {
			rewind.GivenUp = append(rewind.GivenUp, host.Status.DataRevision)
		}
	}
	if w.Journal.Failure != nil {
		w.Journal.Failure.RequestedAt = requestedAt
	}
	if w.Journal.Recovery != nil {
		w.Journal.Recovery.RequestedAt = requestedAt
	}
}

// trustMembersThatRejoined lets a member's revision count again, once it is no longer ahead of the others' revisions.
func (w *Writer) trustMembersThatRejoined() {
	rewind := w.Journal.Rewind
	if rewind == nil || rewind.AcceptedAt == nil {
		return
	}
	wasAhead := func(m *state.Member) bool { return slices.Contains(rewind.Ahead, m.ID) }
	others := w.Voters.Healthy().Without(wasAhead)
	for _, m := range w.Voters.Healthy().Where(wasAhead) {
		if len(others) > 0 && others.All(func(other *state.Member) bool { return other.Status.Revision < m.Status.Revision }) {
			continue
		}
		rewind.Ahead = slices.DeleteFunc(rewind.Ahead, func(id string) bool { return id == m.ID })
		if m.Host != nil && m.Host.Status.DataRevision > m.Status.Revision {
			rewind.GivenUp = append(rewind.GivenUp, m.Host.Status.DataRevision)
		}
	}
}

// highestBeforeProbes returns the highest revision that was known before this observation's probes.
// Clients write between two probes, so only an earlier revision is a lower bound for every voter.
func (w *Writer) highestBeforeProbes() *v1.RevisionMark {
	highest := w.higher(w.higher(nil, w.Journal.Highest), w.Observed.HighestRevision)
	for host := range w.Hosts {
		m, rewind := w.Members.On(host), w.Journal.Rewind
		givenUp := rewind != nil && slices.Contains(rewind.GivenUp, host.Status.DataRevision)
		ofThisCluster := host.Status.ClusterID == w.ClusterID && (m == nil || !m.OtherCluster)
		if host.Status.DataRevision > 0 && ofThisCluster && !givenUp {
			highest = w.higher(highest, w.markOf(host.Status.MemberID, host.Status.DataRevision))
		}
	}
	return highest
}

func (w *Writer) markOf(memberID string, revision int64) *v1.RevisionMark {
	return &v1.RevisionMark{ClusterID: w.ClusterID, MemberID: memberID, Revision: revision, At: *w.Timestamp()}
}

// higher returns the higher of two marks. It ignores the new mark if that is of another cluster, or
// of writes that a person has given up.
func (w *Writer) higher(highest, mark *v1.RevisionMark) *v1.RevisionMark {
	if mark == nil || w.ClusterID == "" || mark.ClusterID != w.ClusterID {
		return highest
	}
	if highest != nil && mark.Revision <= highest.Revision {
		return highest
	}
	if rewind := w.Journal.Rewind; rewind != nil && rewind.AcceptedAt != nil {
		if !mark.At.After(rewind.AcceptedAt.Time) || slices.Contains(rewind.Ahead, mark.MemberID) {
			return highest
		}
	}
	return mark
}
