package step_test

import (
	"strconv"
	"time"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/etcd/etcdflags"
	"github.com/etcdplan/etcdplan/internal/etcd/version"
	"github.com/etcdplan/etcdplan/internal/model"
	"github.com/etcdplan/etcdplan/internal/planner/step"
)

// situation is a setup in which a step of the intent is due, with an obstacle for each of the intent's gates.
// A step that is about one member is about m2, if possible. An obstacle that needs another member uses m3.
type situation struct {
	intent    *step.Intent
	setup     func(*world)
	obstacles []obstacle
}

// obstacle keeps one gate from opening, with this reason.
type obstacle struct {
	gate   v1.Gate
	reason string
	apply  func(*world)
}

var situations = []situation{
	{step.AtRest, func(*world) {}, []obstacle{degraded, voterHangs, restartInProgress, unpublished, versionUnsettled, noSpace}},
	{step.Bootstrap, noCluster, []obstacle{degraded, versionUnsupported, imageMissing}},
	{step.Adoption, unknownCluster, []obstacle{hostYetToReport}},
	{step.ScaleUp, largerPlan, []obstacle{degraded, voterHangs, restartInProgress, imageMissing, noSpace, outsideWindow, voterLags}},
	{step.RestoreSize, memberRemoved, []obstacle{hostErrors, writesMissing, imageMissing, voterLags}},
	{step.FinishJoin, learnerAdded, []obstacle{writesMissing, learnerLags}},
	{step.DropLearner, learnerNotNeeded, []obstacle{writesMissing}},
	{step.RemoveFailed, memberFailed, []obstacle{writesMissing, restartInProgress, voterLags}},
	{step.RemoveCorrupt, memberCorrupt, []obstacle{voterHangs, restartInProgress, onlyAPIServerNeedsMember, voterLags}},
	{step.RemoveCorrupt, lastOldMemberCorrupt, []obstacle{snapshotFailed}},
	{step.ScaleDown, memberSurplus, []obstacle{degraded, voterHangs, restartInProgress, unpublished, imageMissing, noSpace, outsideWindow, voterLags}},
	{step.CleanUpHost, removedMemberLeft, []obstacle{backingOff(v1.ActionStopMember), writesMissing}},
	{step.RollOut, upgradePlanned, []obstacle{
		degraded, voterHangs, restartInProgress, unpublished, versionUnsettled, imageMissing, noSpace, outsideWindow, voterLags, snapshotFailed,
	}},
	{step.RollBack, upgradeReverted, []obstacle{hostErrors, voterHangs, restartInProgress, otherAPIServerDown, versionUnsettled, imageMissing, voterLags}},
	{step.Secure, memberCanBootstrap, []obstacle{degraded, voterHangs, restartInProgress, unpublished, noSpace, outsideWindow, voterLags}},
	{step.RaiseQuota, quotaRaised, []obstacle{hostErrors, voterHasHung, restartInProgress, imageMissing, voterLags}},
	{step.Upkeep, fileLargelyFree, []obstacle{degraded, voterHasHung, restartInProgress, unpublished, versionUnsettled, corrupt, outsideWindow, voterLags}},
	{step.AvertNoSpace, fileNearlyFull, []obstacle{hostErrors, voterHasHung, restartInProgress, otherAPIServerDown, corrupt, voterLags}},
	{step.DropHistory, historyFillsQuota, []obstacle{writesMissing, corrupt}},
	{step.CureNoSpace, freePagesFillQuota, []obstacle{hostErrors, voterHasHung, restartInProgress, corrupt, voterLags}},
	{step.RepairConfig, crashFixedByPlan, []obstacle{hostErrors, imageMissing}},
	{step.Undo, alarmOfRemovedMember, []obstacle{writesMissing}},
	{step.UpdateEndpoints, endpointsOutdated, []obstacle{hostErrors, writesMissing, restartInProgress, unpublished, outsideWindow}},
	{step.Rotation, bothCAsTrusted, []obstacle{certificatesUnproven, voterHangs, restartInProgress, noSpace, outsideWindow}},
	{step.Recovery, recoveryOrdered, []obstacle{hostErrors, noPointInTime, imageMissing}},
	{step.Regrow, clusterRecovered, []obstacle{hostErrors, writesMissing, imageMissing, newVoterLags}},
	{step.Stop, stopPlanned, []obstacle{volumeBeingDeleted}},
	// The edit that stops a cluster also clears every backoff, so only an edited journal closes this gate.
	{step.Start, startPlanned, []obstacle{backingOff(v1.ActionRestart)}},
}

