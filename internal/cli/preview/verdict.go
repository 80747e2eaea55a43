package preview

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cli/load"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/etcd/imageref"
	"github.com/etcdplan/etcdplan/internal/redact"
)

// maxErrors keeps a source of many plans from repeating all its errors for each.
const maxErrors = 20

func (p pair) preview() Plan {
	plan := Plan{Source: p.source, Changes: []FieldChange{}, Steps: []v1.Step{}, Images: []string{}, Notes: []string{}}
	if known := cmp.Or(p.next, p.old); known != nil {
		plan.Namespace, plan.Name, plan.Via = known.Object.Namespace, known.Object.Name, known.Via
	}
	switch {
	case len(p.newFaults) > 0:
		plan.rejectInvalid(p.newFaults)
	case p.unread != nil && len(p.oldFaults) == 0:
		plan.Verdict = Change
		plan.noteIncomplete("The steps are unknown, because one version could not be read (%s).", p.unread.Error())
	case p.next == nil:
		plan.Verdict, plan.Message = Orphaned, "the cluster keeps running, with its data and its protection, but nothing repairs or changes it; "+
			"apply the plan again to manage it, or set spec.managementState: Released first to hand it back"
	case p.old != nil || len(p.oldFaults) > 0:
		plan.change(p)
	case p.next.Twin != nil:
		plan.rejectInvalid([]load.Problem{*p.next.Twin})
	default:
		plan.Verdict = Added
		plan.predict(change{next: p.next.Object}, p.next.withheld(true))
	}
	if p.next != nil {
		plan.Notes = append(plan.Notes, p.next.Notes...)
	}
	if p.unsure {
		plan.note("The other version has an invalid source. If this plan is in that source, the plan has only moved.")
	}
	plan.BackupLosses = p.backupLosses(plan.Verdict)
	redact.InPlace(&plan.Via, &plan.Message, &plan.Images, &plan.Notes)
	return plan
}

func (p *Plan) rejectInvalid(faults []load.Problem) {
	p.Verdict, p.Reason = Refused, v1.ReasonInvalidFlags
	if slices.ContainsFunc(faults, func(f load.Problem) bool { return !strings.HasPrefix(f.Field, "spec.flags.") }) {
		p.Reason = v1.ReasonInvalidPlan
	}
	var lines []string
	for _, fault := range faults[:min(len(faults), maxErrors)] {
		lines = append(lines, fault.Error())
	}
	if len(faults) > maxErrors {
		lines = append(lines, fmt.Sprintf("and %d more, which etcdplan validate lists", len(faults)-maxErrors))
	}
	p.Message = strings.Join(lines, "\n")
}

// rejectedBy reports whether a decision rejects the plan, and records the rejection.
func (p *Plan) rejectedBy(decision cluster.Decision) bool {
	if decision.Stalled() {
		p.Verdict, p.Reason, p.Message = Refused, decision.Reason, decision.Message
	}
	return decision.Stalled()
}

// change previews a plan that the old version has too, although it may be invalid there.
func (p *Plan) change(pr pair) {
	p.Verdict = Change
	next, fault := pr.next.Object, pr.oldFault()
	if pr.old != nil {
		p.Changes = pr.changes()
	}
	switch {
	case fault == "" && len(p.Changes) == 0:
		p.Verdict = NoChange
		return
	case fault != "" && p.rejectedBy(rejectionOf(next)):
		return
	case fault != "" && !pr.past.known:
		// A plan that fixes an invalid plan is not rejected for the old errors.
		p.noteIncomplete("The steps are unknown, since no cluster can have matched the old version (%s). %s", fault, pr.past.advice())
		if order := orderIn(next); pr.givesOrder() {
			p.GivesUpWrites = true
			p.note("%s", describeOrder(order, next))
		}
		p.Stages = stagesOf(change{next: next})
		return
	}

	ch := change{next: next, old: pr.past.effective, stopped: pr.past.stopped, givesOrder: pr.givesOrder()}
	if !pr.past.known {
		// A stop may itself have been held back.
		old := pr.old.Object.Spec
		mayRun := (old.Suspend || pr.old.withheld(false) != "") && next.Spec.ManagementState == v1.Stopped
		ch.old, ch.stopped = pr.old.Object, old.ManagementState == v1.Stopped && !mayRun
	}
	if pr.changesCluster() {
		p.noteCluster(pr)
	}
	p.noteHolds(pr, fault)
	p.predict(ch, pr.next.withheld(false))
	if p.Verdict != Refused && pr.old != nil {
		p.noteLifts(pr, ch)
	}
	if pr.old != nil && pr.old.Source != pr.next.Source && pr.old.Place != pr.next.Place {
		p.note("Compared with the plan of the same name in %s.", pr.old.Source)
	}
	if pr.next.Twin != nil && (pr.old == nil || pr.old.Twin == nil) {
		p.note("Two files in this directory now name the same plan, and `kubectl apply` keeps only one of them (%s).", pr.next.Twin.Error())
	}
}

