package planner

import (
	"slices"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
)

// followRecovery ends the hold after a restore, once a person has asked for the rollout or has taken it back.
func (s *pass) followRecovery() {
	recovery, final := s.journal.Recovery, s.route.final()
	switch {
	case recovery == nil:
	case s.plan.requestedSince(recovery.RequestedAt):
		s.journal.Recovery = nil
	case s.journal.ClusterID == "" || final == nil || len(s.behind(final)) > 0:
	case recovery.Holding:
		s.journal.Recovery = nil
	default:
		// The snapshot may be older than the commit that it undoes, which git has yet to apply again.
		recovery.Matched = true
	}
}

// heldAfterRestore keeps a rollout from going on by itself after the restore that undid it.
func (s *pass) heldAfterRestore(mv *move) verdict {
	recovery := s.journal.Recovery
	if recovery == nil || mv.kind != rollingForward || s.plan.Released || recovery.Matched && !s.restoreUndidPlan() {
		return open
	}
	if s.imageGate(mv).isPending() {
		// A runner may yet find that its member meets the plan as it is.
		return open
	}
	return closed(v1.ReasonRecovered, "the cluster was restored from a snapshot, and runs %s. The plan asks for %s, which may be what the restore undid; "+
		"revert the plan, or request a reconcile to roll it out", lowestVersion(s.members), describe(s.route.final()))
}

// restoreUndidPlan reports whether the plan asks for what a member was set to run before the restore.
func (s *pass) restoreUndidPlan() bool {
	final := s.route.final()
	return slices.ContainsFunc(s.seen.Hosts, func(host Host) bool {
		before := host.Status.BeforeRestore
		if before == nil || s.atBaseline(before) {
			return false
		}
		from := lowestVersion(s.members)
		return before.Revision == final.Revision || versionOf(before) != from && slices.Contains(s.plan.Path(from), versionOf(before))
	})
}
