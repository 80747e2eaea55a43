package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"

	"github.com/etcdplan/etcdplan/internal/cli/bugreport"
	"github.com/etcdplan/etcdplan/internal/redact"
	"github.com/etcdplan/etcdplan/internal/runtime/staticpod/agent"
)

// mostMissingShown is how many of a report's missing parts the command prints. The archive lists them all.
const mostMissingShown = 10

func newReportCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "report [PLAN]",
		Short: "Write an archive for a bug report",
		Long: `Write an archive with the versions, plans, journals, members, Events, pods, logs
and metrics of every plan, or of PLAN. As root on a control-plane node, the command
adds that node's manifests, records and logs, and needs no API server.

The archive holds no key, no token and no stored value. It does hold the names and
addresses of your plans, nodes, images and buckets. It lists each part that could
not be read. The command prints the archive's path, and sends it nowhere.

Exit codes:
  0  The archive is written, even if parts are missing.
  2  The command line is wrong, or nothing could be read.`,
		Example: `  # Report on every plan.
  etcdplan report

  # Report on one plan.
  etcdplan report store -n default --file store.tar.gz`,
	}
	live, flags := addPlanFlags(cmd), cmd.Flags()
	live.takePlanArgument(cmd)
	flags.Lookup("plan").Usage = "the `NAME` of the plan to report on (default: every plan)"
	file := flags.StringP("file", "f", "", "the new `FILE` to write, or - for standard output (default: etcdplan-report-TIME.tar.gz)")
	namespace := flags.String("manager-namespace", controllerNamespace, "the `NAMESPACE` that the controller is installed in")
	offerNoFiles(cmd, "manager-namespace")
	var host agent.Options
	dirs := slices.DeleteFunc(host.Dirs(), func(dir agent.Dir) bool { return dir.Path == &host.PKIDir })
	for _, dir := range dirs {
		flags.StringVar(dir.Path, dir.Flag, dir.Default, "on a node, the directory `DIR` that holds "+dir.Holds)
	}

	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if err := live.check(cmd); err != nil {
			return err
		}
		for _, dir := range dirs {
			if _, err := os.Stat(*dir.Path); errors.Is(err, fs.ErrNotExist) && live.given(dir.Flag) {
				return usageError(cmd, fmt.Errorf("--%s: %s does not exist", dir.Flag, *dir.Path))
			}
		}
		report := bugreport.New(time.Now())
		if !live.given("file") {
			*file = report.Name() + ".tar.gz"
		}
		return writeNewFile(cmd, *file, func(out io.Writer) error {
			report.ReadNode(bugreport.Node{
				ManifestsDir: host.ManifestsDir, DataDir: host.DataDir, StateDir: host.StateDir, PodLogsDir: host.PodLogsDir, ManagerNamespace: *namespace,
			})
			if err := live.addToReport(cmd, report, *namespace); err != nil {
				return err
			}
			printMissing(cmd.ErrOrStderr(), report.Missing())
			return report.Write(out)
		})
	}
	return cmd
}

// addToReport adds what the API server has. If the API server cannot be read, a node's files still make a report.
func (c *cluster) addToReport(cmd *cobra.Command, report *bugreport.Report, managerNamespace string) error {
	config, err := c.config()
	if err == nil {
		say(cmd.ErrOrStderr(), "Reading the cluster at %s...", redact.Value(config.Host))
		err = c.readForReport(cmd.Context(), config, report, managerNamespace)
	}
	switch {
	case cmd.Context().Err() != nil:
		return context.Cause(cmd.Context())
	case errors.Is(err, bugreport.ErrNoSuchPlan):
		return fmt.Errorf("%w; check PLAN and --namespace, or leave them out to report on every plan", err)
	case err != nil && report.Files() == 0:
		causes := strings.Join(append([]string{err.Error()}, report.Missing()...), "; ")
		return fmt.Errorf("nothing could be read: %s. With no API server, run 'etcdplan report' as root on a control-plane node", redact.Text(causes))
	case err != nil:
		report.Miss("cluster", err)
	}
	return nil
}

func (c *cluster) readForReport(ctx context.Context, config *rest.Config, report *bugreport.Report, managerNamespace string) error {
	config.QPS, config.WarningHandler = -1, rest.NoWarnings{}
	core, err := corev1client.NewForConfig(config)
	if err != nil {
		return err
	}
	own, _, _ := c.loader().Namespace() // the configuration has been loaded before
	return report.ReadCluster(ctx, bugreport.Cluster{
		API: core.RESTClient(), FailFast: c.failFast,
		Namespace: c.namespace, Plan: c.plan, ManagerNamespace: managerNamespace, Fallbacks: []string{own, managerNamespace},
	})
}

func printMissing(out io.Writer, missing []string) {
	for _, part := range missing[:min(len(missing), mostMissingShown)] {
		say(out, "Missing: %s", redact.Text(part))
	}
	if more := len(missing) - mostMissingShown; more > 0 {
		say(out, "Missing: %d more, which report.yaml in the archive lists", more)
	}
}

// writeNewFile creates a file that only its owner can read, and prints its path. It leaves no file if write fails.
func writeNewFile(cmd *cobra.Command, path string, write func(io.Writer) error) error {
	if path == "-" {
		if out, isFile := cmd.OutOrStdout().(*os.File); isFile && term.IsTerminal(int(out.Fd())) {
			return usageError(cmd, errors.New("standard output is a terminal; redirect it, or name a file"))
		}
		return write(cmd.OutOrStdout())
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return fmt.Errorf("%w; name another file with --file", err)
	}
	if err := errors.Join(write(file), file.Close()); err != nil {
		return errors.Join(err, os.Remove(path))
	}
	say(cmd.OutOrStdout(), "%s", path)
	return nil
}
