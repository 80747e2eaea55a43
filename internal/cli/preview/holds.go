package preview

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/plan"
	"github.com/etcdplan/etcdplan/internal/redact"
)

const fluxPrefix = "kustomize.toolkit.fluxcd.io/"

// withheld returns why Flux does not apply the plan, or "". isNew means that the cluster has no such plan yet.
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

// hold returns what keeps the plan's changes from its members, or "".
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

// changes returns the changed fields, and any change in whether and where the plan is applied.
func (p pair) changes() []FieldChange {
	changes := changedFields(p.old.Object, p.next.Object)
	if old, next := p.old.withheld(false), p.next.withheld(false); (old == "") != (next == "") {
		changes = append(changes, FieldChange{Field: "flux.suspended", Old: fmt.Sprint(old != ""), New: fmt.Sprint(next != "")})
	}
	if p.changesCluster() {
		changes = append(changes, FieldChange{Field: "cluster", Old: redact.Value(p.old.Cluster), New: redact.Value(p.next.Cluster)})
	}
	if old, next := p.old.Repository, p.next.Repository; old != "" && next != "" && old != next {
		changes = append(changes, FieldChange{Field: repository, Old: redact.Value(old), New: redact.Value(next)})
	}
	return changes
}

// changesCluster reports whether Flux or Argo CD starts or stops applying the plan, or applies it to another cluster.
func (p pair) changesCluster() bool {
	return p.old != nil && p.old.inTree && p.next.inTree && p.old.Cluster != p.next.Cluster
}

// noteCluster explains a change of the plan's cluster. The files do not tell whether the new cluster has the plan already.
func (p *Plan) noteCluster(pr pair) {
	if pr.old.Via != "" {
		p.noteIncomplete("%s no longer applies this plan to the same cluster. If it prunes the plan there, that etcd cluster keeps running, but is orphaned.", pr.old.Via)
	}
	if added := (change{next: pr.next.Object}); pr.next.Via != "" {
		steps := "is a new plan there"
		if !added.rejectionWhenNew().Stalled() {
			c := added.start()
			if r := c.play(added.newPlan(c)); len(r.Steps) > 0 {
				steps = "takes " + r.summary()
			}
		}
		p.noteIncomplete("%s starts to apply this plan to its cluster. Unless that cluster has the plan already, the plan %s.", pr.next.Via, steps)
	}
}

// oldFault returns why no cluster can match the old version, or "".
func (p pair) oldFault() string {
	if p.old == nil {
		return p.oldFaults[0].Error()
	}
	if decision := rejectionOf(p.old.Object); decision.Stalled() {
		return decision.Message
	}
	return ""
}

// noteHolds says where the steps start from, if the cluster may not match the old version.
func (p *Plan) noteHolds(pr pair, fault string) {
	past, cause := pr.past, "no cluster can have matched the old version ("+fault+")"
	if fault == "" {
		cause = cmp.Or(pr.old.hold(), "the controller rejected it")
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
		p.noteIncomplete("Changes that were merged while %s now begin, and add their steps. %s", cause, past.advice())
	case past.effective == nil:
		p.noteIncomplete("The history has no plan that took effect, as %s. So the steps are those of a new plan.", cause)
	case past.commit != "":
		var held []string
		for _, c := range changedFields(past.effective, pr.next.Object) {
			if c.Field != "suspend" && c.Field != "managementState" {
				held = append(held, fmt.Sprintf("%s %s to %s", c.Field, cmp.Or(c.Old, "unset"), cmp.Or(c.New, "unset")))
			}
		}
		if len(held) == 0 {
			p.note("The plan last took effect at commit %s, and %s afterwards. Nothing else has changed since then.", past.commit, cause)
		} else {
			p.note("The plan last took effect at commit %s, and %s afterwards. These changes since then %s: %s.", past.commit, cause, begin, strings.Join(held, ", "))
		}
	}
	if pr.old != nil && pr.old.Object.Spec.ManagementState == v1.Released && pr.next.hold() == "" {
		p.noteIncomplete("Whatever other tools have changed since the release is changed back. After a `kubeadm upgrade`, every member restarts.")
	}
}

// noteResumed says which steps a suspended plan takes once it is resumed.
func (p *Plan) noteResumed(r run, withheld string) {
	switch {
	case len(r.Steps) > 0:
		p.note("Once resumed, it takes %s.", r.summary())
	case withheld == "":
		p.note("While it is suspended, no step begins, not even a repair.")
	}
}

// noteUnmanaged says which steps a stopped or released plan takes once it is Managed again.
func (p *Plan) noteUnmanaged(c modelCluster, plan plan.Plan) {
	expected := 0
	if plan.Released {
		p.note("The cluster is released: it keeps running, and no other field takes effect. A member that was taken over from another tool's manifest restarts with that manifest.")
	} else {
		expected = 1 // the step that starts it
		p.note("The cluster is stopped: it serves no clients, keeps its volumes, and takes no other step until it is Managed again.")
	}
	plan.Released, plan.Stopped = false, false
	if r := c.play(plan); r.Last.Stalled() {
		p.note("Once Managed again, it is rejected with %s: %s.", r.Last.Reason, r.Last.Message)
	} else if len(r.Steps) > expected {
		p.note("Once Managed again, it takes %s.", r.summary())
	}
}

