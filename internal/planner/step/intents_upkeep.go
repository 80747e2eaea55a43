package step

import (
	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/planner/gate"
	"github.com/etcdplan/etcdplan/internal/planner/state"
)

// These rows of the gate table keep the database small. A defragmentation changes no configuration, so it needs no
// preflight, no snapshot and no drain.

// Upkeep defragments a member whose file is largely free.
var Upkeep = &Intent{
	name:    "Upkeep",
	actions: []v1.Action{v1.ActionDefragment},
	checks: checks{
		v1.GateHosts:     unlessDegraded(all(memberNotBackingOff, memberRestartable, everyVoterInstalled, votersInService)),
		v1.GateQuorum:    quorum{planned: true, first: allHealthyForUpkeep}.check,
		v1.GateRevision:  inOrder(noRestartInProgress, noLearner, all(oneConfig, soakOver)),
		v1.GateEndpoints: inOrder(endpointsPublished, apiServersSurvive),
		v1.GateVersion:   clusterVersionAtRest,
		v1.GateAlarms:    noAlarms,
		v1.GateWindow:    inWindow,
		v1.GateSync:      dataInSync,
	},
	skips:     []v1.Gate{v1.GateImage, v1.GateSnapshot},
	unhurried: true,
}

// AvertNoSpace defragments a member whose file is near the quota. It waits for no window.
var AvertNoSpace = &Intent{
	name:    "AvertNoSpace",
	actions: []v1.Action{v1.ActionDefragment},
	checks: checks{
		v1.GateHosts:     all(memberNotBackingOff, memberRestartable, everyVoterInstalled, votersInService),
		v1.GateQuorum:    quorum{}.check,
		v1.GateRevision:  inOrder(noRestartInProgress, noLearner, soakOver),
		v1.GateEndpoints: apiServersSurvive,
		v1.GateAlarms:    noAlarms,
		v1.GateSync:      dataInSync,
	},
	skips:     []v1.Gate{v1.GateVersion, v1.GateImage, v1.GateWindow, v1.GateSnapshot},
	unhurried: true,
}

// DropHistory compacts, to cure NOSPACE.
var DropHistory = &Intent{
	name:    "DropHistory",
	actions: []v1.Action{v1.ActionCompact},
	checks: checks{
		v1.GateQuorum: quorum{}.check,
		v1.GateAlarms: noCorruptAlarm,
	},
	skips: []v1.Gate{
		v1.GateHosts, v1.GateRevision, v1.GateEndpoints, v1.GateVersion, v1.GateImage,
		v1.GateWindow, v1.GateSync, v1.GateSnapshot,
	},
}

// CureNoSpace defragments a member, to cure NOSPACE. It has no API server to look after, because the agents cure a control plane.
var CureNoSpace = &Intent{
	name:    "CureNoSpace",
	actions: []v1.Action{v1.ActionDefragment},
	checks: checks{
		v1.GateHosts:    holdsCure(all(memberNotBackingOff, memberRestartable)),
		v1.GateQuorum:   holdsCure(quorum{}.check),
		v1.GateRevision: holdsCure(inOrder(noRestartInProgress, noLearner)),
		v1.GateAlarms:   noCorruptAlarm,
		v1.GateSync:     holdsCure(dataInSync),
	},
	skips: []v1.Gate{v1.GateEndpoints, v1.GateVersion, v1.GateImage, v1.GateWindow, v1.GateSnapshot},
}

// Unhurried reports whether the intent's steps are no part of reaching the plan. Such a step lets every other step go
// first, and the plan does not wait for it.
func (i *Intent) Unhurried() bool { return i.unhurried }

func memberNotBackingOff(s *state.State, st Step) gate.Result {
	return s.DefragmentationBackoff(st.Member)
}

func allHealthyForUpkeep(s *state.State, _ Step, votes Votes) gate.Result {
	if votes.Healthy < votes.Voters {
		return s.QuorumAtRisk("a planned defragmentation needs every member to be healthy")
	}
	return gate.Open()
}

// holdsCure adds to a closed check what is at stake.
func holdsCure(check Check) Check {
	return func(s *state.State, st Step) gate.Result {
		result := check(s, st)
		if result.IsClosed() {
			result.Message = "etcd has raised NOSPACE and rejects writes, and the cure waits: " + result.Message
		}
		return result
	}
}
