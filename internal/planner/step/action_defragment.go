package step

import (
	"cmp"
	"fmt"
	"time"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/plan"
	"github.com/etcdplan/etcdplan/internal/planner/gate"
	"github.com/etcdplan/etcdplan/internal/planner/journal"
	"github.com/etcdplan/etcdplan/internal/planner/state"
)

// defragment has a runner restart one member as it runs, and shrink the member's file while it serves no client.
type defragment struct{}

// Defragment returns the step that defragments a healthy member. why completes its summary.
func Defragment(intent *Intent, m *state.Member, why string) Step {
	return Step{Intent: intent, Action: defragment{}, Phase: v1.PhaseDefragmenting, Member: m, Host: m.Host, Config: m.Config,
		Summary: fmt.Sprintf("defragment %s, %s", m, why)}
}

var defragmentTask = task{v1.TaskRestart, func(s *state.State, host *cluster.Host, in *v1.Instruction) {
	restartTask.fill(s, host, in)
	// The configuration stays, so there is nothing to roll back.
	in.Defragment, in.FallBack = s.Journal.Step.Defragment, false
	if len(s.Voters) >= plan.SecuredFrom {
		in.RequiredVoters = int32(state.Quorum(len(s.Voters)))
	}
}}

func (defragment) Name() v1.Action { return v1.ActionDefragment }

func (defragment) Disruption() Disruption { return PausesMember }

func (defragment) Impact(s *state.State, st Step, shown v1.Step) v1.Step {
	shown.Tolerates = restart{}.Impact(s, st, shown).Tolerates
	return shown
}

// Quorum lets the strategy Unsafe cause an outage only in a cluster that is too small to avoid one.
func (defragment) Quorum(s *state.State, st Step, votes Votes) gate.Result {
	if votes.Voters >= plan.SecuredFrom && votes.Spare() < 1 {
		return s.QuorumAtRisk("defragmenting a member would leave %s, and a quorum needs %d",
			gate.Count(votes.Healthy-1, "healthy voting member"), state.Quorum(votes.Voters))
	}
	return restart{}.Quorum(s, st, votes)
}

func (defragment) Endpoints(s *state.State, st Step, balancerPause time.Duration) gate.Result {
	return restart{}.Endpoints(s, st, balancerPause)
}

func (defragment) Start(w *journal.Writer, st Step) gate.Result {
	claim, status := w.Journal.Step, st.Member.Status
	claim.FromRevision, claim.Defragment = st.Member.ConfigHash(), &v1.Defragment{Bytes: status.DBSize, BytesInUse: status.DBSizeInUse}
	return instruct(w, defragmentTask)
}

// Poll never fails a rollout, and keeps its failures with the member, so that they hold no other step back.
func (defragment) Poll(w *journal.Writer, in InProgress) Progress {
	m := in.Member
	if m == nil || m.Host == nil {
		return cancelled("its member is gone")
	}
	switch host := m.Host; {
	case !answered(w.State, host):
		wanted := w.Plan.Defragments && !w.Plan.Released && !w.LosesVolume(m) && !w.StepOverdue()
		return awaitAnswer(w, host, defragmentTask, wanted, v1.ReasonHostError).orRemoveFailed(w.State, m)
	case host.Status.Outcome == v1.OutcomeRefused:
		w.DefragmentationRefused(m, host.Status.Detail)
		return failed()
	case host.Status.Outcome == v1.OutcomeWithdrawn:
		if w.StepOverdue() {
			w.DefragmentationRefused(m, w.Observed.RunnerName(host.Name)+" did not begin in time")
		}
		progress, _ := notCarriedOut(w, host, v1.ReasonHostError)
		return progress
	}
	w.MarkTaken()
	w.RecordDefragmentation(m)
	return awaitDefragmented(w, in)
}

// awaitDefragmented follows the member until it has its clients back, so that the cluster is at rest when the step ends.
func awaitDefragmented(w *journal.Writer, in InProgress) Progress {
	m, host, overdue := in.Member, in.Member.Host, w.StepOverdue()
	back := m.Healthy() && !host.Status.Restarting
	switch {
	case m.DataLost:
		return cancelled(m.String() + " has lost its data")
	case back && w.Observed.HasClientService && w.ShouldServe(m) && !state.InService(m) && !overdue:
		return running()
	case back && hasShrunk(m, in.Defragment):
		w.DefragmentationSucceeded(m)
		return done()
	case back:
		w.DefragmentationFailed(m, cmp.Or(host.Status.Detail, "its file has not shrunk"))
		return failed()
	case m.Healthy() && (host.Reporting || !overdue):
		// The runner has its own deadline.
		return waiting(w.HostReports(host))
	case m.Healthy():
		return cancelled(w.Observed.RunnerName(host.Name) + " is not reporting")
	case overdue || host.RestartTimedOut():
		w.DefragmentationFailed(m, "it did not come back in time"+gate.Aside(whyNotBack(m)))
		return failed()
	default:
		return awaitStart(w.State, host)
	}
}

// hasShrunk reports whether at least half of the free pages are gone. Clients may have refilled the file already, so
// a file that is as large as before has shrunk if it is now in use.
func hasShrunk(m *state.Member, before *v1.Defragment) bool {
	half := (before.Bytes - before.BytesInUse) / 2
	return half < state.Percent(before.Bytes, 2) || m.Status.DBSize <= before.Bytes-half || m.FreeBytes() < half
}
