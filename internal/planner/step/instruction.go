package step

import (
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/planner/gate"
	"github.com/etcdplan/etcdplan/internal/planner/journal"
	"github.com/etcdplan/etcdplan/internal/planner/state"
)

// localRollbackGrace delays a runner's own rollback, so that a controller which is up, and sees every member, decides first.
const localRollbackGrace = 5 * time.Second

// A task is a runner's part of a step.
type task struct {
	name v1.Task
	// fill adds the task's own fields to its instruction.
	fill func(s *state.State, host *cluster.Host, in *v1.Instruction)
}

// withdrawal tells a runner not to carry out the step's instruction, if it has not begun.
var withdrawal = task{v1.TaskNone, func(*state.State, *cluster.Host, *v1.Instruction) {}}

// instruct sets the Writer's Instruction for the step in progress. A runner that has never reported
// gets only a withdrawal, because an instruction must name the host's incarnation.
func instruct(w *journal.Writer, t task) gate.Result {
	host := w.Host(w.Journal.Step.Host)
	in := &v1.Instruction{Sequence: w.Journal.Sequence, Task: t.name, Incarnation: host.Status.Incarnation, ClusterID: w.Journal.ClusterID}
	if w.PausedID != "" && t.name != v1.TaskNone {
		// The runner needs these for its own check of the quorum, just before it stops the member.
		m := w.Members.On(host)
		in.MemberID, in.Peers, in.RequiredVoters = m.ID, w.PeersOf(m), int32(requiredVoters(w.State, w.Journal.Step))
	}
	t.fill(w.State, host, in)
	if host.HasReported() || t.name == v1.TaskNone {
		w.Instruction = in
	}
	return gate.Open()
}

// requiredVoters returns how many other voters must answer just before the runner stops etcd. That
// repeats the Quorum gate for the moment at which the runner acts.
func requiredVoters(s *state.State, claim *v1.Claim) int {
	switch voters := len(s.Voters); {
	case s.Plan.Unsafe() && !claim.Secures:
		return state.Quorum(voters) - 1
	case claim.Phase == v1.PhaseUpgrading || claim.Secures:
		return max(voters-1, state.Quorum(voters))
	default:
		return state.Quorum(voters)
	}
}

// runnerTimeout returns how long a runner waits for what it has restarted.
func runnerTimeout(s *state.State) *metav1.Duration {
	return &metav1.Duration{Duration: s.Plan.MemberTimeout + localRollbackGrace}
}

// answered reports whether the host's runner has answered the step's instruction.
func answered(s *state.State, host *cluster.Host) bool {
	return host.Status.Sequence >= s.Journal.Sequence
}

// awaitAnswer keeps the step's instruction in front of a runner that has not answered. If the step
// is no longer wanted, it withdraws the instruction. failsAs is the reason for a runner that is stuck.
func awaitAnswer(w *journal.Writer, host *cluster.Host, t task, wanted bool, failsAs string) Progress {
	if !wanted {
		t = withdrawal
	}
	instruct(w, t)
	switch summary := w.Journal.Step.Summary; {
	case !host.Reporting:
		return waiting(gate.Closed(v1.ReasonAgentUnavailable, "%s is not reporting, and may still %s; %s. If %s is gone for good, replace its member",
			w.Observed.RunnerName(host.Name), summary, w.Observed.FixRunnerHint, host.Name))
	case host.Status.Waiting != "":
		return waiting(gate.Closed(failsAs, "cannot %s: %s", summary, host.Status.Waiting))
	default:
		return running()
	}
}

// notCarriedOut reads the runner's answer. If the runner did not carry the instruction out, it
// returns true, with the progress that ends the step.
func notCarriedOut(w *journal.Writer, host *cluster.Host, failsAs string) (Progress, bool) {
	switch claim := w.Journal.Step; host.Status.Outcome {
	case v1.OutcomeWithdrawn:
		return cancelled(w.Observed.RunnerName(host.Name) + " has confirmed that the step will not run"), true
	case v1.OutcomeRefused:
		w.BackOff(claim.Action, host.Name, failsAs, "could not "+claim.Summary+": "+host.Status.Detail)
		return failed(), true
	default:
		return running(), false
	}
}

// awaitStart says why a member that its runner has started is not up yet. It is open if there is no known cause.
func awaitStart(s *state.State, host *cluster.Host) Progress {
	switch {
	case host.Status.Waiting != "":
		return waiting(gate.Closed(v1.ReasonHostError, "%s cannot start: %s", host.Name, host.Status.Waiting))
	case host.Status.CrashLooping:
		return waiting(gate.Pending("%s keeps exiting%s; spec.rollout.memberTimeout gives it until %s",
			host.Name, gate.Aside(host.Status.LastExit), gate.Time(s.Journal.Step.TakenAt.Add(s.Plan.MemberTimeout))))
	default:
		return running()
	}
}

// apiServerURLs returns the API servers that a runner checks just before it takes these down. That
// repeats the Endpoints gate for the moment at which the runner acts.
func apiServerURLs(s *state.State, down []*cluster.Host) []string {
	var urls []string
	for _, host := range s.APIServersNeeded(down) {
		urls = append(urls, host.Status.APIServer.URL)
	}
	return urls
}
