package sim

import (
	"cmp"
	"encoding/json"
	"reflect"
	"slices"
	"strconv"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/plan"
	"github.com/etcdplan/etcdplan/internal/planner"
)

// These are the real controller's.
const (
	callTimeout = 3 * time.Second
	clockSkew   = time.Second
	holdFor     = callTimeout + clockSkew + time.Second
)

// controller is one manager process. It keeps the order of package controllers.
type controller struct {
	identity string
	highest  *v1.RevisionMark
	// unfinished are the writes that its pass has yet to make. One that returns false ends the pass.
	unfinished []func() bool
}

// pass is one observation, and what was decided on it.
type pass struct {
	cluster.Decision
	by     *controller
	mishap string
	plan   plan.Plan

	journalRead    v1.EtcdJournalSpec
	journalVersion int
	// accidents is how many of the world's it has to answer for.
	accidents int
	// frozen are the flapping voters that it found down, at observedAt.
	frozen     []string
	observedAt time.Time
	showsLoss  bool
	// callBy is zero without the hold.
	callBy time.Time
}

type delayedCall struct {
	deadline time.Time
	arrive   func()
}

func (w *world) newController() *controller {
	w.controllers++
	return &controller{identity: "manager-" + strconv.Itoa(w.controllers)}
}

// reconcile is a pass of the leader, with a mishap that may come after a number of writes.
func (w *world) reconcile(mishap string, writes int) cluster.Decision {
	decision := w.decide(w.leader, mishap)
	switch mishap {
	case "dies":
		w.write(w.leader, writes)
		w.leader = w.newController()
	case "stalls":
		w.write(w.leader, writes)
		w.leader, w.deposed = w.newController(), w.leader
	case "loses-reply":
		w.write(w.leader, writes+1)
	default:
		w.finish(w.leader)
	}
	return decision
}

func (w *world) finish(c *controller) { w.write(c, len(c.unfinished)) }

func (w *world) write(c *controller, writes int) {
	for ; writes > 0 && len(c.unfinished) > 0; writes-- {
		if next := c.unfinished[0]; next() {
			c.unfinished = c.unfinished[1:]
		} else {
			c.unfinished = nil
		}
	}
}

func (w *world) decide(c *controller, mishap string) cluster.Decision {
	if c.unfinished = nil; !w.apiServerUp() {
		return cluster.Decision{}
	}
	w.Passes++
	seen, frozen := w.observe(), w.noteLapses()
	seen.HighestRevision = c.highest
	if mishap == "twice" {
		w.checkPurity(seen)
	}
	d := planner.Next(w.plan, seen, w.Now)
	if d.Endpoints != nil && !slices.Equal(d.Endpoints, seen.Endpoints) {
		w.Endpoints, seen.Endpoints = d.Endpoints, d.Endpoints
		w.writes++
		d = planner.Next(w.plan, seen, w.Now)
	}
	// Hashes of a large database come in a later pass.
	if d.Hashing != nil && mishap != "hashes-slowly" {
		seen.Hashes = w.Hashes(*d.Hashing)
		w.hashings++
		if seen.Hashes.Failed == "" {
			w.noteHashed(*d.Hashing)
		}
		d = planner.Next(w.plan, seen, w.Now)
	}
	w.printDecision(c, d)
	w.checkDecision(d)
	w.checkRewind(seen, d)
	c.highest = d.HighestRevision

	p := &pass{
		Decision: d, by: c, mishap: mishap, plan: w.plan,
		journalRead: seen.Journal, journalVersion: w.journalVersion, accidents: w.accidents,
		frozen: frozen, observedAt: w.Now, showsLoss: w.showsLoss(seen),
	}
	c.unfinished = append(c.unfinished, func() bool { return w.writeJournal(p) })
	for _, host := range w.Hosts {
		read := w.readMember(host)
		if spec, kept := d.Members[host.Name]; kept && !same(&spec, &read.spec) {
			c.unfinished = append(c.unfinished, func() bool {
				if !w.apiServerUp() || !w.isAsRead(host, read) {
					return false
				}
				w.writes++
				w.watch(func() { w.setSpec(host, spec) })
				return true
			})
		}
	}
	if d.Call != nil {
		c.unfinished = append(c.unfinished, func() bool { w.send(p); return true })
	}
	c.unfinished = append(c.unfinished, func() bool { w.arrange(p); return true })
	return d
}

