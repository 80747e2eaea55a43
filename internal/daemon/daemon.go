// Package daemon is the etcdplan-controller command.
//
// None of its processes exits when the API server is unavailable. The kubelet would restart them with a back-off
// of up to five minutes, just when they are needed.
package daemon

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"os"
	"time"

	"github.com/go-logr/logr"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/spf13/cobra"
	"k8s.io/klog/v2"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/healthz"
	"sigs.k8s.io/controller-runtime/pkg/metrics"

	"github.com/etcdplan/etcdplan/internal/buildinfo"
	"github.com/etcdplan/etcdplan/internal/redact"
	"github.com/etcdplan/etcdplan/internal/runtime/pod"
)

const defaultNamespace = "etcdplan-system"

// Command is the root of the command line.
func Command() *cobra.Command {
	root := &cobra.Command{
		Use: "etcdplan-controller", Short: "Reconcile EtcdLifecyclePlans in a cluster", Version: buildinfo.Version(),
		SilenceUsage: true, SilenceErrors: true,
		CompletionOptions: cobra.CompletionOptions{DisableDefaultCmd: true},
		PersistentPreRun: func(*cobra.Command, []string) {
			log := logr.FromSlogHandler(slog.NewJSONHandler(os.Stderr, &slog.HandlerOptions{ReplaceAttr: redact.Attr}))
			ctrl.SetLogger(log)
			klog.SetLogger(log)
		},
	}
	root.AddCommand(newManagerCommand(), newAgentCommand(), newGuardCommand(), newEndStallCommand(), newSnapshotCommand(), newBackupWorkerCommand(), newUsageCommand(),
		newInspectCommand())
	return root
}

func newGuardCommand() *cobra.Command {
	return &cobra.Command{
		Use: "guard", Short: "Run a guard, an idle pod that represents a member in a PodDisruptionBudget", Args: cobra.NoArgs,
		Run: func(cmd *cobra.Command, _ []string) { <-cmd.Context().Done() },
	}
}

func newEndStallCommand() *cobra.Command {
	return &cobra.Command{
		Use: pod.EndStallCommand, Short: "Restart the new learner in this pod, if it has caught up but serves no client", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			ended, err := pod.EndStall(cmd.Context())
			ctrl.Log.Info("checked the learner", "restarted", ended)
			return err
		},
	}
}

// serve answers /healthz, /readyz and /metrics until ctx ends.
func serve(ctx context.Context, address string, ready healthz.Checker) error {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return err
	}
	mux := http.NewServeMux()
	mux.Handle("GET /healthz", healthz.CheckHandler{Checker: healthz.Ping})
	mux.Handle("GET /readyz", healthz.CheckHandler{Checker: ready})
	mux.Handle("GET /metrics", promhttp.HandlerFor(metrics.Registry, promhttp.HandlerOpts{}))
	server := &http.Server{Handler: mux, ReadHeaderTimeout: 10 * time.Second}

	ctrl.Log.Info("starting", "version", buildinfo.Version())
	context.AfterFunc(ctx, func() { _ = server.Close() })
	go func() {
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			ctrl.Log.Error(err, "the probes are no longer served")
		}
	}()
	return nil
}
