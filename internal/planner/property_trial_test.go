package planner_test

import (
	"encoding/json"
	"fmt"
	"reflect"
	"runtime/debug"
	"slices"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/model"
	"github.com/etcdplan/etcdplan/internal/planner"
)

// trial plays one script, and stops at the first promise that is broken.
type trial struct {
	story
	witness
	current      planner.Plan
	checksPurity bool

	restored, journalDeleted bool
	staysDown                *model.Host

	broken    string
	converged bool
}

type breach string

func play(t *testing.T, script []string, checksPurity bool) (tr *trial) {
	tr = &trial{story: story{t: t}, checksPurity: checksPurity}
	defer func() {
		switch cause := recover().(type) {
		case nil:
		case breach:
			tr.broken = string(cause)
		default:
			tr.broken = fmt.Sprint("panic: ", cause)
			tr.printf("%s", debug.Stack())
		}
	}()
	for _, line := range script {
		tr.do(line)
	}
	tr.converge()
	return tr
}

func (tr *trial) require(holds bool, otherwise string) {
	if !holds {
		panic(breach(otherwise))
	}
}

func (tr *trial) history() string {
	lines := slices.Compact(strings.Split(tr.out.String(), "\n"))
	for _, host := range tr.cluster.Hosts {
		if config := host.Truth.Config; config != nil {
			lines = append(lines, fmt.Sprintf("%s: member %s, %s %v, data %s, serving %t",
				host.Name, host.Truth.MemberID, config.Version, config.Flags, host.Truth.Data, tr.cluster.Serving(host)))
		}
	}
	return strings.Join(lines, "\n") + "\ncluster version " + tr.cluster.ClusterVersion.Series()
}

func (tr *trial) do(line string) {
	words := strings.Fields(line)
	if len(words) == 0 || !tr.possible(words) {
		return
	}
	switch words[0] {
	case "cluster", "empty":
		tr.story.do(words)
		tr.current = tr.plan()
		tr.startAfresh()
		tr.printf("%s", line)
	case "step":
		tr.printf("%s", line)
		tr.step(words[len(words)-1])
	case "settle":
		tr.printf("%s", line)
		tr.watch(tr.cluster.Settle)
	case "stays-down":
		tr.staysDown = tr.host(words[1])
	default:
		tr.printf("%s", line)
		tr.story.do(words)
		switch words[0] {
		case "plan", "request":
			tr.current = tr.plan()
		case "restore":
			tr.restored = true
		case "delete-journal":
			tr.journalDeleted = true
		}
		tr.watch(tr.cluster.React)
	}
}

// possible rules out what cannot happen, and what no planner could survive: the rebuilding
// of a host that held the last trace of the cluster.
func (tr *trial) possible(words []string) bool {
	c := tr.cluster
	switch words[0] {
	case "wipe":
		return tr.host(words[1]).Truth.Data == v1.DataPresent
	case "lead":
		return c.Serving(tr.host(words[1])) && !c.MemberOn(tr.host(words[1])).Learner
	case "restore":
		return tr.backup.hosts != nil
	case "rebuild":
		host := tr.host(words[1])
		serving, _ := c.Votes()
		return host.RunnerUp && c.Serving(host) && serving >= 2 && c.HasQuorum() && c.Journal.ClusterID != ""
	default:
		return true
	}
}

// step is one decision. The controller may die after writing the journal, or lose its call.
func (tr *trial) step(mishap string) planner.Decision {
	c := tr.cluster
	if tr.checksPurity {
		tr.checkPurity()
	}
	d := c.Decide(tr.current)
	tr.printEvents(d)
	if d.Call != nil {
		d.Journal.Step.HeldUntil = new(metav1.NewMicroTime(c.Now.Add(5 * time.Second)))
	}
	if d.Journal.Step != nil && tr.current.Strategy == v1.StrategyUnsafe {
		tr.unsafeSteps[d.Journal.Sequence] = true
	}
	if d.Claimed {
		tr.checkClaim(d.Journal.Step)
	}
	if d.Ready() {
		tr.checkMet()
	}

	switch mishap {
	case "dies":
		c.Journal = d.Journal
		return d
	case "loses-call":
		d.Call = nil
	}
	tr.watch(func() { c.Apply(d) })
	return d
}