// lift is an edit that starts work for which a cluster may be waiting. Only the cluster knows whether it is waiting.
type lift struct {
	// fields are prefixes of field names. opens, if set, reports whether a change of such a field is a lift.
	fields []string
	opens  func(FieldChange) bool
	// rollout is true if the waiting work is the plan's last rollout, which the history shows.
	rollout bool
	// coveredBy is an action. If the listed steps include that action, the lift adds no step.
	coveredBy v1.Action
	note      string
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
		note: "This requests a reconcile. The controller retries a failed rollout, and continues if it is waiting for your confirmation, as after a restore."},
	{fields: []string{"rollout.memberTimeout", "upgrade.image"}, rollout: true, coveredBy: v1.ActionRestart,
		note: "If the last rollout failed, or waits for an image, this tries it again."},
	{fields: []string{"rollout.onFailure"}, opens: from(string(v1.FailureHalt)),
		note: "If a rollout has halted, this rolls it back."},
	{fields: []string{"rollout.drain"}, opens: from(string(v1.DrainStrict)), rollout: true, coveredBy: v1.ActionRestart,
		note: "A rollout that waits for a Strict drain continues."},
	{fields: []string{"rollout.soak"}, opens: func(c FieldChange) bool { return c.Old != "0s" }, rollout: true, coveredBy: v1.ActionRestart,
		note: "A rollout that waits for a soak continues once the new soak is over."},
	{fields: []string{"snapshots.url", "snapshots.secretRef", "snapshots.serviceAccountName"}, rollout: true, coveredBy: v1.ActionSnapshot,
		note: "A change of version that waits for its snapshot continues."},
	{fields: []string{"upgrade.allowDowngrade"}, opens: from("false"), coveredBy: v1.ActionEnableDowngrade,
		note: "If the cluster runs a higher minor version than the plan's, the downgrade now begins."},
	{fields: []string{"scaling.strategy"}, opens: func(c FieldChange) bool { return c.New != string(v1.StrategyHA) && c.Old != string(v1.StrategyUnsafe) },
		note: "A step that waits for a node, or until the cluster can tolerate a failure, may now begin. With Unsafe, the step may cause an outage."},
	{fields: []string{"replacement.policy", "replacement.unhealthyFor"},
		opens: func(c FieldChange) bool {
			return c.New != string(v1.ReplaceManual) && c.Old != string(v1.ReplaceAutomatic)
		},
		note: "A member that the replacement policy now covers is replaced."},
	{fields: []string{"staticPods.membership"}, opens: from(string(v1.MembershipExternal)),
		note: "The controller now replaces the listed members, and adds or removes members to match spec.scaling.members."},
	{fields: []string{"staticPods.apiServerEndpoints"}, opens: from(string(v1.EndpointsUnmanaged)),
		note: "A removal that waits with " + v1.ReasonEndpointsInUse + " continues."},
	{fields: []string{"pods.tls.secretRef"}, rollout: true,
		note: "A change that waits with " + v1.ReasonSecretUnavailable + " continues."},
	{fields: []string{repository},
		note: "The plan now comes from another repository. Both versions were read from this tree, so whatever differs in the other repository adds steps."},
	{fields: []string{"bootstrap."},
		note: "If the cluster has not been bootstrapped or migrated yet, the controller tries again."},
}

// liftsOf lists the waiting work that a change may start, beyond its own steps.
func liftsOf(pr pair) []lift {
	changes := pr.changes()
	made := slices.DeleteFunc(slices.Clone(lifts), func(l lift) bool { return !l.madeBy(changes) })
	if len(pr.old.Object.Spec.Windows) > 0 && (lift{fields: []string{"windows["}}).madeBy(changes) {
		made = append(made, lift{rollout: true, note: "A change that waits for one of the old maintenance windows may now begin sooner."})
	}
	if dropped := (change{old: pr.next.Object, next: pr.old.Object}).newlyListed(); len(dropped) > 0 {
		made = append(made, lift{note: "If " + strings.Join(dropped, " or ") + " is still a member, its replacement is cancelled. The controller then removes any surplus member, and continues with the changes that waited."})
	}
	if old := pr.old.Object.Spec; pr.past.effective != nil && (old.Suspend || old.ManagementState != v1.Managed) {
		made = append(made, lift{rollout: true}) // it may have been held in mid-rollout
	}
	if !pr.past.known && pr.old.Object.Spec.Pods != nil && pr.next.Object.Spec.Pods != nil && (lift{fields: []string{"pods.storage.size"}}).madeBy(changes) {
		made = append(made, lift{note: "If the old size was rejected as too small, the changes that waited behind it now begin."})
	}
	return made
}

func (p *Plan) noteLifts(pr pair, ch change) {
	if pr.next.hold() != "" {
		return
	}
	rollout := false
	for _, l := range liftsOf(pr) {
		if slices.ContainsFunc(p.Steps, func(step v1.Step) bool { return step.Action == l.coveredBy }) {
			continue
		}
		if rollout = rollout || l.rollout; l.note != "" {
			p.noteIncomplete("%s", l.note)
		}
	}
	if earlier := pr.past.earlier; rollout && earlier != nil {
		since := change{old: earlier.Object, next: ch.next}
		c := since.start()
		if r := c.play(since.newPlan(c)); len(r.Steps) > 0 && !r.Last.Stalled() {
			p.noteIncomplete("An earlier rollout may be unfinished. From the plan of commit %s, this takes %s.", earlier.commit, r.summary())
			ch = since
		}
	}
	if p.Incomplete {
		p.Stages = stagesOf(ch)
	}
}
