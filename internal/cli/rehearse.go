package cli

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"runtime/debug"
	"time"

	"github.com/go-logr/logr"
	"github.com/spf13/cobra"
	ctrl "sigs.k8s.io/controller-runtime"

	"github.com/etcdplan/etcdplan/internal/cli/load"
	"github.com/etcdplan/etcdplan/internal/cli/rehearsal"
	"github.com/etcdplan/etcdplan/internal/cli/rehearsal/apiserver"
	"github.com/etcdplan/etcdplan/internal/redact"
	"github.com/etcdplan/etcdplan/internal/runtime/process/etcdbin"
)

const maxHosts = 64

type rehearseFlags struct {
	base     string
	hosts    int
	snapshot string
	timeout  time.Duration
	hold     bool
	dir      string
	output   string
	vars     []string
}

func newRehearseCommand() *cobra.Command {
	var flags rehearseFlags
	cmd := &cobra.Command{
		Use:   "rehearse {PATH... | --base REF PATH}",
		Short: "Apply plans in turn to real etcd on this machine, under a steady writer",
		Long: `Apply each PATH in turn to an embedded API server, the real controller and real
etcd on loopback, while a client writes. Every acknowledged write is read back.

A PATH is a file, a directory or - for standard input, and holds one plan. The
first stage that does not become Ready is the last. With --base, the stages are
PATH as that git commit has it, and then PATH as it is now.

etcd comes from $` + etcdbin.DirEnv + `/<version>/etcd, by default under your cache
directory. A missing one is built, which needs Go.

Exit 0: every stage became Ready, and no write was lost.
Exit 1: a plan is invalid, was refused or did not become Ready.
Exit 2: usage, or this machine could not do the job.`,
		Example: `  etcdplan rehearse today.yaml proposed.yaml
  etcdplan rehearse --base origin/main plans/production
  etcdplan rehearse --hold --dir ./sandbox today.yaml`,
		RunE: func(cmd *cobra.Command, paths []string) error {
			if err := flags.check(cmd, paths); err != nil {
				return usageError(cmd, err)
			}
			return rehearse(cmd, flags, paths)
		},
	}
	f := cmd.Flags()
	f.StringVar(&flags.base, "base", "", "start from PATH as it is at the git revision `REF`")
	f.IntVar(&flags.hosts, "hosts", 0, "number of eligible hosts (default: enough)")
	f.StringVar(&flags.snapshot, "snapshot", "", "start from the data in this snapshot `FILE`")
	f.DurationVar(&flags.timeout, "timeout", time.Minute, "end a stage when a gate has been closed this long")
	f.BoolVar(&flags.hold, "hold", false, "after the report, keep everything running until interrupted")
	f.StringVar(&flags.dir, "dir", "", "keep the kubeconfig, certificates, members.json, logs and data in `DIR`")
	f.StringVarP(&flags.output, "output", "o", "text", "format of the report: text or json")
	f.StringArrayVar(&flags.vars, "var", nil, "fill Flux's ${K} with V, given as `K=V`; may be repeated")
	offerNoFiles(cmd, "base", "var", "hosts", "timeout")
	_ = cmd.RegisterFlagCompletionFunc("output", cobra.FixedCompletions([]string{"text", "json"}, cobra.ShellCompDirectiveNoFileComp)) // the flag exists
	return cmd
}

func (f rehearseFlags) check(cmd *cobra.Command, paths []string) error {
	switch {
	case len(paths) == 0:
		return errors.New("name at least one PATH")
	case cmd.Flags().Changed("base") && (len(paths) != 1 || paths[0] == "-"):
		return errBasePath
	case namesStdinTwice(paths):
		return errors.New("standard input can be only one stage")
	case cmd.Flags().Changed("hosts") && (f.hosts < 1 || f.hosts > maxHosts):
		return fmt.Errorf("--hosts must be from 1 to %d", maxHosts)
	case f.timeout <= 0:
		return errors.New("--timeout must be more than 0")
	case f.output != "text" && f.output != "json":
		return fmt.Errorf("--output must be text or json, not %q", f.output)
	case hasMalformedVar(f.vars):
		return errVar
	}
	return nil
}

