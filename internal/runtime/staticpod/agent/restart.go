package agent

import (
	"context"
	"fmt"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/runtime/runner"
	"github.com/etcdplan/etcdplan/internal/runtime/staticpod/manifest"
)

// restart begins the step that restarts etcd on the instruction's configuration, unless the manifest already runs it.
func (a *agent) restart(ctx context.Context, observed *observation, in *v1.Instruction) error {
	if in.Defragment != nil {
		return a.defragment(ctx, observed, in)
	}
	current := observed.etcd
	// A restart with an unchanged configuration hash only replaces a manifest that lets etcd start from an empty data directory.
	declared, met := a.meets(current, *in.Config)
	secures := in.FromRevision == in.Config.Revision && (current.CanBootstrap() || current.InitialMembers() > 1)
	if met && !secures {
		a.journal.Member.Declaration = declared
		return nil
	}
	if err := a.passedPreflight(in.Config); err != nil && !secures {
		return err
	}

	from := manifestFile{File: current.File, Content: current.Content, Config: a.configOf(current), Declaration: a.journal.Member.Declaration}
	to, isRollback := a.beforeLastRestart(current, in.Config)
	if !isRollback || in.FallBack || secures {
		var err error
		if to, err = a.render(current, *in.Config); err != nil {
			return err
		}
	}
	if observed.etcdAnswers() {
		if !observed.dataInUse {
			return fmt.Errorf("etcd answers, but does not hold the database in %s", a.DataDir)
		}
		if err := runner.CanRead(in.Config, observed.etcdStatus.ClusterVersion.Series()); err != nil {
			return err
		}
	}

	next := &step{replacement: replacement{from, to}, Instruction: *in, Program: manifest.Etcd}
	if !in.Config.Legacy {
		var err error
		if next.Trust, err = a.changeOfTrust(in.Config.TrustedCAs); err != nil {
			return err
		}
	}
	// If it is safe, the manifest is replaced by one rename, so that the node is never without a manifest.
	if next.StopFirst = from.File != to.File || runner.LowersMinor(from.Config, to.Config) || !observed.etcdServes(); !next.StopFirst {
		next.OldPod = observed.etcdRun.pod
	}
	return a.beginIfOthersServe(ctx, observed, next)
}

// beginIfOthersServe begins a step that restarts etcd, unless the other members or API servers cannot spare this node.
func (a *agent) beginIfOthersServe(ctx context.Context, observed *observation, next *step) error {
	in := &next.Instruction
	// Finding the relay's targets may take a while, so it comes first: the checks below must be the last thing
	// before the stop.
	next.RelayTo = a.relayTargets(ctx, observed, in)
	if err := a.otherAPIServersReady(ctx, in); err != nil {
		return err
	}
	if err := runner.OtherVotersAnswer(ctx, a.etcd, in, observed.clientURL); err != nil {
		return err
	}

	next.AwaitAPIServer, next.Clients = observed.apiServerReady, a.clientsToAwait(observed)
	if earlier := a.journal.Step; earlier != nil {
		next.AwaitAPIServer, next.Clients = earlier.AwaitAPIServer, earlier.Clients
	}
	return a.begin(observed, next)
}
