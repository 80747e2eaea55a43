// Package sim checks the real planner's guarantees in random histories of the model.
//
// It adds only faults, a clock, and controllers that write as the real controller does. Each guarantee is judged
// by the model's real state and by what the planner does, never by what the planner says about the cluster. Equal
// scripts give equal histories.
package sim

import (
	"fmt"
	"runtime/debug"
	"slices"
	"strings"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/model"
	"github.com/etcdplan/etcdplan/internal/plan"
)

// Result is the outcome of one history.
type Result struct {
	// Broken describes the first guarantee that was broken, or is empty.
	Broken string
	// Converged means that the plan became Ready. It is false if a guarantee was broken, or if the faults made that impossible.
	Converged bool
	Passes    int
	// Steps counts the claims that reached the journal.
	Steps map[v1.Action]int
}

// world is everything in one history.
type world struct {
	*model.Cluster
	Result
	past
	api

	runtime string
	// hasHadMember marks the slots for pods that have been used. A slot never gets a second member.
	hasHadMember map[*model.Host]bool
	object       v1.EtcdLifecyclePlan
	plan         plan.Plan
	// hasCA means that the hosts have certificates. cutOffAskedFor is true once a plan has ended the trust in a previous CA.
	hasCA, cutOffAskedFor bool
	// previous is the spec that a revert brings back.
	previous *v1.EtcdLifecyclePlanSpec

	// leader is the controller that holds the Lease. deposed, if set, has lost the Lease and has not noticed.
	leader, deposed *controller
	controllers     []*controller
	hashings        int
	// delayedCalls are calls that have been sent, and have yet to reach etcd.
	delayedCalls []delayedCall
	// subject is the host of the latest step that had one.
	subject string
	// staysDown is the host that dies for good when the other faults stop.
	staysDown *model.Host

	// transcript is nil unless the caller wants one.
	transcript *strings.Builder
}

type breach string

// Play runs a script, then stops the faults, and waits for the plan to become Ready.
func Play(script []string) Result { return play(script, nil) }

func play(script []string, transcript *strings.Builder) (result Result) {
	w := &world{transcript: transcript, hasHadMember: map[*model.Host]bool{}, Result: Result{Steps: map[v1.Action]int{}}}
	defer func() {
		switch cause := recover().(type) {
		case nil:
		case breach:
			w.Broken = string(cause)
			w.describe()
		default:
			w.Broken = fmt.Sprint("panic: ", cause)
			w.printf("%s", debug.Stack())
		}
		for _, c := range w.controllers {
			c.endPass()
		}
		result = w.Result
	}()
	w.printf("%s", script[0])
	w.start(strings.Fields(script[0]))
	for _, line := range script[1:] {
		w.do(line)
	}
	w.converge()
	return w.Result
}

// require ends the history at the first guarantee that is broken.
func require(holds bool, otherwise string) {
	if !holds {
		panic(breach(otherwise))
	}
}

// Shrink drops every line of a script that is not needed to break the same guarantee.
func Shrink(script []string) []string {
	broken := Play(script).Broken
	for _, lines := range []int{16, 4, 2, 1, 1} {
		for i := len(script) - lines; i > 0; i -= lines {
			if shorter := slices.Delete(slices.Clone(script), i, i+lines); Play(shorter).Broken == broken {
				script = shorter
			}
		}
	}
	return script
}

// Transcript returns the script, with the effects of each line indented below it.
func Transcript(script []string) string {
	var transcript strings.Builder
	play(script, &transcript)
	// Only repeated effects are merged. The transcript must keep every line of the script, or it would not replay.
	sameEffect := func(a, b string) bool { return a == b && strings.HasPrefix(a, " ") }
	return strings.Join(slices.CompactFunc(strings.Split(transcript.String(), "\n"), sameEffect), "\n")
}

func (w *world) printf(format string, args ...any) {
	if w.transcript != nil {
		fmt.Fprintf(w.transcript, format+"\n", args...)
	}
}

func (w *world) describe() {
	w.printf("# %s. Cluster version %s, leader %s, members:", w.Broken, w.ClusterVersion.Series(), w.Leader)
	for _, member := range w.Members {
		w.printf("#   %s at %s, learner %t", member.ID, member.PeerURL, member.Learner)
	}
	for _, host := range w.Hosts {
		if config := host.Actual.Config; config != nil {
			w.printf("#   %s has %s on %s %v, data %s, serving %t", host.Name, host.Actual.MemberID, config.Version, config.Flags, host.Actual.Data, w.Serving(host))
		}
		if cas := host.Actual.Certificates; cas != nil {
			w.printf("#   %s signs with %s after %q at the stage %q, and trusts %v; its API server trusts %v", host.Name, cas.CA.ID, cas.Previous, cas.Stage, host.Trusts, host.APIServerTrusts)
		}
	}
}

func (w *world) hostsWhere(selects func(*model.Host) bool) []*model.Host {
	var hosts []*model.Host
	for _, host := range w.Hosts {
		if selects(host) {
			hosts = append(hosts, host)
		}
	}
	return hosts
}

func (w *world) anyHost(selects func(*model.Host) bool) bool {
	return slices.ContainsFunc(w.Hosts, selects)
}
