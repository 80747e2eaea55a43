package step

import v1 "github.com/etcdplan/etcdplan/api/v1alpha1"

// This file is the gate table. Repairs need the fewest gates, so that a failing check never blocks
// the change that fixes it. A step that only prepares another, such as MoveLeader or Snapshot, has
// that step's intent, and waits for that step's gates.

// Intents lists every row of the table.
var Intents = []*Intent{
	AtRest, Bootstrap, Adoption, ScaleUp, RestoreSize, FinishJoin, DropLearner, RemoveFailed, RemoveCorrupt, ScaleDown,
	CleanUpHost, RollOut, RollBack, Secure, RaiseQuota, RepairConfig, Undo, UpdateEndpoints, Stop, Start, Recovery, Regrow,
	Rotation, Upkeep, AvertNoSpace, DropHistory, CureNoSpace,
}

// AtRest is no step. Its gates say whether a cluster that needs no change is Ready.
var AtRest = &Intent{
	name: "AtRest",
	checks: checks{
		v1.GateHosts:     unlessDegraded(all(machinesReadable, votersRestartable, votersInService, caAsPlanned)),
		v1.GateQuorum:    inOrder(hasQuorum, all(noWritesMissing, everyVoterHealthy), noVoterFlaps),
		v1.GateRevision:  inOrder(noRestartInProgress, noLearner, all(oneConfig, soakOver)),
		v1.GateEndpoints: endpointsPublished,
		v1.GateVersion:   inOrder(versionAccepted, clusterVersionAtRest),
		v1.GateAlarms:    inOrder(noAlarms, belowQuota),
	},
	skips: []v1.Gate{v1.GateImage, v1.GateWindow, v1.GateSync, v1.GateSnapshot},
}

// Bootstrap creates a cluster, on hosts that hold no data.
var Bootstrap = &Intent{
	name:    "Bootstrap",
	actions: []v1.Action{v1.ActionCreateCluster},
	checks: checks{
		v1.GateHosts:   unlessDegraded(inOrder(all(notBackingOff, enoughHosts, everyHostReports, noDataToLose, firstHostReady), snapshotIsCurrent)),
		v1.GateVersion: versionAccepted,
		v1.GateImage:   preflightPath,
	},
	skips: []v1.Gate{
		v1.GateQuorum, v1.GateRevision, v1.GateEndpoints, v1.GateAlarms, v1.GateWindow,
		v1.GateSync, v1.GateSnapshot,
	},
}

// Adoption records a running cluster, or a voter that someone else added. It changes only the journal.
var Adoption = &Intent{
	name:    "Adoption",
	actions: []v1.Action{v1.ActionAdopt},
	checks: checks{
		v1.GateHosts: all(notBackingOff, joinEndpointsAnswer, peersTrusted, relevantHostsReport),
	},
	skips: []v1.Gate{
		v1.GateQuorum, v1.GateRevision, v1.GateEndpoints, v1.GateVersion, v1.GateImage,
		v1.GateAlarms, v1.GateWindow, v1.GateSync, v1.GateSnapshot,
	},
}

// ScaleUp adds a learner for a larger size, or for a planned replacement.
var ScaleUp = &Intent{
	name:    "ScaleUp",
	actions: []v1.Action{v1.ActionAddLearner},
	checks: checks{
		v1.GateHosts:    unlessDegraded(all(notBackingOff, enoughHosts, machinesReadable, peersTrusted, hostVacant, machineHasHooks)),
		v1.GateQuorum:   quorum{planned: true, then: toleratesAFailureIfItCan}.check,
		v1.GateRevision: inOrder(noRestartInProgress, noLearner, all(oneConfig, soakOver)),
		v1.GateImage:    preflightPath,
		v1.GateAlarms:   noAlarms,
		v1.GateWindow:   inWindow,
		v1.GateSync:     dataInSync,
	},
	skips: []v1.Gate{v1.GateEndpoints, v1.GateVersion, v1.GateSnapshot},
}

// RestoreSize adds a learner in place of a member that was lost.
var RestoreSize = &Intent{
	name:    "RestoreSize",
	actions: []v1.Action{v1.ActionAddLearner},
	checks: checks{
		v1.GateHosts:  all(notBackingOff, enoughHosts, peersTrusted, hostVacant, machineHasHooks),
		v1.GateQuorum: quorum{}.check,
		v1.GateImage:  preflightStep,
		v1.GateSync:   dataInSync,
	},
	skips: []v1.Gate{v1.GateRevision, v1.GateEndpoints, v1.GateVersion, v1.GateAlarms, v1.GateWindow, v1.GateSnapshot},
}

