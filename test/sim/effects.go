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

// witness is what the simulator remembers of the model. None of it is the planner's word.
type witness struct {
	// accidents counts faults and edits, and accidentsSeen those that a controller has looked at.
	accidents, accidentsSeen int
	// journalLost is true once the journal has been deleted or restored.
	journalLost, restored, lostJournalAlone bool
	// stopAskedFor is true once a decision on a Stopped plan has been acted on.
	stopAskedFor bool
	// unsafeSteps are the sequence numbers that were in flight under strategy Unsafe.
	unsafeSteps map[int64]bool
	// tookEffect are those whose call has changed etcd.
	tookEffect map[int64]bool

	// holders are the members that have the last acknowledged write.
	holders []string
	// settled are the revisions that every voter has run at once. Going back to one is a repair.
	settled      map[string]bool
	settledMinor int
	// largest is the most voters that there have been. Going back to that is a repair.
	largest int
	// tried are the versions that have run since the plan was last met. They need no new snapshot.
	tried map[string]bool
	// snapshotTaken holds from a snapshot until a new version uses it, and hasSnapshot until the plan is met.
	snapshotTaken, hasSnapshot bool
	soaking                    soak

	comparisons
	lapses
	rewinds
	// apiServerRestartedAt is when each host's last was, by its runner's doing.
	apiServerRestartedAt map[*model.Host]time.Time
}

// soak is the latest planned restart.
type soak struct {
	host      *model.Host
	from      *v1.MemberConfig
	since     time.Time
	accidents int
}

func newWitness(plan plan.Plan) witness {
	return witness{
		unsafeSteps: map[int64]bool{}, tookEffect: map[int64]bool{},
		lapses: newLapses(), apiServerRestartedAt: map[*model.Host]time.Time{},
		settled: map[string]bool{}, tried: map[string]bool{plan.Version.String(): true},
	}
}

// noteMet has the next version change start from nothing. A late runner may still hold an
// instruction from before a restore, which the last rollout's snapshot covers.
func (w *world) noteMet(plan plan.Plan) {
	w.comparedAt = time.Time{}
	if !plan.Stopped && !w.anyHost(func(h *model.Host) bool { return h.Late || w.isOutOfDate(h) && h.Reporting }) {
		w.tried, w.snapshotTaken, w.hasSnapshot, w.stopAskedFor = map[string]bool{plan.Version.String(): true}, false, false, false
	}
}

// moment is the model just before something of ours acts on it.
type moment struct {
	hosts               []hostMoment
	members             []v1.Peer
	hadQuorum, hadWrite bool
}

type hostMoment struct {
	config    *v1.MemberConfig
	memberID  string
	sequence  int64
	healthy   bool
	endpoints []string
}

// watch judges what act, and then the runners and etcd, do. Faults happen outside it.
func (w *world) watch(act func()) { w.watchCall(nil, act) }

// watchCall excuses a call for an accident that came too late for any controller to see.
func (w *world) watchCall(p *pass, act func()) {
	was := moment{members: slices.Clone(w.Members), hadQuorum: w.HasQuorum(), hadWrite: w.hasLastWrite(), hosts: make([]hostMoment, len(w.Hosts))}
	for i, host := range w.Hosts {
		was.hosts[i] = hostMoment{host.Truth.Config, host.Truth.MemberID, host.Truth.Sequence, w.isHealthy(host), nil}
		if server := host.Truth.APIServer; server != nil {
			was.hosts[i].endpoints = server.Endpoints
		}
	}

	act()
	w.React()

	unforeseen := p != nil && p.accidents != w.accidents
	outageAccepted := false
	for i, before := range was.hosts {
		host := w.Hosts[i]
		now := &host.Truth
		if now.Sequence != before.sequence && strings.HasPrefix(now.Detail, "snapshot-") {
			w.snapshotTaken, w.hasSnapshot = true, true
			w.noteSnapshot(host)
		}
		if now.APIServer != nil && before.endpoints != nil && !slices.Equal(now.APIServer.Endpoints, before.endpoints) {
			w.apiServerRestartedAt[host] = w.Now
		}
		outageAccepted = outageAccepted || now.Pod.Stopped && w.stopAskedFor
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
		return slices.Contains(w.holders, h.Truth.MemberID) && hasSoundData(h) && w.Member(h.Truth.MemberID) != nil
	})
}

func hasSoundData(h *model.Host) bool {
	return h.Truth.Data == v1.DataPresent && !h.Diverged && !h.Refounded
}

// remember has a client write, if it can, and notes what the cluster has reached.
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
		w.holders = append(w.holders, host.Truth.MemberID)
		host.Revision = w.Revision
	}
	if serving == voters {
		w.noteSettled(voting)
	}
}

// noteSettled also counts what an edit has overtaken just at the point of no return. It never
// ran everywhere, but is all that a revert can go back to.
func (w *world) noteSettled(voting []*model.Host) {
	first := voting[0].Truth.Config
	switch {
	case !slices.ContainsFunc(voting, func(h *model.Host) bool { return h.Truth.Config.Revision != first.Revision }):
		w.settled[first.Revision], w.settledMinor = true, minorOf(first)
	case !slices.ContainsFunc(voting, func(h *model.Host) bool { return h.Version().Minor == w.settledMinor }):
		planned := w.plan.Config(w.plan.Version).Revision
		overtaken := slices.DeleteFunc(slices.Clone(voting), func(h *model.Host) bool { return h.Truth.Config.Revision == planned })
		oldest := slices.MinFunc(overtaken, func(a, b *model.Host) int { return version.Compare(a.Version(), b.Version()) })
		w.settled[oldest.Truth.Config.Revision] = true
	}
}

func (w *world) checkStart(was moment, host *model.Host) {
	listed := slices.IndexFunc(was.members, func(p v1.Peer) bool { return p.ID == host.Truth.MemberID })
	switch {
	case listed >= 0:
		require(was.members[listed].Learner, "an emptied voter came back under its old ID")
	case w.Member(host.Truth.MemberID) != nil:
		require(len(was.members) == 0, "a second cluster was founded")
		w.tried[host.Truth.Config.Version] = true
	}
}

// checkRestarted lets a member that is down be mended with another patch, on the rollout's
// snapshot. A new one would have to wait for that very member.
func (w *world) checkRestarted(before hostMoment, host *model.Host) {
	running := host.Truth.Config.Version
	mended := !before.healthy && w.hasSnapshot && minorOf(before.config) == host.Version().Minor
	if !w.tried[running] && (w.snapshotTaken || !mended) {
		require(w.snapshotTaken, "a version changed without a snapshot")
		w.tried[running], w.snapshotTaken = true, false
	}
}

// checkTookEffect follows a call that changed etcd. A step that is complete does not wait for
// the repeats of its call, so those are held only to the other promises.
func (w *world) checkTookEffect(sequence int64) {
	inFlight := w.Journal.Step != nil && w.Journal.Sequence == sequence
	require(inFlight || w.tookEffect[sequence] || w.journalLost, "a step took effect after it was cancelled")
	w.tookEffect[sequence] = true
}

// checkHooks follows a change to the Machines' hooks.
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
