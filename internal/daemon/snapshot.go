package daemon

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"regexp"
	"runtime/debug"
	"time"

	"github.com/spf13/cobra"
	_ "golang.org/x/crypto/x509roots/fallback" // the image has no root certificates of its own
	ctrl "sigs.k8s.io/controller-runtime"

	"github.com/etcdplan/etcdplan/internal/etcd/etcdflags"
	"github.com/etcdplan/etcdplan/internal/etcd/version"
	"github.com/etcdplan/etcdplan/internal/snapshot/job"
	"github.com/etcdplan/etcdplan/internal/snapshot/local"
	"github.com/etcdplan/etcdplan/internal/snapshot/task"
)

// taskMemory is the Go memory limit of a task. It leaves half of a Job's limit to the program's own pages and the
// page cache.
const taskMemory = 64 << 20

var clusterID = regexp.MustCompile(`^[0-9a-f]{1,16}$`)

// ExitCode returns the process's exit code for an error from Command.
func ExitCode(err error) int {
	if errors.As(err, new(*task.TooNewError)) {
		return job.ExitTooNew
	}
	return 1
}

func newSnapshotCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "snapshot", Short: "Do the work of a snapshot Job", Hidden: true, Args: cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			return errors.New("name one of save, upload, restore, readable, room, test, install, log, prepare, discard and export")
		},
	}
	cmd.AddCommand(newSaveCommand(), newUploadCommand(), newRestoreCommand(), newReadableCommand(), newRoomCommand(), newTestCommand(), newInstallCommand())
	cmd.AddCommand(newReadLogCommand(), newPrepareCommand(), newDiscardCommand(), newExportCommand())
	return cmd
}

func newSaveCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "save", Short: "Save a member's snapshot in a directory or a bucket"}
	shelf := shelfFlags(cmd)
	cmd.Flags().StringVar(&shelf.Dir, "dir", "", "the directory to keep snapshots in, instead of a bucket")
	cmd.Flags().StringVar(&shelf.SpoolDir, "spool-dir", "", "the directory that holds the snapshot before its upload, if there is enough space")
	cmd.Flags().BoolVar(&shelf.Scheduled, "scheduled", false, "leave more room than a snapshot before a version change does")
	cmd.Flags().StringVar(&shelf.Protect, "protect", "", "a snapshot in --dir that must stay")
	report := cmd.Flags().Bool("report", false, "give the location or the cause of a failure as JSON, with the snapshots that --dir then holds")
	var quota int64
	quotaFlag(cmd, &quota)
	endpoint := cmd.Flags().String("endpoint", "", "the member's client URL")
	tlsDir := cmd.Flags().String("tls-dir", "", "the directory with ca.crt, tls.crt and tls.key for etcd")
	return asTask(cmd, []string{"endpoint", "tls-dir"}, func(ctx context.Context) (string, error) {
		if err := checkShelf(shelf); err != nil {
			return "", err
		}
		location, err := task.Save(ctx, *endpoint, *tlsDir, quota, *shelf)
		if *report && shelf.Dir != "" && (err == nil || ctx.Err() == nil) {
			return local.NewReport(shelf.Dir, location, err).String(), nil
		}
		return location, err
	})
}

func newUploadCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "upload", Short: "Copy a snapshot's file to a bucket"}
	shelf := shelfFlags(cmd)
	cmd.Flags().StringVar(&shelf.Owner, "owner", "", "a name that distinguishes this cluster's snapshots from those of another cluster with the same ID")
	file := cmd.Flags().String("file", "", "the snapshot")
	return asTask(cmd, []string{"file", "url"}, func(ctx context.Context) (string, error) {
		if err := checkShelf(shelf); err != nil {
			return "", err
		}
		return task.Upload(ctx, *file, *shelf)
	})
}

func newRestoreCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "restore", Short: "Restore a snapshot from a bucket for a new cluster's initial member"}
	var from task.Backup
	backupFlags(cmd, &from)
	initial := initialMemberFlags(cmd)
	cmd.Flags().StringVar(&initial.Version, "version", "", "the version of etcd that is to run on the data")
	return asTask(cmd, []string{"url", "data-dir", "name", "peer-url"}, func(ctx context.Context) (string, error) {
		if err := cmp.Or(checkBackup(from), checkVersion(initial.Version)); err != nil {
			return "", err
		}
		return task.Restore(ctx, from, *initial)
	})
}

func backupFlags(cmd *cobra.Command, from *task.Backup) {
	bucketFlags(cmd, &from.URL, &from.CredentialsDir, &from.CloudIdentity)
	cmd.Flags().StringVar(&from.IdentityDir, "identity-dir", "", "where the Secret with the age identities is mounted")
	cmd.Flags().TimeVar(&from.Time, "time", time.Time{}, []string{time.RFC3339}, "the moment to restore, in RFC 3339 (default: the newest point)")
	cmd.Flags().Int64Var(&from.Revision, "revision", 0, "etcd's revision to restore (default: the newest point)")
}

