package daemon

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"path/filepath"

	"github.com/spf13/cobra"
	ctrl "sigs.k8s.io/controller-runtime"

	"github.com/etcdplan/etcdplan/internal/backup/store"
	"github.com/etcdplan/etcdplan/internal/backup/worker"
	"github.com/etcdplan/etcdplan/internal/backup/workload"
	"github.com/etcdplan/etcdplan/internal/buildinfo"
	"github.com/etcdplan/etcdplan/internal/pki"
)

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
func (a *access) credentials() (credentials store.Credentials, err error) {
	if credentials.Ambient = a.cloudIdentity; a.credentialsDir != "" {
		credentials.Secret, err = store.ReadSecret(a.credentialsDir)
	}
	return credentials, err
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
