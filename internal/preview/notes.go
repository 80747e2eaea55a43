package preview

import (
	"fmt"
	"slices"
	"strings"
	"time"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/etcdflags"
)

// noteHeldBack says what a suspended plan has in store.
func (p *Plan) noteHeldBack(resumed run) {
	if len(resumed.steps) == 0 {
		p.note("While it is suspended, no step begins, not even a repair.")
		return
	}
	var held Plan
	var actions []string
	for _, step := range resumed.steps {
		if !slices.ContainsFunc(held.Steps, func(s v1.Step) bool { return s.Action == step.Action }) {
			actions = append(actions, fmt.Sprintf("%d %s", resumed.count(step.Action), step.Action))
		}
		held.Steps = append(held.Steps, step.Step)
	}
	if held.Outage() {
		actions = append(actions, "with an outage")
	}
	if held.Irreversible() {
		actions = append(actions, "past a point of no return")
	}
	p.note("Once resumed, it takes %s: %s.", Several(len(held.Steps), "step"), strings.Join(actions, ", "))
}

func (p *Plan) noteRun(ch change, r run) {
	if r.soaked > 0 {
		p.note("Soaks add %s.", roundly(r.soaked))
	}
	if r.pausesForHashes && ch.old != nil {
		p.note("With two voters, each one's clients pause while its data is hashed, for a second or more per GiB.")
	}
	if len(r.steps) > 0 && ch.old != nil && len(ch.next.Spec.Windows) > 0 {
		p.note("Each step waits for a maintenance window, so the change may span several.")
	}
	byDefault := func(step *v1.Claim) bool { return imageOf(step) != "" && step.Config.Image == "" }
	if ch.next.Spec.StaticPods != nil && slices.ContainsFunc(r.steps, byDefault) {
		p.note("A cluster that was adopted with another image repository keeps that one.")
	}
}

// noteUnknowns admits what only the real cluster could tell.
func (p *Plan) noteUnknowns(ch change) {
	touches := func(prefix string) bool {
		return slices.ContainsFunc(p.Changes, func(c FieldChange) bool { return strings.HasPrefix(c.Field, prefix) })
	}
	if ids := ch.newlyListed(); len(ids) > 0 && ch.old != nil {
		p.note("Member IDs cannot be known offline, so each new one (%s) is taken for a healthy member. "+
			"An ID that is no member's is ignored, as in a rehearsal, and a dead member is removed first.", strings.Join(ids, ", "))
	}
	if touches(nodeSelector) && ch.old.Spec.StaticPods != nil {
		p.note("Nodes cannot be known offline. A member on one that the selector no longer matches is leaving, which adds steps.")
	}
	if touches("pods.storage.size") {
		p.note("Each volume is expanded in place, with no step, if its class allows it. Otherwise only new members get the size.")
	}
	if touches("pods.storage.className") {
		p.note("Only new members get the storage class. Replace the others to move them.")
	}
	if touches("pods.tls.secretRef") && ch.old.Spec.Pods != nil {
		p.note("The CA cannot be known offline. Unless the Secret holds the one in use, this waits with %s.", v1.ReasonSecretUnavailable)
	}
	if ch.old == nil && ch.next.Spec.Pods != nil && ch.next.Spec.Bootstrap.Join != nil {
		p.note("These steps are a rehearsal's. The controller adopts the cluster at bootstrap.join, adds its own members, removes the old ones, and then restarts each of its own once.")
	}
	if ch.old == nil && ch.next.Spec.Bootstrap.Snapshot != nil {
		p.note("CreateCluster restores the snapshot, unless a cluster of this name exists, or has run since its plan named this snapshot.")
	}
	if touches("flags." + etcdflags.Quota) {
		p.note("The database's size cannot be known offline. A quota below it is refused, and so is a lower quota that leaves under a third free.")
	}
	if ch.old != nil && (ch.old.Spec.Suspend || ch.old.Spec.ManagementState == v1.Released) {
		p.note("The old side was suspended or released, so its cluster may not meet it. What it has held back adds steps.")
	}
}

func roundly(d time.Duration) string { return roundDuration.ReplaceAllString(d.String(), "$1$2") }

// Several gives "1 step", or "2 steps".
func Several(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprintf("%d %s", n, noun)
}
