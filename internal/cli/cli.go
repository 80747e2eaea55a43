// Package cli implements the etcdplan command. Results go to standard output, and progress goes to standard error.
package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"unicode"

	"github.com/spf13/cobra"

	"github.com/etcdplan/etcdplan/internal/buildinfo"
)

// The exit codes.
const (
	exitOK = 0
	// exitPlan means that a plan is invalid, is rejected, or did not become Ready.
	exitPlan = 1
	// exitError means that the command line is wrong, or that the command could not do its job.
	exitError = 2
)

// errPlan ends a command with exitPlan. The command must already have printed the reason.
var errPlan = errors.New("a plan has failed")

// ErrSignal is the cause with which the caller cancels Run's context when a signal arrives.
var ErrSignal = errors.New("interrupted")

// Run runs a command line, and returns its exit code.
func Run(ctx context.Context, args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	root := &cobra.Command{
		Use:   "etcdplan",
		Short: "Review, rehearse and follow changes to etcd",
		Long: `etcdplan works with plans. A plan is an EtcdLifecyclePlan resource, which describes
one etcd cluster. The controller changes the cluster one step at a time until it
matches the plan. Before each step, the controller runs safety checks, called gates.

Results go to standard output, and progress goes to standard error.`,
		Version:       buildinfo.Version(),
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	if strings.HasPrefix(filepath.Base(os.Args[0]), "kubectl-") {
		root.Annotations = map[string]string{cobra.CommandDisplayNameAnnotation: "kubectl etcdplan"}
	}
	addGroup(root, "Without a cluster:", newValidateCommand(), newDiffCommand(), newRehearseCommand())
	addGroup(root, "On a live cluster:", newStatusCommand(), newDoctorCommand(), newReportCommand(), newUsageCommand(), newImportCommand(), newSuspendCommand(), newResumeCommand(), newReplaceCommand())
	addGroup(root, "With backups:", newBackupCommand())
	addGroup(root, "On a control-plane node:", newRecoverCommand(), newRestoreCommand(), newQuotaCommand(), newRenewCommand())
	root.SetFlagErrorFunc(usageError)
	root.SetArgs(args)
	root.SetIn(stdin)
	root.SetOut(stdout)
	root.SetErr(stderr)
	rejectUnknownShells(root)

	switch cmd, err := root.ExecuteContextC(ctx); {
	// A signal is the normal end of `rehearse --hold`, which has already printed its report.
	case err == nil && errors.Is(context.Cause(ctx), ErrSignal) && !cmd.Flags().Changed("hold"):
		return exitError
	case err == nil:
		return exitOK
	case errors.Is(err, errPlan):
		return exitPlan
	default:
		fmt.Fprintln(stderr, "etcdplan:", printable(err.Error()))
		return exitError
	}
}

func addGroup(root *cobra.Command, title string, commands ...*cobra.Command) {
	root.AddGroup(&cobra.Group{ID: title, Title: title})
	for _, command := range commands {
		command.GroupID = title
		root.AddCommand(command)
	}
}

// rejectUnknownShells makes `completion` fail for an unknown shell. By default cobra prints the help and succeeds, so
// a script would save the help text as its completions.
func rejectUnknownShells(root *cobra.Command) {
	root.InitDefaultCompletionCmd()
	if completion, _, err := root.Find([]string{"completion"}); err == nil {
		completion.Args = cobra.ArbitraryArgs
		completion.RunE = func(cmd *cobra.Command, _ []string) error {
			return usageError(cmd, errors.New("name a shell: bash, zsh, fish or powershell"))
		}
	}
}

func usageError(cmd *cobra.Command, err error) error {
	return fmt.Errorf("%w; see '%s --help'", err, cmd.CommandPath())
}

// say prints one line. It removes control characters, because the arguments may come from a cluster.
func say(out io.Writer, format string, args ...any) {
	fmt.Fprintln(out, printable(fmt.Sprintf(format, args...)))
}

// printable replaces unprintable characters with spaces, so that text from a file or another program can neither
// start a new line nor control the terminal.
func printable(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsPrint(r) {
			return r
		}
		return ' '
	}, text)
}
