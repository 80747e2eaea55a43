package sim

import (
	"slices"
	"strings"
	"time"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/etcd/version"
	"github.com/etcdplan/etcdplan/internal/model"
	"github.com/etcdplan/etcdplan/internal/plan"
)

// past is what the simulator remembers of the model's past. None of it comes from the planner's reports.
type past struct {
	// accidents counts the faults and edits so far, and accidentsSeen counts those that a controller has observed.
	accidents, accidentsSeen int
	// journalLost is true once the journal has been deleted or restored.
	journalLost, restored, lostJournalAlone bool
	// stopAskedFor is true once a decision on a Stopped plan has been acted on.
	stopAskedFor bool
	// unsafeSteps holds the sequence numbers of the steps that were in progress under the strategy Unsafe.
	unsafeSteps map[int64]bool
	// claimedWhileDown holds the sequence numbers of the steps whose member was down when the planner chose them.
	claimedWhileDown map[int64]bool
	// tookEffect holds the sequence numbers of the steps whose call has changed etcd.
	tookEffect map[int64]bool

	// holders are the members that have the last acknowledged write.
	holders []string
	// settled holds the configuration hashes that every voter has run at the same time. Returning to such a
	// configuration is a repair.
	settled      map[string]bool
	settledMinor int
	// largest is the highest number of voters so far. Growing back to that number is a repair.
	largest int
	// tried holds the versions that have run since the plan was last Ready. These versions need no new snapshot.
	tried map[string]bool
	// snapshotTaken is true from a snapshot until a new version starts. hasSnapshot stays true until the plan is Ready.
	snapshotTaken, hasSnapshot bool
	soaking                    soak

	comparisons
	failureLog
	rewinds
	backupLog
	upkeepLog
	recoveryLog
	// apiServerRestartedAt is when each host's runner last restarted the host's API server.
	apiServerRestartedAt map[*model.Host]time.Time
}

// soak describes the latest planned restart.
type soak struct {
	host      *model.Host
	from      *v1.MemberConfig
	since     time.Time
	accidents int
}

func newPast(plan plan.Plan) past {
	return past{
		recoveryLog: recoveryLog{ordered: map[string]bool{}, namedAsStopped: map[string]bool{}},
		unsafeSteps: map[int64]bool{}, claimedWhileDown: map[int64]bool{}, tookEffect: map[int64]bool{},
		failureLog: newFailureLog(), apiServerRestartedAt: map[*model.Host]time.Time{},
		settled: map[string]bool{}, tried: map[string]bool{plan.Version.String(): true},
	}
}

// noteReady makes the next version change need its own snapshot. It does not while a runner is late: that runner may
// hold an instruction from before a restore, which the last rollout's snapshot covers.
func (w *world) noteReady(plan plan.Plan) {
	// One comparison serves the defragmentations of all members, between which the plan is Ready.
	if !w.anyHost(func(h *model.Host) bool { return h.FreePages > 0 }) {
		w.comparedAt = time.Time{}
	}
	if !plan.Stopped && !w.anyHost(func(h *model.Host) bool { return h.Late || (w.isOutOfDate(h) && h.Reporting) }) {
		w.tried, w.snapshotTaken, w.hasSnapshot, w.stopAskedFor = map[string]bool{plan.Version.String(): true}, false, false, false
	}
}

// moment is the model's state just before a controller or a runner acts.
type moment struct {
	hosts               []hostMoment
	members             []v1.Peer
	hadQuorum, hadWrite bool
}

type hostMoment struct {
	config           *v1.MemberConfig
	memberID         string
	sequence         int64
	healthy          bool
	endpoints        []string
	apiServerCAs     string
	defragmentations int
	hadData          bool
}

// watch runs act, lets the runners and etcd react, and checks the effects. Faults are injected outside watch.
func (w *world) watch(act func()) { w.watchCall(nil, act) }

// watchCall is watch for a pass's call to etcd. It does not blame the call for a fault that no controller could have seen.
func (w *world) watchCall(p *pass, act func()) {
	was := moment{members: slices.Clone(w.Members), hadQuorum: w.HasQuorum(), hadWrite: w.hasLastWrite(), hosts: make([]hostMoment, len(w.Hosts))}
	for i, host := range w.Hosts {
		was.hosts[i] = hostMoment{host.Actual.Config, host.Actual.MemberID, host.Actual.Sequence, w.isHealthy(host), nil, "", host.Defragmentations, host.Actual.Data == v1.DataPresent}
		if server := host.Actual.APIServer; server != nil {
			was.hosts[i].endpoints, was.hosts[i].apiServerCAs = server.Endpoints, server.TrustedCAs
		}
	}

	act()
	w.React()
	w.checkTrust()
	if w.checkRecovered(was) {
		w.remember()
		return
	}

	unforeseen := p != nil && p.accidents != w.accidents
	outageAccepted := false
	for i, before := range was.hosts {
		host := w.Hosts[i]
		now := &host.Actual
		if now.Sequence != before.sequence && strings.Contains(now.Detail, "snapshot-") {
			w.snapshotTaken, w.hasSnapshot = true, true
			w.noteSnapshot(host)
		}
		if now.APIServer != nil && before.endpoints != nil &&
			(!slices.Equal(now.APIServer.Endpoints, before.endpoints) || (now.APIServer.TrustedCAs != before.apiServerCAs && now.Sequence != before.sequence)) {
			w.apiServerRestartedAt[host] = w.Now
		}
		if host.Defragmentations > before.defragmentations {
			outageAccepted = w.checkDefragmented(host) || outageAccepted
		}
		outageAccepted = outageAccepted || (now.Pod.Stopped && w.stopAskedFor) || w.isFencedOnOrder(host)
		switch {
		case now.Config == nil:
			require(before.config == nil || w.Member(before.memberID) == nil, "a member's data was set aside while etcd lists it")
		case now.MemberID != before.memberID:
			w.checkStart(was, host)
		case now.MemberID != "" && now.Config.Revision != before.config.Revision:
			w.printf("  %s restarts on %s %v", host.Name, now.Config.Version, now.Config.Flags)
			outageAccepted = outageAccepted || w.unsafeSteps[now.Sequence]
			w.checkRestarted(before, host)
		}
	}
	require(!was.hadWrite || w.hasLastWrite() || unforeseen, "an acknowledged write was lost")
	require(!was.hadQuorum || w.HasQuorum() || outageAccepted || unforeseen, "a step cost the quorum")
	w.remember()
}

