package sim

import (
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"time"

	apimeta "k8s.io/apimachinery/pkg/api/meta"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/model"
)

const (
	// anyOrder is what a person commits. With "stopped", that person first stops the members that do not answer.
	anyOrder = "order <survivor|survivor|survivor|newest|back> <stopped|stopped|>"
	// disaster happens to every member but one.
	disaster = "disaster <wipe|wipe|lose-node|lose-node|kill|cut-off> VICTIM"
	// twist may come at any stage of a recovery.
	twist = "<pass|pass|pass dies " + write + "|pass dies " + write + "|pass stalls " + write + "|pass stalls-after-check|pass loses-reply " + write + "|wake|rival|" +
		"wait 6s|recover VICTIM|recover|order none|delete-journal|backup|restore|late VICTIM|unheard VICTIM|kill VICTIM|wipe VICTIM|fill-disk VICTIM|plan suspend=true>"
)

var (
	recoveryEvents = []string{
		disaster + "; pass; " + anyOrder + "; pass; wait 6s; pass; pass; pass; pass; pass; wait 2m; pass; pass; pass",
		disaster + "; " + anyOrder + "; pass; wait 6s; pass; " + twist + "; pass; " + twist + "; pass; " + twist + "; pass; " + twist + "; pass",
		"partition VICTIM; pass; " + disaster + "; order survivor stopped; pass; wait 6s; pass; pass; " + twist + "; wait 2m; pass; pass; pass",
		"order back; pass; " + twist + "; pass; " + twist + "; pass; " + twist + "; pass; pass",
		"<host-error|fill-disk|runner-down>; order back; pass; pass; recover",
		"check-fails " + versions + "; order back; pass; pass; pass",
		anyOrder + "; pass; " + disaster + "; pass; wait 6s; pass; <delete-journal|restore|request|pass>; pass; wait 6s; pass",
		"order <none|none|mistyped>",
		"<revert|backup|restore|recover>",
	}
	commandEvents = []string{
		"backup; pass; disaster power-off VICTIM; recover-by-command; <restore|pass|pass>; pass; pass; pass",
		"disaster power-off VICTIM; recover-by-command; pass; come-back VICTIM; come-back VICTIM; pass; pass; recover VICTIM; pass; pass; pass",
		"backup; pass; order back; pass; pass; " + twist + "; pass; pass; pass",
		"order <survivor|newest|back|none|mistyped>",
		"<revert|backup|restore|recover VICTIM>",
	}
)

// withRecoveries scatters disasters and orders over one history in four. It has its own dice, so that it leaves the
// rest of a seed's history as it is.
func withRecoveries(seed uint64, hosts int, script []string) []string {
	r, events := dice{rand.New(rand.NewPCG(seed, 2)), hosts}, recoveryEvents
	if r.IntN(4) > 0 {
		return script
	}
	if strings.HasPrefix(script[0], onNodes) {
		events = commandEvents
	}
	script[0] += " " + r.expand("bucket=<a|a|>")
	for range 1 + r.IntN(3) {
		script = slices.Insert(script, 3+r.IntN(len(script)-2), strings.Split(r.oneOf(events), "; ")...)
	}
	return script
}

// recoveryLog is what the simulator remembers of orders and recoveries.
type recoveryLog struct {
	// willRecover means that the operator gives a lost quorum up, once the faults have stopped.
	willRecover bool
	// orders counts the edits of spec.recovery. spentOrder is the latest of those that may no longer act.
	orders, spentOrder int
	orderDigest        string
	// orderRemoved is true while the plan has no spec.recovery.
	orderRemoved bool
	// ordered holds the IDs of the attempts that a controller has claimed.
	ordered map[string]bool
	// namedAsStopped holds the IDs of the members that some order has named as stopped.
	namedAsStopped map[string]bool
	// recoveries is how many of the model's recoveries have been judged.
	recoveries int
	// regrowing is true from a recovery until the plan is Ready with its members running.
	regrowing bool
	// reported holds the Events about replaced clusters that controllers have recorded.
	reported []string
}

