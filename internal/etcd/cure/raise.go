package cure

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/sleep"
)

const (
	// An obstacle is reported once it has lasted obstacleLasts, which outlasts an election. A wait ends after
	// waitsAtMost, which outlasts a restart and its local rollback.
	obstacleLasts, waitsAtMost = 10 * time.Second, 12 * time.Minute
	// agentsDisarmWithin is how long the agents get to disarm the alarm, so that they can report it.
	agentsDisarmWithin = 10 * time.Second
	refusalsAtMost     = 3
)

// RaiseStep is a decision on the way to a larger quota. If no field is set, every member that serves has that quota.
type RaiseStep struct {
	// Member is the next member to restart.
	Member *Member
	// Wait says what to wait for.
	Wait string
	// Obstacle may pass within seconds. Refusal needs another command line, or a person.
	Obstacle, Refusal error
}

// NextRaise returns the next step towards a quota. It checks every member before it restarts the first.
func NextRaise(c Cluster, quota int64) RaiseStep {
	refuse := func(format string, args ...any) RaiseStep { return RaiseStep{Refusal: fmt.Errorf(format, args...)} }
	obstacle := func(format string, args ...any) RaiseStep { return RaiseStep{Obstacle: fmt.Errorf(format, args...)} }
	if m, found := c.find(func(m Member) bool { return m.Agent != nil && m.Agent.Busy }); found {
		return RaiseStep{Wait: fmt.Sprintf("the agent of %s to finish its step", m)}
	}
	size, _, smallest := c.sizes()
	switch {
	case c.ID == "":
		return obstacle("no member confirms a quorum; bring the members back, or see 'etcdplan recover --help'")
	case quota < smallest:
		return refuse("the quota is already %s, and this command never lowers it; to lower it, change spec.flags.quota-backend-bytes in the plan", describeQuota(smallest))
	case !Fits(size, quota):
		return refuse("the database already takes %s, so %s leaves no room; run '%s'", Size(size), Size(quota), Command(size, smallest))
	case len(c.alarms(cluster.AlarmCorrupt)) > 0:
		return refuse("etcd has raised CORRUPT; first remove the corrupt member, and disarm that alarm")
	}
	if m, found := c.find(func(m Member) bool { return m.Frozen }); found {
		return RaiseStep{Wait: fmt.Sprintf("%s, which accepts connections but does not answer, as during a defragmentation", m)}
	}

	var due []Member
	for _, m := range c.serving() {
		switch {
		case m.Quota >= quota:
			continue
		case m.Agent == nil:
			return obstacle("no agent answers for %s; start the agent on its node, and check that the nodes reach each other's agent port. "+
				"Or set --quota-backend-bytes=%d in that node's etcd.yaml yourself, and run this command again", m, quota)
		case !m.Agent.Managed:
			return refuse("no plan manages %s; set --quota-backend-bytes=%d in its etcd.yaml yourself", m, quota)
		case m.Agent.Fault != "":
			return refuse("the agent of %s cannot restart it: %s", m, m.Agent.Fault)
		case m.Agent.Room < quota-m.Size:
			return refuse("the disk of %s has room for a database of only %s; choose a smaller SIZE, free some space there, or enlarge the disk", m, Size(m.Size+m.Agent.Room))
		}
		due = append(due, m)
	}
	away := c.where(func(m Member) bool { return !m.Serves && !m.Learner })
	switch {
	case len(due) == 0:
		return RaiseStep{}
	// With one or two voters, no restart keeps the quorum.
	case !c.canSpare(due[0]) && len(away) > 0:
		return obstacle("a restart of %s would cost the quorum, because %s does not answer; bring that member back. "+
			"If it is lost for good, run 'etcdctl member remove %s' first", due[0], away[0], away[0].ID)
	default:
		return RaiseStep{Member: &due[0]}
	}
}

func describeQuota(quota int64) string {
	if quota > 1<<60 {
		return "turned off"
	}
	return Size(quota)
}

// Raised is the result of Raise.
type Raised struct {
	// LeftOut names the members that did not answer, and so may have a smaller quota.
	LeftOut string
}

