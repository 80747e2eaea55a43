package cli

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"
)

func newBackupCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "backup",
		Short: "Take, list, export and test backups",
		Long: `Take, list, export and test backups. To restore a cluster, see 'etcdplan restore'
for a control plane, and spec.bootstrap.snapshot for etcd in pods.`,
		Example: `  etcdplan backup now
  etcdplan backup list
  etcdplan backup export s3://backups/etcd snapshot.db --time 10m
  etcdplan backup test s3://backups/etcd`,
		// By default cobra prints the help and succeeds, so a script with a typing error would seem to take backups.
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) > 0 {
				return usageError(cmd, fmt.Errorf("%q is not one of now, list, export and test", args[0]))
			}
			return usageError(cmd, errors.New("name one of now, list, export and test"))
		},
	}
	cmd.AddCommand(newBackupNowCommand(), newBackupListCommand(), newBackupExportCommand(), newBackupTestCommand())
	return cmd
}