// redundant lists the cells that can never be a step's only obstacle, and says why.
var redundant = map[cell]string{
	{step.Bootstrap, v1.GateVersion}: "a plan with a rejected version has no upgrade path, so there is no configuration to propose a cluster with",
}

// The setups. Each starts from newWorld.

func noCluster(w *world) { w.Cluster = model.Empty(3) }

func unknownCluster(w *world) { w.Cluster = model.Running(w.plan(), 5) }

func largerPlan(w *world) { w.spec.Scaling.Members = 4 }

func learnerAdded(w *world) {
	largerPlan(w)
	w.runThrough(v1.ActionAddLearner)
}

func learnerNotNeeded(w *world) {
	learnerAdded(w)
	w.spec.Scaling.Members = 3
}

func memberFailed(w *world) {
	w.m(2).Killed = true
	w.pass()
	w.Now = w.Now.Add(time.Minute)
	replace(w, 2)
}

func memberRemoved(w *world) {
	memberFailed(w)
	w.runThrough(v1.ActionRemoveMember)
}

func memberCorrupt(w *world) { corruptAndReplace(w, 2) }

// lastOldMemberCorrupt makes the removal of m1 the point of no return of an upgrade whose snapshot was discarded.
func lastOldMemberCorrupt(w *world) {
	upgradePlanned(w)
	w.runThrough(v1.ActionRestart)
	w.runThrough(v1.ActionRestart)
	w.Journal.Snapshot = nil
	corruptAndReplace(w, 1)
}

// memberSurplus also changes a flag, so that the Image gate has a configuration to try.
func memberSurplus(w *world) {
	largerPlan(w)
	w.rebuild()
	w.spec.Scaling.Members = 3
	replace(w, 2)
	setFlag(w, "log-level", "warn")
}

func removedMemberLeft(w *world) { w.StartMember(w.m(4), "ff", w.Journal.Baseline) }

func upgradePlanned(w *world) { w.spec.Upgrade.Version = "3.7.4" }

func upgradeReverted(w *world) {
	baseline := w.spec.Upgrade.Version
	upgradePlanned(w)
	w.runThrough(v1.ActionRestart)
	w.spec.Upgrade.Version = baseline
}

// memberCanBootstrap has no API servers, so that a voter which hangs does not close the Endpoints gate too.
func memberCanBootstrap(w *world) {
	w.BecomeKubeadm()
	for _, host := range w.Hosts {
		host.Actual.APIServer = nil
	}
	w.m(2).Actual.Manifest.CanFound = true
}

func quotaRaised(w *world) {
	noSpace.apply(w)
	setFlag(w, etcdflags.Quota, "4000000000")
}

// The free pages are on m2 alone, because an obstacle may leave the defragmentation of m3 open.

func fileLargelyFree(w *world) { w.m(2).FreePages = 200 << 20 }

// fileNearlyFull has too few free pages for a planned defragmentation.
func fileNearlyFull(w *world) { w.DBSize, w.m(2).FreePages = 1400<<20, 400<<20 }

func historyFillsQuota(w *world) { w.Churn(w.m(2).Quota()) }

func freePagesFillQuota(w *world) {
	w.m(2).FreePages = w.m(2).Quota()
	w.CheckQuota()
}

func crashFixedByPlan(w *world) {
	w.Crashes = func(host string, config v1.MemberConfig) bool { return host == "m2" && len(config.Flags) == 0 }
	setFlag(w, "log-level", "warn")
}

