package cli

import (
	"errors"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/etcdplan/etcdplan/internal/backup/export"
	"github.com/etcdplan/etcdplan/internal/backup/store"
	"github.com/etcdplan/etcdplan/internal/snapshot/restore"
)

func newBackupExportCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "export SOURCE FILE",
		Short: "Write any point of a backup as a snapshot file",
		Long: `Write one point of a backup as an ordinary snapshot file, which etcdutl can restore.
The file has the source's keys, values, revisions, versions and lease IDs. Its
revision is not raised. The command needs no cluster.

` + sourceHelp + `

FILE must not exist. It appears only once it is whole. It is not encrypted, and only
you can read it.`,
		Example: `  # Export the newest point.
  etcdplan backup export s3://backups/etcd snapshot.db

  # Export the data as it was ten minutes ago, from an encrypted backup.
  etcdplan backup export s3://backups/etcd snapshot.db --time 10m --identity key.txt`,
		Args: func(cmd *cobra.Command, args []string) error {
			switch {
			case len(args) != 2 || args[0] == "" || args[1] == "":
				return usageError(cmd, errors.New("name one SOURCE and one FILE"))
			case args[1] == "-" || store.IsURL(args[1]):
				return usageError(cmd, errors.New("FILE must be a path on this machine, and comes after SOURCE"))
			}
			return nil
		},
	}
	keys, points, output := addKeyFlags(cmd), addPointFlags(cmd), addOutputFlag(cmd)

	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		ctx, file := cmd.Context(), args[1]
		point, err := points.point(time.Now())
		if err != nil {
			return usageError(cmd, err)
		}
		options, err := keys.options()
		if err != nil {
			return err
		}
		result, err := restore.Interruptible(ctx, func() (export.Result, error) {
			backups, err := export.Open(ctx, args[0], options)
			if err != nil {
				return export.Result{}, err
			}
			defer backups.Close()
			return backups.Export(ctx, point, file)
		})
		if ctx.Err() != nil {
			return errors.Join(err, os.RemoveAll(export.WorkDir(file)))
		} else if err != nil {
			return err
		}

		if printNotes(cmd.ErrOrStderr(), result.Notes); output.isJSON() {
			return printJSON(cmd.OutOrStdout(), result)
		}
		say(cmd.OutOrStdout(), "Exported %s, to %s (%s).", describePoint(result.Revision, result.Time), file, byteSize(result.Bytes))
		return nil
	}
	return cmd
}
