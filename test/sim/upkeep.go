package sim

import (
	"cmp"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/etcd/etcdflags"
	"github.com/etcdplan/etcdplan/internal/model"
	"github.com/etcdplan/etcdplan/internal/plan"
)

// upkeepEvents fill and free the database. A number is a percentage of the quota.
var upkeepEvents = []string{
	"churn <30|50>; drop-history; pass; pass",
	"churn <30|50>; drop-history; pass; pass; pass; pass; pass; pass; churn 30; drop-history",
	"churn 85; drop-history; pass; pass",
	"churn 100; pass; pass",
	"churn 100; pass; pass; pass; pass",
	"<churn 30|fill 20|fill 60|drop-history|delete-keys>",
	"fill 100; pass; pass",
	"<fill-disk|slow-disk|keeps-free-pages> VICTIM",
	"plan defragmentation=<Never|Automatic|>",
	"plan " + plan.RetentionFlag + "=<0|5m|>",
	"plan " + etcdflags.Quota + "=<1000000000|4000000000>",
}

// withUpkeep scatters events about the database's size over one history in four. It has its own dice, so that it
// leaves the rest of a seed's history as it is.
func withUpkeep(seed uint64, hosts int, script []string) []string {
	r := dice{rand.New(rand.NewPCG(seed, 1)), hosts}
	if r.IntN(4) > 0 {
		return script
	}
	script[0] += " " + r.expand(etcdflags.Quota+"=<500000000|500000000|>")
	if r.IntN(2) == 0 {
		// A planned defragmentation waits for every other change, so this one comes before the first change.
		script = slices.Insert(script, 3, strings.Split(r.expand("<pass|plan window=true|lag HOST|kill HOST>; ")+r.oneOf(upkeepEvents[:3]), "; ")...)
	}
	for range 1 + r.IntN(5) {
		script = slices.Insert(script, 1+r.IntN(len(script)), strings.Split(r.oneOf(upkeepEvents), "; ")...)
	}
	return script
}

// upkeepLog is what the simulator remembers of the database's upkeep.
type upkeepLog struct {
	// created means that the history began with no cluster.
	created bool
	// lastUpkeep is the latest planned defragmentation of each member.
	lastUpkeep map[string]upkeepMark
	// asked is the latest step that was claimed as a planned defragmentation.
	asked upkeepMark
}

type upkeepMark struct {
	sequence    int64
	at          time.Time
	requestedAt string
}

// plannedConfig returns what the members are to run. A cluster that began empty in pods compacts by default.
func (w *world) plannedConfig() v1.MemberConfig {
	p := w.plan
	if w.created {
		p = p.WithDefaultCompaction()
	}
	// checkCAIsReady judges which CAs the members trust.
	if serving := w.hostsWhere(w.Serving); len(serving) > 0 {
		p.TrustedCAs = serving[0].Actual.Config.TrustedCAs
	}
	return p.Config(p.Version)
}

// applyUpkeepCommand plays a command about the database's size, and reports whether the command was one.
func (w *world) applyUpkeepCommand(command string, args []string) bool {
	share := func() int64 { return w.smallestQuota() / 100 * int64(must(strconv.Atoi(args[0]))) }
	switch command {
	case "churn":
		w.Churn(share())
	case "fill":
		w.Fill(share())
	case "delete-keys":
		w.DeleteKeys(w.DBSize / 2)
	case "raise-corrupt":
		// The alarm names no member, so it lasts until a person clears it.
		w.Alarms = append(slices.Clone(w.Alarms), cluster.Alarm{Kind: cluster.AlarmCorrupt, MemberID: "0"})
	case "clear-corrupt":
		w.Alarms = slices.DeleteFunc(slices.Clone(w.Alarms), func(alarm cluster.Alarm) bool { return alarm.MemberID == "0" })
	case "drop-history":
		// Kubernetes must write before it compacts.
		if w.AcceptsWrites() {
			w.CompactTo(w.Revision)
		}
	default:
		return false
	}
	return true
}

func (w *world) smallestQuota() (quota int64) {
	for _, host := range w.hostsWhere(w.Voting) {
		quota = min(cmp.Or(quota, host.Quota()), host.Quota())
	}
	return quota
}

func (w *world) hasAlarm(kind string) bool {
	return slices.ContainsFunc(w.Alarms, func(alarm cluster.Alarm) bool { return alarm.Kind == kind })
}

