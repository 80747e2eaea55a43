package planner

import (
	"fmt"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/etcd/version"
	"github.com/etcdplan/etcdplan/internal/planner/state"
)

// reportChange adds the number of the current step, and whether a revert still works, to a finished decision. The
// planner sees one step at a time, so package forecast adds the steps that follow.
func (t *turn) reportChange(decision *cluster.Decision) {
	t.TrackChange(decision.Ready())
	change := t.Journal.Change
	decision.Journal.Change = change

	switch {
	case change != nil:
		decision.Status.Progress = &v1.Progress{Step: change.Completed + 1}
	case t.shown != nil && t.phase != v1.PhaseDefragmenting:
		decision.Status.Progress = &v1.Progress{Step: 1}
	case t.Journal.Failure == nil:
		return
	}
	decision.Status.Revert = t.revert()
}

// revert says what going back to the previous plan would do. It returns nil for work that no edit has caused, such as
// a repair, and for a cluster that is still being set up.
func (t *turn) revert() *v1.Revert {
	switch recovery := t.Recovery(); {
	case t.OpenOrder() != nil && (recovery == nil || recovery.Stage == v1.StageFence || recovery.Stage == v1.StagePrepare):
		return &v1.Revert{Possible: true, Message: "removing spec.recovery withdraws the recovery, until the new cluster starts"}
	case t.phase == v1.PhaseRecovering:
		return &v1.Revert{Message: "the cluster has been replaced, and a revert does not bring the old cluster back"}
	case t.Journal.Step != nil && t.Journal.Step.CAStage == v1.CAIssue:
		return &v1.Revert{Message: "the new CA is in use, and a revert does not bring the previous CA back"}
	case t.Journal.Baseline == nil || t.Plan.Released || t.Plan.Stopped:
		return nil
	}

	from, final, failure := state.VersionOf(t.Journal.Baseline), t.Path.Final(), t.Journal.Failure
	if change := t.Journal.Change; change != nil && change.From != "" {
		from = version.Of(change.From)
	}
	rollsOut := final != nil && (!t.IsBaseline(final) || state.VersionOf(final) != from)
	switch {
	case rollsOut || (failure != nil && !failure.Secures):
		return revertOfRollout(t.State, from)
	case t.Rotation.InUse && !t.Rotation.Switched && !t.Rotation.Over:
		return &v1.Revert{Possible: true, Message: "a revert keeps the CA in use, and ends the trust in the new CA"}
	case t.phase == v1.PhaseScaling:
		return &v1.Revert{Possible: true, Message: "a revert scales the cluster back"}
	default:
		return nil
	}
}

// revertOfRollout judges a revert to the version that the members ran before the change.
func revertOfRollout(s *state.State, from version.Version) *v1.Revert {
	hasLeft := func(m *state.Member) bool { return m.Version().Known() && m.Version().Minor != from.Minor }
	// If the last member has failed on the new version, only the data shows whether the old version can still run.
	allHaveLeft := s.Journal.Failure == nil && len(s.Members) > 0 && s.Members.All(hasLeft)
	switch claim := s.Journal.Step; {
	case s.Path.MinMinor <= from.Minor && !allHaveLeft && (claim == nil || !claim.Irreversible):
		return &v1.Revert{Possible: true, Message: fmt.Sprintf("a revert leaves every member on %s, with its former settings", from)}
	case s.Plan.Version.Minor < from.Minor:
		return &v1.Revert{Message: "the change has reached its point of no return, so a revert starts a new upgrade to " + from.Series()}
	default:
		return &v1.Revert{Message: fmt.Sprintf(
			"the change has reached its point of no return, so going back to %s is a downgrade, which needs spec.upgrade.allowDowngrade", from.Series())}
	}
}