// Raise gives every member at least this quota, and then sees the alarm disarmed. It stores nothing, so it resumes
// from what the members run.
func Raise(ctx context.Context, access *Access, quota int64, progress func(format string, args ...any)) (Raised, error) {
	r := raiser{hold: access.newHold(), quota: quota, progress: progress}
	defer func() { r.release(ctx, r.held) }()
	for refusals := 0; ; {
		c, m, err := r.awaitTurn(ctx)
		if err != nil {
			return Raised{}, err
		}
		if m == nil {
			return Raised{LeftOut: names(c.where(func(m Member) bool { return !m.Serves }))}, r.seeDisarmed(ctx, c)
		}
		switch err := r.raise(ctx, c, *m); {
		case errors.Is(err, errRefused) && refusals < refusalsAtMost:
			refusals++
			progress("Trying again, because %v.", err)
		case err != nil:
			return Raised{}, fmt.Errorf("%s: %w", m, err)
		}
	}
}

type raiser struct {
	hold
	quota    int64
	progress func(format string, args ...any)
	// held is the latest observation that had a quorum.
	held Cluster
	// raised are the members that this run has restarted.
	raised []string
}

// awaitTurn returns the next member to restart, or nil if there is none.
func (r *raiser) awaitTurn(ctx context.Context) (Cluster, *Member, error) {
	for began, clearAt, said := time.Now(), time.Now(), ""; ; {
		c, whole := r.take(ctx)
		if c.ID != "" {
			r.held = c
		}
		step := NextRaise(c, r.quota)
		if !whole {
			step = RaiseStep{Wait: "another 'etcdplan quota', or an agent, to finish its restarts"}
		}
		switch {
		case ctx.Err() != nil:
			return c, nil, context.Cause(ctx)
		case step.Refusal != nil:
			return c, nil, step.Refusal
		case step.Obstacle != nil && time.Since(clearAt) > obstacleLasts:
			return c, nil, step.Obstacle
		case step.Obstacle != nil:
		case step.Wait == "":
			return c, step.Member, nil
		case time.Since(began) > waitsAtMost:
			return c, nil, fmt.Errorf("gave up waiting for %s; see the logs on that node, and run the command again", step.Wait)
		default:
			if clearAt = time.Now(); step.Wait != said {
				said = step.Wait
				r.progress("Waiting for %s...", said)
			}
		}
		if !sleep.For(ctx, waitInterval) {
			return c, nil, context.Cause(ctx)
		}
	}
}

func (r *raiser) raise(ctx context.Context, c Cluster, m Member) error {
	for _, id := range r.raised {
		if id == m.ID {
			return fmt.Errorf("it still runs with a quota of %s after its restart; check what else writes its etcd.yaml", Size(m.Quota))
		}
	}
	outage := ""
	if !c.canSpare(m) {
		outage = ", during which etcd and the API do not answer"
	}
	r.progress("Restarting %s with a quota of %s%s...", m, Size(r.quota), outage)
	order, began := c.restartOrder(m), time.Now()
	order.Quota = r.quota
	if err := r.restart(ctx, c, m, order); err != nil {
		return err
	}
	r.raised = append(r.raised, m.ID)
	r.progress("%s is back, after %s.", m, time.Since(began).Round(time.Second))
	return nil
}

// seeDisarmed leaves the alarm to the agents for a moment. It then disarms the alarm itself, as it must if the plan
// turns the cure off.
func (r *raiser) seeDisarmed(ctx context.Context, c Cluster) error {
	if len(c.alarms(cluster.AlarmNoSpace)) == 0 {
		return nil
	}
	r.progress("Disarming NOSPACE...")
	r.release(ctx, c)
	var failure error
	for began := time.Now(); c.ID == "" || len(c.alarms(cluster.AlarmNoSpace)) > 0; c = r.observe(ctx, Request{}) {
		agentsCure := c.anyAgent(func(a *Agent) bool { return a.Managed && !a.NoCure })
		switch waited := time.Since(began); {
		case waited > 3*agentsDisarmWithin:
			return errors.Join(errors.New("the quota is raised, but NOSPACE stays; run the command again"), failure)
		case c.ID != "" && (!agentsCure || waited > agentsDisarmWithin):
			failure = r.disarm(ctx, c)
		}
		if !sleep.For(ctx, followEvery) {
			return context.Cause(ctx)
		}
	}
	return nil
}
