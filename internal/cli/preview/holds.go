package preview

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/plan"
)

const fluxPrefix = "kustomize.toolkit.fluxcd.io/"

// withheld is why Flux does not apply the plan, or empty. isNew means that the cluster has no such plan yet.
func (e *entry) withheld(isNew bool) string {
	if e.HeldBy != "" {
		return e.HeldBy + " is suspended"
	}
	for _, marks := range []map[string]string{e.Object.Annotations, e.Object.Labels} {
		switch policy := marks[fluxPrefix+"ssa"]; {
		case strings.EqualFold(marks[fluxPrefix+"reconcile"], "disabled"):
			return "the plan has " + fluxPrefix + "reconcile: disabled"
		case strings.EqualFold(policy, "Ignore"), strings.EqualFold(policy, "IfNotPresent") && !isNew:
			return "the plan has " + fluxPrefix + "ssa: " + policy
		}
	}
	return ""
}

// hold says what keeps changes to the plan from its members, or is empty.
func (e *entry) hold() string {
	switch spec := e.Object.Spec; {
	case e.withheld(false) != "":
		return "Flux did not apply it"
	case spec.Suspend:
		return "it was suspended"
	case spec.ManagementState == v1.Stopped:
		return "it was stopped"
	case spec.ManagementState == v1.Released:
		return "it was released"
	default:
		return ""
	}
}

// changes are those of the plan's fields, and of whether Flux applies it.
func (p pair) changes() []FieldChange {
	changes := changedFields(p.old.Object, p.next.Object)
	if old, next := p.old.withheld(false), p.next.withheld(false); (old == "") != (next == "") {
		changes = append(changes, FieldChange{Field: "flux.suspended", Old: fmt.Sprint(old != ""), New: fmt.Sprint(next != "")})
	}
	return changes
}

// oldFault is why no cluster can have met the old side, or empty.
func (p pair) oldFault() string {
	if p.old == nil {
		return p.oldFaults[0].Error()
	}
	if decision := refusalOf(p.old.Object); decision.Stalled() {
		return decision.Message
	}
	return ""
}

// noteHolds says where the steps start from, if the cluster has not met the old side.
func (p *Plan) noteHolds(pr pair, fault string) {
	past, cause := pr.past, "no cluster can have met the old side ("+fault+")"
	if fault == "" {
		cause = cmp.Or(pr.old.hold(), "the controller refused it")
	}
	begin := "now begin"
	if pr.next.hold() != "" {
		begin = "still wait"
	}
	switch {
	case !past.known && pr.old.hold() == "":
	case !past.known && pr.next.hold() != "":
		p.note("Changes that were merged while %s still wait, and are not counted here. %s", cause, past.advice())
	case !past.known:
		p.admit("Changes that were merged while %s now begin, and add their steps. %s", cause, past.advice())
	case past.met == nil:
		p.admit("The history has no plan that took effect, as %s. So the steps are those of a new plan.", cause)
	case past.commit != "":
		var held []string
		for _, c := range changedFields(past.met, pr.next.Object) {
			if c.Field != "suspend" && c.Field != "managementState" {
				held = append(held, fmt.Sprintf("%s %s to %s", c.Field, cmp.Or(c.Old, "unset"), cmp.Or(c.New, "unset")))
			}
		}
		if len(held) == 0 {
			p.note("The plan last took effect at commit %s, and %s afterwards. It asks for nothing else since.", past.commit, cause)
		} else {
			p.note("The plan last took effect at commit %s, and %s afterwards. These changes since then %s: %s.", past.commit, cause, begin, strings.Join(held, ", "))
		}
	}
	if pr.old != nil && pr.old.Object.Spec.ManagementState == v1.Released && pr.next.hold() == "" {
		p.admit("Whatever other tools have changed since the release is changed back. After a `kubeadm upgrade`, every member restarts.")
	}
}

// noteResumed says what a suspended plan has in store.
func (p *Plan) noteResumed(r run, withheld string) {
	switch {
	case len(r.steps) > 0:
		p.note("Once resumed, it takes %s.", r.inBrief())
	case withheld == "":
		p.note("While it is suspended, no step begins, not even a repair.")
	}
}

// noteUnmanaged says what a stopped or released plan has in store.
func (p *Plan) noteUnmanaged(c paper, plan plan.Plan) {
	expected := 0
	if plan.Released {
		p.note("The cluster is released: it runs on, and no other field takes effect. A member that was taken from a legacy manifest restarts on that.")
	} else {
		expected = 1 // the step that starts it
		p.note("The cluster is stopped: it serves nobody, keeps its volumes, and takes no other step until it is Managed again.")
	}
	plan.Released, plan.Stopped = false, false
	if r := c.play(plan); r.last.Stalled() {
		p.note("Once Managed again, it is refused with %s: %s.", r.last.Reason, r.last.Message)
	} else if len(r.steps) > expected {
		p.note("Once Managed again, it takes %s.", r.inBrief())
	}
}

// lift is an edit that sets going what a cluster may be waiting with. Only the cluster knows whether it is.
type lift struct {
	// fields are the starts of their names. opens, if set, tells whether a change of one is such an edit.
	fields []string
	opens  func(FieldChange) bool
	// rollout is true if what waits is the plan's last rollout, which the history has.
	rollout bool
	// moot is the action that, once listed, leaves nothing to add.
	moot v1.Action
	note string
}