// runAgents stands in for the agents' cure on a control plane, which needs no controller.
func (w *world) runAgents() {
	if w.runtime != onNodes || !w.hasAlarm(cluster.AlarmNoSpace) || w.hasAlarm(cluster.AlarmCorrupt) || !w.HasQuorum() {
		return
	}
	agents := w.hostsWhere(func(h *model.Host) bool { return w.Voting(h) && h.Reporting && !h.Spec.NoCure })
	if len(agents) == 0 || w.plan.KeepsAllHistory() || w.DBSize >= w.smallestQuota()/10*9 || w.Now.Second()%5 != 0 {
		return
	}
	w.CompactTo(w.Revision)
	for _, host := range w.hostsWhere(w.Serving) {
		host.FreePages = 0
	}
	now := metav1.NewTime(w.Now)
	w.Alarms, agents[0].Actual.Cure = nil, &v1.CureReport{BeganAt: now, EndedAt: now, Summary: "compacted and defragmented"}
	w.printf("  ~ the agent on %s cures NOSPACE", agents[0].Name)
}

// checkUpkeep judges what a decision does about the database's size.
func (w *world) checkUpkeep(d cluster.Decision) {
	if d.Ready() && !w.plan.Stopped {
		require(w.HasQuorum() && len(w.Alarms) == 0 && (w.AcceptsWrites() || w.anyHost(w.isOutOfDate)), "Ready while the cluster takes no writes")
	}
	if hashing := d.Hashing; hashing != nil && len(hashing.ClientURLs) >= 3 && len(hashing.ClientURLs) == len(w.Members) {
		require(hashing.InPages || hashing.Size <= cluster.SmallDatabase, "a comparison stalled the clients of a healthy cluster")
	}
	if call := d.Call; call != nil && call.Action == v1.ActionCompact && call.Revision > w.CompactedTo {
		require(d.Reason != v1.ReasonRevisionWentBack, "history was deleted while writes were missing")
		w.checkCompaction(d.Claimed)
	}
	if step := d.Journal.Step; d.Claimed && step.Action == v1.ActionDefragment {
		w.checkDefragmentation(w.Host(step.Host), d)
	}
}

func (w *world) checkCompaction(claimed bool) {
	require(w.plan.Defragments && !w.plan.KeepsAllHistory(), "history was deleted against the plan")
	require(w.hasAlarm(cluster.AlarmNoSpace) && w.runtime != onNodes, "history was deleted with no NOSPACE for the controller to cure")
	require(!w.hasAlarm(cluster.AlarmCorrupt), "history was deleted under CORRUPT")
	if claimed && !w.journalLost && !w.anyHost(w.isOutOfDate) && len(w.hostsWhere(w.isHealthy)) == len(w.hostsWhere(w.Voting)) {
		require(w.DBSize < w.smallestQuota()/10*9, "history was deleted although the current keys do not fit")
	}
}

func (w *world) checkDefragmentation(host *model.Host, d cluster.Decision) {
	serving, voters := w.Votes()
	informed := !w.anyHost(w.isOutOfDate)
	require(w.plan.Defragments, "a member was defragmented against the plan")
	require(host.Reporting && w.isHealthy(host), "a defragmentation was ordered for a member that cannot restart")
	require(!informed || host.Actual.Error == "", "a defragmentation was ordered on a faulty host")
	require(w.runtime != inPods || !host.Leaving, "a defragmentation cost a member its volume")
	require(serving-1 > voters/2 || (voters < 3 && !w.avoidsOutage()), "a defragmentation began without a spare vote")
	require(voters == len(w.Members), "a defragmentation overlapped a join")
	require(!informed || w.journalLost || !w.anyHost(w.isRestarting), "two restarts were in flight")
	require(!w.hasAlarm(cluster.AlarmCorrupt), "a defragmentation began under CORRUPT")
	require(host.Actual.MemberID != w.Leader || len(w.hostsWhere(w.isHealthy)) == 1, "a defragmentation stalled every client for an election")
	if voters >= 3 {
		w.checkSteady(host, voters)
	}
	if other := w.hostsWhere(func(h *model.Host) bool { return h != host && w.isHealthy(h) && h.Lagging }); len(other) > 0 {
		require(!w.anyHost(func(h *model.Host) bool { return w.isHealthy(h) && h.Actual.MemberID == w.Leader }), "a defragmentation relied on a member that lags")
	}
	w.checkSync(host, thisChange)

	if w.hasAlarm(cluster.AlarmNoSpace) {
		require(w.runtime != onNodes, "the controller defragmented while the agents cure NOSPACE")
		return
	}
	w.checkAPIServersAway(func(h *model.Host) bool { return w.needs(h, host) })
	if in := d.Members[host.Name].Instruction; host.Actual.APIServer != nil && voters >= 3 && informed && len(w.hostsWhere(w.isHealthy)) == serving {
		require(len(in.RelayTo) > 0, "a defragmentation stalled the API server on its node")
	}
	if w.FileSize(host) < host.Quota()/100*80 && informed {
		w.checkPlannedDefragmentation(host, d)
	}
}