// applyRecoveryCommand plays a command about recoveries, and reports whether the command was one.
func (w *world) applyRecoveryCommand(command string, args []string) bool {
	switch command {
	case "disaster":
		w.willRecover = true
		for _, host := range w.hostsWhere(func(h *model.Host) bool { return w.Member(h.Actual.MemberID) != nil && !w.isCalled(h, args[1]) }) {
			w.strike(host, args[0])
		}
		if args[0] == "cut-off" {
			// The other members still reach each other, so this only looks like a loss.
			w.applyCommand("partition", args[1:])
		}
	case "order":
		w.order(args[0], slices.Contains(args, "stopped"))
	case "come-back":
		// The node runs again, and its agent has yet to hear of the recovery.
		for _, host := range w.hostsWhere(func(h *model.Host) bool { return w.isCalled(h, args[0]) && !h.Former && w.HasReplacedMember(h) }) {
			w.applyToHost(host, "recover")
			host.Late = true
		}
	case "recover-by-command":
		w.recoverByCommand()
	default:
		return false
	}
	return true
}

func (w *world) strike(host *model.Host, how string) {
	switch how {
	case "lose-node":
		host.Killed, host.NodeLost = true, true
	case "cut-off":
		host.Unreachable, host.NodeLost = true, true
	default:
		w.applyToHost(host, how)
	}
}

// order edits spec.recovery. The person knows the cluster's real ID.
func (w *world) order(kind string, namesStopped bool) {
	w.previous = w.object.Spec.DeepCopy()
	order := &v1.RecoveryOrder{ClusterID: w.ID, From: v1.FromBackup, Attempt: int32(w.orders + 1)}
	switch kind {
	case "none":
		order = nil
	case "mistyped":
		order.ClusterID, order.From = "bad", v1.FromSurvivor
	case "survivor":
		order.From = v1.FromSurvivor
	case "back":
		order.Time = w.Now.Format(time.RFC3339Nano)
	}
	statuses := w.Observe().Statuses
	for _, host := range w.Hosts {
		if namesStopped && order != nil && w.Member(host.Actual.MemberID) != nil && statuses[host.ClientURL].Error != "" {
			w.namedAsStopped[host.Actual.MemberID] = true
			if order.Stopped = append(order.Stopped, host.Name); w.Serving(host) {
				host.Killed = true
			}
		}
	}
	w.object.Spec.Recovery = order
	w.storeSpec()
}

// noteOrder counts the edits of spec.recovery. A block that is removed and comes back is the same order, unless its
// record may have been lost before any EtcdMember had a copy.
func (w *world) noteOrder() {
	order := w.plan.Order
	if order != nil && (order.Digest != w.orderDigest || (w.orderRemoved && w.journalLost)) {
		w.orders, w.orderDigest = w.orders+1, order.Digest
	}
	w.orderRemoved = order == nil
}

// recoverByCommand runs `etcdplan recover` on the running node that has the most complete log.
func (w *world) recoverByCommand() bool {
	survivors := w.hostsWhere(func(h *model.Host) bool {
		return w.Member(h.Actual.MemberID) != nil && hasGoodData(h) && h.Reporting && !h.Leaving && h.Actual.APIServer != nil
	})
	if w.runtime != onNodes || w.HasQuorum() || len(survivors) == 0 {
		return false
	}
	best := slices.MaxFunc(survivors, func(a, b *model.Host) int { return int(a.Revision - b.Revision) })
	w.RecoverByCommand(best, w.LogOf(best))
	w.beginNewCluster()
	return true
}

// beginNewCluster forgets what was true only of the replaced cluster.
func (w *world) beginNewCluster() {
	first := w.Recoveries[len(w.Recoveries)-1].Host
	w.printf("  %s starts the cluster %s", first.Name, w.ID)
	w.recoveries, w.regrowing, w.largest, w.holders, w.rewinds = len(w.Recoveries), true, 1, nil, rewinds{}
	w.tried[first.Actual.Config.Version], w.settled[first.Actual.Config.Revision] = true, true
	w.soaking, w.comparisons, w.behindSince, w.lostJournalAlone = soak{}, comparisons{}, time.Time{}, false
	delete(w.unmountedAt, first)
}