// FinishJoin promotes a learner.
var FinishJoin = &Intent{
	name:    "FinishJoin",
	actions: []v1.Action{v1.ActionPromote},
	checks: checks{
		v1.GateQuorum: quorum{}.check,
		v1.GateSync:   learnerInSync,
	},
	skips: []v1.Gate{
		v1.GateHosts, v1.GateRevision, v1.GateEndpoints, v1.GateVersion, v1.GateImage,
		v1.GateAlarms, v1.GateWindow, v1.GateSnapshot,
	},
}

// DropLearner removes a learner that cannot join, or is no longer needed.
var DropLearner = &Intent{
	name:    "DropLearner",
	actions: []v1.Action{v1.ActionRemoveMember},
	checks: checks{
		v1.GateQuorum: quorum{}.check,
	},
	skips: []v1.Gate{
		v1.GateHosts, v1.GateRevision, v1.GateEndpoints, v1.GateVersion, v1.GateImage,
		v1.GateAlarms, v1.GateWindow, v1.GateSync, v1.GateSnapshot,
	},
}

// RemoveFailed removes a voter that is down.
var RemoveFailed = &Intent{
	name:    "RemoveFailed",
	actions: []v1.Action{v1.ActionRemoveMember},
	checks: checks{
		v1.GateQuorum:   quorum{}.check,
		v1.GateRevision: noRestartInProgress,
		v1.GateSync:     dataInSync,
	},
	skips: []v1.Gate{
		v1.GateHosts, v1.GateEndpoints, v1.GateVersion, v1.GateImage, v1.GateAlarms,
		v1.GateWindow, v1.GateSnapshot,
	},
}

// RemoveCorrupt removes a voter that still serves clients, with bad data.
var RemoveCorrupt = &Intent{
	name:    "RemoveCorrupt",
	actions: []v1.Action{v1.ActionRemoveMember},
	checks: checks{
		v1.GateQuorum:    quorum{}.check,
		v1.GateRevision:  noRestartInProgress,
		v1.GateEndpoints: apiServersSurvive,
		v1.GateSync:      dataInSync,
		v1.GateSnapshot:  snapshotTaken,
	},
	skips: []v1.Gate{v1.GateHosts, v1.GateVersion, v1.GateImage, v1.GateAlarms, v1.GateWindow},
}

// ScaleDown removes a working voter, for a smaller size or because its replacement has been promoted.
var ScaleDown = &Intent{
	name:    "ScaleDown",
	actions: []v1.Action{v1.ActionRemoveMember},
	checks: checks{
		v1.GateHosts:     unlessDegraded(all(notBackingOff, enoughHosts, machinesReadable, othersInstalled, readyNodesReport)),
		v1.GateQuorum:    quorum{planned: true, then: remainingVotersHealthy}.check,
		v1.GateRevision:  inOrder(noRestartInProgress, noLearner, all(oneConfig, soakOver)),
		v1.GateEndpoints: inOrder(endpointsPublished, apiServersSurvive),
		v1.GateImage:     preflightPath,
		v1.GateAlarms:    noAlarms,
		v1.GateWindow:    inWindowUnlessDraining,
		v1.GateSync:      dataInSync,
	},
	skips: []v1.Gate{v1.GateVersion, v1.GateSnapshot},
	drain: drainBeforeRemoval,
}

// CleanUpHost stops a member that etcd no longer lists.
var CleanUpHost = &Intent{
	name:    "CleanUpHost",
	actions: []v1.Action{v1.ActionStopMember},
	checks: checks{
		v1.GateHosts:  all(notBackingOff, hostReports),
		v1.GateQuorum: quorum{}.check,
	},
	skips: []v1.Gate{
		v1.GateRevision, v1.GateEndpoints, v1.GateVersion, v1.GateImage, v1.GateAlarms,
		v1.GateWindow, v1.GateSync, v1.GateSnapshot,
	},
}

