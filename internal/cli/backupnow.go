package cli

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/fluxcd/pkg/runtime/conditions"
	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
)

// answerInterval is how often `backup now` looks for its answer.
const answerInterval = 250 * time.Millisecond

// snapshotRequest is one run of `backup now`.
type snapshotRequest struct {
	statusViewer
	progress io.Writer
	// earlier are the values of the annotation from before this run. Their snapshots may lack the latest writes.
	earlier []string
	// later are this run's request, and the requests that have replaced it. The plan holds only one request, and the
	// snapshot for a later request has every write that this run's snapshot would have had.
	later []string
	// waitingFor is the last reason for the wait that was printed.
	waitingFor string
}

func newBackupNowCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "now [PLAN]",
		Short: "Take a snapshot, and wait until it is verified",
		Long: `Take a snapshot, wait until it is verified, and print where it is. The snapshot goes
to the plan's bucket. If the plan has no bucket, it stays on a member's disk.

The command sets the plan's annotation ` + v1.SnapshotRequestAnnotation + `. If several
people ask at once, one snapshot answers them all.

If the cluster has only one plan, you can leave out PLAN.

Exit codes:
  0  The snapshot is saved and verified.
  1  The snapshot failed, or the controller does not run.
  2  The command line is wrong, the plan cannot be read or changed, the time is up,
     or you interrupted the command.`,
		Example: "  etcdplan backup now\n  etcdplan backup now store -n default",
	}
	live := addPlanFlags(cmd)
	live.takePlanArgument(cmd)
	output := addOutputFlag(cmd)
	timeout := cmd.Flags().Duration("timeout", 15*time.Minute, "stop waiting for the snapshot after this `DURATION`")
	namespace := cmd.Flags().String("manager-namespace", controllerNamespace, "the `NAMESPACE` that the controller is installed in")
	offerNoFiles(cmd, "timeout", "manager-namespace")

	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		if *timeout <= 0 {
			return usageError(cmd, errors.New("--timeout must be more than 0"))
		}
		r := &snapshotRequest{statusViewer: statusViewer{live: live, out: cmd.OutOrStdout(), json: output.isJSON()}, progress: cmd.ErrOrStderr()}
		plans, err := live.plans(cmd)
		if err != nil {
			return err
		}
		if r.monitor, err = live.monitor(*namespace); err != nil {
			return err
		}
		if r.plan, err = live.findPlan(cmd.Context(), plans); err != nil {
			return err
		}
		r.plans, r.earlier = plans, []string{"", r.annotation(), r.answer().Request}
		if err := r.send(cmd.Context(), plans); err != nil {
			return err
		}
		say(r.progress, "Asked %s for a snapshot...", client.ObjectKeyFromObject(r.plan))

		ctx, cancel := context.WithTimeoutCause(cmd.Context(), *timeout, fmt.Errorf("there is no snapshot after %s", *timeout))
		defer cancel()
		if err = r.await(ctx, plans); err != nil && ctx.Err() != nil {
			return fmt.Errorf("%w. The request stays; follow it with: %s", context.Cause(ctx), live.statusCommand(r.plan))
		}
		return err
	}
	return cmd
}

func (r *snapshotRequest) annotation() string {
	return r.plan.Annotations[v1.SnapshotRequestAnnotation]
}

func (r *snapshotRequest) answer() v1.SnapshotAnswer {
	if backup := r.plan.Status.Backup; backup != nil && backup.LastRequest != nil {
		return *backup.LastRequest
	}
	return v1.SnapshotAnswer{}
}

func (r *snapshotRequest) send(ctx context.Context, plans client.Writer) error {
	request := timestamp(time.Now()) + "-" + rand.Text()[:8]
	r.later = append(r.later, request)
	patch := fmt.Appendf(nil, `{"metadata":{"annotations":{%q:%q}}}`, v1.SnapshotRequestAnnotation, request)
	if err := plans.Patch(ctx, r.plan, client.RawPatch(types.MergePatchType, patch)); err != nil {
		return fmt.Errorf("annotating the plan: %w", err)
	}
	return nil
}

// await polls until the request is answered. It outlasts an API server that restarts, as one does in a rollout.
func (r *snapshotRequest) await(ctx context.Context, plans client.Writer) error {
	for freshAt := time.Now(); ; {
		asking, cancel := context.WithTimeout(ctx, pollTimeout)
		verdict, err := r.observe(asking)
		cancel()
		if current := r.annotation(); !slices.Contains(r.earlier, current) && !slices.Contains(r.later, current) {
			r.later = append(r.later, current)
		}
		if verdict.stale == "" || !verdict.mayClear || verdict.newLeader || err != nil {
			freshAt = time.Now()
		}

		switch {
		case ctx.Err() != nil:
			return ctx.Err()
		case apierrors.IsNotFound(err) && !apierrors.IsUnexpectedServerError(err):
			return errors.New("the plan was deleted before its snapshot was saved")
		case err != nil:
			r.explainWait(describeReadError(err))
		case slices.Contains(r.later, r.answer().Request):
			return r.report()
		case slices.Contains(r.earlier, r.annotation()):
			// Someone has applied the plan without the request.
			if err := r.send(ctx, plans); err != nil {
				return err
			}
		case time.Since(freshAt) > renewalWait:
			say(r.progress, "etcdplan: no snapshot was taken. %s. The request stays, and the controller answers it once it works again.", verdict.stale)
			return errPlan
		case verdict.stale != "" && !verdict.mayClear:
			r.explainWait(verdict.stale)
		case conditions.GetReason(r.plan, v1.BackedUpCondition) == v1.ReasonBackupFailed:
			r.explainWait(conditions.GetMessage(r.plan, v1.BackedUpCondition))
		}
		if err := pause(ctx, answerInterval); err != nil {
			return err
		}
	}
}

func (r *snapshotRequest) explainWait(reason string) {
	if reason != r.waitingFor {
		r.waitingFor = reason
		say(r.progress, "Still waiting: %s.", reason)
	}
}

func (r *snapshotRequest) report() error {
	saved, failure := r.plan.Status.Backup.LastSnapshot, r.answer().Error
	if failure != "" || saved == nil {
		say(r.progress, "etcdplan: no snapshot was saved: %s", cmp.Or(failure, "the plan's status names none"))
		return errPlan
	}
	if r.json {
		return printJSON(r.out, saved)
	}
	say(r.out, "Saved and verified a snapshot at revision %d (%s): %s", saved.Revision, byteSize(saved.Bytes), saved.Location)
	return nil
}