// checkOrder judges a decision by the promise that writes are given up only on a person's order, which is for now.
func (w *world) checkOrder(d cluster.Decision) {
	informed := !w.anyHost(func(h *model.Host) bool { return w.isOutOfDate(h) && h.Reporting })
	if informed && len(w.Recoveries) > 0 && w.Recoveries[len(w.Recoveries)-1].Host.Status.ClusterID == w.ID {
		for _, host := range w.hostsWhere(w.HasReplacedMember) {
			require(!slices.Contains(d.Endpoints, host.ClientURL), "clients were sent to a member of a replaced cluster")
			blamed := d.Reason == v1.ReasonForeignCluster && strings.Contains(d.Message, "address of "+host.Name+" ")
			require(!blamed, "a member of a replaced cluster stalled the plan")
		}
	}
	step, order := d.Journal.Step, w.plan.Order
	if step == nil || step.Recovery == nil {
		return
	}
	starts := step.Recovery.Stage == v1.StageStart && (w.Journal.Step == nil || w.Journal.Step.Recovery == nil || w.Journal.Step.Recovery.Stage != v1.StageStart)
	if !d.Claimed && !starts {
		return
	}
	require(order != nil && order.ClusterID == step.Recovery.Task.Replaces, "a recovery went ahead with no order that names the cluster")
	require(!w.plan.Suspend && !w.plan.Stopped, "a recovery went ahead for a plan that is suspended or stopped")
	if !informed || w.restored {
		return
	}
	require(order.ClusterID == w.ID, "a recovery began for a cluster that was already replaced")
	require(w.orders > w.spentOrder, "an order acted that could not act when it was first seen")
	host := w.Host(step.Host)
	if d.Claimed {
		// A person who has named a member as stopped answers for that member.
		named := w.anyHost(func(h *model.Host) bool { return slices.Contains(order.Stopped, h.Name) && w.Voting(h) })
		require(!w.HasQuorum() || order.GoesBack() || (named && !w.anyHost(w.isHealthy)) || w.journalLost, "a recovery began although the cluster had a quorum")
		require(host == nil || (host.Reporting && host.Actual.Error == ""), "a recovery began on a faulty host")
		require(host == nil || w.Preflight == nil || host.IsSetTo(*step.Config) || w.Preflight(host.Name, *step.Config).Reason == "", "a recovery began with an image that the host lacks")
	}
	if starts && order.From == v1.FromSurvivor {
		hasMore := func(h *model.Host) bool {
			return h.Actual.Fenced && h.Reporting && !h.NodeLost && !h.Leaving && hasGoodData(h) && w.Member(h.Actual.MemberID) != nil && h.Revision > host.Revision
		}
		require(!w.anyHost(hasMore) || w.rewound || w.journalLost, "a recovery passed over a more complete log")
	}
}

// noteRecoveryDecision records that a decision has reached the journal.
func (w *world) noteRecoveryDecision(p *pass) {
	if step := p.Journal.Step; step != nil && step.Recovery != nil {
		w.ordered[step.Recovery.Task.ID] = true
	}
	w.spentOrder = max(w.spentOrder, p.spendsOrder)
	for _, event := range p.Events {
		if event.Reason == v1.ReasonClusterReplaced {
			w.reported = append(w.reported, event.Message)
		}
	}
	w.regrowing = w.regrowing && (!p.Ready() || w.plan.Stopped)
}

// orderSpentBy returns the number of the order if a controller that observes now sees that it cannot act, and otherwise 0.
func (w *world) orderSpentBy() int {
	order, step := w.plan.Order, w.Journal.Step
	if order == nil || (step != nil && step.Recovery != nil) || w.anyHost(func(h *model.Host) bool { return h.Rebootstrapped }) {
		return 0
	}
	if order.ClusterID != w.ID || w.plan.Suspend || (!order.GoesBack() && w.anyHost(w.isHealthy)) {
		return w.orders
	}
	return 0
}