func (w *world) writeJournal(p *pass) bool {
	if p.Call != nil {
		w.hold(p)
	}
	current := p.journalVersion == w.journalVersion
	if !same(&p.Journal, &p.journalRead) {
		if !w.apiServerUp() || !current {
			return false
		}
		w.writes++
		w.setJournal(p.Journal)
		if p.Claimed {
			w.Steps[p.Journal.Step.Action]++
			w.noteClaim(p.Journal.Step)
			w.subject = cmp.Or(p.Journal.Step.Host, w.subject)
		}
	}
	if current {
		w.lossNoticed = w.lossNoticed || p.showsLoss
		for _, id := range p.frozen {
			w.seenFrozenAt[id] = p.observedAt
		}
	}
	if p.Ready() && current {
		w.noteMet(p.plan)
	}
	w.stopAskedFor = w.stopAskedFor || p.plan.Stopped
	if p.Journal.Step != nil && p.plan.Strategy == v1.StrategyUnsafe {
		w.unsafeSteps[p.Journal.Sequence] = true
	}
	// What another controller has looked at meanwhile must have reached the journal, if it matters.
	w.accidentsSeen = max(w.accidentsSeen, p.accidents)
	p.accidents = w.accidentsSeen
	return true
}

func (w *world) hold(p *pass) {
	step := p.Journal.Step
	running := step.HeldUntil != nil && w.Now.Before(step.HeldUntil.Time)
	if running && step.Holder != p.by.identity {
		return
	}
	p.callBy = w.Now.Add(callTimeout)
	if !running || step.HeldUntil.Time.Before(p.callBy.Add(clockSkew)) {
		step.Holder, step.HeldUntil = p.by.identity, new(metav1.NewMicroTime(w.Now.Add(holdFor)))
	}
}

func (w *world) send(p *pass) {
	if !w.Now.Before(p.callBy) || p.mishap == "loses-call" {
		return
	}
	arrive := func() {
		w.writes++
		w.watchCall(p, func() {
			members, downgradeTo := slices.Clone(w.Members), w.DowngradeTo
			if err := w.Call(*p.Call); err != nil {
				w.printf("  etcd refuses %s %s: %v", p.Call.Action, p.Call.MemberID, err)
			} else {
				w.printf("  etcd takes %s %s", p.Call.Action, p.Call.MemberID)
			}
			if !slices.Equal(members, w.Members) || downgradeTo != w.DowngradeTo {
				w.checkTookEffect(p.Journal.Sequence)
			}
		})
	}
	if p.mishap == "delays-call" {
		w.onTheWire = append(w.onTheWire, delayedCall{p.callBy, arrive})
	} else {
		arrive()
	}
}

func (w *world) arrange(p *pass) {
	if !w.apiServerUp() {
		return
	}
	holds := slices.Clone(w.Machines)
	w.Arrange(*p.DesiredState)
	w.checkHooks(holds, p)
	for _, name := range p.Forget {
		w.writes++
		w.Host(name).Outside = true
	}
}

func (w *world) checkPurity(seen cluster.Observation) {
	before := must(json.Marshal(seen))
	first, second := planner.Next(w.plan, seen, w.Now), planner.Next(w.plan, seen, w.Now)
	require(slices.Equal(before, must(json.Marshal(seen))) && reflect.DeepEqual(w.plan, plan.Parse(&w.object)), "the planner changed its input")
	require(reflect.DeepEqual(first, second), "equal inputs gave different decisions")
}

func (w *world) printDecision(c *controller, d cluster.Decision) {
	if w.transcript == nil {
		return
	}
	for _, notice := range d.Events {
		w.printf("  ! %s: %s", notice.Reason, notice.Message)
	}
	if d.Claimed {
		w.printf("  %s claims step %d: %s", c.identity, d.Journal.Sequence, d.Journal.Step.Summary)
	} else {
		w.printf("  %s: %s", d.Reason, d.Message)
	}
}
