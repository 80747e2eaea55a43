package daemon

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"

	"github.com/spf13/cobra"
	ctrl "sigs.k8s.io/controller-runtime"

	"github.com/etcdplan/etcdplan/internal/backup"
	"github.com/etcdplan/etcdplan/internal/backup/restoretest"
	"github.com/etcdplan/etcdplan/internal/backup/store"
	"github.com/etcdplan/etcdplan/internal/backup/worker"
	"github.com/etcdplan/etcdplan/internal/backup/workload"
	"github.com/etcdplan/etcdplan/internal/buildinfo"
	"github.com/etcdplan/etcdplan/internal/fsutil"
	"github.com/etcdplan/etcdplan/internal/pki"
	"github.com/etcdplan/etcdplan/internal/plan/bucketurl"
)

// testMemory is the Go memory limit of a restore test. The rest of its Job's limit is for etcd.
const testMemory = 256 << 20

// access is how a pod reaches its bucket.
type access struct {
	credentialsDir string
	cloudIdentity  bool
}

func accessFlags(cmd *cobra.Command) *access {
	var a access
	cmd.Flags().StringVar(&a.credentialsDir, "credentials-dir", "", "where the bucket's Secret is mounted")
	cmd.Flags().BoolVar(&a.cloudIdentity, "cloud-identity", false, "reach the bucket with the pod's cloud identity")
	return &a
}

// credentials reads the Secret as it is now.
func (a *access) credentials() (store.Credentials, error) {
	secret, err := store.ReadSecret(a.credentialsDir)
	return store.Credentials{Secret: secret, Ambient: a.cloudIdentity}, err
}

func newBackupWorkerCommand() *cobra.Command {
	cmd := &cobra.Command{Use: workload.WorkerCommand, Short: "Run a backup worker, which uploads one cluster's snapshots and changes", Hidden: true, Args: cobra.NoArgs}
	link, bucket := &workload.Link{}, accessFlags(cmd)
	cmd.Flags().StringVar(&link.File, "config", "", "the worker's configuration, which is read again as it changes")
	tlsDir := cmd.Flags().String("tls-dir", "", "the directory with ca.crt, tls.crt and tls.key for etcd")
	spoolDir := cmd.Flags().String("spool-dir", "", "the directory that holds what waits for its upload")
	listen := cmd.Flags().String("listen", ":8080", "the address of the worker's report")

	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if link.File == "" || *tlsDir == "" || *spoolDir == "" {
			return errors.New("--config, --tls-dir and --spool-dir are needed")
		}
		listener, err := net.Listen("tcp", *listen)
		if err != nil {
			return err
		}
		backups := worker.New(worker.Options{
			Config: link.Config, SpoolDir: *spoolDir, Log: ctrl.Log,
			Open: func(ctx context.Context, url string) (store.Store, error) {
				credentials, err := bucket.credentials()
				if err != nil {
					return nil, err
				}
				return store.Open(ctx, url, credentials)
			},
			TLS: func() (*tls.Config, error) {
				return pki.LoadClientTLS(filepath.Join(*tlsDir, "ca.crt"), filepath.Join(*tlsDir, "tls.crt"), filepath.Join(*tlsDir, "tls.key"))
			},
		})
		server := &http.Server{Handler: link.Handler(backups.Report), ReadTimeout: scrapeTimeout, WriteTimeout: scrapeTimeout, MaxHeaderBytes: 1 << 14}
		defer func() { _ = server.Close() }()
		// If the server fails, the liveness probe restarts the worker.
		go func() { _ = server.Serve(listener) }()

		ctrl.Log.Info("starting", "version", buildinfo.Version())
		backups.Run(cmd.Context())
		return nil
	}
	return cmd
}

// newTestCommand returns the command of a restore test's Job. A test that has failed is a result too, so the command
// then succeeds.
func newTestCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "test", Short: "Restore a cluster's newest backup, and check it with the etcd in this image"}
	bucket := accessFlags(cmd)
	options := restoretest.Options{InPod: true, Etcd: func(context.Context, string) (string, error) { return exec.LookPath("etcd") }}
	url := cmd.Flags().String("url", "", "the plan's bucket")
	backupID := cmd.Flags().String("backup-id", "", "the cluster's folder in the bucket")
	identityDir := cmd.Flags().String("identity-dir", "", "where the Secret with the age identities is mounted")
	cmd.Flags().BoolVar(&options.Encrypted, "encrypted", false, "the backup is encrypted, so check only its digests unless there is an identity")
	cmd.Flags().StringVar(&options.Version, "version", "", "the version of the etcd in this image")
	cmd.Flags().StringVar(&options.ScratchDir, "scratch-dir", "", "the directory that holds the restored data during the test")
	cmd.Flags().Int64Var(&options.Size, "size", 0, "the size of the cluster's database, in bytes")
	return asTask(cmd, []string{"url", "backup-id", "scratch-dir"}, func(ctx context.Context) (string, error) {
		debug.SetMemoryLimit(testMemory)
		prefix, err := bucketurl.Parse(*url)
		if err != nil {
			return "", fmt.Errorf("the URL %w", err)
		}
		options.Source = prefix.Join(*backupID).String()
		if options.Credentials, err = bucket.credentials(); err != nil {
			return "", err
		}
		if options.Identities, err = backup.ReadIdentities(*identityDir); err != nil {
			return "", err
		}
		result := restoretest.Run(ctx, options)
		if !result.Passed && ctx.Err() != nil {
			return "", ctx.Err()
		}
		encoded, err := json.Marshal(result)
		return string(encoded), err
	})
}

// newInstallCommand returns the command that copies this program, since its image has no cp.
func newInstallCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "install", Short: "Copy this program, so that a container with another image can run it"}
	target := cmd.Flags().String("to", "", "the path of the copy")
	return asTask(cmd, []string{"to"}, func(context.Context) (string, error) {
		self, err := os.Executable()
		if err != nil {
			return "", err
		}
		program, err := os.Open(self)
		if err != nil {
			return "", err
		}
		defer func() { _ = program.Close() }()
		// An earlier copy may still be running, and could then not be overwritten.
		if err := os.Remove(*target); err != nil && !errors.Is(err, os.ErrNotExist) {
			return "", err
		}
		if err := fsutil.WriteFile(*target, program); err != nil {
			return "", err
		}
		return "", os.Chmod(*target, 0o555)
	})
}