func alarmOfRemovedMember(w *world) {
	w.Alarms = []cluster.Alarm{{Kind: cluster.AlarmCorrupt, MemberID: "ff"}}
}

func endpointsOutdated(w *world) {
	w.BecomeKubeadm()
	w.spec.StaticPods.APIServerEndpoints = v1.EndpointsAllMembers
}

func bothCAsTrusted(w *world) {
	w.UseCA(time.Time{})
	w.spec.Certificates.CAIssuedAfter = w.Now.Format(time.RFC3339)
	for range 3 {
		w.runThrough(v1.ActionRestart)
	}
}

// stopPlanned replaces no member by itself, so that a PVC which is being deleted keeps blocking the stop.
func stopPlanned(w *world) {
	w.spec.StaticPods, w.spec.Pods, w.spec.Replacement.Policy = nil, &v1.Pods{}, v1.ReplaceManual
	w.rebuild()
	w.Capabilities, w.spec.ManagementState = cluster.PodCapabilities, v1.Stopped
}

func startPlanned(w *world) {
	stopPlanned(w)
	w.runThrough(v1.ActionStopMember)
	w.spec.ManagementState = ""
}

func replace(w *world, number int) {
	w.spec.Replacement.Members = []string{w.m(number).Actual.MemberID}
}

func corruptAndReplace(w *world, number int) {
	host := w.m(number)
	host.Diverged, w.Alarms = true, []cluster.Alarm{{Kind: cluster.AlarmCorrupt, MemberID: host.Actual.MemberID}}
	replace(w, number)
}

func setFlag(w *world, name, value string) {
	w.spec.Flags = map[string]apiextensionsv1.JSON{name: {Raw: []byte(strconv.Quote(value))}}
}

