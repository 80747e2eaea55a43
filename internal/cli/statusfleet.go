package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/fluxcd/pkg/apis/meta"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	apimeta "k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cli/preview"
	"github.com/etcdplan/etcdplan/internal/forecast"
)

// fleetInterval is how often --watch lists the plans. It is short enough to observe each renewal of the Lease.
const fleetInterval = 2 * time.Second

// fleet is what `status --all-namespaces` shows: each plan's screen, without the metrics.
type fleet []screen

// readFleet reads the Lease, and then every plan. mayClear means that the next renewal could make a stale report fresh.
func (f *statusViewer) readFleet(ctx context.Context) (plans fleet, mayClear bool, err error) {
	var list v1.EtcdLifecyclePlanList
	var verdictOn judge
	err = f.live.failFast(ctx, func(ctx context.Context) (err error) {
		if verdictOn, err = f.monitor.readJudge(ctx); err != nil {
			return err
		}
		if err = f.plans.List(ctx, &list); apierrors.IsNotFound(err) {
			return errNotInstalled
		} else if err != nil {
			return fmt.Errorf("reading the plans of all namespaces: %w", err)
		}
		return nil
	})
	if err != nil {
		return nil, false, err
	}
	slices.SortFunc(list.Items, func(a, b v1.EtcdLifecyclePlan) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	})
	for i := range list.Items {
		plan := &list.Items[i]
		verdict := f.monitor.withAlarms(ctx, plan, verdictOn(plan))
		mayClear = mayClear || (verdict.stale != "" && verdict.mayClear)
		plans = append(plans, screen{plan: plan, age: verdict.age, stale: verdict.stale, now: *f.monitor.served.Load()})
	}
	return plans, mayClear, nil
}

func (f *statusViewer) showFleetOnce(ctx context.Context) error {
	plans, mayClear, err := f.readFleet(ctx)
	for end := time.Now().Add(renewalWait); err == nil && mayClear && time.Now().Before(end); {
		if err = pause(ctx, watchInterval); err == nil {
			plans, mayClear, err = f.readFleet(ctx)
		}
	}
	if err == nil {
		err = f.show("", plans)
	}
	if err == nil && slices.ContainsFunc(plans, func(s screen) bool { return s.stale != "" || s.stalled() }) {
		return errPlan
	}
	return err
}

// watchFleet shows the fleet until ctx ends. While the plans cannot be read, it shows the last reports as stale.
func (f *statusViewer) watchFleet(ctx context.Context, progress io.Writer) error {
	var last fleet
	for shown := ""; ; {
		asking, cancel := context.WithTimeout(ctx, pollTimeout)
		plans, _, err := f.readFleet(asking)
		if cancel(); ctx.Err() != nil {
			return ctx.Err()
		}
		if err == nil {
			last = plans
		} else {
			plans = last.edited(func(s *screen) { s.stale, s.age = describeReadError(err), nil })
		}

		// The countdowns alone cause no new screen.
		switch text := plans.edited(func(s *screen) { s.now = time.Time{} }).String(); {
		case err != nil && len(plans) == 0:
			if err.Error() != shown {
				shown = err.Error()
				say(progress, "Still trying: %s", shown)
			}
		case f.redraws() || text != shown:
			shown = text
			if err := f.showAgain(plans); err != nil {
				return err
			}
		}
		if err := pause(ctx, fleetInterval); err != nil {
			return err
		}
	}
}

func (plans fleet) edited(edit func(*screen)) fleet {
	plans = slices.Clone(plans)
	for i := range plans {
		edit(&plans[i])
	}
	return plans
}

func (plans fleet) String() string {
	if len(plans) == 0 {
		return "This cluster has no plan.\n"
	}
	rows := table{{"NAMESPACE", "NAME", "STATE", "HEALTHY", "VERSION", "STEP", "TIME LEFT", "REVERT", "BACKED UP", "MESSAGE"}}
	counts := map[string]int{}
	for _, s := range plans {
		state, message := s.headline()
		counts[state]++
		step, left, revert := s.progressCells()
		rows.add(s.plan.Namespace, s.plan.Name, state, cmp.Or(s.plan.Status.Healthy, "-"), s.versionCell(), step, left, revert, s.backupCell(), message)
	}

	var tally []string
	for _, state := range []string{stateReady, stateProgressing, stateWaiting, stateSuspended, stateStalled, stateStale} {
		if counts[state] > 0 {
			tally = append(tally, fmt.Sprintf("%d %s", counts[state], strings.ToLower(state)))
		}
	}
	return joinTables(rows, table{{preview.Several(len(plans), "plan") + ": " + strings.Join(tally, ", ") + "."}})
}

// The values of the column STATE.
const (
	stateReady       = "Ready"
	stateProgressing = "Progressing"
	stateWaiting     = "Waiting"
	stateSuspended   = "Suspended"
	stateStalled     = "Stalled"
	stateStale       = "Stale"
)

// headline returns the plan's state in one word, and what a person most needs to know about it.
func (s screen) headline() (state, message string) {
	ready, warnings := apimeta.FindStatusCondition(s.plan.Status.Conditions, meta.ReadyCondition), s.plan.Status.Warnings
	switch {
	case s.stale != "":
		return stateStale, s.stale
	case ready == nil || !isCurrent(s.plan):
		return stateProgressing, "the controller has not seen the latest spec yet"
	case s.stalled():
		state, message = stateStalled, ready.Reason+": "+ready.Message
	case s.ready() && len(warnings) > 0:
		state, message, warnings = stateReady, "Warning: "+warnings[0], warnings[1:]
	case s.ready():
		state, message = stateReady, ready.Message
	case ready.Reason == v1.ReasonProgressing:
		state, message = stateProgressing, ready.Message
	case ready.Reason == v1.ReasonSuspended:
		state, message = stateSuspended, ready.Message
	default:
		state, message = stateWaiting, ready.Reason+": "+ready.Message
	}
	if len(warnings) > 0 {
		message += " (and " + preview.Several(len(warnings), "warning") + ")"
	}
	return state, message
}

// versionCell gives "3.6.17", or "3.6.17 -> 3.7.4" if the plan asks for another version.
func (s screen) versionCell() string {
	running, target := s.plan.Status.Version, strings.TrimPrefix(s.plan.Spec.Upgrade.Version, "v")
	if running == target {
		return running
	}
	return cmp.Or(running, "-") + " -> " + target
}

func (s screen) progressCells() (step, left, revert string) {
	step, revert = "-", "-"
	if progress := s.plan.Status.Progress; progress != nil {
		step = forecast.Position(progress)
	}
	left, overdue := s.timeLeft()
	if overdue {
		left = "overdue"
	}
	switch status := s.plan.Status.Revert; {
	case status == nil:
	case !status.Possible:
		revert = "too late"
	case s.trusted():
		revert = "works"
	default:
		revert = "unknown"
	}
	return step, cmp.Or(left, "-"), revert
}

func (s screen) backupCell() string {
	switch backedUp := apimeta.FindStatusCondition(s.plan.Status.Conditions, v1.BackedUpCondition); {
	case backedUp == nil || backedUp.Status == metav1.ConditionUnknown || s.stale != "":
		return "-"
	case backedUp.Status == metav1.ConditionTrue:
		return "yes"
	default:
		return "no"
	}
}

// JSON returns one line, with each plan's object in the list plans.
func (plans fleet) JSON() ([]byte, error) {
	documents := []json.RawMessage{}
	for _, s := range plans {
		document, err := s.JSON()
		if err != nil {
			return nil, err
		}
		documents = append(documents, document)
	}
	return json.Marshal(map[string]any{"plans": documents})
}