func (l lift) madeBy(changes []FieldChange) bool {
	return slices.ContainsFunc(changes, func(c FieldChange) bool {
		named := slices.ContainsFunc(l.fields, func(field string) bool { return strings.HasPrefix(c.Field, field) })
		return named && (l.opens == nil || l.opens(c))
	})
}

func from(value string) func(FieldChange) bool {
	return func(c FieldChange) bool { return c.Old == value }
}

var lifts = []lift{
	{fields: []string{requestedAt}, opens: func(c FieldChange) bool { return c.New != "" }, rollout: true,
		note: "This requests a reconcile. That tries a failed rollout again, and lets a plan go on that waits for a person, as after a restore."},
	{fields: []string{"rollout.memberTimeout", "upgrade.image"}, rollout: true, moot: v1.ActionRestart,
		note: "If the last rollout failed, or waits for an image, this tries it again."},
	{fields: []string{"rollout.onFailure"}, opens: from(string(v1.FailureHalt)),
		note: "If a rollout has halted, this rolls it back."},
	{fields: []string{"rollout.drain"}, opens: from(string(v1.DrainStrict)), rollout: true, moot: v1.ActionRestart,
		note: "A rollout that waits for a Strict drain goes on."},
	{fields: []string{"rollout.soak"}, opens: func(c FieldChange) bool { return c.Old != "0s" }, rollout: true, moot: v1.ActionRestart,
		note: "A rollout that waits for a soak goes on once the new one is over."},
	{fields: []string{"snapshots.url", "snapshots.secretRef"}, rollout: true, moot: v1.ActionSnapshot,
		note: "A change of version that waits for its snapshot goes on."},
	{fields: []string{"upgrade.allowDowngrade"}, opens: from("false"), moot: v1.ActionEnableDowngrade,
		note: "If the cluster runs a higher minor than the plan's, the downgrade now begins."},
	{fields: []string{"scaling.strategy"}, opens: func(c FieldChange) bool { return c.New != string(v1.StrategyHA) && c.Old != string(v1.StrategyUnsafe) },
		note: "A step that waits for a host or for a spare vote may now begin, under Unsafe even with an outage."},
	{fields: []string{"replacement.policy", "replacement.unhealthyFor"},
		opens: func(c FieldChange) bool {
			return c.New != string(v1.ReplaceManual) && c.Old != string(v1.ReplaceAutomatic)
		},
		note: "A member that the replacement policy now covers is replaced."},
	{fields: []string{"staticPods.membership"}, opens: from(string(v1.MembershipExternal)),
		note: "Members that were listed for replacement, or are too many or too few, are now seen to."},
	{fields: []string{"staticPods.apiServerEndpoints"}, opens: from(string(v1.EndpointsUnmanaged)),
		note: "A removal that waits with " + v1.ReasonEndpointsInUse + " goes on."},
	{fields: []string{"pods.tls.secretRef"}, rollout: true,
		note: "A change that waits with " + v1.ReasonSecretUnavailable + " goes on."},
	{fields: []string{"bootstrap."},
		note: "If the cluster has yet to be founded or taken over, that is tried again."},
}

// liftsOf lists what a change may set going, beyond the steps that follow from it.
func liftsOf(pr pair) []lift {
	changes := pr.changes()
	made := slices.DeleteFunc(slices.Clone(lifts), func(l lift) bool { return !l.madeBy(changes) })
	if len(pr.old.Object.Spec.Windows) > 0 && (lift{fields: []string{"windows["}}).madeBy(changes) {
		made = append(made, lift{rollout: true, note: "A change that waits for one of the old maintenance windows may now begin sooner."})
	}
	if dropped := (change{old: pr.next.Object, next: pr.old.Object}).newlyListed(); len(dropped) > 0 {
		made = append(made, lift{note: "If " + strings.Join(dropped, " or ") + " is still a member, its replacement is given up. A surplus member is then removed, and what waited goes on."})
	}
	if old := pr.old.Object.Spec; pr.past.met != nil && (old.Suspend || old.ManagementState != v1.Managed) {
		made = append(made, lift{rollout: true}) // it may have been held in mid-rollout
	}
	if !pr.past.known && pr.old.Object.Spec.Pods != nil && pr.next.Object.Spec.Pods != nil && (lift{fields: []string{"pods.storage.size"}}).madeBy(changes) {
		made = append(made, lift{note: "If the old size was refused as too small, the changes that waited behind it now begin."})
	}
	return made
}

func (p *Plan) noteLifts(pr pair, ch change) {
	if pr.next.hold() != "" {
		return
	}
	rollout := false
	for _, l := range liftsOf(pr) {
		if slices.ContainsFunc(p.Steps, func(step v1.Step) bool { return step.Action == l.moot }) {
			continue
		}
		if rollout = rollout || l.rollout; l.note != "" {
			p.admit("%s", l.note)
		}
	}
	if earlier := pr.past.earlier; rollout && earlier != nil {
		since := change{old: earlier.Object, next: ch.next}
		c := since.start()
		if r := c.play(since.newPlan(c)); len(r.steps) > 0 && !r.last.Stalled() {
			p.admit("An earlier rollout may be unfinished. From the plan of commit %s, this takes %s.", earlier.commit, r.inBrief())
			ch = since
		}
	}
	if p.Incomplete {
		p.Stages = stagesOf(ch)
	}
}
