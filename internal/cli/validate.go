package cli

import (
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/etcdplan/etcdplan/internal/cli/load"
	"github.com/etcdplan/etcdplan/internal/cli/preview"
)

func newValidateCommand() *cobra.Command {
	var vars []string
	cmd := &cobra.Command{
		Use:   "validate PATH...",
		Short: "Check plans as the API server and the controller would, offline",
		Long: `Check every plan with the CRD's own schema and rules, and the controller's own
checks. Each error is one line, with its file, line and field.

A PATH is a file, a directory or - for standard input. A directory is read as Flux,
Argo CD or kubectl would apply it, with the patches and variables of each Flux
Kustomization and Argo CD Application in its repository. It needs no cluster and
no network.

Exit 0: every plan is valid, with or without warnings.
Exit 1: a plan is invalid, or there is none.
Exit 2: usage, or a PATH could not be read.`,
		Example: `  etcdplan validate plan.yaml
  etcdplan validate --var ETCD_VERSION=3.7.4 clusters/
  helm template . | etcdplan validate -`,
		RunE: func(cmd *cobra.Command, paths []string) error {
			switch {
			case len(paths) == 0:
				return usageError(cmd, errors.New("name at least one PATH"))
			case namesStdinTwice(paths):
				return usageError(cmd, errors.New("standard input can be read only once"))
			case hasMalformedVar(vars):
				return usageError(cmd, errVar)
			}
			report, err := load.Validate(paths, loadOptions(cmd, vars))
			if err != nil {
				return err
			}
			if printFindings(cmd.OutOrStdout(), report); len(report.Problems) > 0 {
				return errPlan
			}
			return nil
		},
	}
	cmd.Flags().StringArrayVar(&vars, "var", nil, "fill Flux's ${K} with V, given as `K=V`; may be repeated")
	offerNoFiles(cmd, "var")
	return cmd
}

func printFindings(out io.Writer, report load.Report) {
	for _, warning := range report.Warnings {
		fmt.Fprintln(out, "warning:", warning.Error())
	}
	for _, problem := range report.Problems {
		fmt.Fprintln(out, problem.Error())
	}
	say(out, "%s, %s, %s", preview.Several(len(report.Plans), "valid plan"),
		preview.Several(len(report.Problems), "error"), preview.Several(len(report.Warnings), "warning"))
}