// RollOut moves the members to a new version, image, flags or template.
var RollOut = &Intent{
	name:    "RollOut",
	actions: []v1.Action{v1.ActionRestart, v1.ActionEnableDowngrade},
	checks: checks{
		v1.GateHosts:     unlessDegraded(all(notBackingOff, enoughHostsForRollout, rolloutCanFinish, trustCanChange)),
		v1.GateQuorum:    quorum{planned: true, first: allHealthyForNewVersion}.check,
		v1.GateRevision:  inOrder(noRestartInProgress, noLearner, soakOver),
		v1.GateEndpoints: inOrder(endpointsPublished, apiServersSurvive),
		v1.GateVersion:   all(inOrder(versionAccepted, etcdReadyForVersion), notUndoneByRestore),
		v1.GateImage:     all(preflightRollout, quotaNotLowered),
		v1.GateAlarms:    noAlarms,
		v1.GateWindow:    inWindow,
		v1.GateSync:      dataInSync,
		v1.GateSnapshot:  snapshotTaken,
	},
	drain:           drainBeforeRestart,
	endsRestoreHold: true,
}

// RollBack moves a healthy member back to the baseline. It does not wait for endpoints to be
// published, because that may have failed together with the rollout.
var RollBack = &Intent{
	name:    "RollBack",
	actions: []v1.Action{v1.ActionRestart},
	checks: checks{
		v1.GateHosts:     all(notBackingOff, memberRestartable),
		v1.GateQuorum:    quorum{trustsSameConfig: true}.check,
		v1.GateRevision:  inOrder(noRestartInProgress, noLearner),
		v1.GateEndpoints: apiServersSurviveRollback,
		v1.GateVersion:   inOrder(versionAccepted, etcdReadyForVersion),
		v1.GateImage:     all(preflightStep, quotaNotLowered),
		v1.GateSync:      dataInSync,
	},
	skips: []v1.Gate{v1.GateAlarms, v1.GateWindow, v1.GateSnapshot},
}

// Secure restarts a member on its own configuration, so that it cannot start from an empty data directory.
var Secure = &Intent{
	name:    "Secure",
	actions: []v1.Action{v1.ActionRestart},
	checks: checks{
		v1.GateHosts:     unlessDegraded(all(notBackingOff, enoughHosts, memberRestartable, everyVoterInstalled)),
		v1.GateQuorum:    quorum{planned: true, first: allHealthyToSecure}.check,
		v1.GateRevision:  inOrder(noRestartInProgress, noLearner, soakOver),
		v1.GateEndpoints: inOrder(endpointsPublished, apiServersSurvive),
		v1.GateAlarms:    noAlarms,
		v1.GateWindow:    inWindow,
		v1.GateSync:      dataInSync,
	},
	skips: []v1.Gate{v1.GateVersion, v1.GateImage, v1.GateSnapshot},
}

// RaiseQuota restarts a member with a larger quota, to end NOSPACE.
var RaiseQuota = &Intent{
	name:    "RaiseQuota",
	actions: []v1.Action{v1.ActionRestart},
	checks: checks{
		v1.GateHosts:    all(notBackingOff, memberRestartable),
		v1.GateQuorum:   quorum{}.check,
		v1.GateRevision: inOrder(noRestartInProgress, noLearner),
		v1.GateImage:    all(preflightStep, quotaNotLowered),
		v1.GateSync:     dataInSync,
	},
	skips: []v1.Gate{v1.GateEndpoints, v1.GateVersion, v1.GateAlarms, v1.GateWindow, v1.GateSnapshot},
}

// RepairConfig restarts a member that its configuration has brought down. That costs no vote, so it needs no quorum.
var RepairConfig = &Intent{
	name:    "RepairConfig",
	actions: []v1.Action{v1.ActionRestart},
	checks: checks{
		v1.GateHosts: all(hostNotBackingOff, memberRestartable),
		v1.GateImage: all(preflightStep, quotaNotLowered),
	},
	skips: []v1.Gate{
		v1.GateQuorum, v1.GateRevision, v1.GateEndpoints, v1.GateVersion, v1.GateAlarms,
		v1.GateWindow, v1.GateSync, v1.GateSnapshot,
	},
	cancelsUnconfirmedCall: "the quorum must be restored first",
}

// Undo disarms an alarm, or cancels a downgrade.
var Undo = &Intent{
	name:    "Undo",
	actions: []v1.Action{v1.ActionDisarmAlarm, v1.ActionCancelDowngrade},
	checks: checks{
		v1.GateQuorum: quorum{}.check,
	},
	skips: []v1.Gate{
		v1.GateHosts, v1.GateRevision, v1.GateEndpoints, v1.GateVersion, v1.GateImage,
		v1.GateAlarms, v1.GateWindow, v1.GateSync, v1.GateSnapshot,
	},
}

