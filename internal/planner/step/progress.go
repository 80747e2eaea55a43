package step

import (
	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/planner/gate"
	"github.com/etcdplan/etcdplan/internal/planner/state"
)

// InProgress is the claimed step, as Poll sees it.
type InProgress struct {
	*v1.Claim
	// Member and Host are nil if the claim names none, or if they are gone.
	Member *state.Member
	Host   *cluster.Host
	// Candidates returns the steps that the planner would consider if this step were over.
	Candidates func() []Step
}

// Outcome is how a claimed step stands.
type Outcome int

const (
	// Running keeps the claim. It is the zero value, so a step never ends by accident.
	Running Outcome = iota
	// Done ends a step that has succeeded.
	Done
	// Cancelled ends a step that is no longer needed, and that nobody can still carry out.
	Cancelled
	// Failed ends a step whose failure Poll has recorded in the journal.
	Failed
	// RetryIfStillNext is for a call to etcd that has not taken effect. The planner sends the call
	// again only if it would choose the same step now.
	RetryIfStillNext
)

// Progress is the result of Poll.
type Progress struct {
	Outcome Outcome
	// Waiting says what a running step waits for, if that is more than its own summary says.
	Waiting *gate.Result
	// Cause says why the step was cancelled.
	Cause string
	// KeepsBackoff means that the step is done, but the earlier failures of its action still count.
	KeepsBackoff bool
	// SupersedeBy is the removal of a running step's own member. If its gates are open, it takes the claim over.
	SupersedeBy *Step
}

func running() Progress { return Progress{Outcome: Running} }

func waiting(result gate.Result) Progress { return Progress{Outcome: Running, Waiting: &result} }

func done() Progress { return Progress{Outcome: Done} }

func failed() Progress { return Progress{Outcome: Failed} }

func cancelled(cause string) Progress { return Progress{Outcome: Cancelled, Cause: cause} }

// doneIf is the progress of a call to etcd.
func doneIf(tookEffect bool) Progress {
	if tookEffect {
		return done()
	}
	return Progress{Outcome: RetryIfStillNext}
}

// orRemoveFailed lets the removal of a failed member end a step for that member. Otherwise a runner
// that never answers would hold the claim for ever.
func (p Progress) orRemoveFailed(s *state.State, m *state.Member) Progress {
	if m != nil && !s.IsStaying(m) && s.HasFailed(m) {
		p.SupersedeBy = new(RemoveFailedVoter(s, m))
	}
	return p
}
