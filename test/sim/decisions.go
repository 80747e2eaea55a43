package sim

import (
	"slices"
	"time"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/etcd/version"
	"github.com/etcdplan/etcdplan/internal/model"
)

// patchFloors are the lowest patches from which etcd supports an upgrade to the next minor.
var patchFloors = map[int]int{5: 32, 6: 11}

// gateReasons are the reasons that only a closed gate gives.
var gateReasons = []string{
	v1.ReasonWaitingForHosts, v1.ReasonAgentUnavailable, v1.ReasonHostError, v1.ReasonQuorumAtRisk, v1.ReasonQuorumLost,
	v1.ReasonRevisionUnstable, v1.ReasonMemberLagging, v1.ReasonEndpointsInUse, v1.ReasonDowngradeNotAllowed,
	v1.ReasonImageUnavailable, v1.ReasonAlarmActive, v1.ReasonSnapshotFailed, v1.ReasonOutsideWindow,
}

// checkDecision judges a decision against the real state at the moment of its observation, so that neither luck
// nor a runner's own check can hide a faulty gate.
func (w *world) checkDecision(d cluster.Decision) {
	step := d.Journal.Step
	require(!w.plan.Suspend || !d.Claimed, "a suspended plan began a step")
	if d.Claimed && step.Action == v1.ActionRestart && step.Host != "" {
		w.checkRestart(w.Host(step.Host), step.Config, step.Irreversible)
	}
	w.checkSnapshot(d)
	w.checkUpkeep(d)
	w.checkRotationStep(d)
	if d.Claimed && step.Action == v1.ActionRestartAPIServer {
		w.checkAPIServersAway(func(h *model.Host) bool { return h.Name == step.Host })
	}
	if d.Call != nil {
		w.checkCall(d)
	}
	if d.Ready() {
		w.checkReady(step)
	}
	if step == nil && slices.Contains(gateReasons, d.Reason) {
		named := slices.ContainsFunc(d.Status.Gates, func(g v1.GateStatus) bool { return !g.Open && g.Reason == d.Reason && g.Message != "" })
		require(named, "a plan waits, and names no closed gate")
	}
}

// isHealthy reports whether the host has a working voter that a controller can reach.
func (w *world) isHealthy(host *model.Host) bool {
	return w.Voting(host) && !host.Unreachable && !host.Distrusted && w.HasQuorum()
}

func (w *world) avoidsOutage() bool { return w.plan.Strategy != v1.StrategyUnsafe }

func (w *world) checkRestart(host *model.Host, config *v1.MemberConfig, irreversible bool) {
	require(host.Reporting, "a restart was ordered on a host with no runner")
	informed := !w.anyHost(w.isOutOfDate)
	if !w.isOutOfDate(host) {
		require(host.Actual.Error == "", "a restart was ordered on a faulty host")
		require(w.Preflight == nil || config.Revision == host.Actual.Config.Revision || w.Preflight(host.Name, *config).Reason == "", "a restart was ordered onto an image that the host lacks")
	}
	if !w.isHealthy(host) {
		// This restart is a repair, so the member's configuration counts as the cause of its failures.
		delete(w.seenFrozenAt, host.Actual.MemberID)
		return
	}

	serving, voters := w.Votes()
	require(!w.avoidsOutage() || serving-1 > voters/2, "a restart began without a spare vote")
	// If one configuration makes several members fail, their rollbacks may count on each other.
	if w.avoidsOutage() && (!w.settled[config.Revision] || w.failures[host.Actual.MemberID] == 0) {
		w.checkSteady(host, voters)
	}
	require(!informed || w.journalLost || !w.anyHost(w.isRestarting), "two restarts were in flight")
	require(voters == len(w.Members), "a restart began while a member was joining")
	if irreversible {
		w.checkSync(host, justBefore)
	}
	w.checkSync(host, thisChange)
	w.checkVersion(host, config)
	if quotaOf(config) > quotaOf(host.Actual.Config) && len(w.Alarms) > 0 {
		return
	}
	w.checkAPIServersAway(func(h *model.Host) bool { return w.needs(h, host) })
	if !w.settled[config.Revision] && !w.journalLost {
		w.checkPlanned()
		w.checkSoak(host)
		require(!w.avoidsOutage() || config.Version == host.Actual.Config.Version || serving == voters, "a version changed while a member was down")
	}
}

// checkSoak requires that the previous member has soaked. It skips a rollout that a fault or an edit has
// disturbed, because either may end a soak.
func (w *world) checkSoak(host *model.Host) {
	last := w.soaking
	undisturbed := last.host != nil && last.host != host && last.accidents == w.accidents && last.host.Actual.Config != last.from && w.isHealthy(last.host)
	require(!undisturbed || w.Now.Sub(last.since) >= w.plan.Soak, "a member restarted before the last had soaked")
	w.soaking = soak{host, host.Actual.Config, w.Now, w.accidents}
}

