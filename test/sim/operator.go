package sim

import (
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/model"
)

const (
	// maxSteps is far more steps than any change of plan takes.
	maxSteps = 100
	// maxIdlePasses is how many passes may go by with no step. Most of those passes are minutes apart.
	maxIdlePasses = 30
)

// converge stops the faults, and requires the plan to become Ready, with an operator who does what the Ready
// message asks. Lost and damaged data, the bad flag and one dead host remain.
func (w *world) converge() {
	w.printf("# The faults stop.")
	if !w.stopFaults() {
		return
	}
	var d cluster.Decision
	for steps, idle := 0, 0; steps < maxSteps && idle < maxIdlePasses; {
		earlier := d
		if d = w.reconcile("", 0); d.Ready() && d.Journal.Step == nil && !w.owesUpkeep() && !w.machinesAreGoing() {
			w.checkRest()
			w.checkReported()
			if w.Converged = !w.plan.Stopped; w.Converged {
				return
			}
		}
		if idle++; d.Claimed {
			steps, idle = steps+1, 0
		}
		switch {
		case d.Ready() && !w.machinesAreGoing() && (d.Journal.Step != nil || w.owesUpkeep()):
			w.awaitUpkeep(d, idle)
		case d.Message != earlier.Message || (d.Reason == v1.ReasonProgressing && idle < 3):
			w.wait(2 * passTakes)
		case w.followAdvice(d):
			w.wait(6 * passTakes)
		default:
			w.wait(3 * time.Minute)
		}
	}
	require(false, "the plan stays at "+d.Reason)
}

// stopFaults ends the faults that can end, and reports whether a quorum survives.
func (w *world) stopFaults() bool {
	w.do("check-fails")
	// The bad flag stops crashing etcd in two cases. A restored journal may lack a voter that needs a repair. On
	// nodes, an outage that the agents may not end also stops the controller.
	if w.restored || w.runtime == onNodes {
		w.do("crashes")
	} else {
		w.do("crashes " + badFlag)
	}
	w.do("recover")
	w.do("backups-recover")
	if schedule := w.object.Spec.Snapshots.Schedule; schedule != "" && schedule != v1.ScheduleNever {
		w.do("plan schedule=")
	}
	clear(w.stale)
	w.do("wait 6s")
	w.do("wake")
	if _, declared := w.object.Spec.Flags[badFlag]; declared {
		w.do("plan " + badFlag + "=")
	}

	w.giveQuorumUp()
	withData := w.hostsWhere(func(h *model.Host) bool {
		member := w.Member(h.Actual.MemberID)
		return member != nil && !member.Learner && hasGoodData(h) && !h.Hung
	})
	serving, voters := w.Votes()
	if (voters > 0 && len(withData) <= voters/2) || !w.apiServerUp() || w.looksRebootstrapped() {
		return false
	}
	if host := w.staysDown; host != nil && w.Voting(host) && min(serving, len(withData))-1 > voters/2 {
		w.do("power-off " + host.Name)
	}
	// The API server of a node that is being removed does not count once its member is gone.
	return w.runtime != onNodes || w.anyHost(func(h *model.Host) bool { return w.servesAPI(h) && (!h.Leaving || w.MemberOn(h) != nil) })
}

// looksRebootstrapped reports whether the plan is meant to stall. Once the journal has lost the step of a removal, a
// lone voter cannot be told from an initial member that restarted empty. That is so beside the removed member's
// data, and under a restored journal that lists the removed member.
func (w *world) looksRebootstrapped() bool {
	removed := func(h *model.Host) bool { return h.Actual.Data == v1.DataPresent && w.Member(h.Actual.MemberID) == nil }
	_, voters := w.Votes()
	return (voters == 1 && w.anyHost(removed) && !w.HasQuorum()) || w.lostJournalAlone
}

// loseJournal records the loss of the journal, and whether that leaves a lone voter with a peer that it has removed.
func (w *world) loseJournal() {
	_, voters := w.Votes()
	hasPeer := len(w.Journal.Members) > 1 || len(w.hostsWhere(func(h *model.Host) bool { return h.Status.MemberID != "" })) > 1
	w.behindSince = time.Time{}
	w.journalLost, w.lostJournalAlone = true, w.lostJournalAlone || (voters == 1 && hasPeer)
}

func (w *world) machinesAreGoing() bool {
	return slices.ContainsFunc(w.Machines, func(m cluster.Machine) bool { return m.Deleting })
}

var memberToReplace = regexp.MustCompile(`add (a\d+) to spec\.replacement|\((a\d+)\) differs from the majority`)

