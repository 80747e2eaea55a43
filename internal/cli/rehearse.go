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
	"slices"
	"strconv"
	"time"

	"github.com/go-logr/logr"
	"github.com/spf13/cobra"
	ctrl "sigs.k8s.io/controller-runtime"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cli/load"
	"github.com/etcdplan/etcdplan/internal/cli/rehearsal"
	"github.com/etcdplan/etcdplan/internal/cli/rehearsal/apiserver"
	"github.com/etcdplan/etcdplan/internal/redact"
	"github.com/etcdplan/etcdplan/internal/runtime/process/etcdbin"
)

const (
	maxHosts = 64
	// lastWritesWithin is how long the end of --hold waits for the last writes to reach the backups.
	lastWritesWithin = 5 * time.Second
)

type rehearseFlags struct {
	base     string
	tour     bool
	hosts    int
	snapshot string
	keys     *keyFlags
	points   *pointFlags
	timeout  time.Duration
	hold     bool
	dir      string
	output   string
	vars     []string
}

func newRehearseCommand() *cobra.Command {
	var flags rehearseFlags
	cmd := &cobra.Command{
		Use:   "rehearse {PATH... | --base REF PATH | --tour}",
		Short: "Test a change on a temporary local etcd cluster",
		Long: `Test a change on a temporary etcd cluster on this machine. The command starts an
embedded API server, the real controller and real etcd, all on loopback. It then
applies each plan in turn while a client writes, and checks that no acknowledged
write is lost.

A PATH is a file, a directory, or - for standard input, and must hold one plan.
Each PATH is one stage. The rehearsal ends at the first stage that fails.
With --base, the stages are PATH at the git commit REF, and then PATH as it is now.
With --tour, the stages are built in: they create, grow, upgrade, configure and
shrink a cluster.

A rehearsal reaches no bucket, unless --snapshot names one. If a plan has
spec.snapshots.url, its backups go to the directory backups in --dir.

If a stage adds spec.recovery, the rehearsal first causes the disaster that the
order is for, and then applies the same order to its own cluster.

The command runs etcd from $` + etcdbin.DirEnv + `/<version>/etcd. By default, that
directory is in your cache directory. If a version is missing, the command builds
it, which needs Go.

Exit codes:
  0  Every stage became Ready, and no write was lost.
  1  A plan is invalid, is rejected, or did not become Ready; an acknowledged write
     was lost; the cluster accepts no writes; or you interrupted the command before
     the report.
  2  The command line is wrong, or this machine cannot run the rehearsal.`,
		Example: `  # See what etcdplan does, with no plan of your own.
  etcdplan rehearse --tour

  # Grow one member to three. These paths are in etcdplan's repository.
  etcdplan rehearse plans/single-node.yaml plans/control-plane.yaml

  # Test your changes since the branch main.
  etcdplan rehearse --base main plans/staging

  # Test a change on the data as it was an hour ago.
  etcdplan rehearse --snapshot s3://backups/etcd --time 1h --base main plans/staging

  # Keep the cluster running, so that you can use kubectl and etcdctl on it.
  etcdplan rehearse --hold --dir sandbox plans/standalone/plan.yaml`,
		RunE: func(cmd *cobra.Command, paths []string) error {
			if err := flags.check(cmd, paths); err != nil {
				return usageError(cmd, err)
			}
			return rehearse(cmd, flags, paths)
		},
	}
	f := cmd.Flags()
	f.StringVar(&flags.base, "base", "", "start from PATH as it is at the git commit `REF`")
	f.BoolVar(&flags.tour, "tour", false, "rehearse the five built-in plans of the tour, in place of a PATH")
	f.IntVar(&flags.hosts, "hosts", 0, "simulate `N` nodes, from 1 to "+strconv.Itoa(maxHosts)+" (default: spec.scaling.members + 1)")
	f.StringVar(&flags.snapshot, "snapshot", "", "start from the data in `SOURCE`: a snapshot, a bucket's URL, or a directory of backups")
	flags.keys, flags.points = addKeyFlags(cmd), addPointFlags(cmd)
	f.DurationVar(&flags.timeout, "timeout", time.Minute, "end a stage as Timeout if a gate stays closed for this `DURATION`")
	f.BoolVar(&flags.hold, "hold", false, "after the report, stop the writer and keep the cluster running until you interrupt the command")
	f.StringVar(&flags.dir, "dir", "", "keep the kubeconfig, certificates, members.json, logs, data and backups in `DIR` (default: a temporary directory)")
	f.StringVarP(&flags.output, "output", "o", "text", "the `FORMAT` of the report: text or json")
	f.StringArrayVar(&flags.vars, "var", nil, "give Flux's variable ${K} the value V, written as `K=V`; can be repeated")
	offerNoFiles(cmd, "base", "var", "hosts", "timeout")
	_ = cmd.RegisterFlagCompletionFunc("output", cobra.FixedCompletions([]string{"text", "json"}, cobra.ShellCompDirectiveNoFileComp)) // the flag exists
	return cmd
}

