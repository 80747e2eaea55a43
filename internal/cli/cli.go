// Package cli is the etcdplan command. Results go to standard output, progress to
// standard error.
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
	exitFine = 0
	// exitPlan is for a plan that is invalid, is refused or did not become Ready.
	exitPlan = 1
	// exitUnable is for usage, and for a machine that could not do the job.
	exitUnable = 2
)

// errPlan ends a command with exitPlan, once it has said why.
var errPlan = errors.New("a plan has failed")

// ErrSignal is the cause to give to the context of Run, when a signal ends it.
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
	addGroup(root, "On a live cluster:", newStatusCommand(), newImportCommand(), newSuspendCommand(), newResumeCommand(), newReplaceCommand())
	addGroup(root, "On a control-plane node:", newRestoreCommand())
	root.SetFlagErrorFunc(usageError)
	root.SetArgs(args)
	root.SetIn(stdin)
	root.SetOut(stdout)
	root.SetErr(stderr)
	refuseUnknownShells(root)

	switch cmd, err := root.ExecuteContextC(ctx); {
	// A rehearsal that is held has given its verdict by then.
	case err == nil && errors.Is(context.Cause(ctx), ErrSignal) && !cmd.Flags().Changed("hold"):
		return exitUnable
	case err == nil:
		return exitFine
	case errors.Is(err, errPlan):
		return exitPlan
	default:
		fmt.Fprintln(stderr, "etcdplan:", printable(err.Error()))
		return exitUnable
	}
}

func addGroup(root *cobra.Command, title string, commands ...*cobra.Command) {
	root.AddGroup(&cobra.Group{ID: title, Title: title})
	for _, command := range commands {
		command.GroupID = title
		root.AddCommand(command)
	}
}

// refuseUnknownShells keeps a script from taking the help text for completions.
func refuseUnknownShells(root *cobra.Command) {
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

// say prints one line, whose parts may come from a cluster.
func say(out io.Writer, format string, args ...any) {
	fmt.Fprintln(out, printable(fmt.Sprintf(format, args...)))
}

// printable keeps text from files and other programs on its line, and out of the terminal's controls.
func printable(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsPrint(r) {
			return r
		}
		return ' '
	}, text)
}