// followAdvice does what the Ready message asks, and reports whether the message asked for anything.
func (w *world) followAdvice(d cluster.Decision) bool {
	says := func(words string) bool { return strings.Contains(d.Message, words) }
	switch named := memberToReplace.FindStringSubmatch(d.Message); {
	case w.followRecoveryAdvice(d), w.followRotationAdvice(d):
	case d.Ready() && w.plan.Stopped:
		w.do("plan stopped=")
	case d.Ready():
		// Only the deletion of Machines is left. Under the policy Manual, their members stay until a person replaces them.
		return w.replace(w.hostsWhere(func(h *model.Host) bool { return h.Leaving })...)
	case says("unset spec.suspend"):
		w.do("plan suspend=")
	case says("set spec.upgrade.allowDowngrade"):
		w.do("plan allowDowngrade=true")
	case w.staysDown != nil && says(w.staysDown.Name+" did not stay healthy") && !w.Serving(w.staysDown) && w.replace(w.staysDown):
		// A retry has not helped, so the member is replaced.
	case says("request a reconcile"), says("fix or replace the member"):
		w.do("request")
	case w.followQuotaAdvice(d):
	case named != nil:
		member := w.Member(named[1] + named[2])
		return member != nil && w.replace(w.HostOf(member))
	case says("find the right copy"):
		return w.replace(w.hostsWhere(func(h *model.Host) bool { return h.Diverged })...)
	case says("set spec.staticPods.apiServerEndpoints: AllMembers"):
		w.do("plan endpoints=AllMembers")
	case says("is gone for good"), says("bring that API server back first"), says("bring that node back"), says("remove that node"):
		return w.giveUpDeadHost()
	case says("this takes at least 3 members"):
		w.do("plan members=3")
	case says("raise spec.scaling.members"):
		w.do("plan members=" + strconv.Itoa(w.plan.Members+1))
	case d.Reason == v1.ReasonWaitingForHosts, says("use another node"), says("add a node"):
		hosts := len(w.Hosts)
		w.do("add-host")
		return len(w.Hosts) > hosts
	case d.Reason == v1.ReasonOutsideWindow:
		w.do("wait " + (time.Duration((24+windowOpens-w.Now.Hour())%24) * time.Hour).String())
	default:
		return false
	}
	return true
}

func (w *world) replace(hosts ...*model.Host) bool {
	ids := w.object.Spec.Replacement.Members
	before := len(ids)
	for _, host := range hosts {
		if member := w.MemberOn(host); member != nil && !slices.Contains(ids, member.ID) {
			ids = append(slices.Clone(ids), member.ID)
		}
	}
	if len(ids) > before {
		w.do("plan replace=" + strings.Join(ids, ","))
	}
	return len(ids) > before
}

// giveUpDeadHost replaces the member of the host that stays down. The next call removes that host.
func (w *world) giveUpDeadHost() bool {
	host := w.staysDown
	switch {
	case host == nil || host.Reporting:
		return false
	case w.replace(host):
	case host.Leaving:
		return false
	case w.runtime == onNodes:
		w.do("delete-machine " + host.Name)
	default:
		w.do("leave " + host.Name)
	}
	return true
}

// checkRest requires that a Ready plan causes no write for hours, except for a snapshot or a restore test. The
// schedules leave one of a few such periods free of both.
func (w *world) checkRest() {
	last := w.settle()
	for range 8 {
		first, made, writes, hashings := last, w.backupsMade(), w.writes, w.hashings
		w.wait(2 * time.Hour)
		last = w.reconcile("", 0)
		require(last.Ready() && len(last.Events) == 0, "a converged plan caused a write")
		quiet := w.writes == writes && reflect.DeepEqual(first.Status, last.Status) && reflect.DeepEqual(first.DesiredState, last.DesiredState)
		if !quiet {
			last = w.settle()
			first.Journal.Backup = last.Journal.Backup
			require(w.backupsMade() > made && same(&first.Journal, &last.Journal), "a converged plan caused a write")
		}
		if require(w.hashings == hashings, "a converged plan hashed the database"); quiet {
			w.checkBackedUp(last)
			return
		}
	}
	require(false, "backups never came to rest")
}

// settle gives the objects around the cluster two passes to catch up, and more while a backup is under way.
func (w *world) settle() (d cluster.Decision) {
	for passes, busy := 0, true; passes < 2 || busy; passes++ {
		require(passes < maxIdlePasses, "backups never came to rest")
		before := w.Journal.Backup
		w.wait(passTakes)
		d = w.reconcile("", 0)
		busy = !same(before, w.Journal.Backup)
	}
	return d
}
