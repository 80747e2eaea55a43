package agent

import (
	"context"
	"fmt"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/runtime/runner"
	"github.com/etcdplan/etcdplan/internal/runtime/staticpod/manifest"
)

// restart begins the step that restarts etcd on the instruction's configuration, unless the manifest already runs it.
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
