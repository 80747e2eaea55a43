package cli

import (
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
)

// conflictRetry retries for longer than a burst of status writes lasts. Each such write makes the patch's optimistic
// lock fail.
var conflictRetry = wait.Backoff{Steps: 20, Duration: 20 * time.Millisecond, Jitter: 4}

func newReplaceCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "replace MEMBER",
		Short: "Replace one member of a running cluster, without a commit",
		Long: `Ask the controller to replace one member. MEMBER is a name or a hexadecimal ID, as
'etcdplan status' shows them. The command does not wait for the replacement.

The command adds the member's ID to the plan's annotation ` + v1.ReplaceAnnotation + `,
which Flux leaves alone. The request counts like an entry in
spec.replacement.members, and must pass the same gates (safety checks).

Exit codes:
  0  The request is recorded or withdrawn, or there was nothing to change.
  1  The plan is Released, has spec.staticPods.membership: External, or reports no
     members.
  2  The command line is wrong, no single member matches MEMBER, or the plan cannot
     be read or changed.`,
		Example: `  # Replace a member by its name.
  etcdplan replace cp2

  # Replace a member by its ID, in one of several plans.
  etcdplan replace 8e9e05c52164694d --plan store

  # Withdraw a request.
  etcdplan replace cp2 --cancel`,
		Args: func(cmd *cobra.Command, args []string) error {
			if len(args) != 1 || args[0] == "" {
				return usageError(cmd, errors.New("give one member, by its name or its hex ID"))
			}
			return nil
		},
	}
	live := addPlanFlags(cmd)
	cmd.ValidArgsFunction = live.completeFromPlans(memberNames)
	cancel := cmd.Flags().Bool("cancel", false, "withdraw the request; steps that were already taken are not undone")

	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		return replace(cmd, live, args[0], *cancel)
	}
	return cmd
}

func replace(cmd *cobra.Command, live *cluster, member string, cancel bool) error {
	plans, err := live.plans(cmd)
	if err != nil {
		return err
	}
	var r replacement
	err = retry.RetryOnConflict(conflictRetry, func() error {
		plan, err := live.findPlan(cmd.Context(), plans)
		if err != nil {
			return err
		}
		// A request can always be withdrawn. Otherwise it would take effect as soon as the plan allows replacements again.
		if why := whyNoReplacement(plan); why != "" && !cancel {
			say(cmd.ErrOrStderr(), "etcdplan: %s: %s", client.ObjectKeyFromObject(plan), why)
			return errPlan
		}
		if r, err = newReplacement(plan, member, cancel); err != nil || !r.changes() {
			return err
		}
		// A retry uses the ID, because by then the member's replacement may have the same name.
		live.namespace, live.plan, member = plan.Namespace, plan.Name, r.member.ID

		lockedPatch := client.MergeFromWithOptions(plan, client.MergeFromWithOptimisticLock{})
		if err := plans.Patch(cmd.Context(), r.annotated(), lockedPatch); err != nil {
			return fmt.Errorf("annotating the plan: %w", err)
		}
		return nil
	})
	if err != nil {
		return err
	}

	for _, line := range r.outcome() {
		say(cmd.OutOrStdout(), "%s", line)
	}
	for _, note := range r.notes() {
		say(cmd.ErrOrStderr(), "Note: %s", note)
	}
	if !cancel {
		say(cmd.OutOrStdout(), "Watch with: %s", live.statusCommand(r.plan))
	}
	return nil
}