func (w *world) checkPlannedDefragmentation(host *model.Host, d cluster.Decision) {
	serving, voters := w.Votes()
	require(w.isFragmented(host), "a member was restarted for little gain")
	require(serving == voters && voters >= 3, "a planned defragmentation began while a member was down")
	require(w.insideWindow() || !w.hasBootstrapped(), "a planned defragmentation began outside the window")
	require(!w.anyHost(func(h *model.Host) bool { return w.Voting(h) && h.Actual.Config.Revision != w.plannedConfig().Revision }), "a planned defragmentation began during a rollout")
	last, was := w.lastUpkeep[host.Actual.MemberID]
	soon := was && w.Now.Sub(last.at) < 23*time.Hour && last.requestedAt == w.plan.Attempt.RequestedAt
	require(!soon || w.journalLost, "a member was defragmented again and again")
	w.asked = upkeepMark{d.Journal.Sequence, w.Now, w.plan.Attempt.RequestedAt}
}

// checkDefragmented judges the moment at which a runner defragments its member. It reports whether the plan accepts
// the outage.
func (w *world) checkDefragmented(host *model.Host) (outageAccepted bool) {
	w.printf("  %s is defragmented", host.Name)
	require(host.Spec.Snapshot == nil || w.journalLost, "a defragmentation overlapped a snapshot")
	if w.asked.sequence == host.Actual.Sequence {
		if w.lastUpkeep == nil {
			w.lastUpkeep = map[string]upkeepMark{}
		}
		w.lastUpkeep[host.Actual.MemberID] = w.asked
	}
	_, voters := w.Votes()
	return voters < 3 && w.unsafeSteps[host.Actual.Sequence]
}

func (w *world) isFragmented(host *model.Host) bool {
	return w.FileSize(host) >= 100<<20 && host.FreePages >= w.FileSize(host)/100*45
}

// owesUpkeep reports whether a Ready plan still has a file to shrink.
func (w *world) owesUpkeep() bool {
	_, voters := w.Votes()
	return w.plan.Defragments && !w.plan.Stopped && !w.plan.Suspend && w.anyHost(func(h *model.Host) bool {
		if !w.Voting(h) || (w.runtime == inPods && h.Leaving) {
			return false
		}
		line := h.Quota() / 100 * 80
		nearlyFull := w.FileSize(h) >= line && w.BytesInUse() < line && h.FreePages >= h.Quota()/100*5
		return (w.isFragmented(h) && voters >= 3) || (nearlyFull && (voters >= 3 || !w.avoidsOutage()))
	})
}

// awaitUpkeep lets time pass until the next upkeep may begin. A file that has grown back waits for up to a month.
func (w *world) awaitUpkeep(d cluster.Decision, idle int) {
	switch {
	case idle < 3:
		w.wait(2 * passTakes)
	case d.Journal.Step != nil || idle < 6:
		w.wait(time.Minute)
	default:
		w.do("wait " + (time.Duration(72+(24+windowOpens-w.Now.Hour())%24) * time.Hour).String())
	}
}

// followQuotaAdvice raises the quota if the message asks for that, and reports whether it did. The cure must not
// leave to a person what it could do itself.
func (w *world) followQuotaAdvice(d cluster.Decision) bool {
	says := func(words string) bool { return strings.Contains(d.Message, words) }
	if !says("raise spec.flags."+etcdflags.Quota) && !says("`etcdplan quota`") && !says("spec.flags."+etcdflags.Quota+": ") {
		return false
	}
	curable := w.plan.Defragments && !w.plan.KeepsAllHistory() && w.DBSize < w.smallestQuota()/10*9
	if curable && w.hasAlarm(cluster.AlarmNoSpace) && d.Reason == v1.ReasonAlarmActive {
		if w.runtime == onNodes && w.anyHost(func(h *model.Host) bool { return w.Voting(h) && h.Reporting && !h.Spec.NoCure }) {
			w.wait(time.Duration(5-w.Now.Second()%5) * time.Second)
			return true
		}
		stuck := w.anyHost(func(h *model.Host) bool { return w.Voting(h) && (h.Leaving || h.Outside) })
		require(stuck || w.runtime == onNodes, "the cure left NOSPACE to a person, although the current keys fit")
	}
	quota := quotaOf(new(w.plannedConfig()))
	for _, host := range w.hostsWhere(w.Voting) {
		quota = max(quota, host.Quota(), w.FileSize(host))
	}
	w.do("plan " + etcdflags.Quota + "=" + strconv.FormatInt(2*quota, 10))
	return true
}
