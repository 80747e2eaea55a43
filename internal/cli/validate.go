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
		Short: "Check plans as the API server and the controller would",
		Long: `Check plans with the CRD's schema and rules, and with the controller's checks.
Each error is one line that names the file, the line and the field. The command
needs no cluster and no network.

A PATH is a file, a directory, or - for standard input. A directory is read as
Flux, Argo CD or kubectl would apply it, with the patches and variables of each
Flux Kustomization and Argo CD Application in its repository.

Exit codes:
  0  Every plan is valid, with or without warnings.
  1  A plan is invalid, or no PATH holds a plan.
  2  The command line is wrong, or a PATH cannot be read.`,
		Example: `  # Check one file. These paths are in etcdplan's repository.
  etcdplan validate plans/control-plane.yaml

  # Check a directory, and give a value to Flux's variable ${ETCD_VERSION}.
  etcdplan validate --var ETCD_VERSION=3.7.4 plans

  # Check the output of another tool.
  kubectl kustomize plans/staging | etcdplan validate -`,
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
	cmd.Flags().StringArrayVar(&vars, "var", nil, "give Flux's variable ${K} the value V, written as `K=V`; can be repeated")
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
