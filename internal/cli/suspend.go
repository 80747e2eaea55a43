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
		Short: "Pause all changes, including automatic repairs",
		Long: `Pause all changes to a cluster, by setting spec.suspend in its plan. The step in
progress finishes. No other step begins, not even a repair, until you run
'etcdplan resume'. The controller keeps the plan's status up to date.

Flux and Argo CD leave spec.suspend alone, unless the plan in git sets the field.

If the cluster has only one plan, you can leave out PLAN.`,
		Example: "  etcdplan suspend\n  etcdplan suspend store -n default",
	})
}

func newResumeCommand() *cobra.Command {
	return withSuspension(false, &cobra.Command{
		Use:   "resume [PLAN]",
		Short: "Resume a suspended plan",
		Long: `Resume a suspended plan, by removing spec.suspend. Resuming does not retry a
failed rollout.

If the cluster has only one plan, you can leave out PLAN.`,
		Example: "  etcdplan resume\n  etcdplan resume store -n default",
	})
}

func withSuspension(suspend bool, cmd *cobra.Command) *cobra.Command {
	live := addPlanFlags(cmd)
	live.takePlanArgument(cmd)
	// Resuming removes the field rather than setting it to false, so that the plan matches git again.
	patch, state, outcome := `{"spec":{"suspend":null}}`, "is not suspended", "Resumed %s."
	if suspend {
		patch, state = `{"spec":{"suspend":true}}`, "is already suspended"
		outcome = "Suspended %s. A step in progress finishes. No other step begins, not even a repair, until you resume the plan."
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
			say(cmd.ErrOrStderr(), "Warning: %s had set spec.suspend, and will undo this change when it applies the plan again; remove the field from git.", setter)
		}
		return nil
	}
	return cmd
}

// whoSetsSuspend returns the name of another field manager that owns spec.suspend, or "" if there is none.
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
