package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
)

const (
	// watchInterval is how often --watch reads the plan. It polls, because a watch request would hang on an API server
	// that has lost its etcd.
	watchInterval = time.Second
	// pollTimeout limits each poll. It is short, because the next poll may reach another API server.
	pollTimeout = 8 * time.Second
	// startupGrace is how long an API server that is starting may reject a user who has every permission.
	startupGrace    = 20 * time.Second
	readingsTimeout = 2 * time.Second

	clearScreen = "\x1b[H\x1b[2J"
)

// statusViewer reads one plan, and shows it.
type statusViewer struct {
	live    *cluster
	plans   client.Reader
	monitor *controllerMonitor
	out     io.Writer
	json    bool
	// plan is the plan as it was last read.
	plan *v1.EtcdLifecyclePlan
}

func newStatusCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "status [PLAN]",
		Short: "Show a plan's progress, members and gates",
		Long: `Show a plan's state, its members, its next step, and that step's gates (safety
checks). A pending gate opens by itself. A closed gate names the cause and the fix.

During a change, the command also shows the steps that remain, numbered as
'etcdplan diff' numbers them, the time left, and whether a revert still works.

The line Report says how long ago the controller confirmed this information. If
the controller has stopped confirming it, the report is stale. The columns LAG and
DATABASE come from the controller's metrics, through the API server.

If the cluster has only one plan, you can leave out PLAN. With --all-namespaces,
the command shows every plan in one table.

Exit codes:
  0  The plan is Ready, or etcdplan is working or waiting.
  1  A plan is Stalled, or its report is stale.
  2  The command line is wrong, the plan cannot be read, or you interrupted --watch.`,
		Example: `  # Show the cluster's only plan.
  etcdplan status

  # Follow one of several plans.
  etcdplan status store -n default --watch

  # Show a whole fleet.
  etcdplan status -A

  # Print the report for a script.
  etcdplan status -o json`,
	}
	live := addPlanFlags(cmd)
	live.takePlanArgument(cmd)
	watch := cmd.Flags().BoolP("watch", "w", false, "follow the plan until you interrupt the command, even while the API server is down")
	all := cmd.Flags().BoolP("all-namespaces", "A", false, "show every plan of every namespace, one on each line")
	output := addOutputFlag(cmd)
	namespace := cmd.Flags().String("manager-namespace", controllerNamespace, "the `NAMESPACE` that the controller is installed in")
	offerNoFiles(cmd, "manager-namespace")

	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		if *all && (live.plan != "" || live.namespace != "") {
			return usageError(cmd, errors.New("--all-namespaces shows every plan; leave out the plan and --namespace"))
		}
		f := &statusViewer{live: live, out: cmd.OutOrStdout(), json: output.isJSON()}
		if f.plans, err = live.plans(cmd); err != nil {
			return err
		}
		if f.monitor, err = live.monitor(*namespace); err != nil {
			return err
		}
		switch {
		case !*watch && *all:
			return f.showFleetOnce(cmd.Context())
		case !*watch:
			return f.showOnce(cmd.Context())
		case *all:
			err = f.watchFleet(cmd.Context(), cmd.ErrOrStderr())
		default:
			if err = f.awaitPlan(cmd.Context(), cmd.ErrOrStderr()); err == nil {
				err = f.watch(cmd.Context())
			}
		}
		if cmd.Context().Err() != nil {
			return nil //nolint:nilerr // an interrupt is how a watch ends
		}
		return err
	}
	return cmd
}

func isCurrent(plan *v1.EtcdLifecyclePlan) bool {
	return plan.Status.ObservedGeneration == plan.Generation
}

func (f *statusViewer) showOnce(ctx context.Context) (err error) {
	if f.plan, err = f.live.findPlan(ctx, f.plans); err != nil {
		return err
	}
	verdict, err := f.observe(ctx)
	// Wait for one renewal before calling the report stale. A renewal proves that the controller runs, even if its clock
	// is wrong.
	for end := time.Now().Add(renewalWait); err == nil && verdict.stale != "" && verdict.mayClear && time.Now().Before(end); {
		if err = pause(ctx, watchInterval/2); err == nil {
			verdict, err = f.observe(ctx)
		}
	}
	if err != nil {
		return err
	}
	view := f.screenOf(ctx, verdict)
	if err := f.show("", view); err != nil {
		return err
	}
	if view.stale != "" || view.stalled() {
		return errPlan
	}
	return nil
}

func pause(ctx context.Context, interval time.Duration) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(interval):
		return nil
	}
}

