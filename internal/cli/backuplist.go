package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/etcdplan/etcdplan/internal/backup/export"
	"github.com/etcdplan/etcdplan/internal/snapshot/restore"
)

func newBackupListCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "list [SOURCE]",
		Short: "Show what can be restored",
		Long: `Show what can be restored: the ranges in which every time and every revision can be
restored, and the snapshots. The command goes by the objects' names. To check their
contents, use 'etcdplan backup test'.

` + sourceHelp + `

With a SOURCE, the command needs no cluster. Without one, it lists the plan's
backups: those in its bucket, which it opens with the plan's Secret, or else the
snapshots on its members' disks.`,
		Example: `  # List the backups of the cluster's only plan.
  etcdplan backup list

  # List a bucket, for a script.
  etcdplan backup list s3://backups/etcd -o json`,
	}
	live, keys, output := addPlanFlags(cmd), addKeyFlags(cmd), addOutputFlag(cmd)
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		switch {
		case len(args) > 1 || (len(args) == 1 && args[0] == ""):
			return usageError(cmd, errors.New("name one SOURCE, or none"))
		case len(args) == 1 && live.plan+live.namespace != "":
			return usageError(cmd, errors.New("give either a SOURCE, or a plan with --plan and --namespace"))
		}
		return nil
	}

	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		options, err := keys.options()
		if err != nil {
			return err
		}
		// Only a packed or encrypted snapshot needs the directory, and reports that it is missing.
		if options.ScratchDir, err = newScratchDir(); err == nil {
			defer func() { _ = os.RemoveAll(options.ScratchDir) }()
		}
		contents, err := restore.Interruptible(cmd.Context(), func() (export.Contents, error) {
			if len(args) == 0 {
				return listPlansBackups(cmd, live, options)
			}
			return listSource(cmd.Context(), args[0], options)
		})
		if err != nil {
			return err
		}
		if printNotes(cmd.ErrOrStderr(), contents.Notes); output.isJSON() {
			return printJSON(cmd.OutOrStdout(), contents)
		}
		_, err = fmt.Fprint(cmd.OutOrStdout(), describeContents(contents))
		return err
	}
	return cmd
}

func listSource(ctx context.Context, source string, options export.Options) (export.Contents, error) {
	backups, err := export.Open(ctx, source, options)
	if err != nil {
		return export.Contents{}, err
	}
	defer backups.Close()
	return backups.List(ctx)
}

func describeContents(contents export.Contents) string {
	var ranges, snapshots table
	if len(contents.Ranges) > 0 {
		ranges.add("CLUSTER", "RESTORABLE FROM", "TO", "REVISIONS")
	}
	for _, r := range contents.Ranges {
		ranges.add(cmp.Or(r.ClusterID, "-"), exactTime(r.FromTime), exactTime(r.ToTime), fmt.Sprintf("%d to %d", r.FromRevision, r.ToRevision))
	}
	if len(contents.Snapshots) > 0 {
		snapshots.add("CLUSTER", "SNAPSHOT AT", "REVISION", "SIZE", "NAME")
	}
	for _, s := range contents.Snapshots {
		at, revision := "-", "-"
		if !s.Time.IsZero() {
			at = exactTime(s.Time)
		}
		if s.Revision > 0 {
			revision = strconv.FormatInt(s.Revision, 10)
		}
		snapshots.add(cmp.Or(s.ClusterID, "-"), at, revision, byteSize(s.Bytes), s.Name)
	}
	return cmp.Or(joinTables(ranges, snapshots), "Nothing can be restored.\n")
}