// UpdateEndpoints restarts an API server with the current voters as its endpoints.
var UpdateEndpoints = &Intent{
	name:    "UpdateEndpoints",
	actions: []v1.Action{v1.ActionRestartAPIServer},
	checks: checks{
		v1.GateHosts:     all(notBackingOff, machinesReadable, hostReady, everyVoterInstalled, apiServerCanTrust),
		v1.GateQuorum:    quorum{}.check,
		v1.GateRevision:  inOrder(noRestartInProgress, noLearner),
		v1.GateEndpoints: inOrder(endpointsPublished, apiServersSurvive),
		v1.GateWindow:    inWindowUnlessEndpointsFail,
	},
	skips: []v1.Gate{v1.GateVersion, v1.GateImage, v1.GateAlarms, v1.GateSync, v1.GateSnapshot},
}

// Rotation replaces the members' certificates, which stops nothing.
var Rotation = &Intent{
	name:    "Rotation",
	actions: []v1.Action{v1.ActionRotateCA},
	checks: checks{
		v1.GateHosts:    unlessDegraded(all(notBackingOff, votersRestartable, allTrustBothCAs)),
		v1.GateQuorum:   quorum{planned: true}.check,
		v1.GateRevision: inOrder(noRestartInProgress, noLearner, soakOver),
		v1.GateAlarms:   noAlarms,
		v1.GateWindow:   inWindow,
	},
	skips: []v1.Gate{v1.GateEndpoints, v1.GateVersion, v1.GateImage, v1.GateSync, v1.GateSnapshot},
}

// Stop stops every member in pods.
var Stop = &Intent{
	name:    "Stop",
	actions: []v1.Action{v1.ActionStopMember},
	checks: checks{
		v1.GateHosts: all(notBackingOff, volumesSurviveStop),
	},
	skips: []v1.Gate{
		v1.GateQuorum, v1.GateRevision, v1.GateEndpoints, v1.GateVersion, v1.GateImage,
		v1.GateAlarms, v1.GateWindow, v1.GateSync, v1.GateSnapshot,
	},
	cancelsUnconfirmedCall: "no quorum can confirm it, and the cluster is to stop",
}

// Start starts every member of a stopped cluster.
var Start = &Intent{
	name:    "Start",
	actions: []v1.Action{v1.ActionRestart},
	checks: checks{
		v1.GateHosts: notBackingOff,
	},
	skips: []v1.Gate{
		v1.GateQuorum, v1.GateRevision, v1.GateEndpoints, v1.GateVersion, v1.GateImage,
		v1.GateAlarms, v1.GateWindow, v1.GateSync, v1.GateSnapshot,
	},
	cancelsUnconfirmedCall: "no quorum can confirm it, and the cluster is to stop",
}

// Recovery replaces the cluster on a person's order. A closed gate refuses the order. No fault of the old cluster
// blocks it, because that fault may be why the order was given.
var Recovery = &Intent{
	name:    "Recovery",
	actions: []v1.Action{v1.ActionRecover},
	checks: checks{
		v1.GateHosts:  all(sourceReady, membersCanBeStopped),
		v1.GateQuorum: quorumMayBeReplaced,
		v1.GateImage:  preflightStep,
	},
	skips: []v1.Gate{v1.GateRevision, v1.GateEndpoints, v1.GateVersion, v1.GateAlarms, v1.GateWindow, v1.GateSync, v1.GateSnapshot},
}

// Regrow adds a learner after a recovery. It takes each host as that comes back, however few there are, because a
// lone member has the only copy of the data.
var Regrow = &Intent{
	name:    "Regrow",
	actions: []v1.Action{v1.ActionAddLearner},
	checks: checks{
		v1.GateHosts:  all(notBackingOff, hostVacant, machineHasHooks),
		v1.GateQuorum: quorum{}.check,
		v1.GateImage:  preflightStep,
		v1.GateSync:   dataInSync,
	},
	skips: []v1.Gate{v1.GateRevision, v1.GateEndpoints, v1.GateVersion, v1.GateAlarms, v1.GateWindow, v1.GateSnapshot},
}