// The obstacles, in the order of their gates.
var (
	degraded = obstacle{v1.GateHosts, v1.ReasonSecretUnavailable, func(w *world) {
		w.Degraded = &cluster.Event{Reason: v1.ReasonSecretUnavailable, Message: "the CA's Secret is gone"}
	}}
	hostErrors = obstacle{v1.GateHosts, v1.ReasonHostError, func(w *world) {
		for _, host := range w.Hosts {
			host.Actual.Error = "read-only file system"
		}
	}}
	hostYetToReport = obstacle{v1.GateHosts, v1.ReasonProgressing, func(w *world) {
		w.m(4).ReportsLost, w.m(4).Status = true, v1.EtcdMemberStatus{}
	}}
	certificatesUnproven = obstacle{v1.GateHosts, v1.ReasonProgressing, func(w *world) {
		w.editObservation = func(observed *cluster.Observation) {
			cas := observed.Hosts[2].Status.Certificates.DeepCopy()
			cas.Unproven, observed.Hosts[2].Status.Certificates = "etcd has started with other CAs", cas
		}
	}}
	volumeBeingDeleted = obstacle{v1.GateHosts, v1.ReasonHostError, func(w *world) { w.m(3).Leaving = true }}

	voterHangs = obstacle{v1.GateQuorum, v1.ReasonQuorumAtRisk, func(w *world) { w.m(3).Hung = true }}
	// voterHasHung is for a large database, whose comparison waits a moment for a member that has just gone silent.
	voterHasHung = obstacle{v1.GateQuorum, v1.ReasonQuorumAtRisk, func(w *world) {
		voterHangs.apply(w)
		w.pass()
		w.Now = w.Now.Add(time.Minute)
	}}
	// writesMissing is for the steps that need no more votes than a bare quorum has.
	writesMissing = obstacle{v1.GateQuorum, v1.ReasonRevisionWentBack, func(w *world) {
		w.Journal.Rewind = &v1.Rewind{From: w.Revision + 100, To: w.Revision}
	}}

	restartInProgress = obstacle{v1.GateRevision, v1.ReasonProgressing, func(w *world) {
		w.editObservation = func(observed *cluster.Observation) { observed.Hosts[2].Status.Restarting = true }
	}}

	unpublished = obstacle{v1.GateEndpoints, v1.ReasonEndpointsInUse, func(w *world) {
		w.editObservation = func(observed *cluster.Observation) { observed.Endpoints = nil }
	}}
	otherAPIServerDown = obstacle{v1.GateEndpoints, v1.ReasonEndpointsInUse, func(w *world) {
		w.BecomeKubeadm()
		w.m(3).APIServerBroken = true
	}}
	onlyAPIServerNeedsMember = obstacle{v1.GateEndpoints, v1.ReasonEndpointsInUse, func(w *world) { w.m(2).AddAPIServer() }}

	versionUnsupported = obstacle{v1.GateVersion, v1.ReasonUnsupportedVersion, func(w *world) { w.spec.Upgrade.Version = "3.3.0" }}
	// versionUnsettled has every member run 3.6 or later, while etcd has yet to raise the cluster version from 3.5.
	versionUnsettled = obstacle{v1.GateVersion, v1.ReasonProgressing, func(w *world) {
		w.editObservation = func(observed *cluster.Observation) {
			for clientURL, status := range observed.Statuses {
				status.ClusterVersion = version.Version{Major: 3, Minor: 5}
				observed.Statuses[clientURL] = status
			}
		}
	}}

	// imageMissing fails every preflight.
	imageMissing = obstacle{v1.GateImage, v1.ReasonImageUnavailable, func(w *world) {
		w.Preflight = func(string, v1.MemberConfig) v1.CheckResult {
			return v1.CheckResult{Reason: v1.ReasonImageUnavailable, Message: "not found"}
		}
	}}

	// noSpace fills the quota with current keys, so that no cure ends the alarm.
	noSpace = obstacle{v1.GateAlarms, v1.ReasonAlarmActive, func(w *world) { w.Fill(w.m(2).Quota()) }}
	// corrupt names no member, so nothing disarms it.
	corrupt = obstacle{v1.GateAlarms, v1.ReasonAlarmActive, func(w *world) {
		w.Alarms = append(w.Alarms, cluster.Alarm{Kind: cluster.AlarmCorrupt, MemberID: "0"})
	}}

	// outsideWindow relies on the model's clock, which starts at midnight.
	outsideWindow = obstacle{v1.GateWindow, v1.ReasonOutsideWindow, func(w *world) {
		w.WindowsOpen = false
		w.spec.Windows = []v1.Window{{Schedule: "0 12 * * *", Duration: metav1.Duration{Duration: time.Hour}, TimeZone: "UTC"}}
	}}

	voterLags   = obstacle{v1.GateSync, v1.ReasonMemberLagging, func(w *world) { w.m(3).Lagging = true }}
	learnerLags = obstacle{v1.GateSync, v1.ReasonProgressing, func(w *world) { w.m(4).Lagging = true }}

	// snapshotFailed also shows that a Snapshot step comes first, because it runs that step.
	snapshotFailed = obstacle{v1.GateSnapshot, v1.ReasonSnapshotFailed, func(w *world) {
		for _, host := range w.Hosts {
			host.DiskFull = true
		}
		w.passUntil("claim a step", func(d cluster.Decision) bool { return d.Claimed })
		if first := w.Journal.Step.Action; first != v1.ActionSnapshot {
			w.t.Fatalf("the first step is %s, not Snapshot", first)
		}
	}}
)

// backingOff records that an action has just failed, and is to be tried again in a minute.
func backingOff(action v1.Action) obstacle {
	return obstacle{v1.GateHosts, v1.ReasonHostError, func(w *world) {
		w.Journal.Setback = &v1.Setback{
			Action: action, Host: "m4", Reason: v1.ReasonHostError, Count: 1,
			RetryAt: metav1.NewMicroTime(w.Now.Add(time.Minute)), Attempt: w.plan().Attempt,
		}
	}}
}
