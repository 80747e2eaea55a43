package daemon

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/etcdplan/etcdplan/internal/etcd/datadir"
)

func newRoomCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "room", Short: "Check that a member's volume has room for a defragmentation"}
	dir := cmd.Flags().String("dir", "", "a directory on the volume")
	size := cmd.Flags().Int64("bytes", 0, "the part of the database that holds data")
	return asTask(cmd, []string{"dir"}, func(context.Context) (string, error) {
		if err := datadir.NeedRoomToDefragment(*dir, *size); err != nil {
			return "", err
		}
		return "there is room", nil
	})
}
