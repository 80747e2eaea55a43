package preview

import (
	"fmt"
	"slices"
	"strings"
	"time"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/etcd/etcdflags"
)

// inBrief gives "2 steps: 1 Snapshot, 1 Restart, with an outage".
func (r run) inBrief() string {
	held := Plan{Steps: r.listed()}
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
	var changes []FieldChange
	if ch.old != nil {
		changes = changedFields(ch.old, ch.next)
	}
	touches := func(prefix string) bool {
		return slices.ContainsFunc(changes, func(c FieldChange) bool { return strings.HasPrefix(c.Field, prefix) })
	}
	if ids := ch.newlyListed(); len(ids) > 0 && ch.old != nil {
		p.note("Member IDs cannot be known offline, so each new one (%s) is taken for a healthy member. "+
			"An ID that is no member's is ignored, as in a rehearsal, and a dead member is removed first.", strings.Join(ids, ", "))
	}
	if touches(nodeSelector) && ch.old.Spec.StaticPods != nil {
		p.admit("Nodes cannot be known offline. A member on one that the selector no longer matches is leaving, which adds steps.")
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
	if ch.old == nil && ch.next.Spec.Bootstrap.Join != nil {
		p.note("The cluster at bootstrap.join cannot be known offline. It is taken to have a member for each endpoint, on the plan's version.")
	}
	if ch.old == nil && ch.next.Spec.Pods != nil && ch.next.Spec.Bootstrap == (v1.Bootstrap{}) {
		p.note("If an earlier plan has left a cluster of this name, that one is picked up, and whatever differs is rolled out.")
	}
	if ch.old == nil && ch.next.Spec.Bootstrap.Snapshot != nil {
		p.note("CreateCluster restores the snapshot, unless a cluster of this name exists, or has run since its plan named this snapshot.")
	}
	if touches("flags." + etcdflags.Quota) {
		p.note("The database's size cannot be known offline. A quota below it is refused, and so is a lower quota that leaves under a third free.")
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