// predict lists the steps. withheld is why the new plan does not reach the cluster, if it does not.
func (p *Plan) predict(ch change, withheld string) {
	if p.refusesFutureCA(ch) || (ch.old == nil && p.rejectedBy(ch.rejectionWhenNew())) || (ch.old != nil && p.refusesOrder(ch)) {
		return
	}
	c := ch.start()
	plan := ch.newPlan(c)
	plan.Suspend = plan.Suspend || withheld != ""
	order := plan.Order
	if withheld != "" {
		// The controller sees the order only once Flux applies the plan.
		plan.Order = nil
	}
	r := c.play(plan)
	// After a recovery, a held rollout is no rejection.
	if r.count(v1.ActionRecover) == 0 && p.rejectedBy(r.Last) {
		if p.Reason == v1.ReasonDowngradeNotAllowed {
			p.note("If this reverts an upgrade that has not passed its point of no return, the controller rolls back instead.")
		}
		return
	}
	if withheld != "" {
		p.Reason, p.Message = v1.ReasonSuspended, withheld+", so Flux does not apply this"
	} else if !r.Last.Ready() {
		p.Reason, p.Message = r.Last.Reason, r.Last.Message
	}
	p.Steps = r.Numbered()
	for _, step := range r.Steps {
		if image := imageOf(step); image != "" && !slices.Contains(p.Images, image) {
			p.Images = append(p.Images, image)
		}
	}

	ch.next = ch.next.DeepCopy()
	ch.next.Spec.Suspend = false
	all := r
	if plan.Suspend {
		plan.Suspend, plan.Order = false, order
		all = c.play(plan)
		p.noteResumed(all, withheld)
	}
	if plan.Released || plan.Stopped {
		p.noteUnmanaged(c, plan)
	} else {
		if ch.next.Spec.StaticPods != nil {
			p.noteControlPlane(ch, all)
		}
		p.noteUnknowns(ch)
		p.noteUpkeep(ch)
		p.noteRotation(ch, all)
		p.noteRun(ch, r)
	}
	p.noteOrder(ch, all)
	if len(all.Steps) > 0 || p.Incomplete {
		p.Stages = stagesOf(ch)
	}
	load.Advise(ch.next, func(path, format string, args ...any) {
		p.note("Warning for %s: %s.", path, fmt.Sprintf(format, args...))
	})
}

// rejectionOf returns a Stalled decision if no cluster could match the plan.
func rejectionOf(plan *v1.EtcdLifecyclePlan) cluster.Decision {
	managed := change{old: plan}.oldPlan()
	return runningCluster(plan.Name, managed, managed.Members).Decide(managed)
}

// stagesOf returns the plans of a rehearsal: those that set the cluster up, and then the new plan.
func stagesOf(ch change) (stages []*v1.EtcdLifecyclePlan) {
	add := func(plan *v1.EtcdLifecyclePlan, state v1.ManagementState) {
		plan = plan.DeepCopy()
		plan.Spec.Suspend, plan.Spec.ManagementState = false, state
		stages = append(stages, plan)
	}
	if ch.old != nil {
		add(ch.old, v1.Managed)
		if ch.stopped {
			add(ch.old, v1.Stopped)
		}
	}
	add(ch.next, ch.next.Spec.ManagementState)
	return stages
}

// imageOf returns the image that a step starts, or "" if the step starts no etcd.
func imageOf(step *v1.Claim) string {
	if step.Config == nil || !slices.Contains([]v1.Action{v1.ActionCreateCluster, v1.ActionRecover, v1.ActionAddLearner, v1.ActionRestart}, step.Action) {
		return ""
	}
	return cmp.Or(step.Config.Image, imageref.KubeadmImage.At(step.Config.Version).String())
}
