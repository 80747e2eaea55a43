package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/etcdplan/etcdplan/internal/cli/rehearsal/apiserver"
	"github.com/etcdplan/etcdplan/internal/runtime/staticpod/agent"
	"github.com/etcdplan/etcdplan/internal/snapshot/restore"
	"github.com/etcdplan/etcdplan/internal/usage"
)

const deepestPrefix = 16

// measured is the result of the usage command.
type measured struct {
	// Source says which database was measured.
	Source string `json:"source"`
	usage.Report
	Advice []advice `json:"advice"`
	Notes  []string `json:"notes,omitempty"`
	// inPods is true if the cluster is known not to be a control plane's.
	inPods bool
}

func newUsageCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "usage [SOURCE]",
		Short: "Show what fills the database",
		Long: `Show what fills the database, by prefix and by Kubernetes resource, and what would
make room. The command prints no value, and no whole key.

Without a SOURCE, the command reads one member of the plan's cluster in small pages.
That also works after NOSPACE. On a control-plane node, it needs no API server.

With a SOURCE, the command needs no cluster, and also shows each prefix's old
revisions.

` + sourceHelp,
		Example: `  # Measure the cluster of the only plan.
  etcdplan usage

  # Split each Kubernetes resource by namespace.
  etcdplan usage --depth 2

  # Measure a backup, with its old revisions.
  etcdplan usage s3://backups/etcd`,
	}
	live := &liveUsage{cluster: addPlanFlags(cmd), cmd: cmd, node: agent.Options{Address: "127.0.0.1"}}
	flags, keys, points, output := cmd.Flags(), addKeyFlags(cmd), addPointFlags(cmd), addOutputFlag(cmd)
	flags.Lookup("time").Usage = "measure the moment `T` of a SOURCE, given in RFC 3339 or as a time ago, such as 10m (default: the newest point)"
	flags.Lookup("revision").Usage = "measure etcd's revision `N` of a SOURCE (default: the newest point)"
	flags.IntVar(&live.depth, "depth", 1, "group keys by their first `N` parts; a Kubernetes resource counts as one part")
	local := flags.Bool("local", false, "read the member on this control-plane node, and ask no API server")
	offerNoFiles(cmd, "depth")
	for _, dir := range live.node.UsageDirs() {
		flags.StringVar(dir.Path, dir.Flag, dir.Default, "on a control-plane node, the directory `DIR` that holds "+dir.Holds)
	}

	cmd.Args = func(cmd *cobra.Command, args []string) error {
		switch {
		case len(args) > 1 || (len(args) == 1 && args[0] == ""):
			return usageError(cmd, errors.New("name one SOURCE, or none"))
		case len(args) == 1 && (*local || live.plan+live.namespace != ""):
			return usageError(cmd, errors.New("give either a SOURCE, or a live cluster with --plan, --namespace or --local"))
		case len(args) == 0 && live.givenAny("time", "revision", "identity", "credentials-dir"):
			return usageError(cmd, errors.New("--time, --revision, --identity and --credentials-dir need a SOURCE"))
		case *local && live.isChosen():
			return usageError(cmd, errors.New("give either --local, or the flags that choose a cluster and a plan"))
		case live.depth < 1 || live.depth > deepestPrefix:
			return usageError(cmd, fmt.Errorf("--depth must be from 1 to %d", deepestPrefix))
		}
		return nil
	}

	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		// gRPC and the port forwarder would log what the error says anyway.
		apiserver.RedirectKlog(io.Discard)
		var result measured
		switch {
		case len(args) == 1:
			from := restore.From{Source: args[0]}
			if from.Point, err = points.point(time.Now()); err != nil {
				return usageError(cmd, err)
			}
			if from.Options, err = keys.options(); err != nil {
				return err
			}
			result, err = measureSource(cmd.Context(), from, live.depth)
		case *local:
			result, err = live.measureNode(cmd.Context())
		default:
			result, err = live.measure(cmd.Context())
		}
		if err != nil {
			return err
		}

		if result.Other != (usage.Amount{}) {
			result.Notes = append(result.Notes, fmt.Sprintf("there are over %d prefixes, so a prefix may hold more than is shown", usage.MostPrefixes))
		}
		result.Advice = adviseOn(result.Report, result.inPods)
		if printNotes(cmd.ErrOrStderr(), result.Notes); output.isJSON() {
			return printJSON(cmd.OutOrStdout(), result)
		}
		_, err = fmt.Fprint(cmd.OutOrStdout(), describeUsage(result))
		return err
	}
	return cmd
}

func measureSource(ctx context.Context, from restore.From, depth int) (measured, error) {
	scratch, err := newScratchDir()
	if err != nil {
		return measured{}, err
	}
	defer func() { _ = os.RemoveAll(scratch) }()
	return restore.Interruptible(ctx, func() (measured, error) {
		db, err := restore.Open(ctx, from, scratch)
		if err != nil {
			return measured{}, err
		}
		result := measured{Source: db.From, Notes: db.Notes}
		if !db.Time.IsZero() {
			result.Source += ", as of " + exactTime(db.Time)
		}
		if db.Replayed {
			result.Notes = append(result.Notes, "this point has every change since its snapshot, so it may have more old revisions than etcd had; "+
				"for etcd's own sizes, give one of the snapshots that 'etcdplan backup list' shows")
		}
		result.Report, err = db.Usage(depth)
		return result, err
	})
}