func rehearse(cmd *cobra.Command, flags rehearseFlags, paths []string) error {
	plans, err := loadStages(cmd, flags, paths)
	switch {
	case errors.Is(err, errOrphaned):
		say(cmd.ErrOrStderr(), "%s no longer has a plan. Its cluster keeps running, so there is nothing to rehearse.", paths[0])
		return printReport(cmd.OutOrStdout(), flags.output, nil)
	case errors.Is(err, errPlan):
		return errors.Join(err, printReport(cmd.OutOrStdout(), flags.output, nil))
	case err != nil:
		return err
	}

	dir, err := rehearsal.OpenDir(flags.dir)
	if err != nil {
		return fmt.Errorf("no directory to work in: %w; choose another with --dir", err)
	}
	defer func() { _ = dir.Close() }()
	log, err := os.Create(filepath.Join(dir.Run, "etcdplan.log"))
	if err != nil {
		return err
	}
	defer func() { _ = log.Close() }()

	progress := newProgress(cmd.ErrOrStderr())
	defer progress.clear()
	r, err := startRehearsal(cmd.Context(), flags, dir, log, progress)
	if err != nil {
		return unlessInterrupted(cmd.Context(), progress, err)
	}
	defer r.Close()

	stages, err := playStages(cmd.Context(), r, plans, progress)
	progress.clear()
	if printErr := printReport(cmd.OutOrStdout(), flags.output, stages); err != nil || printErr != nil {
		return unlessInterrupted(cmd.Context(), progress, errors.Join(err, printErr))
	}
	if flags.hold {
		progress.holding(dir)
		<-cmd.Context().Done()
	}
	if !stages[len(stages)-1].Passed() {
		return errPlan
	}
	return nil
}

func startRehearsal(ctx context.Context, flags rehearseFlags, dir *rehearsal.Dir, log *os.File, progress *progress) (*rehearsal.Rehearsal, error) {
	logger := logr.FromSlogHandler(slog.NewTextHandler(log, &slog.HandlerOptions{ReplaceAttr: redact.Attr}))
	apiserver.RedirectKlog(withoutDialNoise{log})
	ctrl.SetLogger(logger)
	debug.SetGCPercent(rehearsal.GCPercent)

	binaries, err := etcdbin.Open()
	if err != nil {
		return nil, err
	}
	binaries.Building = progress.building
	abort := func(err error) {
		progress.clear()
		progress.println(plain, fmt.Sprintf("etcdplan: the embedded API server's storage failed: %v; free some space in %s, or choose another with --dir", err, dir.Path))
		_ = dir.Close()
		os.Exit(exitUnable) // the members end with this process
	}
	return rehearsal.Start(ctx, rehearsal.Options{
		SandboxOptions: rehearsal.SandboxOptions{Dir: dir, Hosts: flags.hosts, Seed: flags.snapshot, Binaries: binaries, Log: logger, Abort: abort},
		Timeout:        flags.timeout, Observer: progress,
	})
}

// withoutDialNoise drops gRPC's line for each probe of a host whose etcd is not running.
type withoutDialNoise struct{ io.Writer }

func (w withoutDialNoise) Write(line []byte) (int, error) {
	if bytes.Contains(line, []byte("addrConn.createTransport failed")) {
		return len(line), nil
	}
	return w.Writer.Write(line)
}

// playStages returns the stages that ended, also with an error.
func playStages(ctx context.Context, r *rehearsal.Rehearsal, plans []load.Plan, progress *progress) ([]rehearsal.Stage, error) {
	var stages []rehearsal.Stage
	for i, plan := range plans {
		progress.beginStage(i, plans)
		stage, err := r.Play(ctx, plan.Source, plan.Object)
		if err != nil {
			return stages, err
		}
		if stages = append(stages, stage); !stage.Passed() {
			break
		}
	}
	return stages, nil
}

func unlessInterrupted(ctx context.Context, progress *progress, err error) error {
	if ctx.Err() == nil {
		return err
	}
	progress.println(plain, "interrupted before every plan was Ready")
	return errPlan
}
