package step

import (
	"fmt"
	"slices"
	"time"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/planner/gate"
	"github.com/etcdplan/etcdplan/internal/planner/journal"
	"github.com/etcdplan/etcdplan/internal/planner/state"
)

// maxNamedPods keeps a message about a crowded node short.
const maxNamedPods = 8

// drain evicts the pods of a node before its member is restarted or removed. If the node's Machine
// is being deleted, the step only removes the pre-drain hook, and the Machine's controller evicts.
type drain struct{ byMachine bool }

// drainer says who drains a node before a step.
type drainer int

const (
	noDrain drainer = iota
	controllerDrains
	machineDrains
)

// drainBeforeRestart follows rollout.drain. Under Auto, only a lone API server's node is drained.
func drainBeforeRestart(s *state.State, st Step) drainer {
	policy := s.DrainPolicy()
	if !st.stopsMember() || policy == v1.DrainNone || (policy == v1.DrainAuto && !s.HasOneAPIServer()) {
		return noDrain
	}
	return controllerDrains
}

// drainBeforeRemoval drains a node while its kubelet can still reach an API server.
func drainBeforeRemoval(s *state.State, st Step) drainer {
	switch {
	case s.MachineDrainsBeforeRemoval(st.Member):
		return machineDrains
	case s.DrainPolicy() != v1.DrainNone && s.RemovalCutsOffKubelet(st.Member) && !s.MachineOf(st.Host).Deleting:
		return controllerDrains
	default:
		return noDrain
	}
}

// drainer is noDrain for repairs and rollbacks, which no pod may delay.
func (st Step) drainer(s *state.State) drainer {
	if st.Intent.drain == nil {
		return noDrain
	}
	return st.Intent.drain(s, st)
}

func needsDrain(s *state.State, st Step) bool {
	by := st.drainer(s)
	return by == machineDrains || (by == controllerDrains && !s.IsDrained(st.Member))
}

func drainBefore(s *state.State, st Step) Step {
	action, summary := drain{byMachine: st.drainer(s) == machineDrains}, "drain %s, before its etcd restarts"
	if action.byMachine {
		summary = "let the drain of %s begin, before its etcd member is removed"
	} else if st.Action.Disruption() == RemovesMember {
		summary = "drain %s, before its etcd member is removed"
	}
	return Step{Intent: st.Intent, Action: action, Phase: st.Phase, Member: st.Member, Host: st.Host, Config: st.Config,
		Summary: fmt.Sprintf(summary, st.Host.Name)}
}

func (drain) Name() v1.Action { return v1.ActionDrain }

func (drain) Disruption() Disruption { return OnlyPrepares }

func (drain) Impact(_ *state.State, _ Step, shown v1.Step) v1.Step { return shown }

// Quorum is open, because the step that this one prepares has passed the gate.
func (drain) Quorum(*state.State, Step, Votes) gate.Result { return gate.Open() }

// Endpoints is open, because the step that this one prepares has passed the gate.
func (drain) Endpoints(*state.State, Step, time.Duration) gate.Result { return gate.Open() }

// Start only records the node. The desired state then carries the drain to the platform.
func (a drain) Start(w *journal.Writer, st Step) gate.Result {
	if w.Journal.Drained = st.HostName(); a.byMachine {
		w.Journal.Drained = ""
	}
	return gate.Open()
}

// Poll may cancel with no confirmation, because a drain does not touch etcd.
func (drain) Poll(w *journal.Writer, in InProgress) Progress {
	progress := w.Observed.Drain
	switch remaining := gate.List(progress.Remaining, maxNamedPods); {
	case w.MachineDrainInProgress() && in.Member != nil && w.DrainHasBegun(in.Member):
		// The Machine's drain may take hours, and must not hold the claim against repairs.
		return done()
	case !drainStillNeeded(w.State, in):
		w.Journal.Drained = ""
		return cancelled("the restart or removal that needed this drain is no longer the next step")
	case progress.Sequence != w.Journal.Sequence:
		return running()
	case progress.Done:
		if remaining != "" {
			w.Event(v1.ReasonDrainIncomplete, "the drain of %s has ended with these pods still on the node: %s", in.Claim.Host, remaining)
		}
		return done()
	case remaining != "":
		return waiting(gate.Pending("draining %s waits for %s; allow their eviction, or change spec.rollout.drain", in.Claim.Host, remaining))
	default:
		return running()
	}
}

// drainStillNeeded reports whether a step that needs this drain is still due, and has the votes that it needs.
func drainStillNeeded(s *state.State, in InProgress) bool {
	return in.Member != nil && !s.Plan.Suspend && slices.ContainsFunc(in.Candidates(), func(st Step) bool {
		return st.Member == in.Member && st.drainer(s) != noDrain && st.check(s, v1.GateQuorum).IsOpen()
	})
}