// checkRecovered judges what the runners have just done about recoveries, and reports whether they replaced the cluster.
func (w *world) checkRecovered(was moment) (replaced bool) {
	if replaced = len(w.Recoveries) > w.recoveries; replaced {
		recovery := w.Recoveries[len(w.Recoveries)-1]
		require(w.ordered[recovery.Task.ID], "a cluster was replaced by no step")
		require(recovery.Task.Replaces == recovery.Replaces() && len(w.Recoveries) == w.recoveries+1, "one order recovered twice")
		require(w.HasAgents || !w.ReplacedQuorum(recovery) || w.brokenWord(recovery), "a new cluster started beside a quorum of the old cluster")
		if w.beginNewCluster(); w.HasAgents && w.backup != nil {
			// The API's objects go back in time with the data.
			w.applyCommand("restore", nil)
		}
	}
	for _, recovery := range w.Recoveries {
		for i, before := range was.hosts {
			host := w.Hosts[i]
			listed := slices.ContainsFunc(recovery.Members, func(p v1.Peer) bool { return p.ID == before.memberID })
			if listed && before.hadData && host.Actual.MemberID != before.memberID {
				require(slices.Contains(w.KeptMembers, before.memberID), "the data of a replaced cluster was not kept")
			}
		}
		require(w.HasAgents || !w.ReplacedQuorum(recovery) || w.brokenWord(recovery) || w.restored, "a replaced cluster got its quorum back")
	}
	return replaced
}

// brokenWord reports whether a member of a replaced cluster runs where no runner can stop it, although a person has
// named it as stopped, or has removed its host.
func (w *world) brokenWord(recovery model.Recovery) bool {
	return w.anyHost(func(h *model.Host) bool {
		beyondRunner := h.NodeLost || h.Late || !h.Reporting
		vouchedFor := w.namedAsStopped[h.Actual.MemberID] || h.Removed() || w.lostData[h]
		return h.Actual.ClusterID == recovery.Replaces() && beyondRunner && vouchedFor && !h.Hung && !h.Killed && !h.Actual.Fenced
	})
}

// isFencedOnOrder reports whether a runner keeps the host's member stopped for a recovery.
func (w *world) isFencedOnOrder(host *model.Host) bool {
	return host.Actual.Fenced && len(w.ordered) > 0
}

// checkReported requires an Event that says what the latest recovery has given up.
func (w *world) checkReported() {
	if len(w.Recoveries) == 0 {
		return
	}
	latest := w.Recoveries[len(w.Recoveries)-1]
	about := slices.DeleteFunc(slices.Clone(w.reported), func(message string) bool { return !strings.HasPrefix(message, "the cluster "+w.ID+" has replaced") })
	require(len(about) > 0 && strings.Contains(about[0], fmt.Sprintf("up to revision %d.", latest.Revision)), "a recovery was not reported")
	require(len(about) == 1 || w.restored || w.journalLost, "a recovery was reported twice")
}

var blockToCommit = regexp.MustCompile("commit `recovery: \\{clusterID: \"(\\w+)\", from: (\\w+)")

// followRecoveryAdvice removes a refused order, and reports whether there was one.
func (w *world) followRecoveryAdvice(d cluster.Decision) bool {
	if d.Reason != v1.ReasonRecoveryRefused {
		return false
	}
	w.do("order none")
	return true
}

// giveQuorumUp recovers a cluster that has lost its quorum for good, as its status advises. It reports whether there
// is a new cluster.
func (w *world) giveQuorumUp() bool {
	if !w.willRecover || w.HasQuorum() {
		return false
	}
	if w.runtime == onNodes {
		w.printf("recover-by-command")
		recovered := w.recoverByCommand()
		w.watch(func() {})
		return recovered
	}
	before := w.ID
	w.do("plan suspend= stopped=")
	w.do("order none")
	for range 3 {
		w.do("pass")
		w.do("pass")
		w.do("wait 6m")
	}
	if w.ID != before {
		return true
	}
	hasLog := func(h *model.Host) bool { return w.Member(h.Actual.MemberID) != nil && hasGoodData(h) }
	available := apimeta.FindStatusCondition(w.reconcile("", 0).Status.Conditions, v1.AvailableCondition)
	advice := blockToCommit.FindStringSubmatch(available.Message)
	if advice == nil || advice[2] != string(v1.FromSurvivor) || w.HasQuorum() || w.anyHost(func(h *model.Host) bool { return hasLog(h) && h.Leaving }) || !w.anyHost(hasLog) {
		return false
	}
	require(advice[1] == w.ID, "the status advises an order for another cluster")
	w.do("order survivor stopped")
	for range 12 {
		w.do("pass")
		w.do("wait 30s")
	}
	require(w.ID != before || w.HasQuorum(), "the order that the status advises did not recover the cluster")
	return w.ID != before
}
