package cli

import (
	"encoding/json"
	"fmt"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
)

func newSuspendCommand() *cobra.Command {
	return withSuspension(true, &cobra.Command{
		Use:   "suspend [PLAN]",
		Short: "Have a plan start no new step, not even a repair",
		Long: `Set spec.suspend. A step in flight finishes, and status stays current.
Flux and Argo CD leave the field alone, unless the plan in git sets it.`,
	})
}

func newResumeCommand() *cobra.Command {
	return withSuspension(false, &cobra.Command{Use: "resume [PLAN]", Short: "Have a suspended plan go on"})
}

func withSuspension(suspend bool, cmd *cobra.Command) *cobra.Command {
	live := addPlanFlags(cmd)
	live.takePlanArgument(cmd)
	// The field is removed rather than set to false, so that the plan is as git has it again.
	patch, state, outcome := `{"spec":{"suspend":null}}`, "is not suspended", "Resumed %s."
	if suspend {
		patch, state = `{"spec":{"suspend":true}}`, "is suspended already"
		outcome = "Suspended %s. A step in flight finishes. No other begins, not even a repair, until you resume it."
	}

	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		plans, err := live.plans(cmd)
		if err != nil {
			return err
		}
		plan, err := live.findPlan(cmd.Context(), plans)
		if err != nil {
			return err
		}
		key, setter := client.ObjectKeyFromObject(plan), whoSetsSuspend(plan)
		if plan.Spec.Suspend == suspend {
			say(cmd.OutOrStdout(), "%s %s. Nothing changed.", key, state)
			return nil
		}
		if err := plans.Patch(cmd.Context(), plan, client.RawPatch(types.MergePatchType, []byte(patch))); err != nil {
			return fmt.Errorf("changing the plan: %w", err)
		}
		say(cmd.OutOrStdout(), outcome, key)
		if setter != "" {
			say(cmd.ErrOrStderr(), "Warning: %s had set spec.suspend, and undoes this if it applies the plan again; remove the field from git.", setter)
		}
		return nil
	}
	return cmd
}

// whoSetsSuspend names another program that has written the field.
func whoSetsSuspend(plan *v1.EtcdLifecyclePlan) string {
	for _, entry := range plan.ManagedFields {
		var fields struct {
			Spec map[string]any `json:"f:spec"`
		}
		if entry.Manager != fieldOwner && entry.FieldsV1 != nil && json.Unmarshal(entry.FieldsV1.GetRawBytes(), &fields) == nil && fields.Spec["f:suspend"] != nil {
			return entry.Manager
		}
	}
	return ""
}