func (w *world) hasLastWrite() bool {
	return w.anyHost(func(h *model.Host) bool {
		return slices.Contains(w.holders, h.Actual.MemberID) && hasGoodData(h) && w.Member(h.Actual.MemberID) != nil
	})
}

func hasGoodData(h *model.Host) bool {
	return h.Actual.Data == v1.DataPresent && !h.Diverged && !h.Rebootstrapped
}

// remember lets a client write if there is a quorum, and records what the cluster has reached.
func (w *world) remember() {
	serving, voters := w.Votes()
	w.largest = max(w.largest, voters)
	if serving <= voters/2 {
		return
	}
	w.Revision++
	w.holders = w.holders[:0]
	voting := w.hostsWhere(w.Voting)
	for _, host := range voting {
		w.holders = append(w.holders, host.Actual.MemberID)
		host.Revision = w.Revision
	}
	if serving == voters {
		w.noteSettled(voting)
	}
}

// noteSettled records a configuration that every voter runs. It also records a configuration that an edit replaced
// just at the point of no return. That configuration never ran everywhere, but a revert can return to no other.
func (w *world) noteSettled(voting []*model.Host) {
	first := voting[0].Actual.Config
	switch {
	case !slices.ContainsFunc(voting, func(h *model.Host) bool { return h.Actual.Config.Revision != first.Revision }):
		w.settled[first.Revision], w.settledMinor = true, minorOf(first)
	case !slices.ContainsFunc(voting, func(h *model.Host) bool { return h.Version().Minor == w.settledMinor }):
		planned := w.plannedConfig().Revision
		overtaken := slices.DeleteFunc(slices.Clone(voting), func(h *model.Host) bool { return h.Actual.Config.Revision == planned })
		oldest := slices.MinFunc(overtaken, func(a, b *model.Host) int { return version.Compare(a.Version(), b.Version()) })
		w.settled[oldest.Actual.Config.Revision] = true
	}
}

func (w *world) checkStart(was moment, host *model.Host) {
	listed := slices.IndexFunc(was.members, func(p v1.Peer) bool { return p.ID == host.Actual.MemberID })
	switch {
	case listed >= 0:
		require(was.members[listed].Learner, "an emptied voter came back under its old ID")
	case w.Member(host.Actual.MemberID) != nil:
		require(len(was.members) == 0, "a second cluster was founded")
		w.tried[host.Actual.Config.Version] = true
	}
}

// checkRestarted requires a snapshot before each new version. A member that is down may be repaired with another
// patch version under the rollout's snapshot, because a new snapshot would have to wait for that very member.
// The member may recover while its runner holds the instruction, which the planner then cannot take back.
func (w *world) checkRestarted(before hostMoment, host *model.Host) {
	running := host.Actual.Config.Version
	down := !before.healthy || w.claimedWhileDown[host.Actual.Sequence]
	repaired := down && w.hasSnapshot && minorOf(before.config) == host.Version().Minor
	if !w.tried[running] && (w.snapshotTaken || !repaired) {
		require(w.snapshotTaken, "a version changed without a snapshot")
		w.tried[running], w.snapshotTaken = true, false
	}
}

// checkTookEffect requires that a call which changed etcd belongs to a step that was not cancelled. A completed
// step does not wait for the repeats of its call, so only the other guarantees apply to those repeats.
func (w *world) checkTookEffect(sequence int64) {
	inProgress := w.Journal.Step != nil && w.Journal.Sequence == sequence
	require(inProgress || w.tookEffect[sequence] || w.journalLost, "a step took effect after it was cancelled")
	w.tookEffect[sequence] = true
}

// checkHooks requires that a member's Machine keeps its hooks for as long as the member is needed.
func (w *world) checkHooks(before []cluster.Machine, p *pass) {
	for i, machine := range w.Machines {
		host, was := w.Host(machine.Host), before[i].Hooks
		if machine.Hooks != was {
			w.writes++
		}
		if w.MemberOn(host) == nil || p.accidents != w.accidents {
			continue
		}
		require(machine.Hooks.PreTerminate || !was.PreTerminate, "a member's Machine was let go")
		_, voters := w.Votes()
		require(machine.Hooks.PreDrain || !was.PreDrain || voters > p.plan.Members, "a drain was let go before the successor voted")
	}
}

func minorOf(config *v1.MemberConfig) int { return version.Of(config.Version).Minor }
