package preview

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cli/gitbase"
	"github.com/etcdplan/etcdplan/internal/cli/load"
	"github.com/etcdplan/etcdplan/internal/etcd/version"
)

// maxTrees is how many earlier commits one comparison reads. Each commit costs as much as reading the old version.
const maxTrees = 50

// past is what the history says of a plan's cluster.
type past struct {
	// known is true if effective and stopped have been worked out.
	known bool
	// effective is the last plan that took effect, or nil if no plan did. commit is its commit, or empty for the old version.
	effective *v1.EtcdLifecyclePlan
	commit    string
	stopped   bool
	// gap says why the history gives no answer. It is empty if there is no history.
	gap string
	// earlier is what the cluster runs if the last rollout has yet to happen.
	earlier *edition
}

func (p past) advice() string {
	if p.gap == "" {
		return "Use --base, or compare with the last plan that was Ready."
	}
	return "The git history gives no answer, because " + p.gap + "."
}

// edition is a plan as a commit has it.
type edition struct {
	*entry
	commit string
}

// takesEffect reports whether the plan can change its cluster, which it cannot while it is held back or rejected.
func (e *entry) takesEffect() bool { return e.hold() == "" && !rejectionOf(e.Object).Stalled() }

// history reads each earlier commit once, and only when a plan needs it.
type history struct {
	*gitbase.History
	options load.Options
	base    *side

	commits []gitbase.Commit
	whole   bool
	sides   map[string]*side
}

// trace fills in the past of a plan whose cluster may not match the old version.
func (h *history) trace(ctx context.Context, p *pair) {
	if h.History == nil || p.next == nil || (p.old == nil && len(p.oldFaults) == 0) {
		return
	}
	if p.old != nil && len(p.changes()) == 0 {
		return
	}
	if p.old == nil || !p.old.takesEffect() || mayFix(p.old.Object, p.next.Object) {
		p.past = h.lastEffective(ctx, *p)
	}
	if p.old != nil && slices.ContainsFunc(liftsOf(*p), func(l lift) bool { return l.rollout }) {
		old := cmp.Or(p.past.effective, p.old.Object)
		h.walk(ctx, *p, func(e edition) bool {
			if (configHashOf(e.Object) != configHashOf(old) || e.Object.Spec.Scaling.Members != old.Spec.Scaling.Members) && e.takesEffect() {
				p.past.earlier = &e
			}
			return p.past.earlier != nil
		})
	}
}

// lastEffective finds the plan that the cluster matches. It goes back to a plan that certainly took effect, and then replays the later
// plans as the controller did.
func (h *history) lastEffective(ctx context.Context, p pair) past {
	next := p.next.Object
	var latest *entry
	editions, gap := h.walk(ctx, p, func(e edition) bool {
		switch {
		case !e.takesEffect():
			return false
		case latest != nil:
			return rejects(e.Object, latest.Object, next)
		}
		latest = e.entry
		return !mayFix(e.Object, next)
	})
	if gap != "" && (latest == nil || latest == p.old) {
		return past{gap: gap}
	}
	found := past{known: true}
	for i, e := range slices.Backward(editions) {
		spec := e.Object.Spec
		if e.withheld(i == len(editions)-1) != "" || spec.Suspend {
			continue
		}
		found.stopped = spec.ManagementState == v1.Stopped
		if spec.ManagementState == v1.Managed && !rejectionOf(e.Object).Stalled() && (found.effective == nil || !rejects(found.effective, e.Object, next)) {
			found.effective, found.commit = e.Object, e.commit
		}
	}
	return found
}

// mayFix reports whether next could fix a rejection of old that depends on the running cluster.
func mayFix(old, next *v1.EtcdLifecyclePlan) bool {
	was, is := old.Spec, next.Spec
	return (is.Upgrade.AllowDowngrade && !was.Upgrade.AllowDowngrade && minorOf(next) >= minorOf(old)) ||
		(was.Pods == nil) != (is.Pods == nil) || (was.Pods != nil && was.Pods.Storage.Size != is.Pods.Storage.Size)
}

// rejects reports whether a cluster that matches effective rejected plan. A lower minor version may have been a revert during an
// upgrade, which the cluster followed. So a lower minor version counts as rejected only if final allows the downgrade.
func rejects(effective, plan, final *v1.EtcdLifecyclePlan) bool {
	decision := change{old: effective, next: plan}.start().Decide(change{old: plan}.oldPlan())
	return decision.Stalled() && (decision.Reason != v1.ReasonDowngradeNotAllowed || (final.Spec.Upgrade.AllowDowngrade && minorOf(final) < minorOf(effective)))
}

func minorOf(plan *v1.EtcdLifecyclePlan) int { return version.Of(plan.Spec.Upgrade.Version).Minor }

// walk lists a plan's valid editions, from the old version backwards, until enough returns true or the plan is new. If the walk ends
// earlier, gap says why.
func (h *history) walk(ctx context.Context, p pair, enough func(edition) bool) (editions []edition, gap string) {
	later, current := h.base, cmp.Or(p.old, p.next)
	var files []string
	if p.old != nil {
		if editions, files = []edition{{entry: p.old}}, p.old.paths; enough(editions[0]) {
			return editions, ""
		}
	}
	if h.commits == nil {
		var err error
		if h.commits, h.whole, err = h.Commits(ctx); err != nil {
			return editions, err.Error()
		}
	}
	for _, commit := range h.commits {
		// The files of an invalid plan are unknown. Then files is empty, and every commit is read.
		if commit.Parent == "" || (len(files) > 0 && !commit.Changes(files)) {
			continue
		}
		earlier, err := h.at(ctx, commit.Parent)
		if err != nil {
			return editions, err.Error()
		}
		switch e := earlier.find(current, later); {
		case e != nil:
			editions = append(editions, edition{e, commit.Parent[:shortID]})
			if later, current, files = earlier, e, e.paths; enough(editions[len(editions)-1]) {
				return editions, ""
			}
		case len(earlier.Faults[current.Place]) > 0:
			files = nil
		case earlier.unread[current.Place] != nil:
			return editions, fmt.Sprintf("commit %s could not be read (%s)", commit.Parent[:shortID], earlier.unread[current.Place].Error())
		default:
			return editions, ""
		}
	}
	if !h.whole {
		return editions, "this clone is shallow, or the history too long; fetch all of it, as with fetch-depth: 0 in actions/checkout"
	}
	return editions, ""
}

const shortID = 12

func (h *history) at(ctx context.Context, commit string) (*side, error) {
	if s := h.sides[commit]; s != nil {
		return s, nil
	}
	if len(h.sides) == maxTrees {
		return nil, fmt.Errorf("no more than %d commits are read; name a narrower PATH, or pass the last commit that was Ready as --base", maxTrees)
	}
	base, err := gitbase.Open(ctx, commit, h.Path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = base.Close() }()
	s := &side{}
	if err := s.load(Input{Path: base.Path, Options: h.options, Show: base.Show, History: h.History}); err != nil {
		return nil, err
	}
	h.sides[commit] = s
	return s, nil
}

// find returns the plan that became e in a later commit: the plan in the same place, or a moved plan of the same name.
func (s *side) find(e *entry, later *side) *entry {
	if same := s.byKey[e.key()]; same != nil || len(s.Faults[e.Place]) > 0 {
		return same
	}
	for _, other := range s.entries {
		if moved := later.byKey[other.key()]; other.id() == e.id() && !other.Base && (moved == nil || moved.Base) {
			return other
		}
	}
	return nil
}
