package preview

import (
	"fmt"
	"slices"
	"strings"
	"time"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/etcd/etcdflags"
)

// summary returns a text such as "2 steps: 1 Snapshot, 1 Restart, with an outage".
func (r run) summary() string {
	held := Plan{Steps: r.Numbered()}
	var actions []string
	for i, step := range held.Steps {
		if !slices.ContainsFunc(held.Steps[:i], func(s v1.Step) bool { return s.Action == step.Action }) {
			actions = append(actions, fmt.Sprintf("%d %s", r.count(step.Action), step.Action))
		}
	}
	if held.Outage() {
		actions = append(actions, "with an outage")
	}
	if held.Irreversible() {
		actions = append(actions, "past a point of no return")
	}
	return Several(len(held.Steps), "step") + ": " + strings.Join(actions, ", ")
}

func (p *Plan) noteRun(ch change, r run) {
	if r.Soaked > 0 {
		p.note("Soaks add %s.", formatDuration(r.Soaked))
	}
	if r.pausesForHashes() && ch.old != nil {
		p.note("With two voting members, each member's clients pause while its data is hashed, for a second or more per GiB.")
	}
	if len(r.Steps) > 0 && ch.old != nil && len(ch.next.Spec.Windows) > 0 && r.count(v1.ActionRecover) == 0 {
		p.note("Each step waits for a maintenance window, so the change may span several.")
	}
	byDefault := func(step *v1.Claim) bool { return imageOf(step) != "" && step.Config.Image == "" }
	if ch.next.Spec.StaticPods != nil && slices.ContainsFunc(r.Steps, byDefault) {
		p.note("A cluster that was adopted with another image repository keeps that one.")
	}
}

// noteUnknowns adds notes on what only the real cluster could tell.
func (p *Plan) noteUnknowns(ch change) {
	var changes []FieldChange
	if ch.old != nil {
		changes = changedFields(ch.old, ch.next)
	}
	touches := func(prefix string) bool {
		return slices.ContainsFunc(changes, func(c FieldChange) bool { return strings.HasPrefix(c.Field, prefix) })
	}
	if ids := ch.newlyListed(); len(ids) > 0 && ch.old != nil {
		p.note("Member IDs cannot be known offline, so each new ID (%s) is assumed to be a healthy member. "+
			"An ID that belongs to no member is ignored, as in a rehearsal, and a dead member is removed first.", strings.Join(ids, ", "))
	}
	if touches(nodeSelector) && ch.old.Spec.StaticPods != nil {
		p.noteIncomplete("Nodes cannot be known offline. A member on a node that the selector no longer matches must be moved or removed, which adds steps.")
	}
	if touches("pods.storage.size") {
		p.note("Each volume is expanded in place, with no step, if its storage class allows it. Otherwise only new members get the size.")
	}
	if touches("pods.storage.className") {
		p.note("Only new members get the storage class. Replace the others to move them.")
	}
	if ch.old == nil && ch.next.Spec.Bootstrap.Join != nil {
		p.note("The cluster at bootstrap.join cannot be known offline. It is assumed to have a member for each endpoint, on the plan's version.")
	}
	if ch.old == nil && ch.next.Spec.Pods != nil && ch.next.Spec.Bootstrap == (v1.Bootstrap{}) {
		p.note("If an earlier plan has left a cluster of this name, the controller manages that cluster again, and whatever differs is rolled out.")
	}
	if ch.old == nil && ch.next.Spec.Bootstrap.Snapshot != nil {
		p.note("CreateCluster restores the snapshot, unless a cluster of this name exists, or has run since its plan named this snapshot.")
	}
	if touches("flags." + etcdflags.Quota) {
		p.note("The database's size cannot be known offline. A quota below that size is rejected, and so is a lower quota that leaves under a third free.")
	}
}

func formatDuration(d time.Duration) string {
	return roundDuration.ReplaceAllString(d.String(), "$1$2")
}

// Several returns a count with its noun, such as "1 step" or "2 steps".
func Several(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprintf("%d %s", n, noun)
}
