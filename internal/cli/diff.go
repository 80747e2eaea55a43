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
		Short: "Show the steps that a change to plans will cause, offline",
		Long: `Run the controller's planner over a model of a healthy cluster at the old side,
and show each step, the failures tolerated during it, any outage or point of no
return, and the images needed; or why the controller would refuse.

A side is a file, a directory or - for standard input. With --base, the old side
is PATH as that git commit has it, and if something held that plan back, the
history says what the cluster last met. It needs no cluster and no network.

Exit 0: no plan is refused, whether or not any changes.
Exit 1: a new plan is invalid or refused, or neither side has a plan.
Exit 2: usage, or a side could not be read.`,
		Example: `  etcdplan diff today.yaml proposed.yaml
  etcdplan diff --base origin/main -o markdown clusters/`,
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
			barren := len(report.Plans) == 0 && !slices.ContainsFunc(report.Unread, func(u preview.Unread) bool { return u.Changed })
			if barren && len(report.Unread) == 0 {
				say(cmd.ErrOrStderr(), "%s: neither side holds a plan; to build a kustomization, name its directory", strings.Join(paths, ", "))
			}
			if barren || report.Count(preview.Refused) > 0 {
				return errPlan
			}
			return nil
		},
	}
	f := cmd.Flags()
	f.StringVar(&flags.base, "base", "", "compare PATH with itself at the git revision `REF`")
	f.StringVarP(&flags.output, "output", "o", "text", "format: text, markdown or json")
	f.StringVar(&flags.stages, "stages", "", "write the plans that rehearse each change into the new directory `DIR`")
	f.StringArrayVar(&flags.vars, "var", nil, "fill Flux's ${K} with V on both sides, given as `K=V`; may be repeated")
	formats := cobra.FixedCompletions([]string{"text", "markdown", "json"}, cobra.ShellCompDirectiveNoFileComp)
	_ = cmd.RegisterFlagCompletionFunc("output", formats) // the flag exists, and has no other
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
		return errors.New("standard input can be only one side")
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
	old, next, remove, err := sidesAtBase(cmd.Context(), f.base, paths[0], options)
	if err != nil {
		return preview.Report{}, err
	}
	defer remove()
	old.History = &gitbase.History{Ref: f.base, Path: paths[0]}
	return preview.Compare(cmd.Context(), old, next)
}