func (tr *trial) checkPurity() {
	c := tr.cluster
	seen := c.Observe()
	before := tr.encode(seen)
	first, second := planner.Next(tr.current, seen, c.Now), planner.Next(tr.current, seen, c.Now)
	tr.require(tr.encode(seen) == before && reflect.DeepEqual(tr.current, tr.plan()), "Next changed its input")
	tr.require(reflect.DeepEqual(first, second), "equal inputs gave different decisions")
}

func (tr *trial) encode(value any) string {
	encoded, err := json.Marshal(value)
	tr.must(err)
	return string(encoded)
}

// converge ends the faults, but for lost data, the bad flag and one dead host, and mends the plan.
func (tr *trial) converge() {
	c := tr.cluster
	tr.printf("# The faults stop.")
	tr.do("check-fails none")
	withData := 0
	for _, host := range c.Hosts {
		if id := host.Truth.MemberID; host.Truth.Data == v1.DataPresent && slices.ContainsFunc(c.Members, isVoter(id)) {
			withData++
		}
	}
	tr.do("crashes")
	// A backup's member list may lack a voter that would need mending without a quorum.
	if !tr.restored {
		tr.do("crashes " + badFlag)
	}
	all := "recover"
	for _, host := range c.Hosts {
		all += " " + host.Name
	}
	tr.do(all)
	if _, voters := c.Votes(); voters > 0 && withData <= voters/2 || tr.looksRefounded() {
		return
	}
	for range 5 {
		c.AddHost()
	}
	mended := "plan suspend flags." + badFlag + " upgrade.allowDowngrade=true replacement.policy=OnDelete"
	if serving, voters := c.Votes(); tr.staysDown != nil && c.Serving(tr.staysDown) && serving-1 > voters/2 {
		tr.do("power-off " + tr.staysDown.Name)
		mended += " replacement.members=[" + tr.staysDown.Truth.MemberID + "]"
	}
	tr.do(mended)
	tr.do("request")

	var d planner.Decision
	retries := 1 // a step that the faults have doomed may yet fail
	for steps, idle := 0, 0; steps < 60 && idle < 20; {
		if d = tr.step(""); d.Ready() {
			tr.checkRest()
			tr.converged = true
			return
		}
		tr.watch(c.Settle)
		if idle++; d.Claimed {
			steps, idle = steps+1, 0
		}
		switch {
		case idle > 2 && retries > 0 && (d.Reason == v1.ReasonRolledBack || d.Reason == v1.ReasonHalted):
			retries--
			tr.do("request")
		case idle > 2:
			c.Now = c.Now.Add(2 * time.Minute)
		}
	}
	tr.printOutcome(d)
	tr.require(false, "the plan stays at "+d.Reason)
}

// looksRefounded is a stall that is meant. Once the claim of a removal is gone, a lone voter
// beside the removed member's data cannot be told from an emptied founder beside its peer.
func (tr *trial) looksRefounded() bool {
	c := tr.cluster
	removed := func(h *model.Host) bool {
		return h.Truth.Data == v1.DataPresent && !slices.ContainsFunc(c.Members, hasID(h.Truth.MemberID))
	}
	_, voters := c.Votes()
	return voters == 1 && slices.ContainsFunc(c.Hosts, removed) && (tr.restored || tr.journalDeleted || !c.HasQuorum())
}

// checkRest follows a Ready decision that has been applied.
func (tr *trial) checkRest() {
	c := tr.cluster
	before, first := tr.encode(c.Observe()), c.Decide(tr.current)
	c.Now = c.Now.Add(2 * time.Hour)
	later := tr.step("")
	tr.require(later.Ready() && later.Call == nil && len(later.Notices) == 0 && reflect.DeepEqual(first.Status, later.Status) &&
		tr.encode(c.Observe()) == before, "a decision at rest changed something")
	tr.require(len(planner.Next(tr.current, c.Observe(), c.Now).HashTargets) == 0, "a decision at rest asked for hashes")
}