func (w *world) isRestarting(host *model.Host) bool {
	return w.Member(host.Actual.MemberID) != nil && host.LocalRollbackArmed()
}

// checkPlanned requires that a change which is no repair waits for alarms and for the maintenance window.
func (w *world) checkPlanned() {
	require(len(w.Alarms) == 0, "a planned change began under an alarm")
	require(w.insideWindow() || !w.hasBootstrapped(), "a planned change began outside the window")
}

func (w *world) hasBootstrapped() bool { return w.largest >= 3 && w.Journal.Bootstrapped }

func (w *world) checkVersion(host *model.Host, config *v1.MemberConfig) {
	ahead := minorOf(config) - w.ClusterVersion.Minor
	require(ahead >= 0, "a member was sent to a minor below the cluster's")
	require(ahead <= 1, "a member was sent past the next minor")
	if ahead == 1 && !w.tried[config.Version] && minorOf(config) > host.Version().Minor {
		require(!w.anyHost(func(h *model.Host) bool {
			return w.isHealthy(h) && h.Version().Minor == w.ClusterVersion.Minor && h.Version().Patch < patchFloors[h.Version().Minor]
		}), "a minor was left below its patch floor")
	}
	if to := version.Of(config.Version); to.Patch < patchFloors[to.Minor] && !w.tried[config.Version] {
		require(!w.anyHost(func(h *model.Host) bool { return w.isHealthy(h) && h.Version().Minor > to.Minor }), "a minor was entered below its patch floor")
	}
}

// checkSync requires that the healthy voters are caught up, and hold the same data. It skips subject, which may be nil.
func (w *world) checkSync(subject *model.Host, need freshness) {
	healthy := w.hostsWhere(w.isHealthy)
	leaderSeen := slices.ContainsFunc(healthy, func(h *model.Host) bool { return h.Actual.MemberID == w.Leader })
	for _, other := range healthy {
		if other != subject {
			require(!other.Lagging || !leaderSeen, "a step relied on a member that lags")
			require(!other.Diverged || w.couldNotKnow(other, need) || len(healthy) < 2, "a step relied on a member whose data differs")
		}
	}
}

// needs reports whether the node has a working API server whose only working endpoint is the member on host.
func (w *world) needs(node, host *model.Host) bool {
	return w.servesAPI(node) && !node.Relayed && !w.anyHost(func(h *model.Host) bool {
		return h != host && w.Voting(h) && slices.Contains(node.Actual.APIServer.Endpoints, h.ClientURL)
	})
}

func (w *world) checkAPIServersAway(away func(*model.Host) bool) {
	if w.runtime != onNodes || !w.avoidsOutage() || w.anyHost(w.isOutOfDate) {
		return
	}
	taken := w.hostsWhere(func(h *model.Host) bool { return !h.Leaving && w.servesAPI(h) && away(h) })
	down := w.anyHost(func(h *model.Host) bool { return !h.Leaving && w.MemberOn(h) != nil && !w.servesAPI(h) })
	require(len(taken) == 0 || (len(taken) == 1 && !down), "a step took a second API server away")
	// The agent of a replaced member is about to stop its API server, so no step counts on that API server.
	returning := w.anyHost(func(h *model.Host) bool {
		return !h.Leaving && !w.HasReplacedMember(h) && !slices.Contains(taken, h) && w.servesAPI(h) && w.Now.Sub(w.apiServerRestartedAt[h]) < time.Minute
	})
	require(len(taken) == 0 || !returning, "a step took an API server away before load balancers had the last one back")
}

func (w *world) checkCall(d cluster.Decision) {
	require(!w.plan.Suspend, "a suspended plan called etcd")
	switch call := d.Call; call.Action {
	case v1.ActionAddLearner:
		w.checkAddition(w.Host(d.Journal.Step.Host), d.Claimed)
	case v1.ActionPromote:
		host := w.HostOf(w.Member(call.MemberID))
		require(w.Serving(host) && !host.Lagging, "a learner was promoted that was down or behind")
	case v1.ActionRemoveMember:
		if member := w.Member(call.MemberID); !member.Learner {
			w.checkRemoval(member, d.Claimed)
		}
	case v1.ActionMoveLeader:
		transferee := w.HostOf(w.Member(call.MemberID))
		listed := len(w.object.Spec.Replacement.Members) > 0 && d.Journal.Divergence != nil
		require(!transferee.Diverged || listed || w.couldNotKnow(transferee, ifClaimed(d.Claimed, justBefore)), "leadership moved to a member whose data differs")
	case v1.ActionEnableDowngrade:
		require(w.plan.AllowDowngrade, "a downgrade began without leave")
		require(w.snapshotTaken || w.tried[d.Journal.Step.Config.Version], "a version changed without a snapshot")
	}
}