func (f rehearseFlags) check(cmd *cobra.Command, paths []string) error {
	switch {
	case f.tour && (len(paths) > 0 || cmd.Flags().Changed("base")):
		return errors.New("--tour has its own plans, so it takes no PATH and no --base")
	case !f.tour && len(paths) == 0:
		return errors.New("name at least one PATH, or use --tour")
	case cmd.Flags().Changed("base") && (len(paths) != 1 || paths[0] == "-"):
		return errBasePath
	case namesStdinTwice(paths):
		return errors.New("only one PATH can be standard input")
	case cmd.Flags().Changed("hosts") && (f.hosts < 1 || f.hosts > maxHosts):
		return fmt.Errorf("--hosts must be from 1 to %d", maxHosts)
	case f.timeout <= 0:
		return errors.New("--timeout must be more than 0")
	case f.output != "text" && f.output != "json":
		return fmt.Errorf("--output must be text or json, not %q", f.output)
	case hasMalformedVar(f.vars):
		return errVar
	case f.snapshot == "" && slices.ContainsFunc([]string{"time", "revision", "credentials-dir"}, cmd.Flags().Changed):
		return errors.New("--time, --revision and --credentials-dir need --snapshot")
	}
	_, err := f.points.point(time.Now())
	return err
}

func rehearse(cmd *cobra.Command, flags rehearseFlags, paths []string) error {
	plans, err := loadStages(cmd, flags, paths)
	switch {
	case errors.Is(err, errPlanRemoved):
		say(cmd.ErrOrStderr(), "%s no longer has a plan. Its cluster keeps running, so there is nothing to rehearse.", paths[0])
		return printReport(cmd.OutOrStdout(), flags.output, nil)
	case errors.Is(err, errPlan):
		return errors.Join(err, printReport(cmd.OutOrStdout(), flags.output, nil))
	case err != nil:
		return err
	}

	progress := newProgress(cmd.ErrOrStderr())
	defer progress.clear()
	seed, err := openSeed(cmd, flags, plans[0].Object)
	if err != nil {
		return unlessInterrupted(cmd.Context(), progress, err)
	}
	defer seed.remove()
	var objects []*v1.EtcdLifecyclePlan
	for _, plan := range plans {
		objects = append(objects, plan.Object)
	}
	dir, err := rehearsal.OpenDir(flags.dir, objects...)
	if err != nil {
		return fmt.Errorf("cannot use the rehearsal's directory: %w; choose another with --dir", err)
	}
	defer func() { _ = dir.Close() }()
	if dir.EarlierBackups != "" {
		progress.println(plain, "The backups of the previous rehearsal have moved to "+dir.EarlierBackups)
	}
	log, err := os.Create(filepath.Join(dir.Run, "etcdplan.log"))
	if err != nil {
		return err
	}
	defer func() { _ = log.Close() }()

	r, err := startRehearsal(cmd.Context(), flags, seed, dir, log, progress)
	if err != nil {
		return unlessInterrupted(cmd.Context(), progress, err)
	}
	defer r.Close()

	stages, err := playStages(cmd.Context(), r, plans, progress)
	progress.clear()
	// Without --hold or --dir, nobody can look at the backups.
	if err == nil && (flags.hold || flags.dir != "") {
		progress.backedUp(r.AwaitBackups(cmd.Context(), flags.timeout))
	}
	if printErr := printReport(cmd.OutOrStdout(), flags.output, stages); err != nil || printErr != nil {
		return unlessInterrupted(cmd.Context(), progress, errors.Join(err, printErr))
	}
	if flags.hold {
		progress.holding(dir, r.ClusterIDs(cmd.Context()))
		<-cmd.Context().Done()
		if flags.dir != "" {
			progress.backedUp(r.AwaitBackups(context.WithoutCancel(cmd.Context()), lastWritesWithin))
		}
	}
	if !stages[len(stages)-1].Passed() {
		return errPlan
	}
	return nil
}

func startRehearsal(ctx context.Context, flags rehearseFlags, seed seed, dir *rehearsal.Dir, log *os.File, progress *progress) (*rehearsal.Rehearsal, error) {
	logger := logr.FromSlogHandler(slog.NewTextHandler(log, &slog.HandlerOptions{ReplaceAttr: redact.Attr}))
	apiserver.RedirectKlog(withoutDialNoise{log})
	ctrl.SetLogger(logger)
	debug.SetGCPercent(rehearsal.GCPercent)

	keys, err := flags.keys.options()
	if err != nil {
		return nil, err
	}
	binaries, err := etcdbin.Open()
	if err != nil {
		return nil, err
	}
	binaries.Building = progress.building
	abort := func(err error) {
		progress.clear()
		progress.println(plain, fmt.Sprintf("etcdplan: the embedded API server's storage failed: %v; free some space in %s, or choose another directory with --dir", err, dir.Path))
		_ = dir.Close()
		seed.remove()
		os.Exit(exitError) // the members end with this process
	}
	return rehearsal.Start(ctx, rehearsal.Options{
		SandboxOptions: rehearsal.SandboxOptions{Dir: dir, Hosts: flags.hosts, Seed: seed.path, Identities: keys.Identities, Binaries: binaries, Log: logger, Abort: abort},
		Timeout:        flags.timeout, Observer: progress,
	})
}

// withoutDialNoise drops the line that gRPC logs for each probe of a host whose etcd is not running.
type withoutDialNoise struct{ io.Writer }

func (w withoutDialNoise) Write(line []byte) (int, error) {
	if bytes.Contains(line, []byte("addrConn.createTransport failed")) {
		return len(line), nil
	}
	return w.Writer.Write(line)
}

// playStages plays each plan until a stage fails. It returns the stages that ended, even with an error.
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
