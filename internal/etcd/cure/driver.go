package cure

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/go-logr/logr"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/etcd"
	"github.com/etcdplan/etcdplan/internal/sleep"
)

const (
	// The driver looks again after waitInterval, or after idleInterval if it waits for a person.
	waitInterval, idleInterval = 500 * time.Millisecond, 2 * time.Second
	// callsEndWithin bounds a compaction or a defragmentation on a member that hangs.
	callsEndWithin = 10 * time.Minute
	namedPrefixes  = 3
)

// State is what a Driver stores.
type State struct {
	Memory Memory `json:"memory"`
	// Reason and Message say how the cure stands, while this agent drives it.
	Reason  string `json:"reason,omitempty"`
	Message string `json:"message,omitempty"`
}

// Driver cures the alarm for one agent. Every agent has one, and Next lets only one of them act.
type Driver struct {
	Access
	// Self is the ID of the agent's own member.
	Self  string
	State State
	// Save stores the state. A cure goes on even if that fails.
	Save func(State)
	Log  logr.Logger

	// largest names the largest prefixes, once they have been measured during this alarm.
	largest string
}

// Run takes steps until ctx ends, or until this agent has nothing to do or sees no quorum.
func (d *Driver) Run(ctx context.Context) {
	for ctx.Err() == nil {
		c, err := d.observeHistory(ctx)
		if ctx.Err() != nil {
			return
		} else if err != nil {
			d.Log.Error(err, "cannot read how much history etcd has")
			sleep.For(ctx, idleInterval)
			continue
		}
		memory, began := &d.State.Memory, time.Now()
		memory.See(c, began)
		step := Next(c, *memory, d.Self, began)
		memory.Begin(c, step, began)
		d.announce(ctx, c, step)

		interval := time.Duration(0)
		switch {
		case step.Action == Report:
			d.Log.Info("the agent has cured NOSPACE: " + memory.Report.Summary)
			return
		case step.Action == Rest || c.ID == "":
			return
		case step.Reason != "" && step.Reason != ReasonCuring:
			interval = idleInterval
		case step.Action == Wait:
			interval = waitInterval
		default:
			if err = d.take(ctx, c, step); ctx.Err() != nil {
				return
			}
			memory.End(c, step, began, time.Now(), err)
			if d.Save(d.State); err != nil {
				d.Log.Error(err, "a step of the cure of NOSPACE has failed", "step", step.Message)
				interval = idleInterval
			}
		}
		sleep.For(ctx, interval)
	}
}

func (d *Driver) observeHistory(ctx context.Context) (c Cluster, err error) {
	if c = d.observe(ctx, Request{}); c.via() == "" {
		return Cluster{}, nil
	}
	// Under CORRUPT, etcd refuses reads.
	if len(c.alarms(cluster.AlarmNoSpace)) > 0 && len(c.alarms(cluster.AlarmCorrupt)) == 0 {
		c.Oldest, err = d.Etcd.OldestRevision(ctx, c.via(), c.Revision)
	}
	return c, err
}

// announce stores how the cure stands, and logs any change.
func (d *Driver) announce(ctx context.Context, c Cluster, step Step) {
	defer func() { d.Save(d.State) }()
	if step.Action == Compact && d.State.Reason == ReasonDataTooLarge {
		// This compaction only looks for deleted keys.
		return
	}
	if step.Reason == ReasonDataTooLarge {
		if d.State.Reason != step.Reason {
			d.State.Reason, d.State.Message, d.largest = step.Reason, step.Message, ""
			d.Save(d.State)
		}
		step.Message += d.largestPrefixes(ctx, c)
	}
	if step.Message != d.State.Message && step.Reason == ReasonCuring {
		d.Log.Info("curing NOSPACE: " + step.Message)
	} else if step.Message != d.State.Message && step.Reason != "" {
		d.Log.Error(errors.New(step.Message), "etcd has raised NOSPACE, and the agent cannot cure it", "reason", step.Reason)
	}
	d.State.Reason, d.State.Message = step.Reason, step.Message
}

func (d *Driver) largestPrefixes(ctx context.Context, c Cluster) string {
	if d.largest != "" {
		return d.largest
	}
	report, err := d.Etcd.Usage(ctx, etcd.UsageRequest{ClientURL: c.via(), Depth: 1})
	var prefixes []string
	for _, prefix := range report.Prefixes[:min(len(report.Prefixes), namedPrefixes)] {
		if prefix.Prefix != "" && prefix.Bytes >= mebibyte {
			prefixes = append(prefixes, fmt.Sprintf("%s (%s)", prefix.Prefix, Size(prefix.Bytes)))
		}
	}
	if d.largest = ". The largest prefixes are " + strings.Join(prefixes, ", "); err != nil || len(prefixes) == 0 {
		d.largest = ". `etcdplan usage` shows the largest prefixes"
	}
	return d.largest
}

func (d *Driver) take(ctx context.Context, c Cluster, step Step) error {
	calling, cancel := context.WithTimeout(ctx, callsEndWithin)
	defer cancel()
	switch step.Action {
	case Compact:
		return d.compact(calling, c, step.Revision)
	case Defragment:
		return d.Etcd.Defragment(calling, step.Member.ClientURL)
	case Restart:
		return d.defragmentStopped(ctx, step.Member)
	default:
		return d.disarm(ctx, c)
	}
}

// compact waits for every voter that serves. A learner takes no such call.
func (d *Driver) compact(ctx context.Context, c Cluster, revision int64) error {
	voters := c.where(func(m Member) bool { return m.Serves && !m.Learner })
	errs := make([]error, len(voters))
	var compacting sync.WaitGroup
	for i, m := range voters {
		compacting.Go(func() {
			if err := d.Etcd.CompactAndSettle(ctx, m.ClientURL, revision); err != nil {
				errs[i] = fmt.Errorf("%s: %w", m, err)
			}
		})
	}
	compacting.Wait()
	return errors.Join(errs...)
}

func (d *Driver) defragmentStopped(ctx context.Context, m Member) error {
	hold := d.newHold()
	c, whole := hold.take(ctx)
	defer hold.release(ctx, c)
	if !whole || !c.canSpare(m) || c.anyAgent(func(a *Agent) bool { return a.Busy }) {
		return errors.New("another member is restarting, or has stopped")
	}
	order := c.restartOrder(m)
	order.Defragment = &v1.Defragment{Bytes: m.Size, BytesInUse: m.InUse}
	return hold.restart(ctx, c, m, order)
}
