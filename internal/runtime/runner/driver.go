package runner

import (
	"context"
	"errors"
	"fmt"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/etcd/logs"
)

// Driver carries instructions out on one host. It has one method for each task, so a new task
// breaks the build of every runtime, and of the model, until each one handles it.
//
// An error rejects the instruction, unless it wraps ErrPending.
type Driver interface {
	// Admit runs before every task, for the checks that a runtime makes on all of them.
	Admit(context.Context, *v1.Instruction) error

	// Bootstrap starts a cluster's initial member.
	Bootstrap(context.Context, *v1.Instruction) error
	// Join starts a learner that etcd already lists.
	Join(context.Context, *v1.Instruction) error
	// Restart restarts the member on the instruction's configuration.
	Restart(context.Context, *v1.Instruction) error
	// RestartAPIServer restarts the host's API server with the instruction's endpoints, or with its CAs.
	RestartAPIServer(context.Context, *v1.Instruction) error
	// Decommission stops a removed member, and keeps its data where no etcd will use it.
	Decommission(context.Context, *v1.Instruction) error
	// Snapshot saves and verifies a snapshot, and returns its location.
	Snapshot(context.Context, *v1.Instruction) (location string, err error)
	// Prepare builds and verifies a new cluster's data beside the member's data, and changes nothing else.
	Prepare(context.Context, *v1.Instruction) error
	// Recover sets the host's data aside, and starts the prepared data as the only member of a new cluster.
	Recover(context.Context, *v1.Instruction) error
}

// ErrPending leaves an instruction unanswered, so that the runner handles it again later.
var ErrPending = errors.New("the instruction is in progress")

// Reply is a runner's answer to an instruction.
type Reply struct {
	Sequence int64
	Outcome  v1.Outcome
	// Detail is a snapshot's location, or the cause of a rejection.
	Detail string
}

// Handle carries out an instruction, which may be nil, if it is new and fits the host. The reply is
// nil if there is nothing to answer: the instruction is not new, or the error wraps ErrPending. Any
// other error comes with the reply that rejects the instruction.
func Handle(ctx context.Context, d Driver, in *v1.Instruction, host v1.EtcdMemberStatus) (*Reply, error) {
	if !IsNew(in, host) {
		return nil, nil
	}
	if in.Task == v1.TaskNone {
		return &Reply{Sequence: in.Sequence, Outcome: v1.OutcomeWithdrawn}, nil
	}
	switch detail, err := execute(ctx, d, in, host); {
	case errors.Is(err, ErrPending):
		return nil, err
	case err != nil:
		return &Reply{Sequence: in.Sequence, Outcome: v1.OutcomeRefused, Detail: logs.PlainText(err.Error())}, err
	default:
		return &Reply{Sequence: in.Sequence, Outcome: v1.OutcomeDone, Detail: detail}, nil
	}
}

func execute(ctx context.Context, d Driver, in *v1.Instruction, host v1.EtcdMemberStatus) (detail string, err error) {
	if err := Fits(in, host); err != nil {
		return "", err
	}
	if err := d.Admit(ctx, in); err != nil {
		return "", err
	}
	switch in.Task {
	case v1.TaskFound:
		return "", d.Bootstrap(ctx, in)
	case v1.TaskJoin:
		return "", d.Join(ctx, in)
	case v1.TaskRestart:
		return "", d.Restart(ctx, in)
	case v1.TaskRestartAPIServer:
		return "", d.RestartAPIServer(ctx, in)
	case v1.TaskRetire:
		return "", d.Decommission(ctx, in)
	case v1.TaskSnapshot:
		return d.Snapshot(ctx, in)
	case v1.TaskPrepare:
		return "", d.Prepare(ctx, in)
	case v1.TaskRecover:
		return "", d.Recover(ctx, in)
	default:
		return "", fmt.Errorf("the task %q is unknown to this version of etcdplan", in.Task)
	}
}