func initialMemberFlags(cmd *cobra.Command) *task.InitialMember {
	initial := &task.InitialMember{}
	cmd.Flags().StringVar(&initial.DataDir, "data-dir", "", "etcd's data directory")
	cmd.Flags().StringVar(&initial.Name, "name", "", "the member's name")
	cmd.Flags().StringVar(&initial.PeerURL, "peer-url", "", "the member's peer URL")
	cmd.Flags().StringArrayVar(&initial.Admins, "admin", nil, "a common name that needs the role root, if the snapshot has etcd's authentication enabled")
	quotaFlag(cmd, &initial.Quota)
	return initial
}

func newReadableCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "readable", Short: "Check that a version of etcd can read a data directory"}
	var dataDir, etcdVersion string
	cmd.Flags().StringVar(&dataDir, "data-dir", "", "etcd's data directory")
	cmd.Flags().StringVar(&etcdVersion, "version", "", "the version of etcd that is to run on it")
	return asTask(cmd, []string{"data-dir"}, func(context.Context) (string, error) {
		if err := checkVersion(etcdVersion); err != nil {
			return "", err
		}
		return "", task.Readable(dataDir, etcdVersion)
	})
}

func bucketFlags(cmd *cobra.Command, url, credentialsDir *string, cloudIdentity *bool) {
	cmd.Flags().StringVar(url, "url", "", "s3://BUCKET/PATH, gs://BUCKET/PATH or azblob://CONTAINER/PATH")
	cmd.Flags().StringVar(credentialsDir, "credentials-dir", "", "where the bucket's Secret is mounted")
	cmd.Flags().BoolVar(cloudIdentity, "cloud-identity", false, "reach the bucket with the pod's cloud identity")
}

func quotaFlag(cmd *cobra.Command, quota *int64) {
	cmd.Flags().Int64Var(quota, "quota", etcdflags.QuotaBytes(nil), "etcd's limit on the database's size, in bytes")
}

func shelfFlags(cmd *cobra.Command) *task.Destination {
	shelf := &task.Destination{Log: ctrl.Log}
	bucketFlags(cmd, &shelf.URL, &shelf.CredentialsDir, &shelf.CloudIdentity)
	cmd.Flags().StringArrayVar(&shelf.Recipients, "recipient", nil, "an age public key, for which a snapshot is encrypted before it goes to the bucket")
	cmd.Flags().StringVar(&shelf.ClusterID, "cluster-id", "", "the cluster's ID, in hex")
	cmd.Flags().IntVar(&shelf.Keep, "keep", 0, "how many of the cluster's snapshots to keep")
	return shelf
}

func checkShelf(shelf *task.Destination) error {
	switch {
	case !clusterID.MatchString(shelf.ClusterID):
		return errors.New("--cluster-id must be the cluster's ID, in lower-case hex")
	case shelf.Keep < 1:
		return errors.New("--keep must be at least 1")
	case (shelf.Dir == "") == (shelf.URL == ""):
		return errors.New("give either --dir or --url")
	case (shelf.URL == "") != (shelf.CredentialsDir == "" && !shelf.CloudIdentity):
		return errors.New("--url goes together with --credentials-dir or --cloud-identity")
	case shelf.URL == "" && len(shelf.Recipients) > 0:
		return errors.New("--recipient needs --url, since only a bucket's snapshots are encrypted")
	default:
		return nil
	}
}

func checkBackup(from task.Backup) error {
	switch {
	case from.CredentialsDir == "" && !from.CloudIdentity:
		return errors.New("--credentials-dir is needed, or else --cloud-identity")
	case from.Revision < 0:
		return errors.New("--revision must be at least 1")
	case from.Revision != 0 && !from.Time.IsZero():
		return errors.New("give either --time or --revision")
	default:
		return nil
	}
}

func checkVersion(text string) error {
	if !version.Of(text).Known() {
		return errors.New("--version must be a version of etcd, such as 3.7.4")
	}
	return nil
}

// asTask makes a command write its result, or the cause of its failure, to a file that the controller can read.
func asTask(cmd *cobra.Command, required []string, run func(context.Context) (string, error)) *cobra.Command {
	resultFile := cmd.Flags().String("result-file", "", "the file that receives the snapshot's location, or the cause of a failure")
	attempt := func(ctx context.Context) (string, error) {
		for _, name := range required {
			if cmd.Flag(name).Value.String() == "" {
				return "", fmt.Errorf("--%s is needed", name)
			}
		}
		result, err := run(ctx)
		if err != nil && ctx.Err() != nil {
			err = errors.New("it was stopped before it had finished; try again")
		}
		return result, err
	}

	cmd.Args = cobra.NoArgs
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		debug.SetMemoryLimit(taskMemory)
		result, err := attempt(cmd.Context())
		if tooNew, ok := errors.AsType[*task.TooNewError](err); ok {
			result = tooNew.Series
		} else if err != nil {
			result = err.Error()
		} else if result != "" {
			fmt.Fprintln(cmd.OutOrStdout(), result)
		}
		if *resultFile == "" {
			return err
		}
		return errors.Join(err, os.WriteFile(*resultFile, []byte(result), 0o600))
	}
	return cmd
}
