package agent

import (
	"context"
	"errors"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/runtime/runner"
	"github.com/etcdplan/etcdplan/internal/runtime/staticpod/manifest"
)

// handle carries out a new instruction and records the answer. It reports whether the host may have changed.
func (a *agent) handle(ctx context.Context, observed *observation, in *v1.Instruction) bool {
	host := a.status(observed)
	// Until a step has written its manifest, its instruction is unanswered and must not run again.
	// Only a decommission may overtake such a step.
	if step := a.journal.Step; in == nil || (step != nil && !a.hasWritten(observed, step) && in.Task != v1.TaskRetire) {
		return false
	}
	reply, err := runner.Handle(ctx, driver{agent: a, observed: observed, hostError: host.Error}, in, host)
	if reply == nil {
		return false
	}
	if err != nil {
		a.Log.Error(err, "rejecting an instruction", "sequence", in.Sequence, "task", in.Task)
	}
	if step := a.journal.Step; reply.Outcome == v1.OutcomeDone && step != nil && step.Instruction.Sequence == in.Sequence {
		// The instruction has begun a step, which answers once it has written the manifest. See noteWritten.
		return true
	}
	a.journal.answer(reply.Sequence, reply.Outcome, reply.Detail)
	return reply.Outcome != v1.OutcomeWithdrawn
}

// driver is the agent's runner.Driver for one observation of the host.
type driver struct {
	agent    *agent
	observed *observation
	// hostError is the fault that the agent reports in the EtcdMember's status, if there is one.
	hostError string
}

// Admit lets a decommission through unchecked, since a removed member must stop even on a faulty host.
// Any other task waits for the step in progress, except that a restart of etcd may replace another.
func (d driver) Admit(_ context.Context, in *v1.Instruction) error {
	switch a, step := d.agent, d.agent.journal.Step; {
	case in.Task == v1.TaskRetire:
		return nil
	case d.hostError != "":
		return errors.New(d.hostError)
	case a.isChanging(manifest.Etcd) || a.isChanging(manifest.APIServer):
		return errors.New("another tool has just changed a manifest")
	case step != nil && (in.Task != v1.TaskRestart || step.Program != manifest.Etcd):
		return runner.ErrPending
	default:
		return nil
	}
}

func (driver) Bootstrap(context.Context, *v1.Instruction) error {
	return errors.New("etcdplan adopts existing static pods, and never bootstraps a cluster of them")
}

func (d driver) Join(_ context.Context, in *v1.Instruction) error {
	return d.agent.join(d.observed, in)
}

func (d driver) Restart(ctx context.Context, in *v1.Instruction) error {
	return d.agent.restart(ctx, d.observed, in)
}

func (d driver) RestartAPIServer(ctx context.Context, in *v1.Instruction) error {
	return d.agent.restartAPIServer(ctx, d.observed, in)
}

func (d driver) Decommission(context.Context, *v1.Instruction) error {
	return d.agent.decommission(d.observed)
}

func (d driver) Snapshot(ctx context.Context, in *v1.Instruction) (string, error) {
	return d.agent.snapshot(ctx, d.observed, int(in.Keep))
}
