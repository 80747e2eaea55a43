package cli

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/fluxcd/pkg/apis/meta"
	"github.com/spf13/cobra"
	"golang.org/x/term"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	apimeta "k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	coordination "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/telemetry"
)

const (
	// A watch would hang on an API server that has lost its etcd, so the plan is polled.
	watchInterval = time.Second
	// patienceWhileWatching is short, since the next try may reach another API server.
	patienceWhileWatching = 5 * time.Second
	readingsTimeout       = 2 * time.Second

	clearScreen = "\x1b[H\x1b[2J"
)

func newStatusCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "status [PLAN]",
		Short: "Show a plan's members, gates and next step",
		Long: `Show a plan's members, leader, versions, lag and database size, each gate, and the
next step. Lag and size come from the manager's metrics, through the API server.

Exit 0: the plan is Ready, or on its way. Exit 1: it is Stalled, and needs a person.
Exit 2: usage, or the plan could not be read.`,
		Example: "  etcdplan status\n  etcdplan status events -n tenants --watch",
	}
	live := addPlanFlags(cmd)
	live.takePlanArgument(cmd)
	watch := cmd.Flags().BoolP("watch", "w", false, "follow the plan until interrupted, also while the API is away")

	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		plans, err := live.plans(cmd)
		if err != nil {
			return err
		}
		plan, err := live.findPlan(cmd.Context(), plans)
		if err != nil {
			return err
		}
		if *watch {
			return watchPlan(cmd.Context(), cmd.OutOrStdout(), live, plans, plan)
		}
		if _, err := fmt.Fprint(cmd.OutOrStdout(), live.screenOf(cmd.Context(), plan)); err != nil {
			return err
		}
		if isCurrent(plan) && apimeta.IsStatusConditionTrue(plan.Status.Conditions, meta.StalledCondition) {
			return errPlan
		}
		return nil
	}
	return cmd
}

func isCurrent(plan *v1.EtcdLifecyclePlan) bool {
	return plan.Status.ObservedGeneration == plan.Generation
}

// watchPlan redraws a terminal. Anything else gets a screen for each change but that of the readings.
func watchPlan(ctx context.Context, out io.Writer, live *cluster, plans client.Reader, plan *v1.EtcdLifecyclePlan) error {
	file, isFile := out.(*os.File)
	redraws := isFile && term.IsTerminal(int(file.Fd()))
	shown := ""
	err := wait.PollUntilContextCancel(ctx, watchInterval, true, func(ctx context.Context) (bool, error) {
		asking, cancel := context.WithTimeout(ctx, patienceWhileWatching)
		defer cancel()
		now, trouble := &v1.EtcdLifecyclePlan{}, ""
		switch err := plans.Get(asking, client.ObjectKeyFromObject(plan), now); {
		case ctx.Err() != nil:
			return true, nil
		case apierrors.IsNotFound(err):
			trouble = "The plan has been deleted, and its cluster keeps running. This was its last report."
		case apierrors.IsUnauthorized(err) || apierrors.IsForbidden(err):
			return false, fmt.Errorf("reading the plan: %w", err)
		case err != nil:
			trouble = "The API server does not answer, so this is the last report. A step in flight carries on without it."
		default:
			plan = now
		}

		view := screen{plan: plan, trouble: trouble}
		if !redraws && view.String() == shown {
			return false, nil
		}
		if shown = view.String(); trouble == "" {
			view = live.screenOf(ctx, plan)
		}
		heading := "--- " + time.Now().Format(time.TimeOnly) + "\n"
		if redraws {
			heading = clearScreen
		}
		_, err := fmt.Fprint(out, heading, view)
		return false, err
	})
	if ctx.Err() != nil {
		return nil //nolint:nilerr // an interrupt is how a watch ends
	}
	return err
}

func (c *cluster) screenOf(ctx context.Context, plan *v1.EtcdLifecyclePlan) screen {
	s := screen{plan: plan}
	if len(plan.Status.Members) == 0 {
		return s
	}
	ctx, cancel := context.WithTimeout(ctx, readingsTimeout)
	defer cancel()
	page, err := c.managerMetrics(ctx)
	if err == nil {
		s.readings, err = telemetry.Read(bytes.NewReader(page), client.ObjectKeyFromObject(plan))
	}
	if err != nil {
		s.trouble = "Lag and database size are unknown, since the manager's metrics cannot be read: " + err.Error()
	}
	return s
}

// managerMetrics asks the manager that leads.
func (c *cluster) managerMetrics(ctx context.Context) ([]byte, error) {
	config, err := c.config()
	if err != nil {
		return nil, err
	}
	api, err := coordination.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	lease, err := api.Leases(controllerNamespace).Get(ctx, telemetry.Lease, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return api.RESTClient().Get().AbsPath(telemetry.RehearsalPath).DoRaw(ctx)
	} else if err != nil {
		return nil, err
	}
	if lease.Spec.HolderIdentity == nil || *lease.Spec.HolderIdentity == "" {
		return nil, errors.New("no manager leads")
	}
	pod, _, _ := strings.Cut(*lease.Spec.HolderIdentity, "_")
	return api.RESTClient().Get().AbsPath("/api/v1").Namespace(controllerNamespace).
		Resource("pods").Name(pod + ":8080").SubResource("proxy").Suffix("metrics").DoRaw(ctx)
}
