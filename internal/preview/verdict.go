package preview

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/manifest"
	"github.com/etcdplan/etcdplan/internal/planner"
	"github.com/etcdplan/etcdplan/internal/redact"
	"github.com/etcdplan/etcdplan/internal/review"
)

// maxErrors keeps a source of many plans from repeating all its errors for each.
const maxErrors = 20

func (p pair) preview() Plan {
	plan := Plan{Source: p.source, Changes: []FieldChange{}, Steps: []v1.Step{}, Images: []string{}, Notes: []string{}}
	if known := cmp.Or(p.next, p.old); known != nil {
		plan.Namespace, plan.Name = known.object.Namespace, known.object.Name
	}
	switch {
	case len(p.newFaults) > 0:
		plan.refuseInvalid(p.newFaults)
	case p.next == nil:
		plan.Verdict, plan.Message = Orphaned, "the cluster keeps running, with its data and its protection, but nothing repairs or changes it; "+
			"apply the plan again to pick it up, or set managementState: Released first to hand it back"
	case len(p.oldFaults) > 0:
		plan.fromUnknown(p.next.object, p.oldFaults[0].Error())
	case p.old == nil:
		plan.add(p.next.object)
	default:
		plan.change(change{p.old.object, p.next.object})
		if plan.Verdict != NoChange && p.old.place != p.next.place {
			plan.note("Compared with the plan of the same name in %s.", p.old.source)
		}
	}
	if p.unsure {
		plan.note("The other side has a source that is invalid. If this plan is in there, it has only moved.")
	}
	redact.InPlace(&plan.Message, &plan.Images, &plan.Notes)
	return plan
}

func (p *Plan) refuseInvalid(faults []review.Problem) {
	p.Verdict, p.Reason = Refused, v1.ReasonInvalidFlags
	if slices.ContainsFunc(faults, func(f review.Problem) bool { return !strings.HasPrefix(f.Field, "spec.flags.") }) {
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

// refusedBy records the controller's refusal, if the decision is one.
func (p *Plan) refusedBy(decision planner.Decision) bool {
	if decision.Stalled() {
		p.Verdict, p.Reason, p.Message = Refused, decision.Reason, decision.Message
	}
	return decision.Stalled()
}

// fromUnknown does not refuse a plan for the faults of the one that it mends.
func (p *Plan) fromUnknown(next *v1.EtcdLifecyclePlan, fault string) {
	if _, decision := (change{next, next}).start(); !p.refusedBy(decision) {
		p.Verdict = Change
		p.note("The steps are unknown, since no cluster can have met the old side (%s). Compare with the last plan that was Ready.", fault)
	}
}

func (p *Plan) add(next *v1.EtcdLifecyclePlan) {
	if ch := (change{next: next}); !p.refusedBy(ch.refusalAtFirst()) {
		c, _ := ch.start()
		p.Verdict = Added
		p.predict(ch, c)
	}
}

func (p *Plan) change(ch change) {
	p.Changes = changedFields(ch.old, ch.next)
	switch c, decision := ch.start(); {
	case decision.Stalled():
		p.fromUnknown(ch.next, decision.Message)
	case len(p.Changes) == 0:
		p.Verdict = NoChange
	default:
		p.Verdict = Change
		p.predict(ch, c)
	}
}

func (p *Plan) predict(ch change, c paper) {
	plan := ch.newPlan(c)
	r := c.play(plan)
	if p.refusedBy(r.last) {
		if p.Reason == v1.ReasonDowngradeNotAllowed {
			p.note("If this reverts an upgrade that has not passed its point of no return, the controller rolls back instead.")
		}
		return
	}
	if !r.last.Ready() {
		p.Reason, p.Message = r.last.Reason, r.last.Message
	}
	for _, step := range r.steps {
		p.Steps = append(p.Steps, step.Step)
		if image := imageOf(step); image != "" && !slices.Contains(p.Images, image) {
			p.Images = append(p.Images, image)
		}
	}

	switch {
	case plan.Released:
		p.note("The cluster is released: it runs on, and no other field takes effect. A member that was taken from a legacy manifest restarts on that.")
		return
	case plan.Stopped && !plan.Suspend:
		p.note("The cluster is stopped: it serves nobody, keeps its volumes, and takes no other step until it is Managed again.")
		return
	case plan.Suspend:
		ch.next = ch.next.DeepCopy()
		plan.Suspend, ch.next.Spec.Suspend = false, false
		p.noteHeldBack(c.play(plan))
	}
	if ch.next.Spec.StaticPods != nil {
		p.noteControlPlane(ch)
	}
	p.noteUnknowns(ch)
	p.noteRun(ch, r)
	review.Advise(ch.next, func(path, format string, args ...any) {
		p.note("Warning for %s: %s.", path, fmt.Sprintf(format, args...))
	})
}

// imageOf is empty for a step that starts no etcd.
func imageOf(step *v1.Claim) string {
	if step.Config == nil || !slices.Contains([]v1.Action{v1.ActionCreateCluster, v1.ActionAddLearner, v1.ActionRestart}, step.Action) {
		return ""
	}
	return cmp.Or(step.Config.Image, manifest.KubeadmImage.At(step.Config.Version).String())
}
