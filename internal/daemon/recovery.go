package daemon

import (
	"context"
	"encoding/json"
	"errors"
	"runtime/debug"

	"github.com/spf13/cobra"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/snapshot/task"
)

// recoveryMemory is the Go memory limit of a task that replays changes.
const recoveryMemory = 256 << 20

func newReadLogCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "log", Short: "Say how far the log of a stopped member reaches"}
	dataDir := cmd.Flags().String("data-dir", "", "etcd's data directory")
	clusterID := cmd.Flags().String("cluster-id", "", "the cluster's ID, in hex")
	return asTask(cmd, []string{"data-dir", "cluster-id"}, func(context.Context) (string, error) {
		return asJSON(task.ReadLog(*dataDir, *clusterID), nil)
	})
}

func newPrepareCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "prepare", Short: "Build the data of a recovered cluster's initial member"}
	var from task.Recovery
	backupFlags(cmd, &from.Source)
	initial := initialMemberFlags(cmd)
	cmd.Flags().StringVar(&from.ID, "id", "", "the ID of this attempt at the recovery")
	cmd.Flags().StringVar(&from.Replaces, "replaces", "", "the ID of the cluster to replace, in hex")
	cmd.Flags().Int64Var(&from.HighestRevision, "highest-revision", 0, "the highest revision that the replaced cluster is known to have reached")
	survivor := cmd.Flags().String("survivor", "", "the data directory of a stopped member, instead of a bucket")
	cmd.Flags().StringVar(&from.Snapshot, "snapshot", "", "a snapshot's file, instead of a bucket")
	return asTask(cmd, []string{"id", "replaces", "data-dir", "name", "peer-url"}, func(ctx context.Context) (string, error) {
		// Replaying a log indexes every key.
		debug.SetMemoryLimit(recoveryMemory + initial.Quota/2)
		var err error
		local := *survivor + from.Snapshot
		switch from.From = v1.FromBackup; {
		case (local == "") == (from.Source.URL == "") || (*survivor != "" && from.Snapshot != ""):
			err = errors.New("give one of --survivor, --snapshot and --url")
		case local == "":
			err = checkBackup(from.Source)
		case *survivor != "":
			from.From, from.Source = v1.FromSurvivor, task.Backup{URL: local}
		default:
			from.Source = task.Backup{URL: local}
		}
		if err != nil {
			return "", err
		}
		return asJSON(task.Prepare(ctx, from, *initial))
	})
}

func newDiscardCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "discard", Short: "Delete data that was prepared for a recovery, and never used"}
	dir := cmd.Flags().String("dir", "", "the directory to empty")
	return asTask(cmd, []string{"dir"}, func(context.Context) (string, error) { return *dir, task.Discard(*dir) })
}

func newExportCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "export", Short: "Write a point from a bucket into a node's spool, for a recovery"}
	var from task.Backup
	backupFlags(cmd, &from)
	cmd.Flags().StringVar(&from.ClusterID, "replaces", "", "the ID of the cluster to replace, in hex")
	dir := cmd.Flags().String("dir", "", "the directory that receives recovery-ID.db and recovery-ID.json")
	id := cmd.Flags().String("id", "", "the ID of this attempt at the recovery")
	return asTask(cmd, []string{"url", "dir", "id"}, func(ctx context.Context) (string, error) {
		debug.SetMemoryLimit(recoveryMemory)
		if err := checkBackup(from); err != nil {
			return "", err
		}
		return asJSON(task.Export(ctx, from, *dir, *id))
	})
}

func asJSON[T any](result T, err error) (string, error) {
	if err != nil {
		return "", err
	}
	encoded, err := json.Marshal(result)
	return string(encoded), err
}
