package planner

import (
	"slices"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/planner/state"
	"github.com/etcdplan/etcdplan/internal/planner/step"
)

// A rule proposes the steps that are due for one purpose. If it is final, no later rule is asked.
type rule func(*state.State) (steps []step.Step, final bool)

// priorities lists everything that the planner wants to do, most urgent first. The steps of avertNoSpace and
// defragment are only upkeep. Their places say which holds apply to them, and they come after all other steps.
var priorities = []rule{
	// The state of the whole cluster.
	holdIfUnmanaged,
	recoverOnOrder,
	stopOrStart,
	holdIfHalted,
	release,
	bootstrap,

	// Repairs.
	removeFailedMembers,
	repairConfigs,
	finishJoin,
	cleanUpHosts,
	retireReplacedMembers,
	adoptVoters,
	cureNoSpace,
	clearAlarms,
	restoreSize,
	avertNoSpace,

	// Work under way.
	holdWithoutTarget,
	holdForForeignMember,
	finishRollout,
	holdForLearner,
	holdForReplacement,

	// Planned work.
	defragment,
	scale,
	rotateCA,
	startRollout,
}

// candidates returns the steps that are due, most urgent first.
func candidates(s *state.State) []step.Step {
	var due []step.Step
	for _, rule := range priorities {
		steps, final := rule(s)
		if due = append(due, steps...); final {
			break
		}
	}
	// A blocked stop comes last, whichever rule was final, because the other steps are what unblocks it.
	if s.Plan.Stopped && s.StopIsBlocked() && !s.Path.Unmanaged {
		due = append(due, step.StopCluster())
	}
	return slices.Concat(splitUpkeep(due))
}

func only(st step.Step) []step.Step { return []step.Step{st} }

// holdIfUnmanaged does nothing to a cluster that the plan may not be about.
func holdIfUnmanaged(s *state.State) ([]step.Step, bool) { return nil, s.Path.Unmanaged }

// holdIfHalted leaves a halted cluster as it is. A rebuilt journal must still adopt the cluster first.
func holdIfHalted(s *state.State) ([]step.Step, bool) {
	return nil, s.FailedAs(v1.ReasonHalted) && (s.Journal.ClusterID != "" || s.ClusterID == "")
}

// holdWithoutTarget plans no change while the plan is rejected, apart from securing the members.
func holdWithoutTarget(s *state.State) ([]step.Step, bool) {
	if s.Path.Next() != nil {
		return nil, false
	}
	return secureMember(s), true
}

// holdForForeignMember only takes a foreign member out of the API servers' endpoints. An API server
// cannot tell another cluster's answers from this cluster's.
func holdForForeignMember(s *state.State) ([]step.Step, bool) {
	if s.ForeignMember() == nil {
		return nil, false
	}
	return updateEndpoints(s), true
}

// holdForLearner starts no planned change while a member is joining.
func holdForLearner(s *state.State) ([]step.Step, bool) { return nil, len(s.Learners) > 0 }

// holdForReplacement only updates endpoints while a lost member has no replacement.
func holdForReplacement(s *state.State) ([]step.Step, bool) {
	if steps, _ := restoreSize(s); len(steps) == 0 {
		return nil, false
	}
	return updateEndpoints(s), true
}