func (w *world) checkAddition(host *model.Host, claimed bool) {
	require(!w.DowngradeTo.Known(), "a member was added during a downgrade")
	require(host != nil && host.Reporting && !host.Leaving, "a member was added on a host that is not fit")
	eligible := w.hostsWhere(func(h *model.Host) bool { return !h.Outside && (!h.Leaving || w.Voting(h)) })
	require(w.plan.Strategy != v1.StrategyHA || len(eligible) >= 3 || w.regrowing, "HA scaled on fewer than three hosts")
	w.checkSync(nil, ifClaimed(claimed, thisChange))
	if _, voters := w.Votes(); claimed && voters == w.largest && voters >= 3 && !w.journalLost && !w.regrowing {
		w.checkPlanned()
	}
}

func (w *world) checkRemoval(member *v1.Peer, claimed bool) {
	host := w.HostOf(member)
	_, voters := w.Votes()
	listed := slices.Contains(w.object.Spec.Replacement.Members, member.ID)
	seenForeign := host.Rebootstrapped && w.Observe().Statuses[host.ClientURL].Error == ""
	lastEndpoint := w.runtime == onNodes && !w.anyHost(w.isOutOfDate) && !w.anyHost(func(h *model.Host) bool { return w.servesAPI(h) && !w.needs(h, host) })
	require(!lastEndpoint || !w.isHealthy(host), "a removal cut off every API server")
	require(!seenForeign || listed || voters > w.plan.Members, "a foreign member was not left alone")
	if voters <= w.plan.Members {
		unmountedAt, unmounted := w.unmountedAt[host]
		gone := (host.Actual.Data != v1.DataPresent && (!unmounted || w.Now.Sub(unmountedAt) >= 2*time.Minute)) || host.Leaving
		require(listed || w.plan.Policy == v1.ReplaceAutomatic || (w.plan.Policy == v1.ReplaceOnDelete && gone), "a voter was removed against the policy")
	}
	if !w.isHealthy(host) || host.Diverged || (listed && w.anyHost(func(h *model.Host) bool { return h.Diverged })) {
		return
	}

	if w.checkSteady(host, voters-1); w.keepsFailing(member.ID) {
		return
	}
	require(voters > w.plan.Members, "a healthy voter was removed before its successor voted")
	w.checkSync(host, ifClaimed(claimed, justBefore))
	configHashes := map[string]bool{}
	for _, other := range w.Hosts {
		if w.isOutOfDate(other) || w.isOutOfDate(host) {
			continue
		}
		// A pod whose PVC is being deleted cannot start again, so no rollout includes that pod.
		if w.isHealthy(other) && (w.runtime != inPods || !other.Leaving) {
			configHashes[other.Actual.Config.Revision] = true
		}
		require(len(configHashes) <= 1, "a healthy voter was removed in mid-rollout")
		machine := w.MachineOf(other)
		require(!w.needs(other, host) || machine == nil || machine.Drained, "a removal cut off the API server of a node that is not drained")
	}
}

// checkReady requires that the cluster really matches the plan when a decision says Ready.
// The member that is being defragmented may be away.
func (w *world) checkReady(step *v1.Claim) {
	serving, voters := w.Votes()
	if step != nil && step.Action == v1.ActionDefragment && !w.Voting(w.Host(step.Host)) {
		serving++
	}
	if w.anyHost(func(h *model.Host) bool { return w.isOutOfDate(h) && h.Reporting }) {
		return
	}
	if w.plan.Stopped {
		require(serving == 0, "Ready before every member has stopped")
		return
	}
	require(serving == w.plan.Members && voters == serving && len(w.Members) == voters, "Ready without the planned, healthy voters")
	require(w.ClusterVersion.Minor == w.plan.Version.Minor && !w.DowngradeTo.Known(), "Ready before the cluster version is the plan's")
	require(len(w.Alarms) == 0, "Ready under an alarm")
	planned := w.plannedConfig().Revision
	for _, host := range w.hostsWhere(w.Serving) {
		require(host.Actual.Config.Revision == planned, "Ready with a member on another revision")
		mustGo := slices.Contains(w.object.Spec.Replacement.Members, host.Actual.MemberID) || (host.Leaving && w.plan.Policy != v1.ReplaceManual)
		require(host.Actual.Manifest == nil || !host.Actual.Manifest.CanFound || voters < 3, "Ready with a member that could found a cluster")
		require(host.Actual.Manifest == nil || int(host.Actual.Manifest.InitialMembers) != voters || voters < 3, "Ready with a member that could return under its old ID")
		w.checkCAIsReady(host)
		require(!mustGo, "Ready with a member that must go")
	}
}