// observe reads the Lease, and then the plan. In that order, the plan's status is no older than the returned age.
func (f *statusViewer) observe(ctx context.Context) (verdict freshness, err error) {
	err = f.live.failFast(ctx, func(ctx context.Context) error {
		if verdict, err = f.monitor.checkFreshness(ctx, f.plan); err != nil {
			return err
		}
		now := &v1.EtcdLifecyclePlan{}
		if err := f.plans.Get(ctx, client.ObjectKeyFromObject(f.plan), now); err != nil {
			return fmt.Errorf("reading the plan: %w", err)
		}
		f.plan = now
		return nil
	})
	if err != nil {
		return verdict, err
	}
	return f.monitor.withAlarms(ctx, f.plan, verdict), nil
}

// screenOf builds the screen. It adds the controller's metrics to a fresh report, and the agents' metrics to a stale
// report.
func (f *statusViewer) screenOf(ctx context.Context, verdict freshness) screen {
	s := screen{plan: f.plan, age: verdict.age, stale: verdict.stale, now: *f.monitor.served.Load()}
	ctx, cancel := context.WithTimeout(ctx, readingsTimeout)
	defer cancel()
	var err error
	switch {
	case s.stale == "" && len(f.plan.Status.Members) > 0:
		if s.readings, err = f.monitor.readings(ctx, verdict.leader, f.plan); err != nil {
			s.trouble = "Lag and database size are unknown, because the controller's metrics cannot be read: " + err.Error()
		}
	case s.stale != "" && f.plan.Spec.StaticPods != nil:
		// A rehearsal has no pods.
		if s.nodes, s.cure, err = f.monitor.askAgents(ctx); client.IgnoreNotFound(err) != nil {
			s.trouble = "The agents' pods cannot be listed: " + err.Error()
		}
	}
	return s
}

// display is a screen or a fleet.
type display interface {
	String() string
	JSON() ([]byte, error)
}

// redraws reports whether --watch draws each screen over the last one.
func (f *statusViewer) redraws() bool {
	file, isFile := f.out.(*os.File)
	return isFile && term.IsTerminal(int(file.Fd())) && !f.json
}

// showAgain shows one more screen of --watch.
func (f *statusViewer) showAgain(view display) error {
	if f.redraws() {
		return f.show(clearScreen, view)
	}
	return f.show("--- "+time.Now().Format(time.TimeOnly)+"\n", view)
}

func (f *statusViewer) show(heading string, view display) error {
	if !f.json {
		_, err := fmt.Fprint(f.out, heading, view)
		return err
	}
	line, err := view.JSON()
	if err == nil {
		_, err = fmt.Fprintf(f.out, "%s\n", line)
	}
	return err
}

// awaitPlan finds the plan. It keeps trying during an outage, and while an API server that has not loaded its roles
// yet rejects the request.
func (f *statusViewer) awaitPlan(ctx context.Context, progress io.Writer) (err error) {
	for said, since := "", time.Now(); ; {
		f.plan, err = f.live.findPlan(ctx, f.plans)
		_, isRejection := errors.AsType[*apierrors.StatusError](err)
		if _, isOutage := errors.AsType[outage](err); isOutage {
			since = time.Now()
		} else if !isRejection || time.Since(since) > startupGrace {
			return err
		}
		if err.Error() != said {
			said = err.Error()
			say(progress, "Still trying: %s", said)
		}
		if err := pause(ctx, watchInterval); err != nil {
			return err
		}
	}
}

// watch shows the plan until ctx ends, whatever the API server answers. It redraws a terminal on each poll. Any other
// output gets a new screen when something changes, apart from the report's age and the metrics.
func (f *statusViewer) watch(ctx context.Context) error {
	var confirmedAt time.Time
	for shown := ""; ; {
		asking, cancel := context.WithTimeout(ctx, pollTimeout)
		verdict, err := f.observe(asking)
		if cancel(); ctx.Err() != nil {
			return ctx.Err()
		}

		view := screen{plan: f.plan, stale: verdict.stale}
		if err != nil {
			view.stale = describeReadError(err)
		} else if confirmedAt = (time.Time{}); verdict.age != nil {
			confirmedAt = time.Now().Add(-*verdict.age)
		}
		// While the report is stale, only the agents have current information.
		if err == nil && view.stale != "" {
			view = f.screenOf(ctx, freshness{stale: view.stale})
		}
		if text := view.String(); f.redraws() || text != shown {
			if shown = text; view.stale == "" {
				view = f.screenOf(ctx, verdict)
			} else if !confirmedAt.IsZero() {
				view.age = new(time.Since(confirmedAt))
			}
			if err := f.showAgain(view); err != nil {
				return err
			}
		}
		if err := pause(ctx, watchInterval); err != nil {
			return err
		}
	}
}

func describeReadError(err error) string {
	switch {
	case apierrors.IsNotFound(err) && !apierrors.IsUnexpectedServerError(err):
		return "The plan has been deleted, and its cluster keeps running"
	case isNoResponse(err):
		return "The API server does not answer. A step in progress continues without the API server"
	default:
		text := err.Error()
		return strings.ToUpper(text[:1]) + text[1:]
	}
}
