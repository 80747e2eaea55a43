package cli

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/etcdplan/etcdplan/internal/cli/gitbase"
	"github.com/etcdplan/etcdplan/internal/cli/preview"
	"github.com/etcdplan/etcdplan/internal/cli/preview/render"
)

var diffFormats = map[string]func(preview.Report) string{"text": render.Text, "markdown": render.Markdown, "json": render.JSON}

type diffFlags struct {
	base, output, stages string
	vars                 []string
}

func newDiffCommand() *cobra.Command {
	var flags diffFlags
	cmd := &cobra.Command{
		Use:   "diff {OLD NEW | --base REF PATH}",
		Short: "Show the steps that a change to plans will cause",
		Long: `Show the steps needed to go from the plans in OLD to the plans in NEW, assuming a
healthy cluster. The output lists each step, how many failures the cluster
tolerates during the step, any outage or point of no return, and the images that
are needed. If the controller would reject a new plan, the output says why.
The command needs no cluster and no network.

OLD and NEW are each a file, a directory, or - for standard input.

With --base, OLD is PATH at the git commit REF, and NEW is PATH as it is now. If
the plan at REF was held back, for example because it was suspended, the steps
start from the last plan in the git history that took effect.

Exit codes:
  0  No plan is rejected, whether or not a plan changes.
  1  A new plan is invalid or rejected, or neither version holds a plan.
  2  The command line is wrong, or a version cannot be read.`,
		Example: `  # Compare two files. These paths are in etcdplan's repository.
  etcdplan diff plans/single-node.yaml plans/control-plane.yaml

  # Describe your changes since the branch main, for a pull request.
  etcdplan diff --base main -o markdown plans`,
		RunE: func(cmd *cobra.Command, paths []string) error {
			if err := flags.check(cmd, paths); err != nil {
				return usageError(cmd, err)
			}
			report, err := flags.compare(cmd, paths)
			if err != nil {
				return err
			}
			if _, err := fmt.Fprint(cmd.OutOrStdout(), diffFormats[flags.output](report)); err != nil {
				return err
			}
			if flags.stages != "" {
				if err := writeStages(flags.stages, report); err != nil {
					return fmt.Errorf("--stages: %w", err)
				}
			}
			noPlans := len(report.Plans) == 0 && !slices.ContainsFunc(report.Unread, func(u preview.Unread) bool { return u.Changed })
			if noPlans && len(report.Unread) == 0 {
				say(cmd.ErrOrStderr(), "%s: neither version holds a plan; to build a kustomization, name its directory", strings.Join(paths, ", "))
			}
			if noPlans || report.Count(preview.Refused) > 0 {
				return errPlan
			}
			return nil
		},
	}
	f := cmd.Flags()
	f.StringVar(&flags.base, "base", "", "compare PATH with the same path at the git commit `REF`")
	f.StringVarP(&flags.output, "output", "o", "text", "the output `FORMAT`: text, markdown or json")
	f.StringVar(&flags.stages, "stages", "", "also write the plans for rehearsing each change into the new directory `DIR`")
	f.StringArrayVar(&flags.vars, "var", nil, "give Flux's variable ${K} the value V in both versions, written as `K=V`; can be repeated")
	formats := cobra.FixedCompletions([]string{"text", "markdown", "json"}, cobra.ShellCompDirectiveNoFileComp)
	_ = cmd.RegisterFlagCompletionFunc("output", formats) // the flag exists, and has no completion yet
	offerNoFiles(cmd, "base", "var")
	return cmd
}

func (f diffFlags) check(cmd *cobra.Command, paths []string) error {
	switch based := cmd.Flags().Changed("base"); {
	case based && (len(paths) != 1 || paths[0] == "-"):
		return errBasePath
	case !based && len(paths) != 2:
		return errors.New("name OLD and NEW, or --base REF and one PATH")
	case slices.Contains(paths, ""):
		return errors.New("a PATH is empty")
	case !based && paths[0] == "-" && paths[1] == "-":
		return errors.New("only one of OLD and NEW can be standard input")
	case diffFormats[f.output] == nil:
		return fmt.Errorf("--output must be text, markdown or json, not %q", f.output)
	case hasMalformedVar(f.vars):
		return errVar
	}
	return nil
}

func (f diffFlags) compare(cmd *cobra.Command, paths []string) (preview.Report, error) {
	options := loadOptions(cmd, f.vars)
	if len(paths) == 2 {
		return preview.Compare(cmd.Context(), preview.Input{Path: paths[0], Options: options}, preview.Input{Path: paths[1], Options: options})
	}
	old, next, remove, err := inputsAtBase(cmd.Context(), f.base, paths[0], options)
	if err != nil {
		return preview.Report{}, err
	}
	defer remove()
	old.History = &gitbase.History{Ref: f.base, Path: paths[0]}
	return preview.Compare(cmd.Context(), old, next)
}
