package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/backup/export"
	"github.com/etcdplan/etcdplan/internal/backup/restoretest"
	"github.com/etcdplan/etcdplan/internal/cli/rehearsal/apiserver"
	"github.com/etcdplan/etcdplan/internal/etcd/version"
	"github.com/etcdplan/etcdplan/internal/runtime/process/etcdbin"
	"github.com/etcdplan/etcdplan/internal/snapshot/restore"
)

func newBackupTestCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "test SOURCE",
		Short: "Restore the newest backup on this machine, and check it",
		Long: `Restore the newest point of a backup on this machine, start etcd on it, and compare
its hash with the one that the source recorded. This is the test that the controller
runs on its schedule. The command needs no cluster.

` + sourceHelp + `

Without --identity, the test checks only the digests of an encrypted backup.

The command works in $TMPDIR, or else in /var/tmp. It gets etcd as 'etcdplan rehearse'
does.

Exit codes:
  0  The test passed.
  1  The test failed.
  2  The command line is wrong, SOURCE cannot be opened, this machine has no etcd, or
     you interrupted the command.`,
		Example: "  etcdplan backup test s3://backups/etcd\n  etcdplan backup test sandbox/backups --identity key.txt",
		Args: func(cmd *cobra.Command, args []string) error {
			if len(args) != 1 || args[0] == "" {
				return usageError(cmd, errors.New("name one SOURCE"))
			}
			return nil
		},
	}
	keys, output := addKeyFlags(cmd), addOutputFlag(cmd)
	etcdVersion := cmd.Flags().String("etcd-version", "", "the `VERSION` of etcd to start (default: a release of the backup's minor version)")
	offerNoFiles(cmd, "etcd-version")

	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if *etcdVersion != "" && !version.Of(*etcdVersion).Supported() {
			return usageError(cmd, fmt.Errorf("--etcd-version must be a version from %s, such as 3.7.4", version.Range))
		}
		options, err := keys.options()
		if err != nil {
			return err
		}
		if options.ScratchDir, err = newScratchDir(); err != nil {
			return err
		}
		defer func() { _ = os.RemoveAll(options.ScratchDir) }()

		// gRPC would log errors about an etcd that is still starting.
		apiserver.RedirectKlog(io.Discard)
		result, err := restore.Interruptible(cmd.Context(), func() (v1.RestoreTest, error) {
			return testBackup(cmd.Context(), args[0], options, *etcdVersion, cmd.ErrOrStderr())
		})
		switch {
		case err != nil:
		case output.isJSON():
			err = printJSON(cmd.OutOrStdout(), result)
		default:
			say(cmd.OutOrStdout(), "The test %s: %s", describeTest(result), result.Message)
		}
		if err == nil && !result.Passed {
			return errPlan
		}
		return err
	}
	return cmd
}

// testBackup runs a restore test. An error is a fault of the command line or of this machine, and says nothing about
// the backup.
func testBackup(ctx context.Context, source string, options export.Options, etcdVersion string, progress io.Writer) (v1.RestoreTest, error) {
	backups, err := export.Open(ctx, source, options)
	if err != nil {
		return v1.RestoreTest{}, err
	}
	backups.Close()
	binaries, err := etcdbin.Open()
	if err != nil {
		return v1.RestoreTest{}, err
	}
	binaries.Building = newProgress(progress).building

	var noEtcd error
	result := restoretest.Run(ctx, restoretest.Options{
		Source: source, Credentials: options.Credentials, Identities: options.Identities, ScratchDir: options.ScratchDir, Version: etcdVersion,
		Etcd: func(ctx context.Context, series string) (path string, _ error) {
			release := cmp.Or(etcdVersion, version.Of(series).Default().String())
			if release == "" {
				noEtcd = fmt.Errorf("the backup records no version of etcd from %s; give --etcd-version", version.Range)
			} else if path, err = binaries.Ensure(ctx, release); err != nil {
				noEtcd = fmt.Errorf("getting etcd %s: %w", release, err)
			}
			return path, noEtcd
		},
	})
	return result, noEtcd
}
