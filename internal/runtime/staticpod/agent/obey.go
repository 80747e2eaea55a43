package agent

import (
	"context"
	"errors"
	"fmt"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/etcd/logs"
	"github.com/etcdplan/etcdplan/internal/runtime/runner"
	"github.com/etcdplan/etcdplan/internal/runtime/staticpod/manifest"
)

// errNotYet leaves an instruction unanswered until the next tick.
var errNotYet = errors.New("not yet")

// obey deals with an instruction once, and reports whether it may have changed the host.
func (a *agent) obey(ctx context.Context, seen *view, in *v1.Instruction) bool {
	host := a.status(seen)
	// A step that has yet to write its manifest has yet to answer. Only its member's removal overtakes it.
	if step := a.journal.Step; !runner.IsNew(in, host) || step != nil && !step.To.isIn(seen) && in.Task != v1.TaskRetire {
		return false
	}
	if in.Task == v1.TaskNone {
		a.journal.answer(in.Sequence, v1.OutcomeWithdrawn, "")
		return false
	}

	detail, err := "", runner.Fits(in, host)
	if err == nil {
		detail, err = a.carryOut(ctx, seen, in, host)
	}
	switch step := a.journal.Step; {
	case errors.Is(err, errNotYet):
		return false
	case err != nil:
		a.Log.Error(err, "refusing an instruction", "sequence", in.Sequence, "task", in.Task)
		a.journal.answer(in.Sequence, v1.OutcomeRefused, logs.PlainText(err.Error()))
	case step == nil || step.Instruction.Sequence != in.Sequence:
		a.journal.answer(in.Sequence, v1.OutcomeDone, detail)
	}
	return true
}

func (a *agent) carryOut(ctx context.Context, seen *view, in *v1.Instruction, host v1.EtcdMemberStatus) (detail string, err error) {
	if in.Task == v1.TaskRetire {
		return "", a.retire(seen)
	}
	step := a.journal.Step
	switch {
	case host.Error != "":
		return "", errors.New(host.Error)
	case a.isChanging(manifest.Etcd) || a.isChanging(manifest.APIServer):
		return "", errors.New("another tool has just changed a manifest")
	case step != nil && (in.Task != v1.TaskRestart || step.Program != manifest.Etcd):
		return "", errNotYet
	}

	switch in.Task {
	case v1.TaskSnapshot:
		return a.snapshot(ctx, seen, int(in.Keep))
	case v1.TaskRestart:
		return "", a.restart(ctx, seen, in)
	case v1.TaskRestartAPIServer:
		return "", a.restartAPIServer(ctx, seen, in)
	case v1.TaskJoin:
		return "", a.join(seen, in)
	default:
		return "", errors.New("static pods are adopted, and never found a cluster")
	}
}

func (a *agent) restart(ctx context.Context, seen *view, in *v1.Instruction) error {
	current := seen.etcd
	// A restart on the very same revision only replaces a manifest that can found a cluster.
	declared, met := a.meets(current, *in.Config)
	secures := in.FromRevision == in.Config.Revision && a.manifestStatus(seen).CanFound
	if met && !secures {
		a.journal.Member.Declaration = declared
		return nil
	}
	if err := a.passedCheck(in.Config); err != nil && !secures {
		return err
	}

	from := side{File: current.File, Content: current.Content, Config: a.configOf(current), Declaration: a.journal.Member.Declaration}
	to, isRollback := a.beforeLastRestart(current, in.Config)
	if !isRollback || in.FallBack || secures {
		var err error
		if to, err = a.render(current, *in.Config); err != nil {
			return err
		}
	}
	if seen.etcdAnswers() {
		if !seen.dataInUse {
			return fmt.Errorf("etcd answers, but does not hold the database in %s", a.DataDir)
		}
		if err := runner.CanRead(in.Config, seen.answer.ClusterVersion.Series()); err != nil {
			return err
		}
	}
	// This may take a while, and the checks below must be the last thing before the stop.
	relayTo := a.relayTargets(ctx, seen, in)
	if err := a.otherAPIServersReady(ctx, in); err != nil {
		return err
	}
	if err := runner.OtherVotersAnswer(ctx, a.etcd, in, seen.clientURL); err != nil {
		return err
	}

	next := &step{replacement: replacement{from, to}, Instruction: *in, Program: manifest.Etcd, AwaitAPIServer: seen.apiServerReady}
	next.Clients, next.RelayTo = a.clientsToAwait(seen), relayTo
	// Where it is safe, the manifest is replaced in one move, so that there always is one.
	if next.StopFirst = from.File != to.File || runner.LowersMinor(from.Config, to.Config) || !seen.etcdServes(); !next.StopFirst {
		next.OldPod = seen.etcdRun.pod
	}
	if earlier := a.journal.Step; earlier != nil {
		next.AwaitAPIServer, next.Clients = earlier.AwaitAPIServer, earlier.Clients
	}
	return a.begin(seen, next)
}
