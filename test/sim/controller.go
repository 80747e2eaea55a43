package sim

import (
	"context"
	"encoding/json"
	"errors"
	"iter"
	"math"
	"reflect"
	"slices"
	"strconv"
	"time"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/model"
	"github.com/etcdplan/etcdplan/internal/plan"
	"github.com/etcdplan/etcdplan/internal/planner"
	"github.com/etcdplan/etcdplan/internal/reconcile"
)

// controller is one controller process. It runs package reconcile, as the real controller does.
type controller struct {
	identity string
	highest  *v1.RevisionMark
	usage    *cluster.Usage
	// resume runs the current pass up to its next pause, or to its end. abandon ends the pass at once.
	resume  func() (pausePoint, bool)
	abandon func()
}

// pausePoint is a place in a pass at which a controller can stall or die.
type pausePoint int

const (
	// beforeWrite comes before each write but the first.
	beforeWrite pausePoint = iota
	// afterPlanCheck comes before the first write, and only in a pass that claims a step.
	afterPlanCheck
)

// pass is one reconcile: an observation, and the decision on it. It implements reconcile.Source and reconcile.Writer.
type pass struct {
	cluster.Decision
	w      *world
	mishap string
	plan   plan.Plan
	// generation is that of the observed plan.
	generation int64
	// editedBeforeActing means that the spec changed before the pass began to act on its decision.
	editedBeforeActing bool
	// pause returns false if the controller has died.
	pause func(pausePoint) bool
	dead  bool

	journalRead    v1.EtcdJournalSpec
	journalVersion int
	membersRead    map[string]memberRead
	// accidents is how many faults and edits had happened when the pass observed the cluster.
	accidents int
	// frozen are the flapping voters that were down at observedAt.
	frozen     []string
	observedAt time.Time
	showsLoss  bool
	// spendsOrder is the number of an order that this pass has seen to be unable to act, or 0.
	spendsOrder int
	// subjectDown means that the member of the step that the pass claims was down at observedAt.
	subjectDown bool
	// sawBucketBehind is the real state of the bucket at observedAt.
	sawBucketBehind bool
}

var errInterrupted = errors.New("the controller has died, the API server is down, the plan has changed, or someone else wrote first")

type delayedCall struct {
	deadline time.Time
	arrive   func()
}

func (w *world) newController() *controller {
	c := &controller{identity: "manager-" + strconv.Itoa(len(w.controllers)+1)}
	w.controllers = append(w.controllers, c)
	return c
}

// endPass drops the writes that the controller's current pass has not made.
func (c *controller) endPass() {
	if c.abandon != nil {
		c.abandon()
	}
	c.resume, c.abandon = nil, nil
}

// reconcile runs one pass of the leading controller. A mishap, if any, happens after that number of writes.
func (w *world) reconcile(mishap string, writes int) cluster.Decision {
	decision := w.decide(w.leader, mishap)
	switch mishap {
	case "dies":
		w.write(w.leader, writes)
		w.leader = w.newController()
	case "stalls":
		w.write(w.leader, writes)
		w.leader, w.deposed = w.newController(), w.leader
	case "stalls-after-check":
		if decision.Claimed {
			w.leader.advance()
		}
		w.leader, w.deposed = w.newController(), w.leader
	case "loses-reply":
		w.write(w.leader, writes+1)
	default:
		w.finish(w.leader)
	}
	return decision
}

func (w *world) finish(c *controller) { w.write(c, math.MaxInt) }

// write lets the controller's current pass make this many more writes.
func (w *world) write(c *controller, writes int) {
	for writes > 0 && c.resume != nil {
		if c.advance() == beforeWrite {
			writes--
		}
	}
}

// advance runs the current pass up to its next pause, or to its end.
func (c *controller) advance() pausePoint {
	point, paused := c.resume()
	if !paused {
		c.endPass()
	}
	return point
}

// decide starts a pass. The pass makes no write until write lets it.
func (w *world) decide(c *controller, mishap string) cluster.Decision {
	if c.endPass(); !w.apiServerUp() {
		return cluster.Decision{}
	}
	w.Passes++
	in := &reconcile.Input{Plan: w.plan, Observation: w.observe()}
	p := &pass{
		w: w, mishap: mishap, plan: w.plan, generation: w.object.Generation,
		frozen: w.noteFailures(), observedAt: w.Now, sawBucketBehind: w.bucketIsBehind(w.Journal), membersRead: map[string]memberRead{},
	}
	in.HighestRevision, in.Usage = c.highest, c.usage
	if mishap == "twice" {
		w.checkPurity(in.Observation)
	}
	p.Decision = must(reconcile.Decide(context.Background(), p, in))
	w.printDecision(c, p.Decision)
	w.checkDecision(p.Decision)
	w.checkOrder(p.Decision)
	p.spendsOrder = w.orderSpentBy()
	w.checkBackups(in.Observation, p.Decision)
	w.checkRewind(in.Observation, p.Decision)
	c.highest, c.usage = p.HighestRevision, w.UsageAfter(p.Decision)
	p.subjectDown = p.Claimed && w.anyHost(func(h *model.Host) bool { return h.Name == p.Journal.Step.Host && !w.isHealthy(h) })

	p.journalRead, p.journalVersion, p.accidents, p.showsLoss = in.Journal, w.journalVersion, w.accidents, w.showsLoss(in.Observation)
	for _, host := range w.Hosts {
		p.membersRead[host.Name] = w.readMember(host)
	}
	c.resume, c.abandon = iter.Pull(func(pause func(pausePoint) bool) {
		p.pause, p.editedBeforeActing = pause, p.generation != w.object.Generation
		_ = reconcile.Act(context.Background(), p, c.identity, in, &p.Decision) // the only error is errInterrupted
	})
	return p.Decision
}

func (w *world) checkPurity(observed cluster.Observation) {
	before := must(json.Marshal(observed))
	first, second := planner.Next(w.plan, observed, w.Now), planner.Next(w.plan, observed, w.Now)
	require(slices.Equal(before, must(json.Marshal(observed))) && reflect.DeepEqual(w.plan, plan.Parse(&w.object)), "the planner changed its input")
	require(reflect.DeepEqual(first, second), "equal inputs gave different decisions")
}

func (w *world) printDecision(c *controller, d cluster.Decision) {
	if w.transcript == nil {
		return
	}
	for _, event := range d.Events {
		w.printf("  ! %s: %s", event.Reason, event.Message)
	}
	if d.Claimed {
		w.printf("  %s claims step %d: %s", c.identity, d.Journal.Sequence, d.Journal.Step.Summary)
	} else {
		w.printf("  %s: %s", d.Reason, d.Message)
	}
}
